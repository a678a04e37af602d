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
    # The ledger item (possibly not yet written) that marks the delivery as unfinished, or None.
    task: Task | None
    stored: tuple[StoredTask, ...]
    # A fresh task if the consumer's EventBridge rule may match this row (now or later), else None.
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
        """Whether the task's delivery was definitely sent to the consumer.

        For an UNCERTAIN task, the proof is a receipt: an item in the consumer's own table.
        """
        has_a_receipt = bool(self.reading.progress.receipt)
        return bool(task and (task.stage is not Stage.UNCERTAIN or has_a_receipt))


class Leftover(NamedTuple):
    """Tasks (unfinished-delivery items) whose row has expired or isn't for this consumer.

    `Judge._judge_leftover` decides whether to keep or drop them.
    """

    stored: tuple[StoredTask, ...]
    has_a_row: bool


@dataclass(frozen=True)
class CaseReader:
    ledger: Ledger
    watch: Watch
    now: float
    why_no_receipts: str = ""  # why the consumer's table can't be read; if set, no read is tried
    # Optional replacements for two ledger queries. The command line passes them to reuse data that
    # it has already read.
    find_tasks: Callable[[list[str]], Iterable[StoredTask]] | None = None
    rows_of_session: RowsOfSession | None = None
    # Builds the task (unfinished-delivery item) for a row that has no stored task.
    # Pass it when rechecking old rows: by default, only rows not yet checked get a task.
    task_to_open: Callable[[Row], Task | None] | None = None

    def read_cases(self, rows: Sequence[Row]) -> tuple[list[Case], list[Leftover]]:
        """Return a `Case` for each row that concerns the consumer. Also return any obsolete tasks.

        For a `@once_per_session()` handler, add cases for the other rows of unfinished sessions.
        """
        cases, leftovers = self._read(rows)
        more_cases, more_leftovers = self._read(self._rest_of_their_sessions(cases))
        return cases + more_cases, leftovers + more_leftovers

    def is_awaited(self, row: Row) -> bool:
        """Whether the row is one of the events that a `@once_per_session()` handler waits for."""
        if self.why_no_receipts or not row.session_id:
            return False
        return row.event_type in self.watch.awaited

    def _read(self, rows: Sequence[Row]) -> tuple[list[Case], list[Leftover]]:
        stored = self._stored_tasks(rows)
        # Reread each row that is tracked as unfinished: the index may not show a recent replay.
        # With a stale row, earlier work would pass for the replay's result.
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
        # Sort UNCERTAIN tasks (deliveries that may not have been sent) last.
        # Callers use only a delivery's first task, and an UNCERTAIN one never becomes overdue.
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
        # Ignore a task left from an expired row: a resend made a new row, with a new `entered_at`.
        # An overdue task is the exception, because a resend doesn't undo a missed deadline.
        is_outdated = task.entered_at != row.entered_at and task.stage is not Stage.OVERDUE
        # Also recompute an UNCERTAIN task (the row may not have been sent to this consumer).
        # The rule's pattern at publication decides, and the row may have been published by now.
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
        """Return the other rows of each unfinished session, for a `@once_per_session()` handler."""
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
