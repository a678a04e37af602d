"""Works out from a receipt how far a delivery has got, and what an operator should do."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from ..consumer.records import BAD_STATUS, IGNORED, NO_SESSION, TOO_OLD, WAITING, Record
from ..ledger.rows import Row, State
from ..times import LAST_DATE, to_the_second
from .consumers import Consumer
from .instructions import NO_REDO, Instruction
from .receipts import Receipts

# The end of the advice for an entry point that has no @once decorator.
_ADD_ONCE = (
    'add @once(subscription="A new name") to it. Don\'t change the @once of any function that it '
    "calls"
)
_LEFT_OPEN = (
    "The handler returned, but it called another function that has @once or @once_per_session, "
    "and that function may have work left. To track that work, move the other function to a "
    "separate Lambda function. See 'Split a function' in docs/advanced-consumers.md."
)
IGNORED_TYPE = "The handler runs once for each session, and doesn't await this type of event."
_NO_SESSION = (
    "The handler groups events by session, but the delivery has no usable session_id. "
    "No replay can finish the delivery."
)
_NO_RECEIPTS = (
    "The function has written no receipt (a record of its work) for any delivery. The function "
    "may be crashing early, for example on import. Or it may be doing the work without recording "
    "it, because the @once decorator or the table is missing. A replay would then repeat the work."
)


class Risk(Enum):
    """A reason why a replay might repeat work. Each value is the warning that the user sees."""

    DONE_BY_EARLIER_HANDLER = (
        "The work was done by a handler that has since been renamed or replaced. The current "
        "handler doesn't use the old handler's records, so a replay may repeat the work."
    )
    DONE_IN_FORMER_TABLE = (
        "The consumer did the work, but its DynamoDB table has since been replaced. Only the "
        "former table shows the work as done, so a replay will run the handler again."
    )
    FORMER_TABLE_IS_GONE = (
        "The consumer's former table is gone, with its records of finished work. A replay will "
        "run the handler, even if the work was already done."
    )
    NO_RECEIPTS_THEN = (
        "The function has no receipts (records of its work) from the time of the delivery. A "
        "replay will run the handler, even if earlier code already did the work."
    )
    BEFORE_FIRST_RECEIPT = (
        "The delivery came before the function wrote its first receipt (a record of its work). "
        "Earlier code may have done the work without recording it. If so, a replay will repeat "
        "that work."
    )
    ONLY_REDONE = (
        "The consumer finished a redo of this delivery, but has no record of the original "
        "delivery. So a plain `replay`, to all rules, would run the handler again."
    )
    MAY_HAVE_FINISHED = (
        "An attempt timed out or crashed, but the work may have finished before that. "
        "Read the function's log before you replay the delivery."
    )


class Outcome(StrEnum):
    """What became of a delivery in a consumer, ordered from least finished to most finished."""

    FAILED = "failed"
    NO_RECORD = "no record"
    RUNNING = "running"
    WAITING = WAITING  # the handler needs another event of the session
    NOT_TRACKED = "not tracked"
    NOT_SENT = "not sent"  # the delivery didn't match the consumer's EventBridge rule
    DISMISSED = "dismissed"
    DONE = "done"
    TOO_OLD = TOO_OLD  # the delivery was older than the handler's `max_age`
    IGNORED = IGNORED  # the handler doesn't use this event type

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


_SETTLED = {Outcome.DISMISSED, Outcome.DONE, Outcome.TOO_OLD, Outcome.IGNORED}


class Remedy(Enum):
    """The action that would end a consumer's unfinished work on a delivery."""

    NONE = auto()  # there is nothing to do
    WAIT = auto()  # the work is under way
    JUST_SENT = auto()  # a replay was sent a moment ago, and the function hasn't started on it
    REPLAY = auto()  # the work is known to be unfinished, and a replay would finish it
    CHECK = auto()  # it is unknown whether the work was done, so a person must decide
    REDO_SESSION = auto()  # run `replay --redo` on every event of the session
    DISMISS = auto()  # no replay would finish the work


class Progress(NamedTuple):
    """How far a consumer has got with a delivery. After a redo, this describes the redo."""

    outcome: Outcome
    why: str
    remedy: Remedy = Remedy.NONE
    receipt: Record | None = None
    risk: Risk | None = None
    dismissed_at: int = 0
    # True if this delivery counts as dismissed only because an operator dismissed another event of
    # its session. The session handler can't run without that other event.
    is_dismissed_with_its_session: bool = False

    @property
    def warnings(self) -> list[str]:
        return [self.risk.value] if self.risk else []

    @property
    def is_settled(self) -> bool:
        return self.outcome in _SETTLED

    @property
    def has_failed(self) -> bool:
        """Whether an attempt has failed. This stays true while a retry is running."""
        is_retry = self.outcome is Outcome.RUNNING and self.receipt and self.receipt.attempts > 1
        return self.outcome is Outcome.FAILED or bool(is_retry)

    def waits_for(self, now: float) -> list[str]:
        """Return the event types that the delivery's session is still waiting for."""
        if self.receipt and self.outcome is Outcome.WAITING:
            return self.receipt.lacking(now)
        return []


ROW_IS_GONE = Progress(
    Outcome.NO_RECORD,
    "The delivery has left the ledger, so it can't be replayed. Resend it from Votinova's panel.",
    Remedy.DISMISS,
)


def progress_of(consumer: Consumer, row: Row, receipts: Receipts, now: float) -> Progress:
    """Return how far the consumer has got with a delivery, going by its receipts."""
    instruction = receipts.instruction
    if not consumer.entry_point.name:
        return Progress(Outcome.NOT_TRACKED, why_untracked(consumer), Remedy.DISMISS)
    if _is_ignored_without_a_receipt(consumer, row, instruction.at):
        return Progress(Outcome.IGNORED, IGNORED_TYPE)
    if holds_up_its_session(row, receipts, now):
        remedy = Remedy.REPLAY if row.state is State.PUBLISHED else Remedy.WAIT
        return Progress(
            Outcome.NO_RECORD,
            "The handler can't run without this event, and has no stored copy of it.",
            remedy,
        )
    if progress := _by_todays_handler(receipts, now):
        return progress
    if receipts.other:
        finished = _finished(receipts.other, instruction)
        return finished._replace(risk=Risk.DONE_BY_EARLIER_HANDLER)
    return _without_a_receipt(consumer, row, receipts, now)


def _by_todays_handler(receipts: Receipts, now: float) -> Progress | None:
    receipt = receipts.own
    if not receipt:
        return None
    progress = _by_receipt(receipt, receipts.instruction, now)
    if not progress:
        return None
    # A step does only part of the work, so its record doesn't show whether the delivery is done.
    if receipt.is_from_a_step:
        return unknown()
    if progress.outcome is Outcome.DONE and not receipts.is_first_run_done:
        return progress._replace(risk=Risk.ONLY_REDONE)
    return progress


def _without_a_receipt(consumer: Consumer, row: Row, receipts: Receipts, now: float) -> Progress:
    instruction = receipts.instruction
    if row.state is State.PENDING:
        return Progress(Outcome.NO_RECORD, "The delivery isn't on the bus yet.", Remedy.WAIT)
    if not consumer.would_have_a_receipt(row, instruction.at, now):
        return unknown()
    if not consumer.has_receipts(receipts.table_has_any):
        return Progress(Outcome.NO_RECORD, _NO_RECEIPTS, Remedy.CHECK)
    is_early = instruction.at < consumer.entry_point.first_at < LAST_DATE
    risk = Risk.BEFORE_FIRST_RECEIPT if is_early else None
    why = f"{_subject(instruction)} has no receipt."
    return Progress(Outcome.NO_RECORD, why, Remedy.REPLAY, risk=risk)


def holds_up_its_session(row: Row, receipts: Receipts, now: float) -> bool:
    """Whether a session handler can't run because it lacks this row's event.

    Either the event never reached the handler, or the handler's stored copy has expired.
    """
    own = receipts.own
    redo = receipts.instruction.redo
    if not (own and own.note == WAITING and row.event_type in own.lacking(now)):
        return False
    # The missing event matters only if the handler still has to run: for the first time, or for a
    # redo.
    return not own.finished or (not own.has_finished(redo) and _waits(own, redo, now))


def why_untracked(consumer: Consumer) -> str:
    """Explain why a consumer's function doesn't record its work, and how to fix that."""
    if name := consumer.entry_point.plain_function:
        return (
            f"Lambda calls {name}, which has no @once decorator and so doesn't record what it has "
            f"done. If {name} is a layer or a wrapper, set VOTINOVA_HANDLER to the name of your "
            f"handler. If {name} is your handler, {_ADD_ONCE}."
        )
    return (
        "This function's handler can't be identified, so finished work isn't "
        "recorded. Set VOTINOVA_HANDLER to your handler's name, such as reports.handler. "
        f"If your handler has no @once, {_ADD_ONCE}."
    )


def _is_ignored_without_a_receipt(consumer: Consumer, row: Row, asked_at: int) -> bool:
    """Whether the handler ignored the delivery without writing a receipt.

    Releases up to 0.4.0 wrote no receipt for an ignored event type.
    """
    own = consumer.entry_point
    # Only a session handler ignores events. It ignores every type that isn't listed in `after`.
    if not own.after or row.event_type in own.after:
        return False
    is_early = consumer.earlier.left_no_receipt_if_ignored(own, row, asked_at)
    return is_early or asked_at < consumer.receipts_since


def _by_receipt(receipt: Record, instruction: Instruction, now: float) -> Progress | None:
    """Return the progress that `receipt` shows.

    Return None if the receipt is outdated: an operator has asked for a redo, and the consumer
    hasn't started on it.
    """
    if receipt.has_finished(instruction.redo):
        return _finished(receipt, instruction)
    if receipt.note == NO_SESSION:
        return Progress(Outcome.FAILED, _NO_SESSION, Remedy.DISMISS, receipt)
    if receipt.note == BAD_STATUS:
        why = (
            f"The item {receipt.id} in the consumer's table has a status other than INPROGRESS or "
            "COMPLETED. @once writes no other status, so other code must have written it."
        )
        return Progress(Outcome.FAILED, why, Remedy.DISMISS, receipt)
    if _waits(receipt, instruction.redo, now):
        return _waiting(receipt, instruction, now)
    if not _covers(receipt, instruction):
        return None
    subject = _subject(instruction)
    if receipt.is_claimed(now):
        why = f"{subject} is being handled, on attempt {receipt.attempts or 1}."
        return Progress(Outcome.RUNNING, why, Remedy.WAIT, receipt)
    if receipt.note and not receipt.attempts:
        why = f"{subject} was dropped, because it was older than `max_age`."
        return Progress(Outcome.TOO_OLD, why, receipt=receipt)
    return _failed(receipt, instruction)


def _covers(receipt: Record, instruction: Instruction) -> bool:
    """Whether the receipt is about the latest redo. Also True if there has been no redo."""
    if instruction.redo in (NO_REDO, receipt.redo, *receipt.redone):
        return True
    # When a handler skips a redo because the delivery is older than `max_age`, the receipt doesn't
    # get the redo's id. So check whether that receipt was written after the redo was requested.
    return receipt.note == TOO_OLD and not receipt.attempts and receipt.at > instruction.at


def _waiting(receipt: Record, instruction: Instruction, now: float) -> Progress:
    subject = _subject(instruction)
    lacking = " and ".join(receipt.lacking(now))
    if not lacking:
        # No event is missing, because a deploy has shortened the list of required event types. But
        # only an incoming event starts the handler, so a replay is needed.
        return Progress(Outcome.WAITING, f"{subject} waits for a replay.", Remedy.REPLAY, receipt)
    why = f"{subject} waits for {lacking}."
    if expired := " and ".join(receipt.expired(now)):
        why += (
            " The consumer keeps a copy of each event until the session's other events arrive, but "
            f"its copy of {expired} has expired."
        )
    return Progress(Outcome.WAITING, why, Remedy.DISMISS, receipt)


def _failed(receipt: Record, instruction: Instruction) -> Progress:
    """Return the progress of a delivery whose last attempt raised, timed out or crashed."""
    handler = (
        f"In the `replay --redo` request with the id {instruction.redo}, the handler"
        if instruction.redo
        else "The handler"
    )
    failure = f"raised {receipt.error}" if receipt.error else "had timed out or crashed"
    failed_at = to_the_second(receipt.deadline or receipt.at)
    why = f"{handler} {failure} at {failed_at}, on attempt {receipt.attempts or 1}."
    remedy = Remedy.REPLAY
    if receipt.note:
        why += (
            " The delivery is now older than the `max_age` in the handler's decorator, so the "
            "handler would skip a replay."
        )
        remedy = Remedy.DISMISS
    risk = None if receipt.error else Risk.MAY_HAVE_FINISHED
    return Progress(Outcome.FAILED, why, remedy, receipt, risk)


def _subject(instruction: Instruction) -> str:
    return f"The redo {instruction.redo}" if instruction.redo else "The delivery"


def _waits(receipt: Record, redo: str, now: float) -> bool:
    """Whether the handler received the delivery, but still needs another event of its session."""
    is_named = redo in (NO_REDO, receipt.redo, *receipt.redone)
    # A WAITING note from before the latest redo is normally outdated. It still applies if one of
    # the stored events has expired, because the redo needs that event too.
    return receipt.note == WAITING and (is_named or bool(receipt.expired(now)))


def _finished(receipt: Record, instruction: Instruction) -> Progress:
    if receipt.left_open:
        return Progress(Outcome.NOT_TRACKED, _LEFT_OPEN, Remedy.DISMISS, receipt)
    if receipt.note == IGNORED:
        return Progress(Outcome.IGNORED, IGNORED_TYPE, receipt=receipt)
    finished_at = receipt.at or receipt.finished_at
    when = f" at {to_the_second(finished_at)}" if finished_at else ""
    return Progress(Outcome.DONE, f"{_subject(instruction)} was finished{when}.", receipt=receipt)


def unknown(risk: Risk = Risk.NO_RECEIPTS_THEN) -> Progress:
    """Return the progress of work that may or may not have been done."""
    why = "It is unknown whether the work was done."
    return Progress(Outcome.NO_RECORD, why, Remedy.CHECK, risk=risk)
