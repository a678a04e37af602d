"""Decides what has become of a delivery in a consumer. The audit and every command ask `findings`.

It goes by three things:

- The delivery's row has the requests to the consumer: the delivery itself, and any replay, redo or
  dismissal. Only the last one counts.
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
    "The function has no receipt at all, so a replay might repeat its work. Read its log: it may "
    "have had no event, fail before it writes a receipt, or not use its table. If it shouldn't "
    'write any, subscribe it with written_by="nobody", and if it writes them itself, with "hand".'
)
_UNKNOWN = "The function has no receipts from that time. A copy will act, even if earlier code did."
_BEFORE_FIRST = (
    "It came before the function's first receipt. If code without `once` handled it, a copy will "
    "repeat that."
)
_ONLY_REDONE = "Only its redo has a receipt, so a replay to all rules would act again."
_RESEND = "If the ledger still has that event, a redo of the whole session runs the handler."
_RAN_OUT = "An attempt timed out or crashed, so the work may have finished. Read the log first."


class Outcome(StrEnum):
    """From the least finished to the most."""

    FAILED = "failed"
    NO_RECORD = "no record"
    RUNNING = "running"
    WAITING = WAITING  # for another event of its session
    NOT_TRACKED = "not tracked"
    DISMISSED = "dismissed"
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
    done_ids: frozenset[str] = frozenset()  # the redos that are done, and "" for the delivery
    first_done_at: int = 0  # when the delivery was first done, whatever a redo did since; or 0
    is_gap: bool = False  # it is known not to be done, and sending it again would do it
    is_unknown: bool = False  # there would be no receipt even if it were done
    is_ignored: bool = False  # the function acts on sessions, and doesn't await this type
    is_awaited: bool = False  # its session has begun without it, and waits for it

    @property
    def is_settled(self) -> bool:
        return self.is_ignored or self.outcome in (Outcome.DONE, Outcome.TOO_OLD, Outcome.DISMISSED)

    @property
    def has_failed(self) -> bool:
        """A retry that is under way doesn't undo the failure before it."""
        is_retry = self.outcome is Outcome.RUNNING and self.record and self.record.attempts > 1
        return self.outcome is Outcome.FAILED or bool(is_retry)

    @property
    def done_at(self) -> int:
        """When it was first done, if it is done now and its receipt has a time. Otherwise 0."""
        return self.first_done_at if self.outcome is Outcome.DONE else 0

    @property
    def delay_ms(self) -> int | None:
        """From the ledger to its first receipt. A resend that came after that has none."""
        return self.done_at - self.row.entered_at if self.done_at >= self.row.entered_at else None

    def awaited(self, now: float) -> list[str]:
        """The types of event that its session still lacks."""
        waits = self.outcome is Outcome.WAITING
        return sorted({kind for kind, until in self.kept if waits and until < now})

    def expired(self, now: float) -> list[str]:
        """The types that came, but so long ago that the consumer no longer keeps them."""
        return sorted({kind for kind, until in self.kept if 0 < until < now})


def findings(consumer: Consumer, rows: Sequence[Row], now: float) -> list[Finding]:
    """Pass a session's awaited rows together, since dismissing one ends the others' wait."""
    records = consumer.read_records(rows)
    judged = [_judge(consumer, row, records, now) for row in rows]
    dismissals = {
        (finding.row.session_id, finding.row.event_type): finding.request
        for finding in judged
        if finding.request.is_dismissal
    }
    return [_with_dismissal(finding, dismissals, now) for finding in judged]


def sessions_to_act_on(consumer: Consumer, last_rows: Sequence[Row], now: float) -> list[str]:
    """Which of some sessions, each given by its latest row, a session handler is still to do."""
    records, undone = consumer.read_sessions(row.session_id for row in last_rows), []
    for row in last_rows:
        if record := records.get(row.session_id):
            is_undone = not record.finished
        else:
            is_undone = _would_have_a_receipt(consumer, row, row.entered_at, now)
        undone += [row.session_id] if is_undone else []
    return undone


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


def _with_dismissal(
    finding: Finding, dismissals: Mapping[tuple[str, str], Request], now: float
) -> Finding:
    if finding.is_settled:
        return finding
    ended = [kind for kind in finding.awaited(now) if (finding.row.session_id, kind) in dismissals]
    if finding.request.is_dismissal:
        why = f"It was dismissed at {_second(finding.request.at)}."
    elif ended:
        why = f"Its session waits for {' and '.join(ended)}, which was dismissed."
    else:
        return finding
    return replace(finding, outcome=Outcome.DISMISSED, why=why, is_gap=False, is_unknown=False)


def _judge(consumer: Consumer, row: Row, records: Mapping[str, Record], now: float) -> Finding:
    """What the receipts say of the row's last request."""
    bare = Finding(row, consumer.request(row), consumer.function)
    if not consumer.own.name:
        return replace(bare, why=why_untracked(consumer))
    if consumer.ignored_in_silence(row):
        return replace(bare, why=_IGNORED, is_ignored=True)

    finding = _by_record(_with_receipt(consumer, bare, records, now), now)
    missing = replace(bare, outcome=Outcome.NO_RECORD, done_ids=finding.done_ids)
    missing = replace(missing, first_done_at=finding.first_done_at)
    if _is_awaited(finding, now):
        why, is_gap = "Its session waits for it.", row.state is State.PUBLISHED
        return replace(missing, why=why, is_gap=is_gap, is_awaited=True)
    if not (receipt := finding.record) or finding.outcome is Outcome.NO_RECORD:
        if other := _other_kinds_receipt(consumer, bare, records):
            return _by_record(replace(bare, record=other, doubts=(_OTHER_KIND,)), now)
        return _without_receipt(consumer, replace(missing, request=finding.request), now)
    if consumer.may_be_a_steps(receipt):
        return _unknown(replace(missing, first_done_at=0))
    # A copy starts a session that has all its events, and retries a failure that has no note.
    is_ready = finding.outcome is Outcome.WAITING and not finding.awaited(now)
    return replace(finding, is_gap=is_ready or (finding.has_failed and not receipt.note))


def _is_awaited(finding: Finding, now: float) -> bool:
    """A session that has never run lacks the event even if the row's redo is news to it."""
    record, kind = finding.record, finding.row.event_type
    if record and record.note == WAITING and not record.finished:
        return dict(finding.kept).get(kind, now) < now
    return kind in finding.awaited(now)


def _with_receipt(
    consumer: Consumer, finding: Finding, records: Mapping[str, Record], now: float
) -> Finding:
    """Pick the record that speaks for the delivery, if there is one."""
    row, own, request = finding.row, consumer.own, finding.request
    first, *others = map(records.get, consumer.receipt_ids(row))
    receipt = (first or others[-1]) if own.after and others else None
    receipt = receipt or legacy.in_force(first, others, now)
    is_done = receipt and receipt.finished and not receipt.left_open
    done_ids = {"", *receipt.redone} if receipt and is_done else set()
    first_done_at = receipt.finished_at if receipt and is_done else 0
    # `once` keeps a redo in the delivery's receipt. By hand, a redo gets a receipt of its own.
    for redo, id in consumer.redo_ids(row).items():
        if (by_hand := records.get(id)) and by_hand.finished:
            done_ids.add(redo)
            if redo == request.id:
                finding = replace(finding, doubts=() if receipt else (_ONLY_REDONE,))
                receipt = replace(by_hand, redone=(redo,))
    # The receipt may show an unfinished redo that the row lacks, since an earlier release sent it.
    # That must not pass for done.
    if receipt and not request.id and receipt.was_begun_by(row):
        request = request._replace(id=receipt.redo)
    # Today's handler may await other types than the one that wrote the receipt.
    kept = (receipt.kept or legacy.kept(row)) if receipt else {}
    awaited = tuple((kind, kept.get(kind, 0)) for kind in own.after)
    return replace(
        finding,
        request=request,
        record=receipt,
        kept=awaited,
        done_ids=frozenset(done_ids),
        first_done_at=first_done_at,
    )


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


def _by_record(finding: Finding, now: float) -> Finding:
    """What the finding's record, alone, says of its request."""
    record, request, subject = finding.record, finding.request.id, _subject(finding)
    if not record:
        return replace(finding, outcome=Outcome.NO_RECORD)
    if record.has_finished(request):
        return _finished(finding, record)
    if record.note == NO_SESSION:
        return replace(finding, outcome=Outcome.FAILED, why=_NO_SESSION)
    if record.note == BAD_STATUS:
        why = f"The status of its receipt, the item {record.id}, must be COMPLETED."
        return replace(finding, outcome=Outcome.FAILED, why=why)
    # A record names only its latest redo. But if the session lacks an event that has expired,
    # every redo waits, so it doesn't matter which.
    is_named = request in ("", record.redo, *record.redone)
    if record.note == WAITING and (is_named or finding.expired(now)):
        finding = replace(finding, outcome=Outcome.WAITING)
        why = f"{subject} waits for {' and '.join(finding.awaited(now)) or 'a replay'}."
        if expired := " and ".join(finding.expired(now)):
            why += f" {expired} came, but its kept copy has expired. {_RESEND}"
        return replace(finding, why=why)
    if request not in ("", record.redo):
        return replace(finding, outcome=Outcome.NO_RECORD)
    attempt = f"on attempt {record.attempts or 1}"
    if record.is_claimed(now):
        return replace(finding, outcome=Outcome.RUNNING, why=f"{subject} is {attempt}.")
    if record.note and not record.attempts:
        why = f"{subject} was dropped for `max_age`."
        return replace(finding, outcome=Outcome.TOO_OLD, why=why)
    failure = f"raised {record.error}" if record.error else "didn't end"
    why = f"{subject} {failure} at {_second(record.deadline or record.at)}, {attempt}."
    why += " It is now too old for `max_age`, so a copy is dropped." if record.note else ""
    doubts = () if record.error else (_RAN_OUT,)
    return replace(finding, outcome=Outcome.FAILED, why=why, doubts=doubts)


def _finished(finding: Finding, record: Record) -> Finding:
    if record.left_open:
        return replace(finding, outcome=Outcome.NOT_TRACKED, why=_LEFT_OPEN)
    if record.note == IGNORED:
        return replace(finding, outcome=Outcome.DONE, why=_IGNORED, is_ignored=True)
    when = f" at {_second(at)}" if (at := record.at or record.finished_at) else ""
    why = f"{_subject(finding)} was finished{when}."
    first_done_at = finding.first_done_at if "" in finding.done_ids else record.finished_at
    return replace(finding, outcome=Outcome.DONE, why=why, first_done_at=first_done_at)


def _without_receipt(consumer: Consumer, finding: Finding, now: float) -> Finding:
    """It is a gap only if the consumer would have left a receipt, had it done the work."""
    row, asked_at = finding.row, finding.request.at
    if row.state is State.PENDING:
        return replace(finding, why="It isn't on the bus yet.")
    if not _would_have_a_receipt(consumer, row, asked_at, now):
        return _unknown(finding)
    if not consumer.has_receipts:
        return replace(finding, why=_NO_RECEIPTS)
    doubts = (_BEFORE_FIRST,) if asked_at < consumer.own.first_at < LAST_DATE else ()
    return replace(finding, why=f"{_subject(finding)} has no receipt.", doubts=doubts, is_gap=True)


def _would_have_a_receipt(consumer: Consumer, row: Row, asked_at: int, now: float) -> bool:
    """Whether work that was asked for at this time would, once done, have a receipt today."""
    may_have_expired = consumer.had_earlier_release(row) and asked_at / 1000 < now - legacy.MEMORY
    return asked_at >= consumer.owes_since and not may_have_expired


def _unknown(finding: Finding) -> Finding:
    why = "Whether it was done is unknown."
    return replace(finding, why=why, doubts=(_UNKNOWN,), is_unknown=True)


def _subject(finding: Finding) -> str:
    return f"The redo {finding.request.id}" if finding.request.id else "It"


def _second(at: int) -> str:
    return f"{iso(at)[:19]}Z"
