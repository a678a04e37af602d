"""The one verdict on a delivery in a consumer. The audit and every command ask `verdicts`.

A consumer *owes* a delivery if any of these holds (`_owed_since`):

- its rule took the delivery when it came;
- someone has asked for it since, with a replay or a redrive;
- the delivery's session has begun in the consumer, and waits for it;
- its rule takes the delivery today, and it has begun on it without finishing.

A dismissal ends that, until the next request. If it isn't known what the rule took, as while it
was changing, the receipts decide (`_is_owed_by_its_progress`).

An owed delivery is *overdue* once its deadline has passed, unless it is *settled*: done, too old,
ignored or dismissed. The time allowed counts from when the delivery became owed. For a session
handler it counts from the session's last awaited event, unless the subscription has chosen a
deadline of its own (`_clock_at`).

A delivery is `not sent` if it is known to have come before the subscription took its type.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ..bus.rules import Rule
from ..consumer.records import WAITING
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row
from ..ledger.search import Selection, select
from ..times import LAST_DATE, millis
from .outcomes import (
    FORMER_TABLE,
    FORMER_TABLE_IS_GONE,
    Outcome,
    Progress,
    Remedy,
    holds_up_its_session,
    progress_of,
    to_the_second,
    unknown,
)
from .receipts import Receipts, read_receipts
from .requests import NO_REDO, Request, requests_on
from .watches import Took, Watch

RowsOfSession = Callable[[str], Iterable[Row]]
_MAY_NOT_HAVE_TAKEN = (
    "It has no receipt, and came before the audit knew the rule's pattern. If the subscription was "
    "added or widened after it came, it was never sent."
)


class Duty(Enum):
    NOT_OWED = auto()
    UNKNOWN = auto()  # it may have been sent or not, as when it came while the rule was changing
    OWED = auto()  # and either settled, or not yet at its deadline
    OVERDUE = auto()


@dataclass(frozen=True)
class Verdict:
    row: Row
    subscription: str
    function: str  # empty if the subscription's target keeps no receipts
    request: Request  # the last one; its `to` is the subscription through which a copy would go
    progress: Progress
    duty: Duty = Duty.NOT_OWED
    clock_at: int = LAST_DATE  # its deadline counts from then; not yet, while its session may wait
    first_done_at: int = 0  # when the delivery itself was done, whatever a redo did since; or 0
    has_a_record: bool = False  # of the delivery itself, finished or not

    @property
    def outcome(self) -> Outcome:
        return self.progress.outcome

    @property
    def is_outstanding(self) -> bool:
        """Owed and not settled, whether or not it is overdue yet."""
        return self.duty in (Duty.OWED, Duty.OVERDUE) and not self.progress.is_settled

    @property
    def may_be_outstanding(self) -> bool:
        return self.duty is not Duty.NOT_OWED and not self.progress.is_settled

    @property
    def is_problem(self) -> bool:
        """Overdue, or failed before its deadline. The alarm waits for the deadline."""
        return self.duty is Duty.OVERDUE or (self.duty is Duty.OWED and self.progress.has_failed)

    @property
    def needs_a_replay(self) -> bool:
        """What `replay --overdue` takes."""
        return self.is_problem and self.progress.remedy is Remedy.REPLAY

    @property
    def needs_a_decision(self) -> bool:
        """What `dismiss --overdue` takes: a copy wouldn't finish it, or might repeat its work."""
        return self.is_problem and self.progress.remedy in (Remedy.CHECK, Remedy.DISMISS)

    @property
    def is_dismissed(self) -> bool:
        """Also true of a delivery that was dismissed although it is done."""
        return self.request.is_dismissal or self.outcome is Outcome.DISMISSED

    @property
    def needs_no_copy(self) -> bool:
        """Whether today's handler has finished with it, in this table or a former one."""
        is_done = self.progress.is_settled and not self.is_dismissed
        return is_done and (self.is_done_in_a_former_table or not self.progress.warnings)

    @property
    def is_done_in_a_former_table(self) -> bool:
        return self.progress.is_settled and FORMER_TABLE in self.progress.warnings

    @property
    def done_at(self) -> int:
        """When it was first done, if it is done now and its receipt has a time. Otherwise 0."""
        return self.first_done_at if self.outcome is Outcome.DONE else 0

    @property
    def delay_ms(self) -> int | None:
        """From the row's time until it was done. None if its session was done before it came."""
        return self.done_at - self.row.entered_at if self.done_at >= self.row.entered_at else None


class _Facts(NamedTuple):
    """All that is read about one row, before it is judged."""

    row: Row
    took: Took
    requests: list[Request]
    receipts: Receipts
    progress: Progress


def verdicts(
    watch: Watch, rows: Iterable[Row], rows_of_session: RowsOfSession, now: float
) -> list[Verdict]:
    """One for each of the rows that concerns this consumer, in no particular order.

    A session handler does a session's awaited deliveries as one piece of work. So if that work is
    unfinished, the session's other awaited rows are judged and returned too.
    """
    watch.refresh(millis(now))
    awaited = watch.consumer.own.after
    facts = _read(watch, rows, now)
    known = {it.row.key for it in facts}
    unfinished = {
        it.row.session_id
        for it in facts
        if it.row.event_type in awaited and it.receipts.own and not it.progress.is_settled
    }
    others = (row for id in sorted(unfinished - {""}) for row in rows_of_session(id))
    facts += _read(
        watch, (it for it in others if it.event_type in awaited and it.key not in known), now
    )

    sessions = defaultdict[str, list[_Facts]](list)
    for it in facts:
        if it.row.event_type in awaited and it.row.session_id:
            sessions[it.row.session_id].append(it)
    judged = (
        _judge(watch, it, sessions[it.row.session_id] if it.row.event_type in awaited else [], now)
        for it in facts
    )
    return [verdict for verdict in judged if verdict]


def untracked(
    rule: Rule, rows: Iterable[Row], why: str, tables: Sequence[str] = ()
) -> list[Verdict]:
    """The verdicts of a subscription without receipts, for the rows that it takes."""
    progress, name = Progress(Outcome.NOT_TRACKED, why), rule.name
    taken = (row for row in rows if rule.matches(row) and row.is_for_consumers())
    return [Verdict(row, name, "", requests_on(row, [name], tables)[-1], progress) for row in taken]


def in_ledger(ledger: Ledger) -> RowsOfSession:
    return lambda id: select(ledger, Selection(session_id=id))


def sessions_not_begun(watch: Watch, last_rows: Sequence[Row], now: float) -> list[str]:
    """The ids of those sessions that a session handler has yet to act on.

    `last_rows` has each session's latest row. This is for sessions of which no awaited event has
    come, so that there is no row to give a verdict on.
    """
    consumer = watch.consumer
    records = consumer.read(ids := [consumer.session_record_id(row) for row in last_rows])
    return [
        row.session_id
        for row, id in zip(last_rows, ids, strict=True)
        if (not records[id].finished if id in records else watch.was_subscribed(row, now))
    ]


def _read(watch: Watch, rows: Iterable[Row], now: float) -> list[_Facts]:
    """It leaves out the rows that can't concern the consumer, so as not to read their receipts."""
    consumer, chosen = watch.consumer, []
    for row in rows:
        requests, took = watch.requests(row), watch.took(row, now)
        is_awaited_type = row.event_type in consumer.own.after
        may_concern = took or watch.takes_today(row) or len(requests) > 1 or is_awaited_type
        if may_concern and row.is_for_consumers():
            chosen.append((row, took, requests))
    found = read_receipts(consumer, [(row, requests) for row, _, requests in chosen], now)
    facts = [
        _Facts(row, took, requests, receipts, progress_of(consumer, row, receipts, now))
        for (row, took, requests), receipts in zip(chosen, found, strict=True)
    ]
    return _with_former_tables(watch, facts, now) if watch.inherited else facts


def _with_former_tables(watch: Watch, facts: list[_Facts], now: float) -> list[_Facts]:
    """Work that was last asked of a former table is judged by that one, if it can still be read."""
    found, by_table = {it.row.key: it for it in facts}, defaultdict[str, list[_Facts]](list)
    for it in (it for it in facts if not (it.progress.receipt or it.progress.is_settled)):
        asked = next(request for request in reversed(it.requests) if not request.is_dismissal)
        bookmarks = watch.bookmarks_of(asked, it.row)
        if bookmarks and bookmarks[0].table != watch.bookmark.table:
            by_table[bookmarks[0].table].append(it)
            found[it.row.key] = it._replace(progress=unknown(FORMER_TABLE_IS_GONE))
    for table, old in by_table.items():
        if not (former := watch.consumer.with_former_table(table)):
            continue
        read = read_receipts(former, [(it.row, it.requests) for it in old], now)
        for it, receipts in zip(old, read, strict=True):
            progress = progress_of(former, it.row, receipts, now)
            if progress.is_settled:
                progress = progress._replace(warnings=(FORMER_TABLE,))
            if holds_up_its_session(it.row, it.receipts, now):
                # If the former table has run that session, a repeat has begun it anew in today's.
                again = it.progress._replace(remedy=Remedy.CHECK, warnings=(FORMER_TABLE,))
                has_run = progress.is_settled and former.own.after
                receipts, progress = it.receipts, again if has_run else it.progress
            found[it.row.key] = it._replace(receipts=receipts, progress=progress)
    return list(found.values())


def _judge(watch: Watch, facts: _Facts, session: list[_Facts], now: float) -> Verdict | None:
    """None if the row turns out not to concern this consumer."""
    row, receipts = facts.row, facts.receipts
    owed_since = _owed_since(watch, facts, session, now)
    progress = _within_its_session(facts, session, now)
    clock_at = _clock_at(watch, facts, owed_since, session, now) if owed_since else LAST_DATE

    if owed_since:
        is_overdue = (
            clock_at + watch.consumer.deadline_ms <= millis(now) and not progress.is_settled
        )
        duty = Duty.OVERDUE if is_overdue else Duty.OWED
    elif progress.is_settled or progress.receipt:
        duty = Duty.NOT_OWED
    elif facts.took is Took.NO and watch.knows_its_rule_at(row.entered_at):
        why = "It came before this consumer was subscribed to such deliveries."
        duty, progress = Duty.NOT_OWED, progress._replace(outcome=Outcome.NOT_SENT, why=why)
    else:
        duty = Duty.UNKNOWN

    was_asked = any(watch.is_asked(request, row) for request in facts.requests[1:])
    if not (owed_since or was_asked or watch.takes_today(row)):
        return None
    request = receipts.request._replace(to=watch.name)
    if progress.remedy in (Remedy.REPLAY, Remedy.REDO_SESSION):
        if rule := watch.rule_for(row):
            request = request._replace(to=rule.name)
        else:
            why = "No rule of this consumer takes it now."
            progress = progress._replace(remedy=Remedy.DISMISS, why=why)
    is_a_guess = facts.took is Took.ASSUMED and not (was_asked or receipts.own)
    if is_a_guess and progress.remedy is Remedy.REPLAY:
        progress = progress._replace(remedy=Remedy.CHECK, why=_MAY_NOT_HAVE_TAKEN)
    done_at = receipts.first_done_at
    if NO_REDO not in receipts.done and progress.outcome is Outcome.DONE and progress.receipt:
        done_at = progress.receipt.finished_at
    whose = row, watch.name, watch.consumer.declared.function
    return Verdict(*whose, request, progress, duty, clock_at, done_at, receipts.has_a_record)


def _owed_since(watch: Watch, facts: _Facts, session: list[_Facts], now: float) -> int:
    """When the consumer came to owe the row, or 0 if it doesn't.

    Of the requests since the row was last done or dismissed, the oldest counts. Counting from the
    newest would restart the deadline, so replaying overdue work would switch the alarm off.
    """
    row, (arrival, *later), last = facts.row, facts.requests, facts.requests[-1]
    oldest, counts_from_arrival = None, facts.took is Took.YES
    for request in reversed(later):
        was_done = request.redo != last.redo and request.redo in facts.receipts.done
        if request.is_dismissal or was_done:
            return oldest.at if oldest else 0
        if watch.is_asked(request, row):
            if watch.was_cleared_before_its_table(request, row):  # and so was all before it
                counts_from_arrival = False
                break
            oldest = request
            if request.was_owed is False:
                return request.at
    if last.redo and NO_REDO in facts.receipts.done:  # only a redo is open
        return oldest.at if oldest else 0

    if counts_from_arrival and not watch.was_cleared_before_its_table(arrival, row):
        return row.entered_at
    if holds_up_its_session(row, facts.receipts, now):
        # It was never sent, so it is owed from when another row began the session.
        others = [it for it in session if not holds_up_its_session(it.row, it.receipts, now)]
        if others and not oldest and all(it.requests[-1].is_dismissal for it in others):
            return 0
        times = [_owed_since(watch, it, [], now) for it in others] + [oldest.at if oldest else 0]
        return max(row.entered_at, min(filter(None, times), default=0))
    if oldest:
        # The request's copy may have caused the receipt, so a receipt is no proof that the row was
        # owed before the request. The command that made the request has noted whether it was.
        return row.entered_at if oldest.was_owed else oldest.at
    return row.entered_at if _is_owed_by_its_progress(watch, facts) else 0


def _is_owed_by_its_progress(watch: Watch, facts: _Facts) -> bool:
    """For a row that the rule isn't known to have taken, and that no one has asked for."""
    progress, took = facts.progress, facts.took
    if took is Took.ASSUMED:  # the pattern is a guess, so the work must be known to be undone
        return progress.outcome is not Outcome.NOT_TRACKED and progress.remedy is not Remedy.CHECK
    if took is Took.MAYBE:  # a receipt shows that it was sent after all
        return bool(progress.receipt)
    has_begun = progress.outcome in (Outcome.FAILED, Outcome.RUNNING, Outcome.WAITING)
    return has_begun and watch.takes_today(facts.row)


def _clock_at(
    watch: Watch, facts: _Facts, owed_since: int, session: list[_Facts], now: float
) -> int:
    """The time from which the row's deadline counts, or LAST_DATE while it may wait.

    By default, a session may wait any time for its last event. If the subscription has chosen a
    deadline, that wait counts, except in a test: nobody will send a made-up session's report.
    """
    row, progress, own = facts.row, facts.progress, facts.receipts.own
    if watch.consumer.declared.deadline and not row.is_test():
        return owed_since
    expired = own.expired(now) if own else []
    has_reached_it = progress.receipt or (own and not own.finished and row.event_type in expired)
    if own and has_reached_it and progress.outcome is not Outcome.NOT_TRACKED:
        came = first_arrivals(it.row for it in session)  # the clock starts with the last of these
        if own.note == WAITING and set(own.lacking(now)) - came.keys() - set(expired):
            return LAST_DATE
        owed_since = max([owed_since, *came.values()])
    # If a redo gets lost, no receipt shows that the row had waited. The request has noted it.
    return max(owed_since, *(request.clock_at for request in facts.requests))


def first_arrivals(rows: Iterable[Row]) -> dict[str, int]:
    """For each type among a session's rows, when it first came."""
    newest_first = sorted(rows, key=lambda row: -row.entered_at)
    return {row.event_type: row.entered_at for row in newest_first}


def _within_its_session(facts: _Facts, session: list[_Facts], now: float) -> Progress:
    """Add what the receipt doesn't know: dismissals, and which awaited events the ledger has."""
    progress, request = facts.progress, facts.receipts.request
    if progress.is_settled:
        return progress
    awaited = progress.waits_for(now)
    lacking = [it for it in session if it.row.event_type in awaited]
    if request.is_dismissal:
        why = f"It was dismissed at {to_the_second(request.at)}."
    elif ended := sorted({it.row.event_type for it in lacking if it.receipts.request.is_dismissal}):
        why = f"Its session waits for {' and '.join(ended)}, which was dismissed."
    elif any(it.progress.outcome is Outcome.NO_RECORD for it in lacking):
        return progress._replace(remedy=Remedy.WAIT)  # whatever sends that row finishes this one
    elif request.redo and lacking and {it.row.event_type for it in lacking} == set(awaited):
        return progress._replace(remedy=Remedy.REDO_SESSION)  # their kept copies have expired
    else:
        return progress
    return progress._replace(outcome=Outcome.DISMISSED, why=why, remedy=Remedy.NONE)
