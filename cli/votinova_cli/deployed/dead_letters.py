"""Reads a subscription's dead-letter queues, and finds which subscription owns each dead letter."""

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

# The SQS visibility timeout. If a command is killed, the messages that it read reappear after this
# long.
HIDDEN_SECONDS = 300
# Use long polling. With no wait, SQS asks only some of its servers, and can wrongly answer that the
# queue is empty.
WAIT_SECONDS = 1
_SQS_BATCH = 10


class Visit:
    """One pass through some dead-letter queues.

    Each message that is read stays hidden during the pass. Otherwise SQS could return the same
    messages again instead of the next ones.
    """

    def __init__(self, deployment: Deployment, queues: Sequence[LetterQueue]) -> None:
        self._sqs = deployment.aws.sqs
        self._queues = queues
        self._started_at = millis(deployment.now())
        # The SQS receipt handles of the hidden messages, by queue URL and then by message id.
        self._hidden: dict[str, dict[str, str]] = {queue.url: {} for queue in queues}
        # The number of messages that SQS counted but never returned.
        self.missed = 0

    def __iter__(self) -> Iterator[DeadLetter]:
        for queue in self._queues:
            yield from self._read(queue)

    def find_again(self, letters: Sequence[DeadLetter]) -> Iterator[tuple[DeadLetter, bool]]:
        """Read the queues again, and yield `(letter, was_found)` for each of `letters`."""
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
        """Yield a queue's dead letters."""
        seen: set[str] = set()
        while letters := self._receive(queue.url):
            for letter in letters:
                if letter.message_id not in seen:
                    seen.add(letter.message_id)
                    yield letter
            # New dead letters may keep arriving, so the queue may never be empty. Stop when we have
            # read as many as the queue held at the start, and SQS returns only new ones.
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
    """The dead letters in the queues that receive one subscription's failures."""

    def __init__(self, deployment: Deployment, rule: Rule, all_rules: Sequence[Rule]) -> None:
        self.deployment = deployment
        self.rule = rule
        self._all_rules = all_rules
        self.failures = failures.of(deployment, rule)

    @contextmanager
    def visit(self) -> Iterator[Visit]:
        """Start a pass through the queues. Afterwards, make the remaining messages visible again.

        This cleanup also runs on SIGTERM.
        """
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        visit = Visit(self.deployment, self.failures.queues)
        try:
            yield visit
        finally:
            visit.make_the_rest_visible()

    def read_all(self) -> tuple[list[DeadLetter], int]:
        """Return the dead letters, oldest first, and the number that couldn't be received."""
        with self.visit() as visit:
            letters = sorted(visit, key=lambda letter: letter.failed_at)
            return letters, visit.missed

    def why_not_its_own(self, letter: DeadLetter) -> str | None:
        """Return a reason to doubt that this subscription owns the dead letter, or None.

        Several subscriptions can share a dead-letter queue.
        """
        content = letter.content
        if not content:
            return f"it is not a Votinova event ({letter.why_no_content})"
        if content.event.endpoint != self.deployment.manifest.endpoint:
            return f"it came through another endpoint, {content.event.endpoint}"
        if self._names_a_stranger(letter):
            return f"it belongs to {letter.rule or letter.function}, which shares the queue"
        owners = self._possible_owners(letter, content)
        if self.rule not in owners:
            return (
                f"it belongs to {owners[0].name}, which shares the queue, so redrive "
                f"{owners[0].name} instead"
            )
        for owner in owners:
            if owner in self._with_other_targets:
                return (
                    f"it may belong to {owner.name}, which shares the queue; the dead letter "
                    "doesn't say which subscription it came from"
                )
        return None

    def _names_a_stranger(self, letter: DeadLetter) -> bool:
        """Return whether the dead letter came from a rule or function outside our subscriptions."""
        targets = self.deployment.targets(self.rule.rule)
        queue_arns = [target.get("DeadLetterConfig", {}).get("Arn", "") for target in targets]
        queue_name = letter.queue_url.rpartition("/")[2]
        # A queue made by the CDK construct serves only one subscription. So every dead letter in
        # that queue is ours, even if the rule or function has since been renamed.
        if self.rule.from_cdk and any(arn.endswith(f":{queue_name}") for arn in queue_arns):
            return False
        is_named = bool(letter.rule or letter.function)
        return is_named and not any(self._is_named_by(letter, rule) for rule in self._sharers)

    def _possible_owners(self, letter: DeadLetter, content: Content) -> list[Rule]:
        """Return the subscriptions that could own the dead letter.

        Start with every subscription that uses the queue, and keep those that pass each test in
        `clues`. If none passes a test, that test says nothing about the owner, so ignore it.
        """
        clues: tuple[Callable[[Rule], bool], ...] = (
            lambda rule: rule.matches_entry(entry_of(content, rule)),
            lambda rule: content.source == REPLAY_SOURCE_PREFIX + rule.name,
            lambda rule: self._is_named_by(letter, rule),
        )
        owners = self._sharers
        for fits in clues:
            fitting = [rule for rule in owners if fits(rule)]
            if fitting:
                owners = fitting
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
        """All the subscriptions that use these queues."""
        own_targets = self._target_arns(self.rule)
        same_target = [rule for rule in self._all_rules if self._target_arns(rule) == own_targets]
        return same_target + self._with_other_targets

    def _target_arns(self, rule: Rule) -> set[str]:
        return {target["Arn"] for target in self.deployment.targets(rule.rule)}


def entry_of(content: Content, rule: Rule) -> Entry:
    """Return a bus entry that replays a dead letter's event to this subscription alone."""
    return Entry(REPLAY_SOURCE_PREFIX + rule.name, content.event.type, content.detail)
