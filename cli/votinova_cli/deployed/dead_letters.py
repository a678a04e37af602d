"""A subscription's dead letters: going through its queues, and telling whose each one is."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from votinova_receiver.bus.envelope import REPLAY_SOURCE_PREFIX, Entry
from votinova_receiver.bus.rules import Rule
from votinova_receiver.times import millis

from . import failures
from .deployment import Deployment
from .failures import LetterQueue
from .letter_format import Content, DeadLetter, function_name, parse
from .subscriptions import batches

HIDDEN_SECONDS = 300  # only matters if the command is killed before it can make them visible again
WAIT_SECONDS = 1  # with no wait, SQS asks only some of its servers, and can wrongly answer "empty"
_SQS_BATCH = 10


class Visit:
    """One pass through some queues. SQS shows the next messages only while it hides the last."""

    def __init__(self, deployment: Deployment, queues: Sequence[LetterQueue]) -> None:
        self._sqs = deployment.aws.sqs
        self._queues = queues
        self._started_at = millis(deployment.now())
        # For each queue, the receipt handles of the messages that we hide, by their message ids.
        self._hidden: dict[str, dict[str, str]] = {queue.url: {} for queue in queues}
        self.missed = 0  # messages that SQS counted but didn't hand out, known after the pass

    def __iter__(self) -> Iterator[DeadLetter]:
        for queue in self._queues:
            yield from self._read(queue)

    def find_again(self, letters: Sequence[DeadLetter]) -> Iterator[tuple[DeadLetter, bool]]:
        """Each dead letter of an earlier pass, and whether SQS has handed it out again.

        A command reads the queue twice, so that nothing stays hidden while it asks its question.
        """
        remaining = {letter.message_id: letter for letter in letters}
        for letter in self:
            if remaining.pop(letter.message_id, None):
                yield letter, True
            if not remaining:
                return
        yield from ((letter, False) for letter in remaining.values())

    def delete(self, letter: DeadLetter) -> None:
        hidden = self._hidden[letter.queue_url]
        self._sqs.delete_message(QueueUrl=letter.queue_url, ReceiptHandle=hidden[letter.message_id])
        del hidden[letter.message_id]

    def make_the_rest_visible(self) -> None:
        for url, hidden in self._hidden.items():
            for handles in batches(hidden.values(), _SQS_BATCH):
                self._sqs.change_message_visibility_batch(
                    QueueUrl=url,
                    Entries=[
                        {"Id": str(position), "ReceiptHandle": handle, "VisibilityTimeout": 0}
                        for position, handle in enumerate(handles)
                    ],
                )

    def _read(self, queue: LetterQueue) -> Iterator[DeadLetter]:
        """Until the queue is empty, since the count that SQS gives can be too low."""
        seen: set[str] = set()
        while letters := self._receive(queue.url):
            for letter in letters:
                if letter.message_id not in seen:
                    seen.add(letter.message_id)
                    yield letter
            # A target that still fails refills the queue, which would then never be empty.
            are_all_new = all(letter.failed_at > self._started_at for letter in letters)
            if are_all_new and len(seen) >= queue.size:
                return
        self.missed += max(0, queue.size - len(seen))

    def _receive(self, url: str) -> list[DeadLetter]:
        answer = self._sqs.receive_message(
            QueueUrl=url,
            MaxNumberOfMessages=_SQS_BATCH,
            VisibilityTimeout=HIDDEN_SECONDS,
            WaitTimeSeconds=WAIT_SECONDS,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["SentTimestamp"],
        )
        messages = answer.get("Messages", [])
        for message in messages:
            self._hidden[url][message["MessageId"]] = message["ReceiptHandle"]
        return [parse(url, message) for message in messages]


class DeadLetters:
    """What is in the queues to which one subscription's failures go."""

    def __init__(self, deployment: Deployment, rule: Rule, all_rules: Sequence[Rule]) -> None:
        self.deployment = deployment
        self.rule = rule
        self._all_rules = all_rules
        self.failures = failures.of(deployment, rule)

    @contextmanager
    def visit(self) -> Iterator[Visit]:
        """However the command ends, the messages that it didn't delete become visible again."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        visit = Visit(self.deployment, self.failures.queues)
        try:
            yield visit
        finally:
            visit.make_the_rest_visible()

    def read_all(self) -> tuple[list[DeadLetter], int]:
        """The dead letters, oldest first, and how many more SQS didn't hand out."""
        with self.visit() as visit:
            return sorted(visit, key=lambda letter: letter.failed_at), visit.missed

    def why_not_its_own(self, letter: DeadLetter) -> str | None:
        """None if the dead letter is known to hold a delivery that this subscription failed on."""
        content = letter.content
        if not content:
            return f"it is no Votinova event ({letter.why_no_content})"
        if content.event.endpoint != self.deployment.manifest.endpoint:
            return f"it came through another endpoint, {content.event.endpoint}"
        if self._names_a_stranger(letter):
            return f"it belongs to {letter.rule or letter.function}, which shares the queue"
        owners = self._possible_owners(letter, content)
        if self.rule not in owners:
            return f"it belongs to {owners[0].name}, which shares the queue, so redrive that one"
        for owner in owners:
            if owner in self._with_other_targets:
                return f"it may belong to {owner.name}, which shares the queue"
        return None

    def _names_a_stranger(self, letter: DeadLetter) -> bool:
        """Whether the dead letter names a rule or a function that no subscription here has.

        In a queue that `subscribe` made, such a name is that of a former rule or function.
        """
        targets = self.deployment.targets(self.rule.rule)
        queue_arns = [target.get("DeadLetterConfig", {}).get("Arn", "") for target in targets]
        queue_name = letter.queue_url.rpartition("/")[2]
        if self.rule.from_cdk and any(arn.endswith(f":{queue_name}") for arn in queue_arns):
            return False
        is_named = bool(letter.rule or letter.function)
        return is_named and not any(self._is_named_by(letter, rule) for rule in self._sharers)

    def _possible_owners(self, letter: DeadLetter, content: Content) -> list[Rule]:
        """A clue that fits none of the subscriptions is passed over, since rules can change."""
        clues: tuple[Callable[[Rule], bool], ...] = (
            lambda rule: rule.takes(entry_of(content, rule)),
            lambda rule: content.source == REPLAY_SOURCE_PREFIX + rule.name,
            lambda rule: self._is_named_by(letter, rule),
        )
        owners = self._sharers
        for fits in clues:
            owners = list(filter(fits, owners)) or owners
        return owners

    def _is_named_by(self, letter: DeadLetter, rule: Rule) -> bool:
        if letter.function:
            return letter.function in map(function_name, self._target_arns(rule))
        return letter.rule == rule.rule

    @cached_property
    def _with_other_targets(self) -> list[Rule]:
        return failures.sharing(self.deployment, self.rule, self._all_rules)

    @cached_property
    def _sharers(self) -> list[Rule]:
        """The subscriptions that use these queues: this one, others of its target, and the rest."""
        own_targets = self._target_arns(self.rule)
        same_target = [rule for rule in self._all_rules if self._target_arns(rule) == own_targets]
        return same_target + self._with_other_targets

    def _target_arns(self, rule: Rule) -> set[str]:
        return {target["Arn"] for target in self.deployment.targets(rule.rule)}


def entry_of(content: Content, rule: Rule) -> Entry:
    """The event again, addressed to this subscription alone."""
    return Entry(REPLAY_SOURCE_PREFIX + rule.name, content.event.type, content.detail)
