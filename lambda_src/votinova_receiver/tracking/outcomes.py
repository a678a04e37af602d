"""Turns a delivery's row and its receipt into an outcome, for the commands and the audit alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from ..consumer import legacy
from ..consumer.records import (
    DEFAULT_NAME,
    NOTE_ID,
    RECEIPT,
    TOO_OLD,
    WAITING,
    Note,
    Record,
    Steps,
    record_id,
    session_subject,
)
from ..consumer.table import Description, TableStore, decode
from ..ledger.rows import Request, Row, State
from ..names import BY_HAND, ConsumerParameter
from ..settings import DEFAULT_DEADLINE
from ..times import LAST_DATE, iso

PLAIN = (
    'Lambda calls a plain function there, which leaves no receipt. Put @once(subscription="A new '
    "name\") on it, and leave its steps' names alone. If a layer wraps the handler, set "
    "VOTINOVA_HANDLER to the handler's name."
)
_NO_RECEIPTS = (
    "The function has no receipt at all, as far as this command has seen. It may have had no event "
    "under this release, fail before it writes one, or not use the table that it was given. Read "
    "its log. `status` looks at more deliveries, and advises a replay if it finds one."
)
_UNKNOWN = "The function has no receipts from that time. A copy will act, even if earlier code did."
_BEFORE_FIRST = (
    "It came before the function's first receipt. If code without `once` handled it, a copy will "
    "repeat that."
)
_ONLY_REDONE = "Only its redo has a receipt, so a replay to all rules would act again."
_CHANGED = "The subscription has changed since, so it may never have been meant for it."
_RESEND = "If the ledger still has it, a redo of the whole session runs the handler."
_CAUGHT = "If that delivery's handler caught the error, only a redo runs the step."
_RAN_OUT = "An attempt timed out or crashed, so the work may have finished. Read the log first."


class Outcome(StrEnum):
    """The least finished comes first."""

    FAILED = "failed"
    NO_RECORD = "no record"
    RUNNING = "running"
    WAITING = WAITING  # for another event of its session
    NOT_TRACKED = "not tracked"
    DONE = "done"
    TOO_OLD = TOO_OLD


@dataclass(frozen=True)
class Finding:
    """What has become of one delivery in one consumer."""

    row: Row
    request: Request
    function: str = ""
    outcome: Outcome = Outcome.NOT_TRACKED
    why: str = ""
    doubts: tuple[str, ...] = ()  # what to know before sending it again
    record: Record | None = None  # the receipt, or that of the step which decides the outcome
    kept: tuple[tuple[str, int], ...] = ()  # a session's awaited types, and until when each is kept
    idle: Steps = field(default_factory=dict)  # the unfinished session steps that ignored it
    returned_at: int = 0  # when its own invocation first finished it, if that is known
    done_at: int = 0  # likewise for all the work, sessions included
    is_gap: bool = False  # it is known not to be done, and a copy would do it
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

    def awaited(self, now: float) -> list[str]:
        waits = self.outcome is Outcome.WAITING
        return sorted({kind for kind, until in self.kept if waits and until < now})

    def expired(self, now: float) -> list[str]:
        return sorted({kind for kind, until in self.kept if 0 < until < now})


@dataclass
class Consumer:
    """A function with the consumer API, behind one subscription."""

    declared: ConsumerParameter
    subscribed_at: int  # since when it has been declared so
    endpoint: str
    table: TableStore
    former_names: Sequence[str]
    _has_seen_one: bool = False  # a receipt

    @property
    def subscription(self) -> str:
        return self.declared.subscription

    @property
    def function(self) -> str:
        return self.declared.function

    @property
    def deadline_ms(self) -> int:
        return (self.declared.deadline or DEFAULT_DEADLINE) * 1000

    def missed_deadline(self, it: Finding) -> bool:
        """For a request whose deadline has passed. Work that was done late has missed it too."""
        # By default, the wait for the rest of a session doesn't count: no one knows its length.
        is_declared = bool(self.declared.deadline)
        if (it.done_at if is_declared else it.returned_at) > it.request.at + self.deadline_ms:
            return True
        if it.is_unknown or it.is_settled:
            return False
        if it.outcome is Outcome.NOT_TRACKED:  # it can't be shown to be done
            return is_declared and it.request.at > self.subscribed_at
        # If another delivery began its session's work, that one's deadline covers it.
        is_anothers = it.record and it.record.trigger not in ("", it.row.delivery_id)
        return is_declared or not (it.outcome is Outcome.WAITING or is_anothers)

    @cached_property
    def _items(self) -> dict[str, dict[str, object]]:
        return self.table.read([NOTE_ID, legacy.WRITERS_ID])

    @cached_property
    def writers(self) -> dict[str, legacy.Writer]:
        return legacy.writers(self._items.get(legacy.WRITERS_ID, {}))

    @cached_property
    def note(self) -> Note:
        noted = self._items.get(NOTE_ID)
        upgraded_at = self.subscribed_at if self.declared.receipts else LAST_DATE
        note = legacy.complete(
            Note(**decode(noted).own) if noted else None, self.writers, upgraded_at
        )
        if self.declared.written_by == BY_HAND and note.name != DEFAULT_NAME:
            # The note is of a Python handler that this consumer has replaced.
            return Note(DEFAULT_NAME, since=self.subscribed_at, first_at=self.subscribed_at)
        return note

    @cached_property
    def _described(self) -> Description:
        return self.table.describe()

    @property
    def owes_since(self) -> int:
        return max(self.note.since, self._described.created_at)

    def had_earlier_release(self, row: Row) -> bool:
        """Whether a release whose records expire may have handled the row."""
        return bool(self.writers) and row.entered_at < self.note.first_at

    def can_redo(self, row: Row) -> bool:
        """By hand, a redo's receipt doesn't drop a copy of the delivery, so that needs its own."""
        id = record_id(DEFAULT_NAME, self.endpoint, row.delivery_id)
        return self.declared.written_by != BY_HAND or id in self.table.read([id])

    def findings(self, rows: Sequence[Row], now: float) -> list[Finding]:
        """It reads the receipts in batches, and then what else they make necessary."""
        ids = list(filter(None, map(self._ids, rows)))
        redos = [self._redo_id(row) for row in rows if row.request(self.subscription).id]
        records = self._read([*(its[0] for its in ids), *redos])
        self._has_seen_one |= bool(records)
        more = [id for first, *others in ids for id in others if not _is_final(records.get(first))]
        records |= self._read([*more, *(id for it in records.values() for id in it.steps_of(""))])
        return [self.judge(row, records, now) for row in rows]

    def judge(self, row: Row, records: Mapping[str, Record], now: float) -> Finding:
        it = Finding(row, row.request(self.subscription), self.function)
        if not self.note.name:
            return replace(it, why=PLAIN)
        if not (ids := self._ids(row)):
            why = "It acts on sessions, and doesn't await this type."
            return replace(it, why=why, is_ignored=True)

        first, *others = map(records.get, ids)
        receipt = (first or others[-1]) if self.note.after and others else None
        receipt = receipt or legacy.in_force(first, others, now)
        if it.request.id and (redo := records.get(self._redo_id(row))) and redo.finished:
            it = replace(it, doubts=() if receipt else (_ONLY_REDONE,))
            receipt = replace(redo, redone=(it.request.id,))
        if receipt and not it.request.id and receipt.trigger in ("", row.delivery_id):
            # An open redo counts too if it went to another of the function's subscriptions, or if
            # an earlier release sent it without a note on the row.
            it = replace(it, request=it.request._replace(id=receipt.redo))
        it = _by_record(replace(it, kept=self._kept(row, receipt)), receipt, now)
        if not receipt or it.outcome is Outcome.NO_RECORD:
            return self._without_receipt(it, now)
        # Earlier releases gave no role. Unlike a receipt by hand, their records have an expiry.
        is_ambiguous = receipt.expires_at and self.writers.keys() - {self.note.name}
        if receipt.role != RECEIPT and (receipt.role or is_ambiguous):
            return _unknown(it)  # a step wrote it, or may have
        if it.outcome is Outcome.WAITING and row.event_type in it.awaited(now):
            return self._without_receipt(it, now)  # it is another of the session's that waits
        if it.outcome is Outcome.DONE:
            is_its = receipt.trigger in ("", row.delivery_id)
            it = replace(it, returned_at=receipt.finished_at if is_its else 0)
            return _by_steps(it, receipt.steps_of(it.request.id), records, now)
        is_stalled = it.outcome is Outcome.WAITING and not it.awaited(now)
        return replace(it, is_gap=is_stalled or (it.has_failed and not receipt.note))

    def _without_receipt(self, it: Finding, now: float) -> Finding:
        it, at = Finding(it.row, it.request, it.function, Outcome.NO_RECORD), it.request.at
        if it.row.state is State.PENDING:
            return replace(it, why="It isn't on the bus yet.")
        may_have_expired = (
            self.had_earlier_release(it.row) and at / 1000 < now - legacy.SHORTEST_MEMORY
        )
        if at < self.owes_since or may_have_expired:
            return _unknown(it)
        if not self.has_receipts:
            return replace(it, why=_NO_RECEIPTS)
        is_early = at < self.note.first_at < LAST_DATE
        doubts = [_BEFORE_FIRST] * is_early + [_CHANGED] * (at < self.subscribed_at)
        why = f"{_subject(it)} has no receipt."
        return replace(it, why=why, doubts=tuple(doubts), is_gap=True)

    @property
    def has_receipts(self) -> bool:
        """`once` leaves a note. A program that writes its own doesn't, so one has to be seen."""
        if self._items and self.declared.written_by != BY_HAND:  # 0.3.0's list doesn't count
            return NOTE_ID in self._items
        return self._has_seen_one or self._described.items > 0

    def _redo_id(self, row: Row) -> str:
        redo = row.request(self.subscription).id
        return record_id(DEFAULT_NAME, self.endpoint, row.delivery_id, redo)

    def _ids(self, row: Row) -> list[str]:
        """Where its receipt can be. A session's record speaks for each delivery that it awaits."""
        name, after = self.note.name, self.note.after
        if not name or (after and row.event_type not in after):
            return []
        is_old = name == DEFAULT_NAME and row.received_at <= self.note.first_at
        names = [name, *(self.former_names if is_old else ())]
        ids = [record_id(each, self.endpoint, row.delivery_id) for each in names]
        if after and row.session_id:
            ids.insert(0, record_id(name, self.endpoint, session_subject(row.session_id)))
        return ids

    def _kept(self, row: Row, receipt: Record | None) -> tuple[tuple[str, int], ...]:
        """By today's handler, which may await other types than when it wrote the record."""
        kept = (receipt.kept or legacy.kept(row)) if receipt else {}
        return tuple((kind, kept.get(kind, 0)) for kind in self.note.after)

    def _read(self, ids: Sequence[str]) -> dict[str, Record]:
        return {id: decode(item) for id, item in self.table.read(ids).items()}


def _is_final(record: Record | None) -> bool:
    return bool(record and record.finished)


def _by_record(it: Finding, record: Record | None, now: float, step: str = "") -> Finding:
    """What one record says of the request."""
    it, request, subject = replace(it, record=record), it.request.id, step or _subject(it)
    if record and record.has_finished(request):
        when = f" at {iso(at)[:19]}Z" if (at := record.at or record.finished_at) else ""
        return replace(it, outcome=Outcome.DONE, why=f"Its receipt was written{when}.")
    # A record holds one open redo. Where a kept event has expired, any other would wait as well.
    is_its = record and (request in ("", record.redo, *record.redone) or it.expired(now))
    if record and record.note == WAITING and is_its:
        it = replace(it, outcome=Outcome.WAITING)
        why = f"{subject} waits for {' and '.join(it.awaited(now)) or 'a replay'}."
        if expired := " and ".join(it.expired(now)):
            why += f" {expired} came, but its kept copy has expired. {_RESEND}"
        return replace(it, why=why)
    if not record or request not in ("", record.redo):
        return replace(it, outcome=Outcome.NO_RECORD)
    if record.is_claimed(now):
        why = f"{subject} is on attempt {record.attempts or 1}."
        return replace(it, outcome=Outcome.RUNNING, why=why)
    if record.note and not record.attempts:
        return replace(it, outcome=Outcome.TOO_OLD, why=f"{subject} was dropped for `max_age`.")
    failure = f"raised {record.error}" if record.error else "didn't end"
    when = iso(record.deadline or record.at)[:19]
    why = f"{subject} {failure} at {when}Z, on attempt {record.attempts or 1}."
    why += " It is now too old for `max_age`, so a copy is dropped." if record.note else ""
    return replace(it, outcome=Outcome.FAILED, why=why, doubts=() if record.error else (_RAN_OUT,))


def _by_steps(it: Finding, steps: Steps, records: Mapping[str, Record], now: float) -> Finding:
    """The handler has returned, so it drops a copy of this delivery, whatever its steps say."""
    found = []
    for step in (records.get(id) for id, awaits in steps.items() if not awaits):
        kept = tuple(step.kept.items()) if step else ()
        name = f"Its step {step.function}" if step else "A step"
        each = _by_record(replace(it, kept=kept), step, now, name)
        if each.outcome in (Outcome.NO_RECORD, Outcome.TOO_OLD):
            each = replace(each, outcome=Outcome.FAILED, why=f"{name} hasn't finished it.")
        found.append(each)
    kept = tuple(pair for each in (it, *found) for pair in each.kept)
    worst = min([it, *found], key=lambda each: list(Outcome).index(each.outcome))
    if worst.has_failed and worst.record and worst.record.trigger and not worst.record.note:
        worst = replace(worst, why=f"{worst.why} {worst.record.trigger} began it. {_CAUGHT}")
    idle = {id: awaits for id, awaits in steps.items() if awaits and not _is_final(records.get(id))}
    done_at = max(each.record.finished_at for each in (it, *found) if each.record)
    return replace(worst, kept=kept, idle=idle, done_at=done_at)


def _unknown(it: Finding) -> Finding:
    bare = Finding(it.row, it.request, it.function, Outcome.NO_RECORD)
    return replace(bare, why="Whether it was done is unknown.", doubts=(_UNKNOWN,), is_unknown=True)


def _subject(it: Finding) -> str:
    return f"The redo {it.request.id}" if it.request.id else "It"
