"""A verdict says where one delivery stands in one consumer, and what should become of its task.

The audit and every command get their verdicts from `Judge`, so they agree. A judge only reads.

1. Which task does the delivery have? It is the stored task, or the task that the audit is about to
   open (`_task_so_far`). A session that needs the delivery also gives it one (`_task_for_session`).
2. Is the work settled? Then the task closes.
3. Otherwise, which stage is the task in? That follows from its deadline (`_advanced`).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..bus.rules import Rule
from ..consumer.records import WAITING
from ..ledger.deliveries import Ledger
from ..ledger.rows import LATENESS_UNKNOWN, Row, State
from ..ledger.schema import delivery_key
from ..ledger.search import Selection, select
from ..times import LAST_DATE, millis, to_the_second
from . import tasks
from .instructions import last_instruction
from .outcomes import (
    IGNORED_TYPE,
    Outcome,
    Progress,
    Remedy,
    Risk,
    holds_up_its_session,
)
from .progress import Question, Reading, read_progress, with_its_session, without_receipts
from .tasks import Stage, StoredTask, Task
from .watches import Watch

RowsOfSession = Callable[[str], Iterable[Row]]
JUST_SENT_MS = 120_000  # for this long after a replay, no further replay is advised
_ROW_IS_GONE = Progress(
    Outcome.NO_RECORD,
    "Its row has left the ledger, so it can't be replayed. Resend it from Votinova's panel.",
    Remedy.DISMISS,
)
_NOT_SENT = "It came before this consumer was subscribed to such deliveries."


@dataclass(frozen=True)
class Verdict:
    row: Row
    subscription: str
    function: str  # empty if the subscription's target keeps no receipts
    progress: Progress
    redo: str = ""  # the id of the latest redo, which the progress is then about
    is_dismissed: bool = False  # also true of a delivery that was dismissed although it is done
    replay_to: str = ""  # the subscription through which a replay would reach the function
    task: Task | None = None  # as it should be stored now; None if the consumer owes nothing
    stored: tuple[StoredTask, ...] = ()  # as it is stored now
    is_shown: bool = True  # false if the row is of no concern to this consumer
    is_table_unread: bool = False  # the consumer's table couldn't be read
    first_done_at: int = 0  # when the delivery itself was done, whatever a redo did since; or 0
    has_a_record: bool = False  # of the delivery itself, finished or not
    late: bool | None = None  # it is overdue, or was when it was first settled; None if unknown
    late_note: str = ""  # what its row has yet to record in `late_tables`

    @property
    def outcome(self) -> Outcome:
        return self.progress.outcome

    @property
    def is_uncertain(self) -> bool:
        return bool(self.task and self.task.stage is Stage.UNCERTAIN)

    @property
    def is_outstanding(self) -> bool:
        """The consumer owes the delivery, whether or not it is overdue yet."""
        return bool(self.task) and not self.is_uncertain

    @property
    def is_overdue(self) -> bool:
        return bool(self.task and self.task.stage is Stage.OVERDUE)

    @property
    def may_be_outstanding(self) -> bool:
        """Nothing shows that the work is settled, or that it was never sent."""
        is_closed = self.progress.is_settled or self.outcome is Outcome.NOT_SENT
        return bool(self.function) and not is_closed

    @property
    def has_failed(self) -> bool:
        return bool(self.task and self.task.last_outcome is Outcome.FAILED)

    @property
    def is_problem(self) -> bool:
        """Overdue, or failed before its deadline. The alarm waits for the deadline."""
        return self.is_overdue or (self.is_outstanding and self.has_failed)

    @property
    def needs_a_replay(self) -> bool:
        """`replay --overdue` sends these."""
        return self.is_problem and self.progress.remedy is Remedy.REPLAY

    @property
    def needs_a_decision(self) -> bool:
        """`dismiss --overdue` takes these: a replay wouldn't finish them, or might repeat work."""
        return self.is_problem and self.progress.remedy in (Remedy.CHECK, Remedy.DISMISS)

    @property
    def needs_no_replay(self) -> bool:
        """Today's handler has finished with the delivery, in this table or in a former one."""
        is_done = self.progress.is_settled and not self.is_dismissed
        return is_done and self.progress.risk in (None, Risk.DONE_IN_FORMER_TABLE)

    @property
    def is_done_in_a_former_table(self) -> bool:
        return self.progress.is_settled and self.progress.risk is Risk.DONE_IN_FORMER_TABLE

    @property
    def may_be_done_in_a_deleted_table(self) -> bool:
        return self.progress.risk is Risk.FORMER_TABLE_IS_GONE

    @property
    def done_at(self) -> int:
        """When it was first done, if it is done now and its receipt has a time. Otherwise 0."""
        return self.first_done_at if self.outcome is Outcome.DONE else 0

    @property
    def delay_ms(self) -> int | None:
        """From the row's time until it was done. None if its session was done before it came."""
        return self.done_at - self.row.entered_at if self.done_at >= self.row.entered_at else None


class _Case(NamedTuple):
    """All that is read about one row before it is judged."""

    reading: Reading
    task: Task | None
    stored: tuple[StoredTask, ...]
    by_pattern: Task | None  # the task that the rule's pattern alone would call for

    @property
    def row(self) -> Row:
        return self.reading.row

    @property
    def was_sent(self) -> bool:
        """Whether the row is known to have been sent to this subscription."""
        return self.reading.receipts.instruction.was_replayed or self._is_certain(self.by_pattern)

    @property
    def is_owed(self) -> bool:
        """Whether it has a certain task, if its work is unsettled."""
        return self._is_certain(self.task)

    def _is_certain(self, task: Task | None) -> bool:
        """A receipt shows that an uncertain delivery was sent after all."""
        has_a_receipt = bool(self.reading.progress.receipt)
        return bool(task and (task.stage is not Stage.UNCERTAIN or has_a_receipt))


@dataclass(frozen=True)
class Judge:
    """Gives one consumer's verdicts at one moment."""

    ledger: Ledger
    watch: Watch
    now: float
    why_no_receipts: str = ""  # if it is set, the consumer's table isn't read, and no stage changes
    # Each of these replaces a default: to spare reads, or to open tasks for other rows.
    find_tasks: Callable[[list[str]], Iterable[StoredTask]] | None = None
    rows_of_session: RowsOfSession | None = None
    task_to_open: Callable[[Row], Task | None] | None = None

    def of_tasks(self, delivery_ids: Iterable[str]) -> list[Verdict]:
        return self.of_rows([Row.with_id(id) for id in dict.fromkeys(delivery_ids)])

    def of_rows(self, rows: Sequence[Row]) -> list[Verdict]:
        """The verdicts on these rows, in no particular order.

        A session handler does a session's awaited deliveries as one piece of work. So if that work
        is unfinished, the session's other awaited rows are judged and returned too.
        """
        cases, leftovers = self._read(rows)
        more_cases, more_leftovers = self._read(self._rest_of_their_sessions(cases))
        cases += more_cases
        sessions = defaultdict[str, list[_Case]](list)
        for case in filter(lambda case: self.is_awaited(case.row), cases):
            sessions[case.row.session_id].append(case)
        verdicts = [
            self._judge(case, sessions[case.row.session_id] if self.is_awaited(case.row) else [])
            for case in cases
        ]
        return verdicts + leftovers + more_leftovers

    # Reading.

    def _read(self, rows: Sequence[Row]) -> tuple[list[_Case], list[Verdict]]:
        """Also returns the verdicts on tasks whose rows are gone, or no longer for consumers."""
        stored = self._stored_tasks(rows)
        # A replay writes its task and its row together. The index may still show the row as it
        # was, so a row that has a task is read again, after the task.
        current = self.ledger.get_many(stored)
        leftovers = [
            self._without_a_row(found, current.get(id))
            for id, found in stored.items()
            if id not in current or not current[id].is_for_consumers()
        ]
        rows = [row for row in rows if row.delivery_id not in stored] + list(current.values())
        questions = []
        facts = []
        for row in filter(Row.is_for_consumers, rows):
            by_pattern = self.watch.task_by_pattern(row, millis(self.now))
            its_stored = stored.get(row.delivery_id, ())
            task = self._task_so_far(row, its_stored, by_pattern)
            instruction = self.watch.last_instruction(row)
            may_be_sent = task or by_pattern or instruction.was_replayed
            if may_be_sent or self.watch.matches_today(row) or self.is_awaited(row):
                table = self._table_it_was_sent_to(task, instruction.tables, by_pattern)
                questions.append(Question(row, instruction, table))
                facts.append((task, its_stored, by_pattern))
            elif its_stored:  # it was pending, and the rule didn't match it when it was published
                leftovers.append(self._without_a_row(its_stored, row))
        if self.why_no_receipts:
            readings = without_receipts(questions, self.why_no_receipts)
        else:
            readings = read_progress(self.watch, questions, self.now)
        cases = [_Case(reading, *rest) for reading, rest in zip(readings, facts, strict=True)]
        return cases, leftovers

    def _stored_tasks(self, rows: Sequence[Row]) -> dict[str, tuple[StoredTask, ...]]:
        """By delivery id. A delivery can have a task under each checkpoint of the consumer."""
        owners = [checkpoint.key for checkpoint in self.watch.checkpoints]
        ids = [row.delivery_id for row in rows if row.key == delivery_key(row.delivery_id)]
        found = self.find_tasks(ids) if self.find_tasks else tasks.find(self.ledger, owners, ids)
        by_id = defaultdict[str, tuple[StoredTask, ...]](tuple)
        # A certain task counts before an uncertain task, and the consumer's own before the others.
        for stored in sorted(
            found, key=lambda each: (each.task.stage is Stage.UNCERTAIN, owners.index(each.owner))
        ):
            by_id[stored.task.delivery_id] += (stored,)
        return dict(by_id)

    def _rest_of_their_sessions(self, cases: list[_Case]) -> list[Row]:
        unfinished = {
            case.row.session_id
            for case in cases
            if self.is_awaited(case.row)
            and (case.task or (case.reading.receipts.own and not case.reading.progress.is_settled))
        }
        rows_of = self.rows_of_session or in_ledger(self.ledger)
        known = {case.row.key for case in cases}
        rows = (row for session_id in sorted(unfinished) for row in rows_of(session_id))
        return [row for row in rows if self.is_awaited(row) and row.key not in known]

    def is_awaited(self, row: Row) -> bool:
        if self.why_no_receipts or not row.session_id:
            return False
        return row.event_type in self.watch.awaited

    def _table_it_was_sent_to(
        self, task: Task | None, replayed_to: Sequence[str], by_pattern: Task | None
    ) -> str:
        if task:
            return task.table
        for table in self.watch.tables:
            if table in replayed_to:
                return table
        return by_pattern.table if by_pattern else ""

    # Which task does the delivery have?

    def _task_so_far(
        self, row: Row, stored: Sequence[StoredTask], by_pattern: Task | None
    ) -> Task | None:
        if not stored:
            if self.task_to_open:
                return self.task_to_open(row)
            return by_pattern and self.watch.task_to_open(row, millis(self.now))
        task = stored[0].task
        # The row is newer than its task if it was released, or if it expired and came again.
        is_outdated = task.entered_at != row.entered_at and task.stage is not Stage.OVERDUE
        # An uncertain task follows the pattern, since a pending row may have been published since.
        return by_pattern if is_outdated or task.stage is Stage.UNCERTAIN else task

    def _task_for_session(self, case: _Case, session: list[_Case]) -> Task | None:
        """While a consumer owes one row of a session, it owes each row that the session needs."""
        is_needed = holds_up_its_session(case.row, case.reading.receipts, self.now)
        shares_the_receipt = case.was_sent and case.reading.progress.receipt
        if not (is_needed or shares_the_receipt):
            return None
        starts = [
            other.task.owed_since
            for other in session
            if other.task and other.is_owed and not self._progress(other, session).is_settled
        ]
        if not starts:
            return None
        since = max(case.row.entered_at, min(starts))
        return Task.new(case.row, self.watch.consumer.table.name, since)

    # Judging.

    def _judge(self, case: _Case, session: list[_Case]) -> Verdict:
        receipts = case.reading.receipts
        progress = self._progress(case, session)
        task = case.task
        if task and task.stage is Stage.UNCERTAIN and case.is_owed:
            task = replace(task, stage=Stage.OPEN)
        elif not case.is_owed and not progress.is_settled:
            task = self._task_for_session(case, session) or task

        deadline_from = self._deadline_from(case, task, session) if task else LAST_DATE
        first_done_at = _first_done_at(case.reading)
        ended_late = bool(task and self._ended_late(task, deadline_from, progress, first_done_at))
        is_noted = any(table in case.row.late_tables for table in self.watch.tables)
        # A pending row that today's rule doesn't match has a task only as a reminder to the audit.
        is_reminder = case.row.state is State.PENDING and task and task.stage is Stage.UNCERTAIN
        has_a_task = bool(task and not is_reminder)
        if task:
            task = None if progress.is_settled else self._advanced(task, deadline_from, progress)
        elif self._was_never_sent(case, progress):
            progress = progress._replace(outcome=Outcome.NOT_SENT, why=_NOT_SENT)

        rule = self.watch.rule_for(case.row)
        is_overdue = bool(task and task.stage is Stage.OVERDUE)
        is_late = ended_late or is_noted or is_overdue
        return Verdict(
            row=case.row,
            subscription=self.watch.name,
            function=self.watch.consumer.declared.function,
            progress=self._with_its_remedy(progress, case, session, rule),
            redo=receipts.instruction.redo,
            is_dismissed=receipts.instruction.is_dismissal or bool(progress.dismissed_at),
            replay_to=rule.name if rule else self.watch.name,
            task=task,
            stored=case.stored,
            is_shown=has_a_task or case.was_sent or self.watch.matches_today(case.row),
            is_table_unread=bool(self.why_no_receipts),
            first_done_at=first_done_at,
            has_a_record=receipts.has_a_record,
            late=is_late or self._if_not_known_to_be_late(case.row, progress, first_done_at),
            late_note=self.watch.consumer.table.name if ended_late and not is_noted else "",
        )

    def _progress(self, case: _Case, session: list[_Case]) -> Progress:
        progress = with_its_session(case.reading, [other.reading for other in session], self.now)
        if progress.outcome is Outcome.NO_RECORD and self._is_no_longer_awaited(case):
            return Progress(Outcome.IGNORED, IGNORED_TYPE)
        return progress

    def _is_no_longer_awaited(self, case: _Case) -> bool:
        """Whether the session handler got the row, and has since stopped awaiting its type.

        The row then has no receipt of its own, and its session's receipt no longer speaks for it.
        """
        awaited = self.watch.consumer.own.after
        if not awaited or case.row.event_type in awaited:
            return False
        if not case.task:
            return case.was_sent
        had_a_receipt = case.task.last_outcome in (Outcome.WAITING, Outcome.RUNNING, Outcome.FAILED)
        return had_a_receipt or case.reading.receipts.was_awaited

    def _deadline_from(self, case: _Case, task: Task, session: list[_Case]) -> int:
        """When the task's deadline starts, or LAST_DATE while its session may go on waiting.

        By default, a session may wait any time for its last event. If the subscription has chosen a
        deadline, that wait counts, except in a test: nobody will send a made-up session's report.
        """
        if self.watch.consumer.declared.deadline and not case.row.is_test():
            return task.owed_since
        progress = case.reading.progress
        receipt = case.reading.receipts.own
        if not (session and receipt) or progress.outcome is Outcome.NOT_TRACKED:
            return task.deadline_from
        expired = receipt.expired(self.now)
        was_kept = not receipt.finished and case.row.event_type in expired
        if not (progress.receipt or was_kept):  # the row never reached the handler
            return task.deadline_from
        arrivals = first_arrivals(other.row for other in session)
        still_to_come = set(receipt.lacking(self.now)) - set(arrivals) - set(expired)
        if receipt.note == WAITING and still_to_come:
            return LAST_DATE
        return max(task.deadline_from, *arrivals.values())

    def _advanced(self, task: Task, deadline_from: int, progress: Progress) -> Task:
        """The task of unsettled work, in the stage that it has reached."""
        if self.why_no_receipts or task.stage is Stage.UNCERTAIN:
            return task
        outcome = Outcome.FAILED if progress.has_failed else progress.outcome
        if deadline_from == LAST_DATE:
            return replace(task, stage=Stage.WAITING, last_outcome=outcome)
        deadline = deadline_from + self.watch.consumer.deadline_ms
        has_passed = deadline <= min(millis(self.now), self.watch.removed_at)
        stage = Stage.OVERDUE if has_passed else Stage.OPEN
        return replace(task, stage=stage, deadline_from=deadline_from, last_outcome=outcome)

    def _ended_late(
        self, task: Task, deadline_from: int, progress: Progress, first_done_at: int
    ) -> bool:
        """Whether the work was settled after its deadline. A late redo doesn't count."""
        if not progress.is_settled or task.stage is Stage.UNCERTAIN:
            return False
        receipt_at = progress.receipt.at if progress.receipt else 0
        settled_at = first_done_at or progress.dismissed_at or receipt_at
        if not settled_at:  # a receipt that the user's own code has written needn't have a time
            return task.stage is Stage.OVERDUE
        return settled_at > deadline_from + self.watch.consumer.deadline_ms

    def _if_not_known_to_be_late(
        self, row: Row, progress: Progress, first_done_at: int
    ) -> bool | None:
        """False if the work was on time so far, and None if nothing can show that."""
        if any(LATENESS_UNKNOWN + table in row.late_tables for table in self.watch.tables):
            return None
        if first_done_at:
            return False
        has_no_time = progress.outcome in (Outcome.DONE, Outcome.NOT_TRACKED)
        return None if has_no_time or progress.remedy is Remedy.CHECK else False

    def _was_never_sent(self, case: _Case, progress: Progress) -> bool:
        if case.was_sent or progress.is_settled or progress.receipt or self.why_no_receipts:
            return False
        return not case.by_pattern and self.watch.knows_its_rule_at(case.row.entered_at)

    def _with_its_remedy(
        self, progress: Progress, case: _Case, session: list[_Case], rule: Rule | None
    ) -> Progress:
        """A replay is no remedy if no rule would deliver it, or if one has only just been sent."""
        if progress.remedy in (Remedy.REPLAY, Remedy.REDO_SESSION) and not rule:
            why = "No rule of this consumer matches it now."
            return progress._replace(remedy=Remedy.DISMISS, why=why)
        # The rows of a session share one receipt, so a replay of any of them serves them all.
        sharing = [
            other for other in session if progress.receipt and other.reading.progress.receipt
        ]
        instructions = (each.reading.receipts.instruction for each in [case, *sharing])
        replay = max(instructions, key=lambda instruction: instruction.sent_at)
        was_just_sent = replay.was_replayed and replay.sent_at > millis(self.now) - JUST_SENT_MS
        has_been_tried = progress.receipt and progress.receipt.at >= replay.at
        if (
            progress.remedy in (Remedy.REPLAY, Remedy.CHECK)
            and was_just_sent
            and not has_been_tried
        ):
            why = f"It was just sent again, at {to_the_second(replay.sent_at)}."
            return progress._replace(remedy=Remedy.JUST_SENT, why=why)
        return progress

    def _without_a_row(self, stored: tuple[StoredTask, ...], row: Row | None) -> Verdict:
        """Work that is owed outlives its row. Any other task ends when its row does."""
        task = stored[0].task
        is_kept = not row and task.stage in (Stage.OPEN, Stage.OVERDUE)
        return Verdict(
            row=task.in_place_of_its_row(),
            subscription=self.watch.name,
            function=self.watch.consumer.declared.function,
            progress=_ROW_IS_GONE,
            replay_to=self.watch.name,
            task=self._advanced(task, task.deadline_from, _ROW_IS_GONE) if is_kept else None,
            stored=stored,
            is_shown=is_kept,
        )


def _first_done_at(reading: Reading) -> int:
    progress = reading.progress
    if not reading.receipts.is_first_run_done and progress.outcome is Outcome.DONE:
        return progress.receipt.finished_at if progress.receipt else 0
    return reading.receipts.first_done_at


def first_arrivals(rows: Iterable[Row]) -> dict[str, int]:
    """For each type among a session's rows, when it first came."""
    newest_first = sorted(rows, key=lambda row: -row.entered_at)
    return {row.event_type: row.entered_at for row in newest_first}


def in_ledger(ledger: Ledger) -> RowsOfSession:
    return lambda session_id: select(ledger, Selection(session_id=session_id))


def of_a_plain_target(rule: Rule, rows: Iterable[Row], why: str) -> list[Verdict]:
    """The verdicts of a subscription that keeps no receipts, on the rows that its rule matches."""
    verdicts = []
    for row in rows:
        if rule.matches(row) and row.is_for_consumers():
            instruction = last_instruction(row, [rule.name], ())
            verdicts.append(
                Verdict(
                    row=row,
                    subscription=rule.name,
                    function="",
                    progress=Progress(Outcome.NOT_TRACKED, why),
                    redo=instruction.redo,
                    is_dismissed=instruction.is_dismissal,
                    replay_to=rule.name,
                )
            )
    return verdicts
