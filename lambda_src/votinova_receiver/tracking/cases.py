"""Reads what the ledger and a consumer's own table say about each delivery.

`judge.py` uses the result to decide whether the consumer has finished the delivery.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ledger.deliveries import Ledger
from ..ledger.rows import Row
from ..ledger.schema import delivery_key
from ..ledger.search import Selection, select
from ..times import millis
from . import tasks
from .progress import Question, Reading, read_progress, without_receipts
from .tasks import Stage, StoredTask, Task
from .watches import Watch

RowsOfSession = Callable[[str], Iterable[Row]]


class Case(NamedTuple):
    """The data needed to decide whether one consumer has finished one row."""

    reading: Reading
    # The delivery's task, if it has one. The task may be new, and not stored yet.
    task: Task | None
    stored: tuple[StoredTask, ...]
    # The task that the row would get if it arrived as new. None if the rule doesn't match the row.
    by_pattern: Task | None

    @property
    def row(self) -> Row:
        return self.reading.row

    @property
    def was_sent(self) -> bool:
        """Whether the row is known to have been sent to this subscription."""
        return self.reading.receipts.instruction.was_replayed or self._is_certain(self.by_pattern)

    @property
    def has_a_certain_task(self) -> bool:
        return self._is_certain(self.task)

    def _is_certain(self, task: Task | None) -> bool:
        """Whether the task's delivery is known to have been sent to the consumer.

        If the task's stage is UNCERTAIN, only a receipt proves that the delivery was sent.
        """
        has_a_receipt = bool(self.reading.progress.receipt)
        return bool(task and (task.stage is not Stage.UNCERTAIN or has_a_receipt))


class Leftover(NamedTuple):
    """The tasks of a delivery whose row has expired, or no longer concerns this consumer."""

    stored: tuple[StoredTask, ...]
    has_a_row: bool


@dataclass(frozen=True)
class CaseReader:
    ledger: Ledger
    watch: Watch
    now: float
    why_no_receipts: str = ""  # why the consumer's table can't be read; if set, no read is tried
    # The command line sets the next two fields, to reuse tasks and rows that it has already read.
    # By default, both are read from the ledger.
    find_tasks: Callable[[list[str]], Iterable[StoredTask]] | None = None
    rows_of_session: RowsOfSession | None = None
    # Decides whether a row without a stored task gets a new task. By default, a row gets a new task
    # only if the audit hasn't read that row before.
    task_to_open: Callable[[Row], Task | None] | None = None

    def read_cases(self, rows: Sequence[Row]) -> tuple[list[Case], list[Leftover]]:
        """Return a `Case` for each row that concerns the consumer, and any leftover tasks.

        If a row belongs to a session that is unfinished, the session's other rows get cases too.
        """
        cases, leftovers = self._read(rows)
        more_cases, more_leftovers = self._read(self._rest_of_their_sessions(cases))
        return cases + more_cases, leftovers + more_leftovers

    def is_awaited(self, row: Row) -> bool:
        """Whether the consumer is a session handler that awaits this row's event type."""
        if self.why_no_receipts or not row.session_id:
            return False
        return row.event_type in self.watch.awaited

    def _read(self, rows: Sequence[Row]) -> tuple[list[Case], list[Leftover]]:
        stored = self._stored_tasks(rows)
        # The rows came from an index, which may not show a recent replay yet. So read each row that
        # has a task again, from the table itself. Otherwise we could close a task whose replay is
        # still unfinished.
        current = self.ledger.get_many(stored)
        rows = [row for row in rows if row.delivery_id not in stored] + list(current.values())
        questions = []
        facts = []
        for row in filter(Row.is_for_consumers, rows):
            by_pattern = self.watch.task_by_pattern(row, millis(self.now))
            row_tasks = stored.get(row.delivery_id, ())
            task = self._task_so_far(row, row_tasks, by_pattern)
            if question := self._question(row, task, by_pattern):
                questions.append(question)
                facts.append((task, row_tasks, by_pattern))
        readings = self._read_progress(questions)
        cases = [
            Case(reading, task, row_tasks, by_pattern)
            for reading, (task, row_tasks, by_pattern) in zip(readings, facts, strict=True)
        ]
        judged = {case.row.delivery_id for case in cases}
        leftovers = [Leftover(stored[id], id in current) for id in stored if id not in judged]
        return cases, leftovers

    def _read_progress(self, questions: list[Question]) -> list[Reading]:
        if self.why_no_receipts:
            return without_receipts(questions, self.why_no_receipts)
        return read_progress(self.watch, questions, self.now)

    def _stored_tasks(self, rows: Sequence[Row]) -> dict[str, tuple[StoredTask, ...]]:
        """Return the stored tasks of these rows, by delivery id.

        A renamed consumer can have several tasks for one delivery: one under each name.
        """
        owners = [checkpoint.key for checkpoint in self.watch.checkpoints]
        ids = [row.delivery_id for row in rows if row.key == delivery_key(row.delivery_id)]
        if self.find_tasks:
            stored_tasks = self.find_tasks(ids)
        else:
            stored_tasks = tasks.find(self.ledger, owners, ids)

        def precedence(stored: StoredTask) -> tuple[bool, int]:
            return stored.task.stage is Stage.UNCERTAIN, owners.index(stored.owner)

        by_id = defaultdict[str, tuple[StoredTask, ...]](tuple)
        # Callers use only the first task of each delivery. Put uncertain tasks last, so that they
        # can't hide a task that should raise the alarm.
        for stored in sorted(stored_tasks, key=precedence):
            by_id[stored.task.delivery_id] += (stored,)
        return dict(by_id)

    def _task_so_far(
        self, row: Row, stored: Sequence[StoredTask], by_pattern: Task | None
    ) -> Task | None:
        """Return the row's task, or None. This doesn't read the consumer's table."""
        if not stored:
            if self.task_to_open:
                return self.task_to_open(row)
            return self.watch.task_to_open(row, millis(self.now)) if by_pattern else None
        task = stored[0].task
        # If the arrival times differ, the task's row has expired, and Votinova has since resent the
        # delivery. Start again with a new task, unless the old task is already overdue.
        is_outdated = task.entered_at != row.entered_at and task.stage is not Stage.OVERDUE
        # Work out an uncertain task again too, because we may now know whether the rule matched.
        return by_pattern if is_outdated or task.stage is Stage.UNCERTAIN else task

    def _question(self, row: Row, task: Task | None, by_pattern: Task | None) -> Question | None:
        """Return what to look up in the consumer's table, or None if the row is irrelevant."""
        instruction = self.watch.last_instruction(row)
        if task:
            return Question(row, instruction, task.table)
        for table in self.watch.tables:
            if table in instruction.tables:
                return Question(row, instruction, table)
        if by_pattern:
            return Question(row, instruction, by_pattern.table)
        may_concern = instruction.was_replayed or self.watch.matches_today(row)
        return Question(row, instruction, "") if may_concern or self.is_awaited(row) else None

    def _rest_of_their_sessions(self, cases: list[Case]) -> list[Row]:
        """Return the other awaited rows of each session that the handler hasn't finished."""
        unfinished = {
            case.row.session_id
            for case in cases
            if self.is_awaited(case.row) and (case.task or _has_begun_its_session(case))
        }
        rows_of = self.rows_of_session or in_ledger(self.ledger)
        known = {case.row.key for case in cases}
        rows = (row for session_id in sorted(unfinished) for row in rows_of(session_id))
        return [row for row in rows if self.is_awaited(row) and row.key not in known]


def _has_begun_its_session(case: Case) -> bool:
    return bool(case.reading.receipts.own) and not case.reading.progress.is_settled


def in_ledger(ledger: Ledger) -> RowsOfSession:
    """Return a function that reads a session's rows from the ledger."""
    return lambda session_id: select(ledger, Selection(session_id=session_id))
