"""Decides what has become of a delivery in a consumer. The audit and every command ask `judge`.

It goes by three things:

- The delivery's row says what was last asked of the subscription: the delivery itself, or a redo
  of it. Either is called a request, and only the last one counts.
- The consumer's table names its own handler, the one that Lambda calls. Only that handler's
  record is a receipt, since only it knows when all the work has returned.
- The receipt says how far the request has got, and lists the steps that may still be unfinished.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from ..consumer import legacy
from ..consumer.records import TOO_OLD, WAITING, Record, Steps
from ..ledger.rows import Request, Row, State
from ..times import LAST_DATE, iso
from .subscriptions import Consumer

PLAIN = (
    'Lambda calls a plain function there, which leaves no receipt. Put @once(subscription="A new '
    "name\") on it, and leave its steps' names alone. If a layer wraps the handler, set "
    "VOTINOVA_HANDLER to the handler's name."
)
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
_CAUGHT = "If that delivery's handler caught the error, only a redo runs the step."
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
    record: Record | None = None  # the receipt, or the record of the step that holds it up
    kept: tuple[tuple[str, int], ...] = ()  # each awaited type, and until when its event is kept
    idle: Steps = field(default_factory=dict)  # unfinished session steps that await other types
    returned_at: int = 0  # when the own handler first returned from it, or 0 if that is unknown
    done_at: int = 0  # likewise, when its session steps had all run too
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


def judge(consumer: Consumer, row: Row, records: Mapping[str, Record], now: float) -> Finding:
    it = Finding(row, row.request(consumer.subscription), consumer.function)
    if not consumer.own.name:
        return replace(it, why=PLAIN)
    if consumer.ignores(row):
        return replace(it, why="It acts on sessions, and doesn't await this type.", is_ignored=True)

    it = _by_record(_with_receipt(consumer, it, records, now), now)
    if not (receipt := it.record) or it.outcome is Outcome.NO_RECORD:
        return _without_receipt(consumer, it, now)
    if consumer.may_be_a_steps(receipt):
        return _unknown(it)
    if row.event_type in it.awaited(now):  # its session waits for this very event, which never came
        return _without_receipt(consumer, it, now)
    if it.outcome is Outcome.DONE:
        it = replace(it, returned_at=receipt.finished_at if receipt.was_begun_by(row) else 0)
        return _by_steps(it, receipt.steps_of(it.request.id), records, now)
    # A copy starts a session that has all its events, and retries a failure that isn't too old.
    is_ready = it.outcome is Outcome.WAITING and not it.awaited(now)
    return replace(it, is_gap=is_ready or (it.has_failed and not receipt.note))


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


def _by_record(it: Finding, now: float, step: str = "") -> Finding:
    """What the finding's record, alone, says of its request."""
    record, request, subject = it.record, it.request.id, step or _subject(it)
    if not record:
        return replace(it, outcome=Outcome.NO_RECORD)
    if record.has_finished(request):
        when = f" at {iso(at)[:19]}Z" if (at := record.at or record.finished_at) else ""
        return replace(it, outcome=Outcome.DONE, why=f"{subject} was finished{when}.")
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


def _by_steps(it: Finding, steps: Steps, records: Mapping[str, Record], now: float) -> Finding:
    """The own handler has returned, so the least finished of its steps gives the outcome.

    That is never a gap: the handler would drop a copy of this delivery before it reached the step.
    """
    found = [it]
    for step in (records.get(id) for id, other_types in steps.items() if not other_types):
        name = f"Its step {step.function}" if step else "A step"
        kept = tuple(step.kept.items()) if step else ()
        each = _by_record(replace(it, record=step, kept=kept), now, name)
        if each.outcome in (Outcome.NO_RECORD, Outcome.TOO_OLD):
            each = replace(each, outcome=Outcome.FAILED, why=f"{name} hasn't finished it.")
        found.append(each)
    # Of two alike, it shows the one that counts against this delivery's own deadline.
    worst = min(found, key=lambda each: (each.outcome.rank, each.is_anothers))
    if worst.has_failed and worst.record and worst.record.trigger and not worst.record.note:
        worst = replace(worst, why=f"{worst.why} {worst.record.trigger} began it. {_CAUGHT}")
    finished = {id for id in steps if id in records and records[id].finished}
    return replace(
        worst,
        kept=tuple(pair for each in found for pair in each.kept),
        idle={id: types for id, types in steps.items() if types and id not in finished},
        done_at=max(each.record.finished_at for each in found if each.record),
    )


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
    if (it.done_at if is_chosen else it.returned_at) > it.request.at + consumer.deadline_ms:
        return True
    if it.is_unknown or it.is_settled:
        return False
    if it.outcome is Outcome.NOT_TRACKED:  # it can't be shown to be done
        return is_chosen and it.request.at > consumer.subscribed_at
    # Work that another delivery set off counts against that one's deadline.
    return is_chosen or not (it.outcome is Outcome.WAITING or it.is_anothers)
