"""Tells the command line which deliveries each consumer has finished.

Only the methods `note_replay` and `dismiss` write to AWS.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import TYPE_CHECKING

from ..aws import AWS_ERRORS, error_code
from ..bus.rules import Origin, Rule, batches_by_time
from ..errors import VotinovaError
from ..ledger import history
from ..ledger.deliveries import Ledger
from ..ledger.rows import Action, Row
from ..ledger.schema import Key
from ..ledger.search import Selection, select
from ..ledger.table import Write
from ..times import LAST_DATE, millis
from . import checkpoints, legacy, tasks
from .cases import RowsOfSession
from .consumers import find_consumers
from .explaining import verdicts_of_a_plain_target
from .judge import Judge
from .outcomes import Outcome
from .recording import note_lateness
from .tasks import BATCH_TASKS, Stage, StoredTask, Task
from .verdicts import Verdict
from .watches import Watch, open_watches

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_ssm import SSMClient

# If a consumer has at most this many tasks, a command reads them all at once and caches them.
_FEW_TASKS = 500


class NotYetConverted(VotinovaError):
    """The receiver hasn't yet converted a consumer's saved state from an older format."""


class Tracker:
    """A receiver's consumers and their progress, cached for the duration of one command."""

    def __init__(
        self,
        *,
        ledger: Ledger,
        ssm: "SSMClient",
        dynamodb: "DynamoDBClient",
        consumers_path: str,
        origin: Origin,
        rules: Sequence[Rule],
        clock: Callable[[], float],
        rule_made_at: Callable[[Rule], int],
    ) -> None:
        self._ledger = ledger
        self._origin = origin
        self._rules = rules
        self._clock = clock
        self._rule_made_at = rule_made_at
        self._declared = find_consumers(ssm, dynamodb, consumers_path, origin.endpoint)
        self._few_tasks: dict[str, dict[str, StoredTask] | None] = {}
        self.tracked = sorted({consumer.subscription for consumer in self._declared.consumers})
        self.malformed = self._declared.malformed

    # Consumers.

    @cached_property
    def watches(self) -> list[Watch]:
        """Each consumer with its rule and saved state, including consumers that were removed."""
        now = millis(self._clock())
        bookmarks = legacy.read_bookmarks(self._ledger)
        stored = legacy.with_bookmarks(checkpoints.read_checkpoints(self._ledger), bookmarks, now)
        watches = open_watches(self._declared, self._rules, stored, self._origin, now)
        legacy.include_older_tables(watches, now)
        for watch in watches:
            if watch.rule:
                watch.rule_made_at = cache(partial(self._rule_made_at, watch.rule))
        return [watch for watch in watches if watch.name not in self.malformed]

    def of(self, name: str) -> list[Watch]:
        """Return a `Watch` for each consumer of the subscription `name`.

        The list is empty if the subscription isn't tracked.
        """
        if error := self.malformed.get(name):
            raise error
        if name not in self.tracked:
            return []
        return [watch for watch in self.watches if watch.name == name and not watch.is_removed]

    def removed(self, name: str) -> list[Watch]:
        return [watch for watch in self.watches if watch.name == name and watch.is_removed]

    # The methods below report how far a consumer has got with its deliveries.

    def verdicts(
        self,
        watch: Watch,
        rows: Sequence[Row],
        rows_of_session: RowsOfSession | None = None,
        even_if_unreadable: bool = False,
    ) -> list[Verdict]:
        """Return a verdict for each row that concerns the consumer.

        If a row's session is unfinished, the session's other rows may get verdicts too.
        """
        judge = replace(self._judge(watch), rows_of_session=rows_of_session)
        verdicts = _judged(judge, lambda judge: judge.of_rows(rows), even_if_unreadable)
        return [verdict for verdict in verdicts if verdict.is_shown]

    @staticmethod
    def plain_verdicts(rule: Rule, rows: Iterable[Row], why: str) -> list[Verdict]:
        return verdicts_of_a_plain_target(rule, rows, why)

    def open_work(self, watch: Watch, even_if_unreadable: bool = False) -> Iterator[Verdict]:
        """Yield a verdict for each of the consumer's unfinished deliveries, overdue ones first."""
        seen: set[Key] = set()
        for get_verdicts in self._batches_of_open_work(watch):
            for verdict in _judged(self._judge(watch), get_verdicts, even_if_unreadable):
                is_open = verdict.is_outstanding or verdict.is_uncertain
                if is_open and verdict.is_shown and verdict.row.key not in seen:
                    seen.add(verdict.row.key)
                    yield verdict

    def sessions_not_begun(self, watch: Watch, last_rows: Sequence[Row]) -> list[str]:
        """Return the ids of the given sessions that the session handler hasn't finished.

        `last_rows` holds the latest row of each session to check. A session from before the
        consumer existed is left out.
        """
        ids = [watch.consumer.session_record_id(row) for row in last_rows]
        records = watch.consumer.read(ids)
        now = self._clock()
        session_ids = []
        for row, id in zip(last_rows, ids, strict=True):
            record = records.get(id)
            is_to_do = not record.finished if record else watch.was_subscribed(row, now)
            if is_to_do:
                session_ids.append(row.session_id)
        return session_ids

    def _batches_of_open_work(self, watch: Watch) -> Iterator[Callable[[Judge], list[Verdict]]]:
        ids = _without_repeats(self._task_ids(watch))
        while batch := list(islice(ids, BATCH_TASKS)):
            yield partial(Judge.of_tasks, delivery_ids=batch)
        now = millis(self._clock())
        for rows in self._unread_rows(watch.read_until):
            yield partial(Judge.of_rows, rows=[row for row in rows if watch.task_to_open(row, now)])

    def _task_ids(self, watch: Watch) -> Iterator[str]:
        for checkpoint in watch.checkpoints:
            few = self._tasks_if_few(checkpoint.key)
            if few is None:
                yield from tasks.ids_in_stage(
                    self._ledger, checkpoint.key, Stage.OVERDUE, LAST_DATE
                )
                for stored in tasks.all_of(self._ledger, checkpoint.key):
                    yield stored.task.delivery_id
            else:
                in_order = sorted(few.values(), key=lambda stored: stored.task.deadline_from)
                yield from (stored.task.delivery_id for stored in in_order)

    def _unread_rows(self, read_until: int) -> Iterator[list[Row]]:
        """Yield, in batches, the rows that entered the ledger after `read_until`.

        The first batch is cached, because most consumers have the same `read_until`.
        """
        first_batch, is_all = self._first_unread_batch(read_until)
        yield first_batch
        if not is_all:
            yield from batches_by_time(
                select(self._ledger, Selection(first_batch[-1].entered_at + 1))
            )

    @cached_property
    def _first_unread_batch(self) -> Callable[[int], tuple[list[Row], bool]]:
        @cache
        def read(read_until: int) -> tuple[list[Row], bool]:
            batches = batches_by_time(select(self._ledger, Selection(read_until + 1)))
            return next(batches, []), next(batches, None) is None

        return read

    def _judge(self, watch: Watch) -> Judge:
        if watch.is_converting:
            raise NotYetConverted(_why_not_converted(watch))
        find_tasks = partial(self._find_tasks, watch)
        return Judge(self._ledger, watch, self._clock(), find_tasks=find_tasks)

    def _find_tasks(self, watch: Watch, delivery_ids: list[str]) -> Iterator[StoredTask]:
        if not delivery_ids:
            return
        for checkpoint in watch.checkpoints:
            few = self._tasks_if_few(checkpoint.key)
            if few is None:
                yield from tasks.find(self._ledger, [checkpoint.key], delivery_ids)
            else:
                yield from (few[id] for id in delivery_ids if id in few)

    def _tasks_if_few(self, owner: str) -> dict[str, StoredTask] | None:
        """Return a consumer's tasks by delivery id, or None if there are too many to cache."""
        if owner not in self._few_tasks:
            all_tasks = tasks.all_of(self._ledger, owner, page=_FEW_TASKS + 1)
            first_tasks = islice(all_tasks, _FEW_TASKS + 1)
            by_id = {stored.task.delivery_id: stored for stored in first_tasks}
            self._few_tasks[owner] = by_id if len(by_id) <= _FEW_TASKS else None
        return self._few_tasks[owner]

    # Changes.

    def note_replay(self, name: str, rows: Sequence[Row], by: str, redo: str | None = None) -> None:
        """Record a replay in each row's history, and open a task for each delivery.

        Call this before publishing the rows, so that a lost replay is reported as overdue.
        """
        watches = self.of(name)
        # A plain target, such as an SQS queue, gets no tasks, so there is usually nothing to
        # record. A redo is the exception: a later replay must be able to reuse the redo's id.
        if not (watches or redo):
            return
        now = self._clock()
        fields = {"to": name, "tables": _tables(watches)}
        if redo:
            fields["replay_id"] = redo
        entry = history.entry(Action.REDO if redo else Action.REQUESTED, by, now, **fields)
        before = [history.shorten(row) for row in rows]
        before += (self._ledger.renewal(row, now) for row in rows)
        together: dict[Key, list[Write]] = {row.key: [history.append(row, entry)] for row in rows}
        for watch in watches:
            judged = self.verdicts(watch, rows, even_if_unreadable=True)
            verdicts = {verdict.row.key: verdict for verdict in judged}
            checkpoints.save_if_missing(self._ledger, watch.checkpoint)
            for row in rows:
                verdict = verdicts.get(row.key)
                task = _task_after_a_replay(watch, row, verdict, millis(now), bool(redo))
                together[row.key].append(tasks.write(watch.checkpoint.key, task))
                # If the earlier work ended late, note that on the row now. The replay's new task
                # replaces the old task, so this is the last chance.
                if verdict and verdict.late_table:
                    before.append(note_lateness(verdict))
        self._ledger.write_to_rows([[write] for write in before if write], rows)
        self._ledger.write_to_rows(list(together.values()), rows)

    def dismiss(self, name: str, rows: Sequence[Row], by: str) -> None:
        """Record in each row's history that an operator has dismissed the delivery.

        The next audit sees the entry, and deletes the delivery's task.
        """
        watches = self.of(name) + self.removed(name)
        entry = history.entry(Action.DISMISSED, by, self._clock(), to=name, tables=_tables(watches))
        in_ledger = [row for row in rows if row.state]
        shortenings = filter(None, map(history.shorten, in_ledger))
        writes = chain(shortenings, (history.append(row, entry) for row in in_ledger))
        self._ledger.write_to_rows([[write] for write in writes], in_ledger)
        # A row that has expired has no history in which to record the dismissal. So mark its task
        # as uncertain instead. The audit deletes every uncertain task whose row is gone.
        lost_ids = [row.delivery_id for row in rows if not row.state]
        owners = [checkpoint.key for watch in watches for checkpoint in watch.checkpoints]
        self._ledger.table.write_groups(
            [tasks.write(stored.owner, replace(stored.task, stage=Stage.UNCERTAIN))]
            for stored in tasks.find(self._ledger, owners, lost_ids)
        )


def _judged(
    judge: Judge, get_verdicts: Callable[[Judge], list[Verdict]], even_if_unreadable: bool
) -> list[Verdict]:
    try:
        return get_verdicts(judge)
    except AWS_ERRORS as error:  # from the consumer's table; ledger errors have another type
        if not even_if_unreadable:
            raise
        why = (
            f"The consumer's table can't be read ({error_code(error)}), so it is unknown which "
            "work is done."
        )
        return get_verdicts(replace(judge, why_no_receipts=why))


def _task_after_a_replay(
    watch: Watch, row: Row, verdict: Verdict | None, now: int, is_redo: bool
) -> Task:
    """Return the task that a delivery should have after it is replayed.

    An unfinished delivery keeps its deadline. A new deadline would clear the alarm before the work
    was done.
    """
    table = watch.consumer.table.name
    if not (verdict and verdict.task and verdict.is_outstanding):
        chosen = watch.consumer.declared.deadline
        return replace(Task.new(row, table, now), chosen_deadline=chosen, replayed_at=now)
    task = replace(verdict.task, table=table, replayed_at=now)
    # A WAITING task has no deadline. Start one, so that a lost replay is reported as overdue.
    if task.stage is Stage.WAITING:
        task = replace(task, stage=Stage.OPEN, deadline_from=now)
    if is_redo and task.last_outcome is Outcome.WAITING:
        task = replace(task, last_outcome=Outcome.NO_RECORD)
    return task


def _tables(watches: Sequence[Watch]) -> list[str]:
    return [watch.consumer.table.name for watch in watches]


def _without_repeats(ids: Iterable[str]) -> Iterator[str]:
    seen: set[str] = set()
    for id in ids:
        if id not in seen:
            seen.add(id)
            yield id


def _why_not_converted(watch: Watch) -> str:
    if legacy.has_begun(watch):
        return (
            f"After an upgrade, the receiver is still converting its saved state for {watch.name}. "
            "Try again in a few minutes. If this error persists, read the `audit` lines in the "
            "sweeper function's log."
        )
    return (
        f"The saved state of {watch.name} is in an older format, which this command can't read. "
        "Deploy the receiver with the same release as this command line. If you have just "
        "deployed, try again in a minute."
    )
