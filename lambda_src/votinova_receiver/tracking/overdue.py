"""Says which deliveries a consumer owes, and which are overdue. The audit and `status` both ask."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ledger.deliveries import Ledger
from ..ledger.rows import Request, Row
from ..ledger.search import Selection, select
from ..times import millis
from .outcomes import Finding, Outcome, findings
from .watches import Watch


class Standing(NamedTuple):
    finding: Finding
    is_owed: bool
    is_overdue: bool
    was_late: bool  # it is done, but wasn't by its deadline


def review(watch: Watch, ledger: Ledger, rows: Iterable[Row], now: float) -> list[Standing]:
    """For the rows that the consumer may owe, and the other awaited rows of their sessions."""
    consumer, after = watch.consumer, watch.consumer.own.after
    wanted = [row for row in rows if may_owe(watch, row)]
    found = {finding.row.key: finding for finding in findings(consumer, wanted, now)}
    sessions = defaultdict[str, list[Row]](list)
    for row in wanted:
        if row.event_type in after and row.session_id:
            sessions[row.session_id].append(row)

    added = []
    for id, known in sessions.items():
        is_open = any(_is_open_or_begun_by(found[row.key]) for row in known)
        if is_open and {row.event_type for row in known} != set(after):
            stored = select(ledger, Selection(session_id=id, events=tuple(after)))
            if more := [row for row in stored if row.key not in found and row.is_for_consumers()]:
                known += more
                added += known
    found |= {finding.row.key: finding for finding in findings(consumer, added, now)}

    standings = []
    for finding in found.values():
        since, session = _owed_since(watch, finding), sessions.get(finding.row.session_id, ())
        overdue = bool(since) and is_overdue(watch, finding, since, session, now)
        standings.append(Standing(finding, bool(since), overdue, _was_late(watch, finding, since)))
    return standings


def is_overdue(
    watch: Watch, finding: Finding, owed_since: int, session: Sequence[Row], now: float
) -> bool:
    """Whether an owed delivery is past its deadline, and neither done, too old nor dismissed."""
    if finding.is_settled:
        return False
    does_waiting_count = watch.consumer.declared.deadline and not finding.row.is_test()
    if finding.record and finding.outcome is not Outcome.NOT_TRACKED and not does_waiting_count:
        # The session's clock starts at its last awaited event. Of each type, the first one counts.
        came = {
            row.event_type: row.entered_at for row in sorted(session, key=lambda it: -it.entered_at)
        }
        if set(finding.awaited(now)) - came.keys() - set(finding.expired(now)):
            return False
        owed_since = max([owed_since, *came.values()])
    return owed_since + watch.consumer.deadline_ms <= millis(now)


def may_owe(watch: Watch, row: Row) -> bool:
    """All that can be told without its receipt."""
    is_asked = row.history and len(watch.consumer.requests(row)) > 1
    is_candidate = is_asked or row.event_type in watch.consumer.own.after or any(watch.takers(row))
    return bool(is_candidate) and row.is_for_consumers()


def _was_late(watch: Watch, finding: Finding, owed_since: int) -> bool:
    """By default, a session's first events may wait for its last, which begins the work."""
    consumer, record = watch.consumer, finding.record
    does_count = consumer.declared.deadline or (record and record.was_begun_by(finding.row))
    return bool(owed_since and does_count and finding.done_at > owed_since + consumer.deadline_ms)


def _is_open_or_begun_by(finding: Finding) -> bool:
    """Whether what became of the session's other deliveries may have changed with this one."""
    if not (record := finding.record):
        return False
    return record.trigger == finding.row.delivery_id or not record.has_finished(finding.request.id)


def _owed_since(watch: Watch, finding: Finding) -> int:
    """When its clock started, or 0 if it isn't owed.

    Asking again for undone work keeps the clock, or a replay would switch the alarm off.
    """
    requests, since = watch.consumer.requests(finding.row), 0
    for request in reversed(requests):
        was_done = request.id != requests[-1].id and request.id in finding.done_ids
        if request.is_dismissal or was_done:
            break
        if (
            _came_owed(watch, finding)
            if request is requests[0]
            else _asks(watch, request, finding.row)
        ):
            since = request.at
    return since


def _asks(watch: Watch, request: Request, row: Row) -> bool:
    """A function can have several subscriptions, and a subscription can get a new table."""
    consumer = watch.consumer
    if not request.tables:
        return request.at >= consumer.table_made_at
    is_ours = request.to == consumer.subscription or (watch.rule and watch.rule.matches(row))
    return consumer.table.name in request.tables and bool(is_ours)


def _came_owed(watch: Watch, finding: Finding) -> bool:
    """Whether the rule took the row when it came, or its session waits for it."""
    at, takers = finding.row.entered_at, watch.takers(finding.row)
    # A record shows that the event got there, even where the pattern of that time is in doubt.
    has_arrived = finding.record and finding.outcome is not Outcome.NOT_TRACKED
    if finding.is_awaited or (has_arrived and any(takers)):
        return True
    if not watch.took(finding.row):
        return False
    if any(span.is_assumed for span in watch.bookmark.spans_at(at)):  # only a known gap counts
        return finding.outcome is Outcome.NO_RECORD and not finding.is_unknown
    return not (finding.is_unknown and at < watch.consumer.table_made_at)
