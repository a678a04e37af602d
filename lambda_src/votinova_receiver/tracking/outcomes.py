"""Decides what has become of a delivery in a consumer. The audit and every command ask `judge`.

It goes by three things:

- The delivery's row says what was last asked of the subscription: the delivery itself, or a redo
  of it. Either is called a request, and only the last one counts.
- The consumer's table names its own handler, the one that Lambda calls. Only that handler's
  record is a receipt, since only it knows when all the work has returned.
- The receipt says how far the request has got.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ..consumer import legacy
from ..consumer.records import BAD_STATUS, IGNORED, NO_SESSION, TOO_OLD, WAITING, Record
from ..ledger.rows import Request, Row, State
from ..times import LAST_DATE, iso
from .subscriptions import Consumer

_ADD_ONCE = 'put @once(subscription="A new name") on it, and leave its steps\' names alone'
_LEFT_OPEN = (
    "The handler returned, but called a session handler, or a step that failed and is now too old. "
    "Give that one a function of its own: see 'Split a function' in docs/runbook.md."
)
_IGNORED = "It acts on sessions, and doesn't await this type."
_NO_SESSION = "It is awaited, but has no usable session_id, so no replay can finish it."
_OTHER_KIND = "The function's earlier handler did it, so a copy will make today's handler act too."
_NO_RECEIPTS = (
    "The function has no receipt at all, as far as this command has seen, so no replay is advised. "
    "It may have had no event under this release, fail before it writes one, not use its table, or "
    'write receipts by hand without written_by="hand". Read its log.'
)
_UNKNOWN = "The function has no receipts from that time. A copy will act, even if earlier code did."
_BEFORE_FIRST = (
    "It came before the function's first receipt. If code without `once` handled it, a copy will "
    "repeat that."
)
_ONLY_REDONE = "Only its redo has a receipt, so a replay to all rules would act again."
_CHANGED = "The subscription has changed since, so it may never have been meant for it."
_RESEND = "If the ledger still has that event, a redo of the whole session runs the handler."
_RAN_OUT = "An attempt timed out or crashed, so the work may have finished. Read the log first."


class Outcome(StrEnum):
    """From the least finished to the most."""

    FAILED = "failed"
    NO_RECORD = "no record"
    RUNNING = "running"
    WAITING = WAITING  # for another event of its session
    NOT_TRACKED = "not tracked"
    DONE = "done"
    TOO_OLD = TOO_OLD  # `max_age` dropped it, as the user wanted

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


@dataclass(frozen=True)
class Finding:
    """The outcome of one delivery in one consumer, with the reasons for it."""

    row: Row
    request: Request
    function: str = ""
    outcome: Outcome = Outcome.NOT_TRACKED
    why: str = ""
    doubts: tuple[str, ...] = ()  # warnings for a user who is about to send it again
    record: Record | None = None  # the receipt
    kept: tuple[tuple[str, int], ...] = ()  # each awaited type, and until when its event is kept
    done_at: int = 0  # when it was first done, or 0 if that is unknown
    is_gap: bool = False  # it is known not to be done, and sending it again would do it
    is_unknown: bool = False  # there would be no receipt even if it were done
    is_ignored: bool = False  # the function acts on sessions, and doesn't await this type

    @property
    def is_settled(self) -> bool:
        return self.is_ignored or self.outcome in (Outcome.DONE, Outcome.TOO_OLD)

    @property
    def has_failed(self) -> bool:
        """A retry that is under way doesn't undo the failure before it."""
        is_retry = self.outcome is Outcome.RUNNING and self.record and self.record.attempts > 1
        return self.outcome is Outcome.FAILED or bool(is_retry)

    @property
    def is_anothers(self) -> bool:
        """Whether it is about a session's work that another delivery set off."""
        return bool(self.record and not self.record.was_begun_by(self.row))

    def awaited(self, now: float) -> list[str]:
        """The types of event that its session still lacks."""
        waits = self.outcome is Outcome.WAITING
        return sorted({kind for kind, until in self.kept if waits and until < now})

    def expired(self, now: float) -> list[str]:
        """The types that came, but so long ago that the consumer no longer keeps them."""
        return sorted({kind for kind, until in self.kept if 0 < until < now})


def findings(consumer: Consumer, rows: Sequence[Row], now: float) -> list[Finding]:
    records = consumer.read_records(rows)
    return [judge(consumer, row, records, now) for row in rows]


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


def judge(consumer: Consumer, row: Row, records: Mapping[str, Record], now: float) -> Finding:
    bare = Finding(row, row.request(consumer.subscription), consumer.function)
    if not consumer.own.name:
        return replace(bare, why=why_untracked(consumer))
    if consumer.ignored_in_silence(row):
        return replace(bare, why=_IGNORED, is_ignored=True)

    finding = _by_record(_with_receipt(consumer, bare, records, now), now)
    if not (receipt := finding.record) or finding.outcome is Outcome.NO_RECORD:
        if other := _other_kinds_receipt(consumer, bare, records):
            return _by_record(replace(bare, record=other, doubts=(_OTHER_KIND,)), now)
        return _without_receipt(consumer, finding, now)
    if consumer.may_be_a_steps(receipt):
        return _unknown(finding)
    if row.event_type in finding.awaited(now):  # its session waits for this very event
        why = "Its session waits for it, but it has no receipt."
        return replace(
            bare, outcome=Outcome.NO_RECORD, why=why, is_gap=row.state is State.PUBLISHED
        )
    # A copy starts a session that has all its events, and retries a failure that has no note.
    is_ready = finding.outcome is Outcome.WAITING and not finding.awaited(now)
    return replace(finding, is_gap=is_ready or (finding.has_failed and not receipt.note))


def _other_kinds_receipt(
    consumer: Consumer, finding: Finding, records: Mapping[str, Record]
) -> Record | None:
    for record in filter(None, map(records.get, consumer.other_ids(finding.row))):
        is_about_it = not record.kept or finding.row.event_type in record.kept
        is_finished = is_about_it and record.has_finished(finding.request.id)
        is_ours = record.name in consumer.own.names.values() or not record.role  # or by hand
        if is_finished and is_ours and not consumer.may_be_a_steps(record):
            return record
    return None


def _with_receipt(
    consumer: Consumer, it: Finding, records: Mapping[str, Record], now: float
) -> Finding:
    """Pick the record that speaks for the delivery, if there is one."""
    row, own, request = it.row, consumer.own, it.request
    first, *others = map(records.get, consumer.receipt_ids(row))
    receipt = (first or others[-1]) if own.after and others else None
    receipt = receipt or legacy.in_force(first, others, now)
    # `once` keeps a redo in the delivery's receipt. By hand, a redo gets a receipt of its own.
    if request.id and (redo := records.get(consumer.redo_id(row))) and redo.finished:
        it = replace(it, doubts=() if receipt else (_ONLY_REDONE,))
        receipt = replace(redo, redone=(request.id,))
    # The receipt may show an unfinished redo that the row lacks: one that went to another of the
    # function's subscriptions, or that an earlier release sent. That must not pass for done.
    if receipt and not request.id and receipt.was_begun_by(row):
        request = request._replace(id=receipt.redo)
    # Today's handler may await other types than the one that wrote the receipt.
    kept = (receipt.kept or legacy.kept(row)) if receipt else {}
    awaited = tuple((kind, kept.get(kind, 0)) for kind in own.after)
    return replace(it, request=request, record=receipt, kept=awaited)


def _by_record(it: Finding, now: float) -> Finding:
    """What the finding's record, alone, says of its request."""
    record, request, subject = it.record, it.request.id, _subject(it)
    if not record:
        return replace(it, outcome=Outcome.NO_RECORD)
    if record.has_finished(request):
        if record.left_open:
            return replace(it, outcome=Outcome.NOT_TRACKED, why=_LEFT_OPEN)
        if record.note == IGNORED:
            return replace(it, outcome=Outcome.DONE, why=_IGNORED, is_ignored=True)
        when = f" at {iso(at)[:19]}Z" if (at := record.at or record.finished_at) else ""
        why = f"{subject} was finished{when}."
        return replace(it, outcome=Outcome.DONE, why=why, done_at=record.finished_at)
    if record.note == NO_SESSION:
        return replace(it, outcome=Outcome.FAILED, why=_NO_SESSION)
    if record.note == BAD_STATUS:
        why = f"The status of its receipt, the item {record.id}, must be COMPLETED."
        return replace(it, outcome=Outcome.FAILED, why=why)
    # A record names only its latest redo. But if the session lacks an event that has expired,
    # every redo waits, so it doesn't matter which.
    if record.note == WAITING and (request in ("", record.redo, *record.redone) or it.expired(now)):
        it = replace(it, outcome=Outcome.WAITING)
        why = f"{subject} waits for {' and '.join(it.awaited(now)) or 'a replay'}."
        if expired := " and ".join(it.expired(now)):
            why += f" {expired} came, but its kept copy has expired. {_RESEND}"
        return replace(it, why=why)
    if request not in ("", record.redo):
        return replace(it, outcome=Outcome.NO_RECORD)
    attempt = f"on attempt {record.attempts or 1}"
    if record.is_claimed(now):
        return replace(it, outcome=Outcome.RUNNING, why=f"{subject} is {attempt}.")
    if record.note and not record.attempts:
        return replace(it, outcome=Outcome.TOO_OLD, why=f"{subject} was dropped for `max_age`.")
    failure = f"raised {record.error}" if record.error else "didn't end"
    why = f"{subject} {failure} at {iso(record.deadline or record.at)[:19]}Z, {attempt}."
    why += " It is now too old for `max_age`, so a copy is dropped." if record.note else ""
    return replace(it, outcome=Outcome.FAILED, why=why, doubts=() if record.error else (_RAN_OUT,))


def _without_receipt(consumer: Consumer, it: Finding, now: float) -> Finding:
    """It is a gap only if the consumer would have left a receipt, had it done the work."""
    it, at = Finding(it.row, it.request, it.function, Outcome.NO_RECORD), it.request.at
    if it.row.state is State.PENDING:
        return replace(it, why="It isn't on the bus yet.")
    may_have_expired = consumer.had_earlier_release(it.row) and at / 1000 < now - legacy.MEMORY
    if at < consumer.owes_since or may_have_expired:
        return _unknown(it)
    if not consumer.has_receipts:
        return replace(it, why=_NO_RECEIPTS)
    doubts = [_BEFORE_FIRST] if at < consumer.own.first_at < LAST_DATE else []
    doubts += [_CHANGED] if at < consumer.subscribed_at else []
    return replace(it, why=f"{_subject(it)} has no receipt.", doubts=tuple(doubts), is_gap=True)


def _unknown(it: Finding) -> Finding:
    bare = Finding(it.row, it.request, it.function, Outcome.NO_RECORD)
    return replace(bare, why="Whether it was done is unknown.", doubts=(_UNKNOWN,), is_unknown=True)


def _subject(it: Finding) -> str:
    return f"The redo {it.request.id}" if it.request.id else "It"


def missed_deadline(consumer: Consumer, it: Finding) -> bool:
    """Ask only once the deadline has passed. Work that was done late has missed it too."""
    # The wait for the rest of a session counts only against a deadline that the user chose.
    is_chosen = bool(consumer.declared.deadline)
    if (is_chosen or not it.is_anothers) and it.done_at > it.request.at + consumer.deadline_ms:
        return True
    if it.is_unknown or it.is_settled:
        return False
    if it.outcome is Outcome.NOT_TRACKED:  # it can't be shown to be done
        return is_chosen and it.request.at > consumer.subscribed_at
    # Work that another delivery set off counts against that one's deadline.
    return is_chosen or not (it.outcome is Outcome.WAITING or it.is_anothers)
