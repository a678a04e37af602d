"""The audit. After each sweep, it brings each consumer's mark up to date, and tells the alarm.

The mark is the time of the consumer's oldest row that may be overdue. WorkOverdue is on while there
is one. To keep it true without reading the whole ledger, each run makes five passes:

1. `_new_rows` judges each row as it reaches its deadline, and logs its outcome.
2. `_rechecks` judges some older rows again: those that someone has asked for since, those that
   reached the bus late, and those that the ledger's index may not have shown yet.
3. `_advance_mark` moves the mark forward, past the rows that have been settled since. If none is
   left overdue, it removes the mark.
4. `_look_back` judges the rows before the mark again, after a change of the handler, the pattern or
   another setting that verdicts depend on.
5. `renew` puts off the expiry of the overdue rows once a day, so that they can still be replayed.

Any pass moves the mark back if it finds an older overdue row. A bookmark is stored after its lines
are logged, so a crash can repeat a line, but loses none.
"""

import sys
import traceback
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from .. import aws
from ..bus.rules import Origin, all_rules, batches_by_time, subscriptions_among
from ..errors import LedgerUnavailable
from ..functions.sweeper import RESERVE_MS
from ..functions.wiring import Wiring
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row, State
from ..ledger.search import Selection, select
from ..times import millis
from .bookmarks import Bookmark, Recheck, read_bookmarks, save_bookmark
from .consumers import find_consumers
from .lateness import was_late
from .log import AuditLog
from .outcomes import Outcome
from .renewal import renew, renew_dismissals, renew_what_was_left
from .requests import Announcement, read_announcements
from .verdicts import Duty, Verdict, in_ledger, verdicts
from .watches import Watch, left_undone, new_announcements, open_watches, unsubscribed

# The ledger's indexes trail its table, usually by under a second. With a short deadline, the audit
# reads a row sooner than this after it was written. It then reads that row once more.
INDEX_LAG_MS = 300_000
MOST_RECHECKS = 50  # to keep a bookmark small


class Audit:
    def __init__(self, wiring: Wiring, ledger: Ledger) -> None:
        sys.set_int_max_str_digits(0)  # a signed body can hold a number of any length
        self.settings, self.ledger, self.clock = wiring.settings, ledger, wiring.clock
        self.log = AuditLog(wiring.telemetry())
        services = ("dynamodb", "events", "ssm")
        self._dynamodb, self._events, self._ssm = (wiring.client(it, aws.AUDIT) for it in services)

    def __call__(self, context: Any) -> None:
        try:
            self._run(context)
        except Exception:
            self.log.run("failed", traceback.format_exc())

    def _run(self, context: Any) -> None:
        path, endpoint = self.settings.consumers_path, self.settings.endpoint
        # Bookmarks are read before consumers. In the other order, an overlapping run could store
        # a new consumer's bookmark in between, and this one would take that consumer for removed.
        stored, now = read_bookmarks(self.ledger, millis(self.clock())), millis(self.clock())
        declared = find_consumers(self._ssm, self._dynamodb, path, endpoint)
        if not (declared.consumers or declared.malformed or stored):
            return
        self.log.run("started")  # so that a run which Lambda cuts short isn't silent
        for bookmark in unsubscribed(declared, stored):
            if bookmark.note_pattern("", now):
                self.log.unsubscribed(bookmark.subscription)
                save_bookmark(self.ledger, bookmark, self.clock())
        region, account = context.invoked_function_arn.split(":")[3:5]
        origin = Origin(endpoint, account, region)
        rules = list(subscriptions_among(all_rules(self._events, self.settings.bus), origin))
        watches = open_watches(declared, rules, stored, origin, now)

        faults = [str(error) for error in declared.malformed.values()]
        faults += {f"The rule of {watch.name} is gone." for watch in watches if not watch.rule}
        for fault in faults:
            self.log.run("failed", fault)
        audits = [_Passes(self, watch, it, now) for watch in watches for it in watch.bookmarks]
        self._take_turns(audits, now, context)
        self._report(audits, declared.malformed)
        kept = [bookmark for watch in watches for bookmark in watch.links]
        for gone in left_undone(declared, stored, watches):
            kept = unsubscribed(declared, stored)  # any of these may link it to a later consumer
            batches = renew_what_was_left(self.ledger, gone, now, origin)
            while context.get_remaining_time_in_millis() > RESERVE_MS and next(batches, False):
                pass
        for bookmark in kept:
            save_bookmark(self.ledger, bookmark, self.clock())  # so that it doesn't expire
        is_finished = all(audit.is_up_to_date for audit in audits) and not faults
        self.log.run("finished" if is_finished else "behind")

    def _take_turns(self, audits: "list[_Passes]", now: int, context: Any) -> None:
        """Give each bookmark one batch of rows at a time, so that no backlog holds up the others.

        A table that times out uses up much of a run, so those that failed last time go last.
        """
        after = min((audit.bookmark.requests_until for audit in audits), default=now)
        announced = read_announcements(self.ledger, after) if audits else []
        audits = sorted(audits, key=lambda it: (it.bookmark.failed_at, it.bookmark.requests_until))
        turns = deque((audit, audit.steps(announced)) for audit in audits)
        while turns and context.get_remaining_time_in_millis() > RESERVE_MS:
            audit, steps = turn = turns.popleft()
            try:
                has_more = next(steps, False)
                audit.save(failed_at=0)
                turns += [turn] * has_more
            except Exception:
                self.log.run("failed", f"{audit.watch.name}: {traceback.format_exc()}")
                audit.is_up_to_date = False
                with suppress(LedgerUnavailable):  # the other consumers must still be reported
                    audit.save(failed_at=now)

    def _report(self, audits: "list[_Passes]", malformed: Iterable[str]) -> None:
        """An alarm keeps its state until it hears otherwise, so say 0 only when that is known."""
        marked = defaultdict[str, list[Bookmark]](list)
        for audit in audits:
            marked[audit.watch.name] += [audit.bookmark] if audit.bookmark.mark else []
        unknown = {*malformed, *(it.watch.name for it in audits if not it.has_judged_all)}
        for name, bookmarks in marked.items():
            if bookmarks or name not in unknown:
                self.log.overdue(name, min(bookmarks, key=lambda it: it.mark, default=None))


class _Passes:
    """One run's work on one bookmark. Each pass yields after a batch, when it can be stored."""

    def __init__(self, audit: Audit, watch: Watch, bookmark: Bookmark, now: int) -> None:
        self._ledger, self._clock, self._log, self._now = audit.ledger, audit.clock, audit.log, now
        self.watch, self.bookmark = watch, bookmark
        self.is_up_to_date = self.has_judged_all = False

    def steps(self, announced: list[Announcement]) -> Iterator[bool]:
        ledger, bookmark, now = self._ledger, self.bookmark, self._now
        try:
            self.watch.refresh(now)
            yield from self._new_rows()
            self.is_up_to_date = True  # the other passes can take many runs, and hold up no new row
            yield from self._rechecks(announced)
            yield from self._advance_mark()
            yield from self._look_back()
            self.has_judged_all = True
        except Exception:  # as when its table can't be read: any of these rows may be overdue
            first = bookmark.mark or bookmark.until + 1
            yield from renew(ledger, bookmark, now, self._taken, first)
            raise
        yield from renew(ledger, bookmark, now, self._overdue, bookmark.mark)
        if bookmark is self.watch.bookmark:  # an inherited one gains no spans, and expires whole
            bookmark.forget(now - ledger.retention * 1000)

    def save(self, failed_at: int) -> None:
        self.bookmark.failed_at = failed_at
        self.bookmark.has_receipts |= self.watch.consumer.has_shown_a_receipt
        save_bookmark(self._ledger, self.bookmark, self._clock())

    def _new_rows(self) -> Iterator[bool]:
        bookmark, due = self.bookmark, self._now - self.watch.consumer.deadline_ms
        for last, found in self._read(bookmark.until + 1, due):
            for verdict in found:
                is_new = verdict.row.entered_at > bookmark.until
                if is_new and self._gets_a_line(verdict):
                    self._log_outcome(verdict)
            self._log_earlier_rows_of_sessions(found)
            self._pull_mark_back(found)
            self._recheck_later(bookmark.until + 1, last, due_at=last + INDEX_LAG_MS)
            bookmark.until = last
            yield True

    def _gets_a_line(self, verdict: Verdict) -> bool:
        # Around a rename, the old bookmark and the new one read the same rows. So that each row
        # gets one line, the old one leaves out the rows that came after the rename.
        if (
            self.bookmark is not self.watch.bookmark
            and verdict.row.entered_at >= self.watch.bookmark.spans[0].since
        ):
            return False
        was_sent = verdict.duty in (Duty.OWED, Duty.OVERDUE) or verdict.progress.receipt
        return bool(was_sent) or verdict.outcome is Outcome.DISMISSED

    def _log_earlier_rows_of_sessions(self, found: list[Verdict]) -> None:
        """When a slow event finishes a session, its rows that were logged as waiting are done."""
        for verdict in found:
            row, receipt = verdict.row, verdict.progress.receipt
            if verdict.outcome is Outcome.DONE and receipt and receipt.trigger == row.delivery_id:
                types = {it.row.event_type for it in found if it.progress.receipt == receipt}
                if others := tuple(set(self.watch.consumer.own.after) - types):
                    earlier = Selection(
                        until=self.bookmark.until, events=others, session_id=row.session_id
                    )
                    self._log_those_done_late(self._judge(select(self._ledger, earlier)))

    def _rechecks(self, announced: list[Announcement]) -> Iterator[bool]:
        """Make a recheck of each announcement whose requests are due, and do all that are due."""
        bookmark, due = self.bookmark, self.watch.requests_due(self._now)
        yield from self._do_rechecks()
        for new in new_announcements(bookmark, (it for it in announced if it.at <= due)):
            # Make room first. That stores the bookmark, so it must not happen between two
            # announcements of the same millisecond: the second would never be read again.
            if len(bookmark.rechecks) >= MOST_RECHECKS and new.at > bookmark.requests_until:
                yield from self._do_rechecks()
            bookmark.rechecks.append(Recheck(new.first, new.last))
            self._recheck_later(new.first, new.last, due_at=new.at + INDEX_LAG_MS)
            bookmark.requests_until = new.at
        bookmark.requests_until = due
        yield from self._do_rechecks()

    def _do_rechecks(self) -> Iterator[bool]:
        rechecks = self.bookmark.rechecks
        while recheck := next((it for it in rechecks if it.due_at <= self._now), None):
            for resume_at in self._search_before_mark(recheck.first, recheck.last, with_lines=True):
                position, recheck = rechecks.index(recheck), recheck._replace(first=resume_at)
                rechecks[position] = recheck
                yield True
            rechecks.remove(recheck)

    def _advance_mark(self) -> Iterator[bool]:
        bookmark = self.bookmark
        if not (start := bookmark.mark):
            return
        # While the marked row is still overdue, the mark can't move forward. Reading that one row
        # therefore spares reading the whole backlog of a consumer that is stuck.
        marked = self._ledger.get(bookmark.marked_id) if bookmark.marked_id else None
        if not marked and bookmark.has_lost_its_row(self._ledger):
            return  # nothing shows that its work was done, so only a dismissal moves the mark
        found = self._judge([marked] if marked and marked.entered_at == start else [])
        if (oldest := _oldest_overdue(found)) and oldest.entered_at <= start:
            self._pull_mark_back(found)
            return
        for last, found in self._read(start, bookmark.until):
            oldest = _oldest_overdue(found)
            end = oldest.entered_at if oldest else last + 1
            passed = [it for it in found if bookmark.mark <= it.row.entered_at < end]
            self._log_those_done_late(passed)
            for verdict in (it for it in passed if it.outcome is Outcome.DISMISSED):
                self._log_outcome(verdict)
            bookmark.move_mark(end, oldest)
            if oldest:
                return
            yield True
        bookmark.move_mark(0)

    def _look_back(self) -> Iterator[bool]:
        bookmark = self.bookmark
        if bookmark.look_back:
            for resume_at in self._search_before_mark(bookmark.look_back, bookmark.until):
                bookmark.look_back = resume_at
                yield True
            bookmark.look_back = 0

    def _overdue(self, rows: list[Row]) -> list[Row]:
        """With the other awaited rows of their sessions, since the handler needs them all."""
        found, awaited = self._judge(rows), self.watch.consumer.own.after
        overdue = [verdict.row for verdict in found if verdict.duty is Duty.OVERDUE]
        sessions = {row.session_id for row in overdue if row.event_type in awaited}
        others = (it.row for it in found if it.duty is not Duty.OVERDUE)
        return overdue + [
            it for it in others if it.event_type in awaited and it.session_id in sessions
        ]

    def _taken(self, rows: list[Row]) -> list[Row]:
        watch, now = self.watch, self._clock()
        return [row for row in rows if watch.took(row, now) or len(watch.requests(row)) > 1]

    def _search_before_mark(self, first: int, last: int, with_lines: bool = False) -> Iterator[int]:
        """Move the mark back to the oldest overdue row between two times. Yield how far it has got.

        It skips the rows from the mark on, since `_advance_mark` will come to those.
        """
        mark = self.bookmark.mark
        for end, found in self._read(first, min(last, mark - 1) if mark else last):
            for verdict in found if with_lines else ():
                # The row's last line may say "done" or "dismissed", which a request has outdated.
                was_dismissed = any(it.is_dismissal for it in self.watch.requests(verdict.row)[:-1])
                if verdict.duty is Duty.OVERDUE or was_dismissed:
                    self._log_outcome(verdict)
            if self._pull_mark_back(found):
                return
            yield end + 1

    def _recheck_later(self, first: int, last: int, due_at: int) -> None:
        if due_at <= self._now:
            return
        rechecks, new = self.bookmark.rechecks, Recheck(first, last, due_at)
        waiting = [it for it in rechecks if it.due_at > self._now]
        # To keep the bookmark small, widen the last recheck to cover the new one too.
        if len(waiting) >= MOST_RECHECKS // 2:
            rechecks.remove(old := waiting[-1])
            new = Recheck(min(first, old.first), max(last, old.last), max(due_at, old.due_at))
        rechecks.append(new)

    def _pull_mark_back(self, found: list[Verdict]) -> bool:
        """Return whether any of these is overdue."""
        oldest, mark = _oldest_overdue(found), self.bookmark.mark
        if oldest and (not mark or oldest.entered_at < mark):
            self.bookmark.move_mark(oldest.entered_at, oldest)
            self.bookmark.renew_at = 0  # these rows may expire soon
        return bool(oldest)

    def _read(self, first: int, last: int) -> Iterator[tuple[int, list[Verdict]]]:
        """For each batch of rows between two times: the time of its last row, and the verdicts."""
        for batch in batches_by_time(select(self._ledger, Selection(first, last))):
            end = batch[-1].entered_at
            # A row that reaches the bus late meets the pattern of that time, and a consumer gets it
            # only then. So it is judged at each run, until the consumer has had its time for it.
            recently = self._now - self.watch.consumer.deadline_ms
            late = [
                row
                for row in batch
                if row.state is State.PENDING or (row.attempts and row.published_at > recently)
            ]
            if late:
                self._recheck_later(late[0].entered_at, late[-1].entered_at, due_at=self._now + 1)
            yield end, [it for it in self._judge(batch) if it.row.entered_at <= end]

    def _judge(self, rows: Iterable[Row]) -> list[Verdict]:
        found = verdicts(self.watch, rows, in_ledger(self._ledger), self._clock())
        renew_dismissals(self._ledger, found)
        return found

    def _log_outcome(self, verdict: Verdict) -> None:
        self._log.outcome(verdict, bool(was_late(self.watch, verdict, in_ledger(self._ledger))))

    def _log_those_done_late(self, found: list[Verdict]) -> None:
        """Their line at the deadline said that they weren't done, so they get a second one."""
        for verdict in found:
            if (
                verdict.duty is Duty.OWED
                and (verdict.delay_ms or 0) > self.watch.consumer.deadline_ms
            ):
                self._log_outcome(verdict)


def _oldest_overdue(found: Iterable[Verdict]) -> Row | None:
    overdue = (verdict.row for verdict in found if verdict.duty is Duty.OVERDUE)
    return min(overdue, key=lambda row: row.entered_at, default=None)
