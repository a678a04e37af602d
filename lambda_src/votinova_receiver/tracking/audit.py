"""The audit: after each sweep, it finds each consumer's oldest overdue delivery, the mark.

The first pass looks at each row as it reaches its deadline, and lowers the mark to an overdue one.
The second pass moves the mark up again, past what has been done or dismissed since. A bookmark is
stored after its lines are written, so a crash can repeat a line, but loses none.
"""

import sys
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import aws
from ..functions.sweeper import RESERVE_MS
from ..functions.telemetry import Telemetry
from ..functions.wiring import Wiring
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row, State
from ..ledger.search import Selection, select
from ..protocol.contract import TEST_ID_PREFIX
from ..settings import Settings
from ..times import iso, millis
from . import subscriptions
from .bookmarks import (
    Batch,
    Bookmark,
    Recheck,
    read_batches,
    read_bookmarks,
    save_bookmark,
)
from .outcomes import Outcome
from .overdue import Standing, review
from .subscriptions import BATCH_ROWS
from .watches import Watch, gone, open_watches

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_events import EventBridgeClient
    from types_boto3_ssm import SSMClient

# The ledger's indexes trail its table, usually by under a second. What a short deadline has the
# audit read sooner than this after it was written, it reads once more.
INDEX_LAG_MS = 300_000
MOST_RECHECKS = 50  # to keep a bookmark small; further batches of requests wait their turn


@dataclass(frozen=True)
class Audit:
    settings: Settings
    ledger: Ledger
    telemetry: Telemetry
    clock: Callable[[], float]
    dynamodb: "DynamoDBClient"
    events: "EventBridgeClient"
    ssm: "SSMClient"

    def __call__(self, context: Any) -> None:
        try:
            self._run(context)
        except Exception:
            self.telemetry.audit("failed", traceback.format_exc())

    def _run(self, context: Any) -> None:
        path, endpoint = self.settings.consumers_path, self.settings.endpoint
        # Bookmarks are read before consumers. In the other order, an overlapping sweep could store
        # a new consumer's bookmark in between, and this one would take that consumer for removed.
        bookmarks, now = read_bookmarks(self.ledger), millis(self.clock())
        declared = subscriptions.find_consumers(self.ssm, self.dynamodb, path, endpoint)
        if not (declared.consumers or declared.malformed or bookmarks):
            return
        self.telemetry.audit("started")  # so that a run which Lambda cuts short isn't silent
        for (subscription, table), bookmark in gone(declared, bookmarks).items():
            if bookmark.see("", now):
                self.telemetry.unsubscribed(subscription)
                save_bookmark(self.ledger, subscription, table, bookmark, self.clock())
        region, account = context.invoked_function_arn.split(":")[3:5]
        origin = subscriptions.Origin(endpoint, account, region)
        on_bus = subscriptions.all_rules(self.events, self.settings.bus)
        rules = subscriptions.subscriptions_among(on_bus, origin)
        watches = open_watches(declared, rules, bookmarks, origin, now)

        faults = [str(error) for error in declared.malformed.values()]
        faults += {f"The rule of {it.name} is gone." for it in watches if not it.rule}
        for fault in faults:
            self.telemetry.audit("failed", fault)
        is_whole = self._take_turns(watches, now, context)
        self._report(watches, declared.malformed)
        self.telemetry.audit("finished" if is_whole and not faults else "behind")

    def _take_turns(self, watches: list[Watch], now: int, context: Any) -> bool:
        """One batch at a time, so that no backlog holds up another consumer. Return if all is done.

        A table that times out uses up much of a run, so those that failed last time go last.
        """
        after = min((watch.bookmark.requests_until for watch in watches), default=now)
        batches = read_batches(self.ledger, after) if watches else []
        ordered = sorted(
            watches, key=lambda it: (it.bookmark.failed_at, it.bookmark.requests_until)
        )
        audits = [_ConsumerAudit(self, watch, now) for watch in ordered]
        turns = deque((audit, audit.steps(batches)) for audit in audits)
        while turns and context.get_remaining_time_in_millis() > RESERVE_MS:
            audit, steps = turn = turns.popleft()
            try:
                has_more = next(steps, False)
                audit.save(failed_at=0)
                turns += [turn] * has_more
            except Exception:
                self.telemetry.audit("failed", f"{audit.watch.name}: {traceback.format_exc()}")
                audit.is_up_to_date = False
                audit.save(failed_at=now)
        return all(audit.is_up_to_date for audit in audits)

    def _report(self, watches: list[Watch], malformed: Iterable[str]) -> None:
        """The alarms keep their state until they hear otherwise, so say 0 only when it is known."""
        marks = defaultdict[str, list[Bookmark]](list)
        for watch in watches:
            marks[watch.name] += [watch.bookmark] if watch.bookmark.mark else []
        for name, marked in marks.items():
            if oldest := min(marked, key=lambda it: it.mark, default=None):
                fields = {"entered_at": iso(oldest.mark), "delivery_id": oldest.marked_id or None}
                self.telemetry.overdue(
                    True, name, fields | {"session_id": oldest.marked_session or None}
                )
            elif name not in malformed:
                self.telemetry.overdue(False, name)
        without_alarm = (watch for watch in watches if not watch.consumer.declared.has_alarm)
        if (is_overdue := any(watch.bookmark.mark for watch in without_alarm)) or not malformed:
            self.telemetry.overdue(is_overdue)


class _ConsumerAudit:
    """One run's work on one bookmark. Each pass yields after a batch, with the bookmark whole."""

    def __init__(self, audit: Audit, watch: Watch, now: int) -> None:
        self._audit, self._now = audit, now
        self.watch, self._bookmark = watch, watch.bookmark
        self.is_up_to_date = False

    def steps(self, batches: list[Batch]) -> Iterator[bool]:
        self.watch.notice_changes(self._now)
        yield from self._first_pass()
        yield from self._requests(batches)
        yield from self._second_pass()
        self.is_up_to_date = True  # what follows can take many runs, and delays no new alarm
        yield from self._look_back()
        self._bookmark.forget_spans(self._now - self._audit.ledger.retention * 1000)

    def save(self, failed_at: int) -> None:
        consumer, bookmark = self.watch.consumer, self._bookmark
        bookmark.failed_at = failed_at
        bookmark.has_receipts |= consumer.has_shown_a_receipt
        if bookmark.spans:  # without a rule so far, 0.4.0's bookmark stays as it is
            ledger, now = self._audit.ledger, self._audit.clock()
            save_bookmark(ledger, consumer.subscription, consumer.table.name, bookmark, now)

    def _first_pass(self) -> Iterator[bool]:
        bookmark, due = self._bookmark, self._now - self.watch.consumer.deadline_ms
        for last, standings in self._read(bookmark.until + 1, due):
            for standing in standings:
                finding = standing.finding
                is_its = standing.is_owed or finding.record or finding.outcome is Outcome.DISMISSED
                # An earlier row of the session has had its line, which may have said "waiting".
                is_new = finding.row.entered_at > bookmark.until
                if is_its and (is_new or self._was_done_since_its_line(standing)):
                    self._log(standing)
            self._lower_mark(standings)
            self._distrust_index(bookmark.until + 1, last, written_at=last)
            bookmark.until = last
            yield True

    def _requests(self, batches: list[Batch]) -> Iterator[bool]:
        """Look at the rows that operators asked for, a deadline and a minute after they did."""
        bookmark, due = self._bookmark, self.watch.requests_due(self._now)
        yield from self._work_off_rechecks()
        for batch in self.watch.unreached(it for it in batches if it.at <= due):
            # Batches of the same millisecond are taken together, since the cursor is a time.
            if len(bookmark.rechecks) >= MOST_RECHECKS and batch.at > bookmark.requests_until:
                yield from self._work_off_rechecks()
            bookmark.rechecks.append(Recheck(batch.first, batch.last))
            self._distrust_index(batch.first, batch.last, written_at=batch.at)
            bookmark.requests_until = batch.at
        bookmark.requests_until = due
        yield from self._work_off_rechecks()

    def _work_off_rechecks(self) -> Iterator[bool]:
        rechecks = self._bookmark.rechecks
        while due := next((it for it in rechecks if it.due_at <= self._now), None):
            place = rechecks.index(due)
            for resume_at in self._search_below_mark(due.first, due.last, with_lines=True):
                rechecks[place] = due._replace(first=resume_at)
                yield True
            del rechecks[place]

    def _second_pass(self) -> Iterator[bool]:
        bookmark, ledger = self._bookmark, self._audit.ledger
        if not (start := bookmark.mark):
            return
        # While the marked row is still overdue, nothing else can move the mark. So reading that row
        # alone spares a stuck consumer's whole backlog.
        marked = ledger.get(bookmark.marked_id) if bookmark.marked_id else None
        standings = self._review([marked] if marked and marked.entered_at == start else [])
        if any(it.is_overdue and it.finding.row.entered_at <= start for it in standings):
            self._lower_mark(standings)
            return
        for last, standings in self._read(start, bookmark.until):
            oldest = _oldest_overdue(standings)
            end = oldest.entered_at if oldest else last + 1
            for standing in standings:
                is_dismissed = standing.finding.outcome is Outcome.DISMISSED
                is_passed = bookmark.mark <= standing.finding.row.entered_at < end
                if is_passed and (is_dismissed or self._was_done_since_its_line(standing)):
                    self._log(standing)
            bookmark.move_mark(end, oldest)
            if oldest:
                return
            yield True
        bookmark.move_mark(0)

    def _look_back(self) -> Iterator[bool]:
        bookmark = self._bookmark
        if bookmark.look_back:
            for resume_at in self._search_below_mark(bookmark.look_back, bookmark.until):
                bookmark.look_back = resume_at
                yield True
            bookmark.look_back = 0

    def _search_below_mark(self, first: int, last: int, with_lines: bool = False) -> Iterator[int]:
        """Lower the mark to the first overdue row of these. The second pass sees all above it."""
        mark = self._bookmark.mark
        for end, standings in self._read(first, min(last, mark - 1) if mark else last):
            for standing in standings if with_lines else ():
                requests = self.watch.consumer.requests(standing.finding.row)
                was_dismissed = any(request.is_dismissal for request in requests[:-1])
                # Log it again, since its last line says that it is done or dismissed.
                if standing.is_overdue or was_dismissed:
                    self._log(standing)
            if self._lower_mark(standings):
                return
            yield end + 1

    def _distrust_index(self, first: int, last: int, written_at: int) -> None:
        if (due_at := written_at + INDEX_LAG_MS) <= self._now:
            return
        rechecks, new = self._bookmark.rechecks, Recheck(first, last, due_at)
        waiting = [it for it in rechecks if it.due_at > self._now]
        # To keep the bookmark small, merge the new stretch into the last one.
        if len(waiting) >= MOST_RECHECKS // 2:
            rechecks.remove(old := waiting[-1])
            new = Recheck(min(first, old.first), max(last, old.last), max(due_at, old.due_at))
        rechecks.append(new)

    def _lower_mark(self, standings: list[Standing]) -> bool:
        """Return whether any is overdue."""
        oldest, mark = _oldest_overdue(standings), self._bookmark.mark
        if oldest and (not mark or oldest.entered_at < mark):
            self._bookmark.move_mark(oldest.entered_at, oldest)
        return bool(oldest)

    def _read(self, first: int, last: int) -> Iterator[tuple[int, list[Standing]]]:
        """For each batch of rows, its last time and its standings up to that."""
        for batch in _batches(select(self._audit.ledger, Selection(first, last)), BATCH_ROWS):
            end = batch[-1].entered_at
            yield end, [it for it in self._review(batch) if it.finding.row.entered_at <= end]

    def _review(self, rows: list[Row]) -> list[Standing]:
        return review(self.watch, self._audit.ledger, rows, self._audit.clock())

    def _was_done_since_its_line(self, standing: Standing) -> bool:
        return (
            standing.is_owed and (standing.finding.delay_ms or 0) > self.watch.consumer.deadline_ms
        )

    def _log(self, standing: Standing) -> None:
        finding, row = standing.finding, standing.finding.row
        if finding.is_ignored:
            return
        fields = {
            "delivery_id": row.delivery_id,
            "session_id": row.session_id or None,
            "event_type": row.event_type,
            "entered_at": iso(row.entered_at),
            "test": row.delivery_id.startswith(TEST_ID_PREFIX),
            "handed_over": int(row.state is State.PUBLISHED),
            "subscription": self.watch.name,
            "function": finding.function,
            "outcome": finding.outcome,
            "error": (finding.record and finding.record.error) or None,
            "delay_ms": finding.delay_ms,
        }
        self._audit.telemetry.outcome(fields, standing.is_overdue or standing.was_late)


def _oldest_overdue(standings: Iterable[Standing]) -> Row | None:
    overdue = (standing.finding.row for standing in standings if standing.is_overdue)
    return min(overdue, key=lambda row: row.entered_at, default=None)


def _batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    """A bookmark holds times, so rows of the same millisecond stay in one batch."""
    batch: list[Row] = []
    for row in rows:
        if len(batch) >= size and row.entered_at != batch[-1].entered_at:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def make_audit(wiring: Wiring, ledger: Ledger) -> Audit:
    sys.set_int_max_str_digits(0)  # a signed body can hold a number of any length
    clients = (wiring.client(service, aws.AUDIT) for service in ("dynamodb", "events", "ssm"))
    return Audit(wiring.settings, ledger, wiring.telemetry(), wiring.clock, *clients)
