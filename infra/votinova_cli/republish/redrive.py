"""`redrive`: sends a subscription's dead letters to it again."""

import json
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from votinova_receiver import Event, NotAVotinovaEvent
from votinova_receiver.bus.envelope import REPLAY_SOURCE_PREFIX, Entry, entry_for
from votinova_receiver.consumer.event import unwrap
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.rows import Action, Row
from votinova_receiver.tracking.outcomes import FORMER_TABLE_IS_GONE
from votinova_receiver.tracking.rules import Rule
from votinova_receiver.tracking.verdicts import Verdict

from ..deployed import failures, operator, subscriptions
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.failures import LetterQueue
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..options import RunOptions, examples
from ..terminal import print_json, print_note
from .bulk import Job, Result, stop_if_locked_out
from .requests import Requests

if TYPE_CHECKING:
    from types_boto3_sqs.type_defs import MessageTypeDef

HIDDEN_SECONDS = 300  # so that one run meets a letter once; what is left is handed back at the end
_ANOTHERS = "another subscription's; it stays queued"
_DECODER = json.JSONDecoder()
_START_OF_VALUE = re.compile(r"[^\s,:]")


@examples("redrive Sessions --dry-run", "redrive Sessions --yes")
def redrive(
    name: Annotated[str, Argument(metavar="SUBSCRIPTION")], options: RunOptions, stack: StackChoice
) -> bool:
    """Send a subscription's dead letters to it again.

    A letter leaves the queue only once the bus has taken it.
    """
    # As on Ctrl-C, the letters that it holds must go back, or they would stay hidden for minutes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tracking = Tracking(deployment := find(stack))
    rule = subscriptions.require(deployment, tracking.rules, name)
    found = failures.of(deployment, rule)
    size, replay = found.letters, ("replay", "--all", "--to", name, "--skip-done")
    instead = f"`{deployment.address.command(*replay)}`"
    if not found.queues:
        raise UserError(f"{name} has no dead-letter queue that you can read. Use {instead}.")
    for whose in found.unread:
        print_note(f"The failures of {whose} can't be read. For those, use {instead}.")
    noun = ("dead letter", "dead letters")
    job = Job(deployment, options, "redrive", "redriven", noun, f" to {name}")
    if job.approve(size):
        send = partial(_send, tracking, rule, failures.sharing(deployment, rule, tracking.rules))
        job.follow(size, (it for queue in found.queues for it in _drain(deployment, queue, send)))
        if (missed := size - job.done - job.failed - job.dropped) > 0:
            job.add(Result(f"{missed:,} more", "SQS didn't hand them out; run this again shortly"))
    elif options.as_json:
        print_json({"subscription": name, "dead_letters": size})
    return not job.failed


def _drain(
    deployment: Deployment, queue: LetterQueue, send: "Callable[[MessageTypeDef], Result]"
) -> Iterator[Result]:
    sqs, url = deployment.aws.sqs, queue.url
    receive = partial(sqs.receive_message, QueueUrl=url, VisibilityTimeout=HIDDEN_SECONDS)
    left: dict[str, str] = {}  # SQS's handles for the letters that stay
    # Stop after as many letters as there were at the start. A consumer that still fails refills the
    # queue, which would then never be empty.
    remaining = queue.size
    try:
        while remaining > 0:
            answer = receive(MaxNumberOfMessages=min(10, remaining), WaitTimeSeconds=2)
            if not (batch := answer.get("Messages")):
                return
            letters = [letter for letter in batch if letter["MessageId"] not in left]
            left |= {letter["MessageId"]: letter["ReceiptHandle"] for letter in batch}
            for letter in letters:
                if not (result := send(letter)).failure:
                    sqs.delete_message(QueueUrl=url, ReceiptHandle=left.pop(letter["MessageId"]))
                remaining -= 1
                yield result
    finally:
        for handle in left.values():
            sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=handle, VisibilityTimeout=0)


def _send(tracking: Tracking, rule: Rule, others: list[Rule], letter: "MessageTypeDef") -> Result:
    """`others` share the queue. A result without a failure has the letter deleted."""
    deployment = tracking.deployment
    try:
        event, detail = _read_letter(letter["Body"])
    except (ValueError, RecursionError, NotAVotinovaEvent) as error:
        why = f"no Votinova event ({error.__cause__ or error}), so it stays; delete it in SQS"
        return Result(f"message {letter['MessageId']}", why)

    id, entry = event.delivery_id, Entry(REPLAY_SOURCE_PREFIX + rule.name, event.type, detail)
    if event.endpoint != deployment.manifest.endpoint:
        return Result(id, _ANOTHERS)
    for other in others:
        if other.takes(entry._replace(source=REPLAY_SOURCE_PREFIX + other.name)):
            replay = deployment.address.command(
                "replay", "--to", rule.name, "--skip-done", ids=[id]
            )
            whose = f"it may be {other.name}'s, which shares the queue, so it stays. Run `{replay}`"
            return Result(id, whose if rule.takes(entry) else _ANOTHERS)
    row = deployment.ledger.get(id)
    found = tracking.verdicts_if_readable(rule.name, [row]) if row else []
    if any(verdict.is_dismissed for verdict in found):
        return Result(id, remark="it was dismissed, so it isn't sent", is_dropped=True)
    if found and all(verdict.progress.is_settled for verdict in found):
        return Result(id, remark="the function has done it since", is_dropped=True)
    if _may_be_done_in_a_former_table(tracking, rule.name, row, found):
        why = "it may have been done under the consumer's former table"
        cure = "replay it by its id" if row else "its row has expired, so resend it from the panel"
        return Result(id, f"{why}. If not, {cure}; then delete it in SQS")
    if not rule.takes(entry):  # the subscriptions of one function share a queue
        if found:
            return Result(id, f"{rule.name} no longer takes it; widen its rule, or dismiss it")
        return Result(id, f"{_ANOTHERS}. If none takes it any longer, delete it in SQS")
    if row:
        # If a redo was asked for since, send that. The letter and the redo would otherwise both
        # act.
        if redo := max((verdict.request.redo for verdict in found), default=""):
            entry = entry_for(rule.name, row, event.endpoint, redo)
        Requests(tracking, rule.name).ask([row])
    errors = deployment.bus.put([entry])
    stop_if_locked_out(errors)
    if errors[0]:
        return Result(id, f"EventBridge answered {errors[0]}; it stays queued")
    by, now = deployment.caller, deployment.now()
    with suppress(LedgerUnavailable):  # it has been sent, so its letter must go all the same
        if row:
            operator.add_to_history(deployment.ledger, row, Action.REDRIVEN, by, now, to=rule.name)
    return Result(id)


def _may_be_done_in_a_former_table(
    tracking: Tracking, name: str, row: Row | None, found: list[Verdict]
) -> bool:
    """Nothing can tell any longer if that table is gone, or if the row is."""
    if row:
        return any(FORMER_TABLE_IS_GONE in verdict.progress.warnings for verdict in found)
    watches = (watch for watch in tracking.watches if watch.name == name)
    return any(old.table != watch.bookmark.table for watch in watches for old in watch.inherited)


def _read_letter(letter: str) -> tuple[Event, str]:
    """The event, and its detail as text: parsing and writing that would change its numbers."""
    fields = unwrap(_fields_as_text(letter), _fields_as_text)
    event = Event.parse({name: json.loads(value) for name, value in fields.items()})
    # Unwrapping can turn the escape of half a surrogate pair into that character, which UTF-8
    # can't encode. `backslashreplace` turns it back into the same escape.
    return event, fields["detail"].encode(errors="backslashreplace").decode()


def _fields_as_text(text: str) -> dict[str, str]:
    """The fields of a JSON object, each still as JSON. A batch of one stands for its record."""
    content = json.loads(text)
    if isinstance(content, str):
        return _fields_as_text(content)
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    parts = _parts(text)
    fields = dict(zip(map(json.loads, parts[::2]), parts[1::2], strict=True))
    if not isinstance(content.get("Records"), list):
        return fields
    if len(records := _parts(fields["Records"])) != 1:
        raise ValueError(f"it is a batch of {len(records)}")
    return _fields_as_text(records[0])


def _parts(text: str) -> list[str]:
    """The elements of a valid JSON array, or the names and values of an object in turn."""
    inside, end, parts = text.strip()[1:-1], 0, []
    while value := _START_OF_VALUE.search(inside, end):
        _, end = _DECODER.raw_decode(inside, value.start())
        parts.append(inside[value.start() : end])
    return parts
