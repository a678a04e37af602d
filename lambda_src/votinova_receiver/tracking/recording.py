"""Stores what the audit's verdicts call for: on the rows, in the tasks, and in the log."""

from collections.abc import Container, Iterator, Sequence

from ..ledger.deliveries import Ledger
from ..ledger.schema import Key
from ..ledger.table import Update, Write, update_row
from . import tasks
from .judge import Judge
from .log import AuditLog
from .outcomes import Outcome
from .tasks import Stage
from .verdicts import Verdict


def log_outcomes(log: AuditLog, verdicts: Sequence[Verdict], new_rows: Container[Key]) -> None:
    """Call this before `store`. A crash can then repeat a line, but can't lose one."""
    for verdict in sorted(verdicts, key=lambda verdict: verdict.row.entered_at):
        if _has_news(verdict, is_new=verdict.row.key in new_rows):
            log.outcome(verdict)


def store(judge: Judge, verdicts: Sequence[Verdict]) -> None:
    """The rows come first, because nothing looks at a row again once its task is closed."""
    ledger = judge.ledger
    notes = [note_lateness(verdict) for verdict in verdicts if verdict.late_table]
    row_writes = [*notes, *_renewals(judge, verdicts), *_outlast_their_sessions(ledger, verdicts)]
    ledger.write_to_rows([[write] for write in row_writes], [verdict.row for verdict in verdicts])
    owner = judge.watch.checkpoint.key
    ledger.table.write_groups([_task_writes(owner, verdict) for verdict in verdicts])


def note_lateness(verdict: Verdict) -> Update:
    return update_row(
        verdict.row.key,
        "SET #late_tables = list_append(if_not_exists(#late_tables, :none), :table)",
        condition="attribute_exists(#pk)",
        none=(),
        table=(verdict.late_table,),
    )


def _has_news(verdict: Verdict, is_new: bool) -> bool:
    """A delivery gets a line when it is settled, and before that if it is overdue or waits."""
    before = verdict.stored[0].task if verdict.stored else None
    if verdict.outcome is Outcome.IGNORED or not verdict.is_shown:
        return False
    if task := verdict.task:
        has_changed = (
            not before or before.stage != task.stage or before.last_outcome != task.last_outcome
        )
        return has_changed and task.stage in (Stage.OVERDUE, Stage.WAITING)
    if not verdict.progress.is_settled:
        return False
    if not before:
        return is_new
    # The first run has had its line. A second line would count the delivery in another week too.
    is_redo = 0 < verdict.first_done_at < before.owed_since
    return before.stage is Stage.OVERDUE or not is_redo


def _task_writes(owner: str, verdict: Verdict) -> list[Write]:
    """Open, change or close the task. A task under an inherited checkpoint is moved."""
    own = next((stored for stored in verdict.stored if stored.owner == owner), None)
    obsolete = (stored for stored in verdict.stored if stored is not own or not verdict.task)
    writes: list[Write] = [tasks.delete_if_unchanged(stored) for stored in obsolete]
    if verdict.task and not (own and own.task == verdict.task):
        writes.append(tasks.write_if_unchanged(owner, verdict.task, own))
    return writes


def _renewals(judge: Judge, verdicts: Sequence[Verdict]) -> Iterator[Update]:
    """Owed rows must not expire, and nor must the other rows that their sessions need."""
    stages = [Stage.OPEN, Stage.OVERDUE]
    if judge.why_no_receipts:  # nothing can show whether a session still only waits
        stages.append(Stage.WAITING)
    owed = {
        verdict.row.key: verdict.row
        for verdict in verdicts
        if verdict.task and verdict.task.stage in stages
    }
    sessions = {row.session_id for row in owed.values() if judge.is_awaited(row)}
    for verdict in verdicts:
        row = verdict.row
        is_needed = row.key in owed or (judge.is_awaited(row) and row.session_id in sessions)
        if is_needed and (renewal := judge.ledger.renewal(row, judge.now)):
            yield renewal


def _outlast_their_sessions(ledger: Ledger, verdicts: Sequence[Verdict]) -> Iterator[Update]:
    """A row that waits for a dismissed row counts as dismissed, so the dismissed row must last."""
    dismissed = [verdict for verdict in verdicts if verdict.outcome is Outcome.DISMISSED]
    last_expiry: dict[str, int] = {}
    for verdict in dismissed:
        if verdict.progress.is_dismissed_with_its_session:
            session_id = verdict.row.session_id
            last_expiry[session_id] = max(verdict.row.expires_at, last_expiry.get(session_id, 0))
    for verdict in dismissed:
        expiry = last_expiry.get(verdict.row.session_id, 0)
        is_the_cause = not verdict.progress.is_dismissed_with_its_session
        if is_the_cause and (renewal := ledger.renewal(verdict.row, expiry)):
            yield renewal
