"""Converts the tracking state of releases 0.4.0 to 0.6.0 to the current format.

Those releases kept one item for each consumer, a *bookmark*. A bookmark holds:

- the *mark*: the time of the oldest delivery that might be overdue
- the periods *in doubt*: those whose deliveries might be unfinished

The current release keeps one item for each unfinished delivery, a *task*. The conversion reads the
ledger once and creates these tasks.

The conversion never changes a bookmark, so a rollback to 0.6.0 still works.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile
from typing import Any, NamedTuple

from ..aws import AWS_ERRORS
from ..bus.rules import batches_by_time, pattern_matches
from ..declaration import ConsumerParameter
from ..ledger.deliveries import Ledger
from ..ledger.rows import LATENESS_UNKNOWN, Action, Item, Row, key_of, number, text
from ..ledger.schema import BOOKMARK_PARTITION, Key
from ..ledger.search import Selection, select
from ..ledger.table import Query
from ..settings import DEFAULT_DEADLINE
from ..times import LAST_DATE, from_iso, millis
from . import tasks
from .cases import in_ledger
from .checkpoints import Checkpoint, Conversion
from .instructions import all_instructions
from .judge import Judge, first_arrivals
from .outcomes import Outcome, Remedy
from .patterns import NO_RULE, Span
from .tasks import Stage, Task
from .verdicts import Verdict
from .watches import Watch

# The value of `Conversion.read_until` before the conversion has started.
_NOT_BEGUN = -1
# The conversion skips rows younger than this, because the ledger's index may not have them yet.
_OVERLAP_MS = 30_000


@dataclass(frozen=True)
class Bookmark:
    """The state that releases 0.4.0 to 0.6.0 kept about one consumer's progress.

    The defaults mean that nothing is known about the consumer, so every row has to be checked.
    """

    digest: str = ""
    spans: Sequence[Span] = (Span(0, 0, NO_RULE),)
    # The old release didn't know the rule's pattern for rows that arrived up to `assumed_until`. It
    # used `assumed_pattern` as a guess for those rows.
    assumed_until: int = LAST_DATE
    assumed_pattern: str = ""
    # The old release wrote "outcome" log lines for rows up to this time. Don't log them twice.
    logged_until: int = 0
    # The old release had already checked the replays that were sent up to this time.
    replays_until: int = 0
    # Ranges of arrival times, as (first, last) in epoch milliseconds. The consumer may not have
    # finished the deliveries that arrived in these ranges.
    in_doubt: Sequence[tuple[int, int]] = ((0, LAST_DATE),)
    mark: int = 0
    marked_id: str = ""
    marked_session: str = ""
    is_mark_dismissed: bool = False
    # The history of the `deadline` setting, as (time set, seconds). 0 seconds means the default.
    deadlines: Sequence[tuple[int, int]] = ()
    has_receipts: bool = False


Bookmarks = dict[str, Bookmark]  # keyed by "<subscription>/<table>"


class Batch(NamedTuple):
    verdicts: list[Verdict]
    never_logged: list[Verdict]
    new_rows: set[Key]
    mark_as_converted: Callable[[], None]


def read_bookmarks(ledger: Ledger) -> Bookmarks:
    pages = ledger.table.pages(Query(None, "#pk = :pk", {"pk": BOOKMARK_PARTITION}))
    return {key_of(item).sk: _decode(item) for item in chain.from_iterable(pages)}


def with_bookmarks(stored: list[Checkpoint], bookmarks: Bookmarks, now: int) -> list[Checkpoint]:
    """Return the stored checkpoints, plus a new checkpoint for each bookmark that has none.

    If a bookmark is new or has changed, its checkpoint is marked as needing a conversion.
    """
    checkpoints = {checkpoint.key: checkpoint for checkpoint in stored}
    for key, bookmark in bookmarks.items():
        checkpoint = checkpoints.get(key)
        if checkpoint and checkpoint.conversion and checkpoint.conversion.source == bookmark.digest:
            continue
        if not checkpoint:
            subscription, _, table = key.partition("/")
            deadline = bookmark.deadlines[-1][1] if bookmark.deadlines else 0
            declared = ConsumerParameter(subscription, table, "unknown", deadline)
            checkpoint = Checkpoint(declared, [], 0, has_receipts=bookmark.has_receipts)
        checkpoints[key] = replace(checkpoint, spans=_continued(checkpoint.spans, bookmark.spans))
        _plan_conversion(checkpoints[key], bookmark.digest, now)
    return list(checkpoints.values())


def include_older_tables(watches: Sequence[Watch], now: int) -> None:
    """Plan a check of all past rows for each consumer that ran release 0.3.0 or earlier.

    Those releases saved no tracking data in the ledger, so such a consumer looks new. Only the old
    records in the consumer's own DynamoDB table show that it has handled deliveries before.
    """
    for watch in watches:
        if watch.is_new and not watch.inherited:
            with suppress(*AWS_ERRORS):
                if watch.consumer.had_records_at_first:
                    first_span = Span(0, 0, NO_RULE)
                    watch.checkpoint.spans = [first_span, *watch.checkpoint.spans[1:]]
                    _plan_conversion(watch.checkpoint, "", now)


def has_begun(watch: Watch) -> bool:
    """Whether the conversion of the consumer's bookmarks has started, or isn't needed."""
    conversions = filter(None, (checkpoint.conversion for checkpoint in watch.checkpoints))
    return all(conversion.read_until != _NOT_BEGUN for conversion in conversions)


def convert(judge: Judge, bookmarks: Bookmarks) -> Iterator[Batch]:
    """Convert a consumer's bookmarks to tasks, by reading its past deliveries in batches.

    A bookmark says only which periods might hold unfinished deliveries, so each delivery has to be
    checked against its receipt.

    The caller must store each batch, and then call the batch's `mark_as_converted`, so that the
    next run resumes after that batch.
    """
    watch = judge.watch
    converting = [checkpoint for checkpoint in watch.checkpoints if checkpoint.is_converting]
    conversions = [checkpoint.conversion for checkpoint in converting if checkpoint.conversion]
    old = [(checkpoint, bookmarks.get(checkpoint.key, Bookmark())) for checkpoint in converting]
    first = min(conversion.read_until for conversion in conversions) + 1
    last = max(conversion.last for conversion in conversions)
    converter = _Converter(judge, old, last)
    if first == 0:
        yield Batch(converter.lost_rows(), [], set(), partial(_advance, converting, 0))
    for rows in batches_by_time(select(judge.ledger, Selection(first, last))):
        verdicts = converter.verdicts(rows)
        never_logged = [verdict for verdict in verdicts if converter.was_never_logged(verdict.row)]
        mark = partial(_advance, converting, min(rows[-1].entered_at, last - 1))
        yield Batch(verdicts, never_logged, {row.key for row in rows}, mark)
    yield Batch([], [], set(), partial(_advance, converting, last))


def _continued(spans: Sequence[Span], of_a_bookmark: Sequence[Span]) -> list[Span]:
    """Return the rule's history of patterns, with any newer entries from the bookmark added.

    The bookmark has newer entries only if the user went back to the old release for a while.
    """
    if not spans:
        return list(of_a_bookmark)
    *merged, last = spans
    newer_spans = [span for span in of_a_bookmark if span.until > last.until]
    for span in newer_spans:
        if span.pattern == last.pattern:
            last = last._replace(until=span.until)
        else:
            merged.append(last)
            last = span._replace(since=max(span.since, last.until + 1))
    return [*merged, last]


def _plan_conversion(checkpoint: Checkpoint, digest: str, now: int) -> None:
    checkpoint.read_until = now - _OVERLAP_MS
    checkpoint.to_read_again = []
    checkpoint.conversion = Conversion(digest, _NOT_BEGUN, checkpoint.read_until)


def _advance(checkpoints: Sequence[Checkpoint], read_until: int) -> None:
    for checkpoint in checkpoints:
        assert checkpoint.conversion
        checkpoint.conversion = checkpoint.conversion._replace(read_until=read_until)


class _Proposal(NamedTuple):
    """A possible task for one delivery. The conversion keeps it only if the work is unfinished."""

    task: Task
    bookmark: Bookmark
    is_in_doubt: bool
    is_assumed: bool


class _Converter:
    def __init__(self, judge: Judge, old: list[tuple[Checkpoint, Bookmark]], last: int) -> None:
        self._judge = judge
        self._watch = judge.watch
        self._old = old
        self._last = last

    def lost_rows(self) -> list[Verdict]:
        """Open an overdue task for each overdue delivery whose row has expired.

        Reading the ledger can't find such a delivery, but the bookmark has the id of the oldest.
        The task stays overdue until an operator dismisses the delivery.
        """
        ledger = self._judge.ledger
        ids = []
        for checkpoint, bookmark in self._old:
            is_marked = bookmark.marked_id and not bookmark.is_mark_dismissed
            if is_marked and not ledger.get(bookmark.marked_id):
                task = Task(
                    delivery_id=bookmark.marked_id,
                    session_id=bookmark.marked_session,
                    event_type="",
                    entered_at=bookmark.mark,
                    table=checkpoint.declared.table,
                    stage=Stage.OVERDUE,
                    owed_since=bookmark.mark,
                    deadline_from=bookmark.mark,
                )
                ledger.table.update(tasks.write(checkpoint.key, task))
                ids.append(bookmark.marked_id)
        return self._judge.of_tasks(ids)

    def verdicts(self, rows: list[Row]) -> list[Verdict]:
        def task_to_open(row: Row) -> Task | None:
            proposal = self._propose(row)
            return proposal.task if proposal else None

        judge = replace(self._judge, task_to_open=task_to_open)
        return [self._corrected(verdict) for verdict in judge.of_rows(rows)]

    def was_never_logged(self, row: Row) -> bool:
        proposal = self._propose(row)
        return bool(proposal and row.entered_at > proposal.bookmark.logged_until)

    def _corrected(self, verdict: Verdict) -> Verdict:
        """Return `verdict`, adjusted for what the earlier release recorded about the delivery."""
        proposal = self._propose(verdict.row)
        if not proposal or verdict.stored:
            return verdict
        was_late = self._was_late(verdict, proposal)
        table = self._watch.consumer.table.name
        note = ""
        if was_late:
            note = table
        elif was_late is None:
            note = LATENESS_UNKNOWN + table
        return replace(
            verdict,
            task=verdict.task if self._is_still_owed(verdict, proposal) else None,
            late=verdict.is_overdue or was_late,
            late_table="" if note in verdict.row.late_tables else note,
        )

    def _is_still_owed(self, verdict: Verdict, proposal: _Proposal) -> bool:
        progress = verdict.progress
        # If the rule's pattern was only guessed, the delivery may never have been sent to the
        # consumer. Then keep the task only if the receipts prove that the work is unfinished.
        if proposal.is_assumed:
            return (
                progress.outcome is not Outcome.NOT_TRACKED and progress.remedy is not Remedy.CHECK
            )
        # The delivery arrived while the rule was changing. Release 0.6.0 reported such a delivery
        # if an existing rule was being changed, but not if the rule was being created. Do the same.
        if verdict.is_uncertain:
            patterns_since = (span.since for span in proposal.bookmark.spans if span.pattern)
            return verdict.row.entered_at > min(patterns_since, default=LAST_DATE)
        # Keep the task if the old release hadn't yet seen this delivery finished (`is_in_doubt`).
        # Also keep it if a session handler has begun the session, and is waiting for more events.
        is_of_an_open_session = progress.receipt or self._judge.is_awaited(verdict.row)
        return proposal.is_in_doubt or bool(is_of_an_open_session and verdict.has_a_record)

    def _propose(self, row: Row) -> _Proposal | None:
        """Return the task that the row may need, or None.

        A renamed consumer has one bookmark for each name, and each bookmark can propose a task.
        Prefer a task that isn't uncertain, and then the task with the latest replay.
        """
        if row.entered_at > self._last:
            return None
        proposals = [
            self._propose_under(checkpoint, bookmark, row) for checkpoint, bookmark in self._old
        ]
        return max(
            filter(None, proposals),
            key=lambda proposal: (
                proposal.task.stage is not Stage.UNCERTAIN,
                proposal.task.replayed_at,
            ),
            default=None,
        )

    def _propose_under(
        self, checkpoint: Checkpoint, bookmark: Bookmark, row: Row
    ) -> _Proposal | None:
        declared = checkpoint.declared
        task = self._watch.task_by_pattern(row, millis(self._judge.now), [checkpoint])
        is_assumed = row.entered_at <= bookmark.assumed_until
        if is_assumed:
            rule = self._watch.rule
            pattern = bookmark.assumed_pattern or (rule.pattern_text if rule else NO_RULE)
            is_matched = pattern_matches(pattern, row, self._watch.origin)
            task = Task.new(row, declared.table, row.entered_at) if is_matched else None
        instructions = list(
            all_instructions(row, [declared.subscription], {declared.table: LAST_DATE})
        )
        task = _after_replays(task, instructions, row, declared.table)
        if not task:
            return None
        may_be_overdue = 0 < bookmark.mark <= row.entered_at <= bookmark.logged_until
        if may_be_overdue and task.stage is Stage.OPEN:
            # Assume that the delivery is overdue until the consumer's table has been read.
            task = replace(task, stage=Stage.OVERDUE)
        periods = bookmark.in_doubt
        if bookmark.is_mark_dismissed and checkpoint.spans[-1].pattern == NO_RULE:
            periods = ()  # this consumer was removed, and an operator dismissed all its work
        is_in_doubt = any(first <= row.entered_at <= last for first, last in periods)
        is_in_doubt |= task.replayed_at > bookmark.replays_until
        return _Proposal(task, bookmark, is_in_doubt, is_assumed and not instructions)

    def _was_late(self, verdict: Verdict, proposal: _Proposal) -> bool | None:
        """Whether the delivery missed the deadline that applied at the time. None means unknown."""
        row = verdict.row
        instructions = list(all_instructions(row, self._watch.names, self._watch.tables))
        if self._was_replayed_while_overdue(instructions):
            return True
        dismissals = (entry for entry in instructions if entry["action"] == Action.DISMISSED)
        ends = [from_iso(entry["at"]) for entry in dismissals]
        ends += filter(None, [verdict.first_done_at, verdict.progress.dismissed_at])
        if not ends:
            # The handler may have skipped the event several times, and the receipt has only the
            # last time. If that time is after the deadline, we can't tell whether the first was
            # too.
            receipt = verdict.progress.receipt
            was_dropped = verdict.outcome in (Outcome.TOO_OLD, Outcome.IGNORED)
            dropped_by = receipt.at if receipt and was_dropped else 0
            return None if self._is_past(row.entered_at, dropped_by) else False
        ended_at = min(ends)
        started_at = self._first_owed_at(verdict, proposal, instructions)
        if not self._is_past(started_at, ended_at):
            return False
        return self._was_late_despite_waiting(verdict, started_at, ended_at)

    def _was_late_despite_waiting(
        self, verdict: Verdict, started_at: int, ended_at: int
    ) -> bool | None:
        """Whether work that took longer than the deadline was really late. None means unknown.

        A session handler can't run until all its awaited events have arrived. By default, that wait
        doesn't count towards the deadline.
        """
        row = verdict.row
        # A `deadline` that the user set limits the whole time, including the wait for other events.
        # Test deliveries are exempt, because their other events may never be sent.
        waiting_counted = self._deadline_at(ended_at) and not row.is_test()
        if waiting_counted or not (self._judge.is_awaited(row) and verdict.has_a_record):
            return True
        session = in_ledger(self._judge.ledger)(row.session_id)
        arrivals = first_arrivals(filter(self._judge.is_awaited, session))
        # If the ledger lacks an event that the handler needs, there are two cases:
        # - The handler finished, so the event came and its row has expired. Return None (unknown).
        # - The handler didn't finish. Assume that the event never came. Return False (not late).
        if set(self._watch.awaited) - set(arrivals):
            return None if verdict.first_done_at else False
        return self._is_past(max(started_at, *arrivals.values()), ended_at)

    def _was_replayed_while_overdue(self, instructions: list[dict[str, Any]]) -> bool:
        before_any_redo = takewhile(lambda entry: "replay_id" not in entry, instructions)
        return any(
            self._is_past(entry["clock_at"], from_iso(entry["at"]))
            for entry in before_any_redo
            if "clock_at" in entry
        )

    def _is_past(self, started_at: int, at: int) -> bool:
        return at - started_at > (self._deadline_at(at) or DEFAULT_DEADLINE) * 1000

    def _deadline_at(self, at: int) -> int:
        """Return how many seconds the user's `deadline` allowed at the time `at`; 0 if unset."""
        deadlines = sorted(pair for _, bookmark in self._old for pair in bookmark.deadlines)
        deadlines = deadlines or [(0, self._watch.consumer.declared.deadline)]
        in_force = (seconds for since, seconds in reversed(deadlines) if since <= at)
        return next(in_force, deadlines[0][1])

    def _first_owed_at(
        self, verdict: Verdict, proposal: _Proposal, instructions: list[dict[str, Any]]
    ) -> int:
        """Return the time at which the row was first sent or replayed to this consumer.

        If the row isn't known to have been sent, return a time in the far future.
        """
        row = verdict.row
        by_pattern = self._watch.task_by_pattern(row, millis(self._judge.now))
        if by_pattern and by_pattern.stage is Stage.OPEN:
            return row.entered_at
        replays = [entry for entry in instructions if entry["action"] != Action.DISMISSED]
        if replays and not replays[0].get("was_owed"):
            return from_iso(replays[0]["at"])
        was_sent = verdict.has_a_record or proposal.task.stage is not Stage.UNCERTAIN
        return row.entered_at if was_sent else LAST_DATE


def _after_replays(
    task: Task | None, instructions: list[dict[str, Any]], row: Row, table: str
) -> Task | None:
    """Return the task as it would be after the row's past replays.

    A replay can restart the countdown to the deadline. A replay also gives the consumer work to do,
    so it creates a task if `task` is None.
    """
    is_owed = bool(task and task.stage is Stage.OPEN)
    for entry in instructions:
        at = from_iso(entry["at"])
        if entry["action"] == Action.DISMISSED:
            is_owed = False
            continue
        # Replaying unfinished work keeps the old task, and replaying finished work opens a new one.
        # Release 0.6.0 stored which case applied, as `was_owed`. For older entries, assume that the
        # work was finished if the entry is a redo.
        if not entry.get("was_owed", is_owed and "replay_id" not in entry):
            task = Task.new(row, table, at)
        elif not (task and task.stage is Stage.OPEN):
            task = Task.new(row, table, row.entered_at)
        deadline_from = max(task.deadline_from, entry.get("clock_at", 0))
        task = replace(task, deadline_from=deadline_from, replayed_at=at)
        is_owed = True
    return task


def _decode(item: Item) -> Bookmark:
    digest = hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:16]
    if "state" not in item:  # release 0.4.0 stored only how far it had read the ledger
        return Bookmark(digest, logged_until=number(item, "until"))
    state = json.loads(text(item, "state"))
    assumed = [Span(*span[:3]) for span in state["spans"] if span[3]]
    seen = [Span(*span[:3]) for span in state["spans"] if not span[3]]
    # Release 0.5.0 didn't store when the rule was created (`began_at`). Assume that it was created
    # at most two minutes before the audit first saw it.
    began_at = 0 if assumed else state.get("began_at", seen[0].since - 120_000)
    starts = filter(None, [state["mark"], state["look_back"], state["until"] + 1])
    rechecks = [(period[0], period[1]) for period in state["rechecks"]]
    return Bookmark(
        digest=digest,
        spans=[Span(0, began_at, NO_RULE), *seen],
        assumed_until=assumed[0].until if assumed else -1,
        assumed_pattern=assumed[0].pattern if assumed else "",
        logged_until=state["until"],
        replays_until=state["requests_until"],
        in_doubt=[(min(starts), LAST_DATE), *rechecks],
        mark=state["mark"],
        marked_id=state["marked_id"],
        marked_session=state["marked_session"],
        is_mark_dismissed=0 < state["mark"] == number(item, "dismissed_mark"),
        deadlines=[(since, seconds) for since, seconds in state.get("deadlines", ())],
        has_receipts=state["has_receipts"],
    )
