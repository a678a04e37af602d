"""Decides whether a consumer's work on a delivery is finished, still in time, or overdue.

The audit and the command line both use this module, so they always agree. The module writes
nothing. Start reading at `Judge._judge`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..consumer.records import WAITING
from ..ledger.rows import Row
from ..settings import DEFAULT_DEADLINE
from ..times import LAST_DATE, millis
from .cases import Case, CaseReader, Leftover
from .explaining import make_verdict, verdict_without_a_row
from .outcomes import IGNORED_TYPE, ROW_IS_GONE, Outcome, Progress, holds_up_its_session
from .progress import with_its_session
from .tasks import Stage, Task
from .verdicts import Verdict

# Stands for a deadline that hasn't started to count down. It is a time in the far future.
NOT_YET = LAST_DATE


@dataclass(frozen=True)
class Judge(CaseReader):
    """Works out the status of deliveries for one consumer, as of the time `now`."""

    def of_tasks(self, delivery_ids: Iterable[str]) -> list[Verdict]:
        return self.of_rows([Row.with_id(id) for id in dict.fromkeys(delivery_ids)])

    def of_rows(self, rows: Sequence[Row]) -> list[Verdict]:
        """Return a verdict for each row, in no particular order.

        If a row belongs to an unfinished session, the session's other rows may get verdicts too.
        """
        cases, leftovers = self.read_cases(rows)
        sessions = defaultdict[str, list[Case]](list)
        for case in cases:
            if self.is_awaited(case.row):
                sessions[case.row.session_id].append(case)
        verdicts = []
        for case in cases:
            session = sessions[case.row.session_id] if self.is_awaited(case.row) else []
            verdicts.append(self._judge(case, session))
        return verdicts + [self._judge_leftover(leftover) for leftover in leftovers]

    def _judge(self, case: Case, session: list[Case]) -> Verdict:
        """Decide whether one delivery is finished, still within its deadline, or overdue.

        For a session handler, `session` holds the cases of all the session's awaited events. For
        any other handler, `session` is empty.
        """
        progress = self._progress(case, session)
        task = self._task(case, progress, session)
        chosen = self._chosen_deadline(case, progress)
        deadline_from = self._deadline_from(case, task, session, chosen) if task else NOT_YET
        if task and progress.is_dismissed_with_its_session:
            # The handler can't run, because an operator dismissed another event that it awaits.
            # Keep this task, with no deadline, in case that event is replayed later.
            remaining = self._in_its_stage(task, NOT_YET, progress)
        elif not task or progress.is_settled:
            remaining = None  # nothing is left to track
        else:
            remaining = self._in_its_stage(task, deadline_from, progress)
        deadline = deadline_from + millis(chosen or DEFAULT_DEADLINE)
        return make_verdict(self, case, session, progress, task, remaining, deadline)

    def _judge_leftover(self, leftover: Leftover) -> Verdict:
        """Judge a task whose row has expired or no longer concerns this consumer."""
        task = leftover.stored[0].task
        remaining = None
        if not leftover.has_a_row and task.stage in (Stage.OPEN, Stage.OVERDUE):
            remaining = self._in_its_stage(task, task.deadline_from, ROW_IS_GONE)
        return verdict_without_a_row(self.watch, leftover.stored, remaining)

    def _task(self, case: Case, progress: Progress, session: list[Case]) -> Task | None:
        """Return the delivery's task, or None if it needs no task."""
        task = case.task
        if task and case.has_a_certain_task:
            return replace(task, stage=Stage.OPEN) if task.stage is Stage.UNCERTAIN else task
        if progress.is_settled:
            return task
        return self._task_for_its_session(case, session) or task

    def _task_for_its_session(self, case: Case, session: list[Case]) -> Task | None:
        """Return a new task if a session handler needs this row to finish a session, else None.

        For example, the handler awaits an event that is in the ledger, but that the rule never
        sent.
        """
        is_needed = holds_up_its_session(case.row, case.reading.receipts, self.now)
        shares_the_receipt = case.was_sent and case.reading.progress.receipt
        if not (is_needed or shares_the_receipt):
            return None
        owed_since = [
            other.task.owed_since
            for other in session
            if other.task
            and other.has_a_certain_task
            and not self._progress(other, session).is_settled
        ]
        if not owed_since:
            return None
        since = max(case.row.entered_at, min(owed_since))
        return Task.new(case.row, self.watch.consumer.table.name, since)

    def _in_its_stage(self, task: Task, deadline_from: int, progress: Progress) -> Task:
        """Return `task` with its stage recomputed.

        - WAITING: the handler needs another event of the session, so no deadline applies yet.
        - OPEN: the deadline hasn't passed.
        - OVERDUE: the deadline has passed.
        """
        if self.why_no_receipts or task.stage is Stage.UNCERTAIN:
            return task
        outcome = Outcome.FAILED if progress.has_failed else progress.outcome
        chosen = self.watch.consumer.declared.deadline
        task = replace(task, last_outcome=outcome, chosen_deadline=chosen)
        if deadline_from == NOT_YET:
            return replace(task, stage=Stage.WAITING)
        deadline = deadline_from + self.watch.consumer.deadline_ms
        has_passed = deadline <= min(millis(self.now), self.watch.removed_at)
        stage = Stage.OVERDUE if has_passed else Stage.OPEN
        return replace(task, stage=stage, deadline_from=deadline_from)

    def _chosen_deadline(self, case: Case, progress: Progress) -> int:
        """Return the subscription's `deadline` setting in seconds, or 0 for the default.

        A deploy can change the setting after the work has ended. In that case, return the value
        that applied when the work ended.
        """
        consumer = self.watch.consumer
        earlier = case.task.chosen_deadline if case.task else None
        was_settled = (
            progress.is_settled and case.reading.settled_at(progress) < consumer.deployed_at
        )
        return earlier if was_settled and earlier is not None else consumer.declared.deadline

    def _deadline_from(self, case: Case, task: Task, session: list[Case], chosen: int) -> int:
        """Return the time at which the countdown to the deadline starts.

        The result is NOT_YET while the handler waits for more of the session's events.
        """
        # If the user chose a deadline, it also covers the wait for the session's other events. Test
        # deliveries are exempt: their other events may never be sent, which would raise a false
        # alarm.
        if chosen and not case.row.is_test():
            return task.owed_since
        progress = case.reading.progress
        receipt = case.reading.receipts.own
        if not (session and receipt) or progress.outcome is Outcome.NOT_TRACKED:
            return task.deadline_from
        expired = receipt.expired(self.now)
        was_kept = not receipt.finished and case.row.event_type in expired
        # Waiting is an excuse only if the handler did receive this event. A lost event must become
        # overdue as usual.
        if not (progress.receipt or was_kept):
            return task.deadline_from
        arrivals = first_arrivals(other.row for other in session)
        still_to_come = set(receipt.lacking(self.now)) - set(arrivals) - set(expired)
        if receipt.note == WAITING and still_to_come:
            return NOT_YET
        return max(task.deadline_from, *arrivals.values())

    def _progress(self, case: Case, session: list[Case]) -> Progress:
        progress = with_its_session(case.reading, [other.reading for other in session], self.now)
        if progress.outcome is Outcome.NO_RECORD and self._is_no_longer_awaited(case):
            return Progress(Outcome.IGNORED, IGNORED_TYPE)
        return progress

    def _is_no_longer_awaited(self, case: Case) -> bool:
        """Whether the handler used to wait for this row's event type, but no longer does.

        This happens when a user removes the type from `@once_per_session(after=...)`.
        """
        awaited = self.watch.consumer.entry_point.after
        if not awaited or case.row.event_type in awaited:
            return False
        if not case.task:
            return case.was_sent
        had_a_receipt = case.task.last_outcome not in (Outcome.NO_RECORD, Outcome.NOT_TRACKED)
        return had_a_receipt or case.reading.receipts.was_awaited


def first_arrivals(rows: Iterable[Row]) -> dict[str, int]:
    """Return the time at which each event type first arrived among a session's rows."""
    newest_first = sorted(rows, key=lambda row: -row.entered_at)
    return {row.event_type: row.entered_at for row in newest_first}
