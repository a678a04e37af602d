"""`redrive`: sends a subscription's dead letters to it again."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from votinova_receiver import Event, NotAVotinovaEvent
from votinova_receiver.bus.envelope import REPLAY_SOURCE_PREFIX, Entry, entry_for
from votinova_receiver.consumer.event import WRAPPERS
from votinova_receiver.tracking.subscriptions import Rule

from ..choices import RunOptions, StackChoice
from ..deployed import failures, operator, subscriptions
from ..deployed.deployment import Deployment, find
from ..deployed.failures import LetterQueue
from ..errors import UserError
from ..terminal import print_json, print_note
from .bulk import Report, Result, Wording, stop_if_locked_out

if TYPE_CHECKING:
    from types_boto3_sqs.type_defs import MessageTypeDef

HIDDEN_SECONDS = 300  # so that one run meets a letter once; what is left is handed back at the end
_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:]*")


def run(stack: StackChoice, name: str, options: RunOptions) -> bool:
    deployment = find(stack)
    subscription = subscriptions.require(deployment, name)
    found = failures.of(deployment, subscription)
    size, instead = found.letters, f"`replay --to {name} --skip-done`"
    if not found.queues:
        raise UserError(f"{name} has no dead-letter queue that you can read. Use {instead}.")
    for whose in found.unread:
        print_note(f"The failures of {whose} can't be read. For those, use {instead}.")
    report = Report(
        Wording("redrive", "redriven", ("dead letter", "dead letters"), f" to {name}"), options
    )
    if report.approve(deployment, size):
        others = failures.sharing(deployment, subscription)
        results = (_drain(deployment, subscription, others, each) for each in found.queues)
        report.follow(size, chain.from_iterable(results))
        if (unseen := size - report.done - report.failed) > 0:
            report.add(Result(f"{unseen:,} more", "not on offer right now; run this again shortly"))
    elif options.as_json:
        print_json({"subscription": name, "dead_letters": size})
    return not report.failed


def _drain(
    deployment: Deployment, subscription: Rule, others: list[Rule], queue: LetterQueue
) -> Iterator[Result]:
    sqs = deployment.aws.sqs
    left: dict[str, str] = {}  # receipt handles of the letters that stay
    # A consumer that still fails refills the queue, so the count is the end, not an empty queue.
    remaining = queue.size
    try:
        while remaining > 0 and (
            batch := sqs.receive_message(
                QueueUrl=queue.url,
                MaxNumberOfMessages=min(10, remaining),
                VisibilityTimeout=HIDDEN_SECONDS,
                WaitTimeSeconds=2,
            ).get("Messages")
        ):
            letters = [letter for letter in batch if letter["MessageId"] not in left]
            left |= {letter["MessageId"]: letter["ReceiptHandle"] for letter in batch}
            for letter in letters:
                result = _redrive(deployment, subscription, others, letter)
                if not result.failure:
                    sqs.delete_message(
                        QueueUrl=queue.url, ReceiptHandle=left.pop(letter["MessageId"])
                    )
                remaining -= 1
                yield result
    finally:
        for handle in left.values():
            sqs.change_message_visibility(
                QueueUrl=queue.url, ReceiptHandle=handle, VisibilityTimeout=0
            )


def _redrive(
    deployment: Deployment, subscription: Rule, others: list[Rule], letter: "MessageTypeDef"
) -> Result:
    try:
        original, detail = detail_of(letter["Body"])
        event = Event.parse(original)
    except (ValueError, RecursionError, NotAVotinovaEvent) as error:
        cause = error.__cause__ or error
        return Result(
            f"message {letter['MessageId']}", f"no Votinova event ({cause}); it stays queued"
        )

    entry = Entry(REPLAY_SOURCE_PREFIX + subscription.name, event.type, detail)
    # Subscriptions of one function share a queue.
    if event.endpoint != deployment.manifest.endpoint or not subscription.takes(entry):
        return Result(event.delivery_id, "another subscription's; it stays queued")
    for other in others:
        if other.takes(Entry(REPLAY_SOURCE_PREFIX + other.name, event.type, detail)):
            why = f"it may be {other.name}'s, which shares the queue, so it stays queued"
            return Result(event.delivery_id, f"{why}. Send it with `replay --to`")
    # If a redo has been asked for since, it takes the letter's place, or both would act.
    row = deployment.ledger.get(event.delivery_id)
    if row and (redo := row.request(subscription.name).id):
        entry = entry_for(subscription.name, row, event.endpoint, redo)
    errors = deployment.bus.put([entry])
    stop_if_locked_out(errors)
    if errors[0]:
        return Result(event.delivery_id, f"EventBridge answered {errors[0]}; it stays queued")
    operator.add_to_history(
        deployment.ledger,
        event.delivery_id,
        operator.Deed.REDRIVEN,
        deployment.caller,
        deployment.now(),
        to=subscription.name,
    )
    return Result(event.delivery_id)


def detail_of(letter: str) -> tuple[Any, str]:
    """Return the event, and the text of its detail. Raise ValueError if there isn't just one."""
    content = json.loads(letter)
    if isinstance(content, str):
        return detail_of(content)
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    parts = _parts(letter)
    fields = dict(zip(map(json.loads, parts[::2]), parts[1::2], strict=True))
    if isinstance(content.get("Records"), list):
        if len(records := _parts(fields["Records"])) != 1:
            raise ValueError(f"it is a batch of {len(records)}")
        return detail_of(records[0])
    for wrapper in WRAPPERS:
        if wrapper in fields:
            return detail_of(fields[wrapper])
    if content.get("detail-type") == "Encrypted Events":
        raise ValueError("EventBridge couldn't decrypt it, so use `replay`")
    if "detail" not in fields:
        raise ValueError("it has no detail")
    # A wrapper's escapes can leave half a surrogate pair, which JSON spells the same way.
    return content, fields["detail"].encode(errors="backslashreplace").decode()


def _parts(text: str) -> list[str]:
    """The elements of a valid JSON array, or the names and values of an object in turn."""
    inside, start, parts = text.strip()[1:-1], 0, []
    while (start := _skip(inside, start)) < len(inside):
        _, end = _DECODER.raw_decode(inside, start)
        parts.append(inside[start:end])
        start = end
    return parts


def _skip(text: str, start: int) -> int:
    punctuation = _PUNCTUATION.match(text, start)
    return punctuation.end() if punctuation else start
