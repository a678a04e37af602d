"""Says what a delivery's receipts mean: its outcome, the reason in words, and what would help.

Whether the consumer owes the delivery at all is for `judge.py` to say.
"""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from ..consumer.records import BAD_STATUS, IGNORED, NO_SESSION, TOO_OLD, WAITING, Record
from ..ledger.rows import Row, State
from ..times import LAST_DATE, to_the_second
from .consumers import Consumer
from .instructions import NO_REDO, Instruction
from .receipts import Receipts

_ADD_ONCE = 'put @once(subscription="A new name") on it, and leave its steps\' names alone'
_LEFT_OPEN = (
    "The handler returned, but called a session handler, or a step that failed and is now too old. "
    "Give that one a function of its own: see 'Split a function' in docs/consumers.md."
)
IGNORED_TYPE = "The handler acts on whole sessions, and doesn't await this type."
_NO_SESSION = "It is awaited, but has no usable session_id, so no replay can finish it."
_NO_RECEIPTS = (
    "The function has no receipt at all. It may crash before it can write one, as on import. But "
    "if it has run without `once`, or without its table, a replay will repeat its work."
)


class Risk(Enum):
    """Why a replay might repeat work. Each value is the warning for a user who is about to."""

    DONE_BY_EARLIER_HANDLER = (
        "The function's earlier handler did it, so a replay will make today's handler act too."
    )
    DONE_IN_FORMER_TABLE = (
        "The receipt is in the consumer's former table, so a replay will make it act again."
    )
    FORMER_TABLE_IS_GONE = (
        "A replay will act, even if the work was done before the consumer got a new table."
    )
    NO_RECEIPTS_THEN = (
        "The function has no receipts from that time. A replay will act, even if earlier code did."
    )
    BEFORE_FIRST_RECEIPT = (
        "It came before the function's first receipt. If code without `once` handled it, a replay "
        "will repeat that work."
    )
    ONLY_REDONE = "Only its redo has a receipt, so a replay to all rules would act again."
    MAY_HAVE_FINISHED = (
        "An attempt timed out or crashed, so the work may have finished. Read the log first."
    )


class Outcome(StrEnum):
    """From the least finished to the most."""

    FAILED = "failed"
    NO_RECORD = "no record"
    RUNNING = "running"
    WAITING = WAITING  # for another event of its session
    NOT_TRACKED = "not tracked"
    NOT_SENT = "not sent"  # it came before the subscription took such deliveries
    DISMISSED = "dismissed"
    DONE = "done"
    TOO_OLD = TOO_OLD  # `max_age` dropped it, as the user wanted
    IGNORED = IGNORED  # a session handler doesn't await its type

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


_SETTLED = {Outcome.DISMISSED, Outcome.DONE, Outcome.TOO_OLD, Outcome.IGNORED}


class Remedy(Enum):
    """What would settle a delivery."""

    NONE = auto()  # it is settled, or its target keeps no receipts
    WAIT = auto()  # it is under way
    JUST_SENT = auto()  # it was replayed a moment ago, and the function hasn't got to it yet
    REPLAY = auto()  # it is known not to be done, and a copy would do it
    CHECK = auto()  # it may be done already, so a person must choose a replay or a dismissal
    REDO_SESSION = auto()  # its redo can finish only if the session's other events get it too
    DISMISS = auto()  # no copy would finish it


class Progress(NamedTuple):
    """How far a consumer has got with a delivery, or with its latest redo."""

    outcome: Outcome
    why: str
    remedy: Remedy = Remedy.NONE
    receipt: Record | None = None
    risk: Risk | None = None
    dismissed_at: int = 0
    is_dismissed_with_its_session: bool = False  # it waits for an event that was dismissed

    @property
    def warnings(self) -> list[str]:
        return [self.risk.value] if self.risk else []

    @property
    def is_settled(self) -> bool:
        return self.outcome in _SETTLED

    @property
    def has_failed(self) -> bool:
        """A retry that is under way doesn't undo the failure before it."""
        is_retry = self.outcome is Outcome.RUNNING and self.receipt and self.receipt.attempts > 1
        return self.outcome is Outcome.FAILED or bool(is_retry)

    def waits_for(self, now: float) -> list[str]:
        """The types of event that its session still lacks."""
        is_waiting = self.receipt and self.outcome is Outcome.WAITING
        return self.receipt.lacking(now) if self.receipt and is_waiting else []


ROW_IS_GONE = Progress(
    Outcome.NO_RECORD,
    "Its row has left the ledger, so it can't be replayed. Resend it from Votinova's panel.",
    Remedy.DISMISS,
)


def progress_of(consumer: Consumer, row: Row, receipts: Receipts, now: float) -> Progress:
    instruction = receipts.instruction
    own = receipts.own
    if not consumer.own.name:
        return Progress(Outcome.NOT_TRACKED, why_untracked(consumer), Remedy.DISMISS)
    if _is_ignored_without_a_receipt(consumer, row, instruction.at):
        return Progress(Outcome.IGNORED, IGNORED_TYPE)
    subject = f"The redo {instruction.redo}" if instruction.redo else "It"
    if holds_up_its_session(row, receipts, now):
        remedy = Remedy.REPLAY if row.state is State.PUBLISHED else Remedy.WAIT
        return Progress(Outcome.NO_RECORD, "Its session waits for it.", remedy)
    if own and (progress := _by_receipt(own, instruction, subject, now)):
        if own.is_from_a_step:  # a step can finish while the rest of the work fails
            return unknown()
        is_only_redone = progress.outcome is Outcome.DONE and not receipts.is_first_run_done
        return progress._replace(risk=Risk.ONLY_REDONE) if is_only_redone else progress
    if receipts.other:
        return _finished(receipts.other, subject)._replace(risk=Risk.DONE_BY_EARLIER_HANDLER)

    if row.state is State.PENDING:
        return Progress(Outcome.NO_RECORD, "It isn't on the bus yet.", Remedy.WAIT)
    if not consumer.would_have_a_receipt(row, instruction.at, now):
        return unknown()
    if not consumer.has_receipts(receipts.table_has_any):
        return Progress(Outcome.NO_RECORD, _NO_RECEIPTS, Remedy.CHECK)
    is_early = instruction.at < consumer.own.first_at < LAST_DATE
    risk = Risk.BEFORE_FIRST_RECEIPT if is_early else None
    return Progress(Outcome.NO_RECORD, f"{subject} has no receipt.", Remedy.REPLAY, risk=risk)


def holds_up_its_session(row: Row, receipts: Receipts, now: float) -> bool:
    """Whether the row's session has begun in the consumer, and is held up by this very event."""
    own, redo = receipts.own, receipts.instruction.redo
    if not (own and own.note == WAITING and row.event_type in own.lacking(now)):
        return False
    # A session that has run once needs its events again only for a redo that is waiting.
    return not own.finished or (not own.has_finished(redo) and _waits(own, redo, now))


def why_untracked(consumer: Consumer) -> str:
    """For a function in which `once` has found no own handler."""
    if name := consumer.own.plain_function:
        return (
            f"Lambda calls {name} there, which leaves no receipt. If that is a layer or a wrapper, "
            f"set VOTINOVA_HANDLER to the name of your handler. If it is your handler, {_ADD_ONCE}."
        )
    return (
        "Nothing says which handler Lambda calls there, so none leaves a receipt. Set "
        f"VOTINOVA_HANDLER to its name, such as reports.handler. If it has no @once, {_ADD_ONCE}."
    )


def _is_ignored_without_a_receipt(consumer: Consumer, row: Row, asked_at: int) -> bool:
    """A session handler writes a receipt for a type that it ignores, but hasn't always done so."""
    own = consumer.own
    if not own.after or row.event_type in own.after:
        return False
    is_early = consumer.earlier.left_no_receipt_if_ignored(own, row, asked_at)
    return is_early or asked_at < consumer.receipts_since


def _by_receipt(
    receipt: Record, instruction: Instruction, subject: str, now: float
) -> Progress | None:
    """None if the receipt says nothing of this request, as when a redo never arrived."""
    if receipt.has_finished(redo := instruction.redo):
        return _finished(receipt, subject)
    if receipt.note == NO_SESSION:
        return Progress(Outcome.FAILED, _NO_SESSION, Remedy.DISMISS, receipt)
    if receipt.note == BAD_STATUS:
        why = f"The status of its receipt, the item {receipt.id}, must be COMPLETED."
        return Progress(Outcome.FAILED, why, Remedy.DISMISS, receipt)
    if _waits(receipt, redo, now):
        if not (lacking := " and ".join(receipt.lacking(now))):
            # It has all that it awaits, as after `after` was shortened. Any copy sets it off.
            return Progress(
                Outcome.WAITING, f"{subject} waits for a replay.", Remedy.REPLAY, receipt
            )
        why = f"{subject} waits for {lacking}."
        if expired := " and ".join(receipt.expired(now)):
            why += f" {expired} came, but its kept copy has expired."
        return Progress(Outcome.WAITING, why, Remedy.DISMISS, receipt)
    # If a later copy of the delivery was too old, so is its redo.
    is_too_old_since = (
        receipt.note == TOO_OLD and not receipt.attempts and receipt.at > instruction.at
    )
    if redo not in (NO_REDO, receipt.redo, *receipt.redone) and not is_too_old_since:
        return None
    attempt = f"on attempt {receipt.attempts or 1}"
    if receipt.is_claimed(now):
        return Progress(Outcome.RUNNING, f"{subject} is {attempt}.", Remedy.WAIT, receipt)
    if receipt.note and not receipt.attempts:
        return Progress(Outcome.TOO_OLD, f"{subject} was dropped for `max_age`.", receipt=receipt)
    failure = f"raised {receipt.error}" if receipt.error else "didn't end"
    why = f"{subject} {failure} at {to_the_second(receipt.deadline or receipt.at)}, {attempt}."
    if receipt.note:
        why += " It is now too old for `max_age`, so a copy is dropped."
    remedy = Remedy.DISMISS if receipt.note else Remedy.REPLAY
    risk = None if receipt.error else Risk.MAY_HAVE_FINISHED
    return Progress(Outcome.FAILED, why, remedy, receipt, risk)


def _waits(receipt: Record, redo: str, now: float) -> bool:
    """Whether this request has reached a session, which then waited for another event."""
    is_named = redo in (NO_REDO, receipt.redo, *receipt.redone)
    # Of several unfinished redos, the receipt names only the latest. If a kept event has expired,
    # no redo can run the session, so those that it doesn't name are waiting as well.
    return receipt.note == WAITING and (is_named or bool(receipt.expired(now)))


def _finished(receipt: Record, subject: str) -> Progress:
    if receipt.left_open:
        return Progress(Outcome.NOT_TRACKED, _LEFT_OPEN, Remedy.DISMISS, receipt)
    if receipt.note == IGNORED:
        return Progress(Outcome.IGNORED, IGNORED_TYPE, receipt=receipt)
    when = f" at {to_the_second(at)}" if (at := receipt.at or receipt.finished_at) else ""
    return Progress(Outcome.DONE, f"{subject} was finished{when}.", receipt=receipt)


def unknown(risk: Risk = Risk.NO_RECEIPTS_THEN) -> Progress:
    why = "Whether it was done is unknown."
    return Progress(Outcome.NO_RECORD, why, Remedy.CHECK, risk=risk)
