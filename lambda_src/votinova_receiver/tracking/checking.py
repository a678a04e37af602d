"""Runs the audit for one consumer: opens its tasks, checks them, and stores the results.

If the consumer has at most 50 tasks, every run checks them all. Otherwise, a run checks the most
urgent tasks, and a pass over all tasks (a *round*) starts every 50 minutes.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from ..aws import AWS_ERRORS
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row
from ..ledger.schema import Key
from ..settings import DAY
from ..times import LAST_DATE, millis
from . import checkpoints, legacy, patterns, recording, tasks
from .checkpoints import Checkpoint, Window
from .judge import Judge
from .log import AuditLog
from .tasks import BATCH_TASKS, Stage
from .verdicts import Verdict
from .watches import Watch

# If a consumer has at most this many tasks, every run of the audit checks them all.
SHORT_LIST = 50
# How often the audit checks every task of a consumer that has more tasks than SHORT_LIST.
ROUND_MS = 3_000_000


class ConsumerAudit:
    def __init__(
        self, ledger: Ledger, watch: Watch, log: AuditLog, clock: Callable[[], float], run_at: int
    ) -> None:
        self._ledger = ledger
        self._log = log
        self._clock = clock
        self._run_at = run_at
        self.watch = watch
        self.overdue: dict[Key, Row] = {}  # the overdue deliveries that this run has found
        self.has_read_new_rows = False
        self._has_checked_due_tasks = False
        self._has_checked_overdue_tasks = False
        self._has_failed = False
        self._is_table_unreadable = False
        self._without_tasks: set[str] = set()

    @property
    def is_up_to_date(self) -> bool:
        """Whether this run has done enough, without errors, for the alarm to be right.

        The run must have read the new rows. It must also have checked every task whose deadline has
        passed, or have found an overdue task.
        """
        has_looked = self.has_read_new_rows and (self._has_checked_due_tasks or self.overdue)
        return bool(has_looked) and not (self._has_failed or self.watch.is_converting)

    @property
    def has_seen_all(self) -> bool:
        """Whether an empty `self.overdue` proves that no delivery is overdue."""
        return self.is_up_to_date and self._has_checked_overdue_tasks

    # Opening tasks for new deliveries.

    def open_tasks(self, rows: Sequence[Row], window: Window, read_again: bool) -> None:
        """Open a task for each of these new rows that the consumer hasn't finished.

        `window` is the period in which the rows arrived. The checkpoint then moves to its end.
        """
        # If the checkpoint hasn't reached the start of this period, an earlier batch of rows has
        # failed. Leave the checkpoint where it is, so that the next run retries that batch.
        if window.first > self.watch.read_until + 1:
            return
        with self._failure_ends_only_this_step():
            new_rows = [row for row in rows if self.watch.task_to_open(row, self._run_at)]

            def judge_with_awaited_rows(judge: Judge) -> list[Verdict]:
                matched = {row.key for row in new_rows}
                return judge.of_rows(
                    [row for row in rows if row.key in matched or judge.is_awaited(row)]
                )

            self._record(judge_with_awaited_rows, new_rows)
            for checkpoint in self.watch.checkpoints:
                checkpoint.read_until = max(checkpoint.read_until, window.last)
            if read_again:
                self.watch.checkpoint.to_read_again = [*self.watch.checkpoint.to_read_again, window]

    def open_tasks_again(self, rows: Sequence[Row], window: Window) -> None:
        """Check a time window again, to catch rows that reached the ledger's index late."""
        with self._failure_ends_only_this_step():
            by_pattern = {row.key: self.watch.task_by_pattern(row, self._run_at) for row in rows}
            matched = [row for row in rows if by_pattern[row.key]]

            def judge_as_new(judge: Judge) -> list[Verdict]:
                opening_judge = replace(judge, task_to_open=lambda row: by_pattern.get(row.key))
                return opening_judge.of_rows(matched)

            self._record(judge_as_new, matched)
            for checkpoint in self.watch.checkpoints:
                remaining = (other for other in checkpoint.to_read_again if other != window)
                checkpoint.to_read_again = list(remaining)

    # Checking the existing tasks.

    def steps(self, bookmarks: legacy.Bookmarks) -> Iterator[None]:
        """Check the consumer's tasks, most urgent first, and yield after each batch."""
        with self._failure_ends_only_this_step():
            if self.watch.is_converting:
                yield from self._convert(bookmarks)
            long_lists = []
            for checkpoint in self.watch.checkpoints:
                if not self._check_if_short(checkpoint):
                    long_lists.append(checkpoint)
            for checkpoint in long_lists:
                yield from self._check_due_tasks(checkpoint)
            self._has_checked_due_tasks = True
            for checkpoint in long_lists:
                yield from self._check_oldest_overdue_tasks(checkpoint)
            self._has_checked_overdue_tasks = True
            for checkpoint in long_lists:
                yield from self._go_round(checkpoint)

    def _check_if_short(self, checkpoint: Checkpoint) -> bool:
        """Recheck all the tasks if there are at most SHORT_LIST. Return False if there are more."""
        stored_tasks = tasks.all_of(self._ledger, checkpoint.key)
        ids = [stored.task.delivery_id for stored in islice(stored_tasks, SHORT_LIST + 1)]
        if not ids:
            self._without_tasks.add(checkpoint.key)
        elif len(ids) <= SHORT_LIST:
            self._check(ids)
        return len(ids) <= SHORT_LIST

    def _check_due_tasks(self, checkpoint: Checkpoint) -> Iterator[None]:
        if self.watch.is_removed:  # a removed consumer has no deadlines
            return
        started_by = self._run_at - self.watch.consumer.deadline_ms
        ids = tasks.ids_in_stage(self._ledger, checkpoint.key, Stage.OPEN, started_by)
        while not self._is_table_unreadable and (batch := list(islice(ids, BATCH_TASKS))):
            self._check(batch)
            yield

    def _check_oldest_overdue_tasks(self, checkpoint: Checkpoint) -> Iterator[None]:
        """Check the overdue tasks, oldest first, and stop at the first that is still overdue.

        One overdue task is enough to keep the alarm on.
        """
        ids = tasks.ids_in_stage(self._ledger, checkpoint.key, Stage.OVERDUE, LAST_DATE)
        size = 1
        while batch := list(islice(ids, size)):
            if any(verdict.is_overdue for verdict in self._check(batch)):
                return
            size = BATCH_TASKS
            yield

    def _go_round(self, checkpoint: Checkpoint) -> Iterator[None]:
        """Check every task of the consumer, resuming where the last run stopped."""
        if not checkpoint.round_after_id:
            if self._run_at < checkpoint.next_round_at:
                return
            checkpoint.next_round_at = self._run_at + ROUND_MS
        stored_tasks = tasks.all_of(self._ledger, checkpoint.key, checkpoint.round_after_id)
        ids = (stored.task.delivery_id for stored in stored_tasks)
        while batch := list(islice(ids, BATCH_TASKS)):
            self._check(batch)
            checkpoint.round_after_id = batch[-1]
            yield
        checkpoint.round_after_id = ""

    def _check(self, delivery_ids: list[str]) -> list[Verdict]:
        return self._record(lambda judge: judge.of_tasks(delivery_ids))

    def _convert(self, bookmarks: legacy.Bookmarks) -> Iterator[None]:
        """Convert the state that an earlier release saved. Yield after each batch."""
        self.save()  # lets the command line report that the conversion has begun
        # A removed consumer's table may be gone for good. Requiring that table would block the
        # conversion forever.
        if not self.watch.is_removed:
            self.watch.consumer.require_readable()
        elif not self.watch.consumer.is_readable:
            self._is_table_unreadable = True
        for batch in legacy.convert(self._judge(), bookmarks):
            self._log.outcomes(batch.never_logged, batch.new_rows)
            self._store(self._judge(), batch.verdicts)
            batch.mark_as_converted()
            self.save()
            yield

    # Storing the results.

    def _record(
        self, get_verdicts: Callable[[Judge], list[Verdict]], new_rows: Iterable[Row] = ()
    ) -> list[Verdict]:
        """Call `get_verdicts`, and then log and store the verdicts."""
        judge = self._judge()
        try:
            verdicts = get_verdicts(judge)
        except AWS_ERRORS:  # reading the consumer's table failed
            self._is_table_unreadable = True
            is_expected = self.watch.is_removed and not self.watch.consumer.is_readable
            if not is_expected:
                self._fail()
            # `_is_table_unreadable` is now set, so this second Judge reads only the ledger.
            judge = self._judge()
            verdicts = get_verdicts(judge)
        self._log.outcomes(verdicts, {row.key for row in new_rows})
        self._store(judge, verdicts)
        return verdicts

    def _store(self, judge: Judge, verdicts: Sequence[Verdict]) -> None:
        recording.store(judge, verdicts)
        for verdict in verdicts:
            self.overdue.pop(verdict.row.key, None)
            if verdict.is_overdue:
                self.overdue[verdict.row.key] = replace(verdict.row, body=b"")
            if verdict.progress.receipt and not verdict.is_done_in_a_former_table:
                self.watch.checkpoint.has_receipts = True

    def _judge(self) -> Judge:
        why = "The consumer's table can't be read." if self._is_table_unreadable else ""
        return Judge(self._ledger, self.watch, self._clock(), why)

    def save(self) -> None:
        """Save this consumer's checkpoints in the ledger, for the next run."""
        watch = self.watch
        if self._has_failed or self._has_checked_due_tasks:
            watch.checkpoint.failed_at = self._run_at if self._has_failed else 0
        oldest_row_at = self._run_at - millis(self._ledger.retention + DAY)
        with self._failure_ends_only_this_step():
            for checkpoint in watch.checkpoints:
                needed_from = min(oldest_row_at, checkpoint.read_until)
                if not watch.is_converting:
                    checkpoint.spans = patterns.without_those_before(checkpoint.spans, needed_from)
                is_gone = watch.is_removed or checkpoint is not watch.checkpoint
                may_expire = is_gone and checkpoint.key in self._without_tasks
                checkpoints.save(self._ledger, checkpoint, self._run_at, may_expire)

    @contextmanager
    def _failure_ends_only_this_step(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._fail()

    def _fail(self) -> None:
        self._has_failed = True
        self._log.run("failed", f"{self.watch.name}: {traceback.format_exc()}")
