"""Carries out the audit's verdicts, by updating rows and writing tasks."""

from collections.abc import Iterator, Sequence

from ..ledger.deliveries import Ledger
from ..ledger.table import Update, Write, update_row
from . import tasks
from .judge import Judge
from .outcomes import Outcome
from .tasks import Stage
from .verdicts import Verdict


def store(judge: Judge, verdicts: Sequence[Verdict]) -> None:
    """Write the verdicts' changes to the rows, and then to the tasks.

    The rows go first, because the audit never returns to a row once its task is closed.
    """
    ledger = judge.ledger
    notes = [note_lateness(verdict) for verdict in verdicts if verdict.late_table]
    row_writes = [*notes, *_renewals(judge, verdicts), *_outlast_their_sessions(ledger, verdicts)]
    ledger.write_to_rows([[write] for write in row_writes], [verdict.row for verdict in verdicts])
    owner = judge.watch.checkpoint.key
    ledger.table.write_groups([_task_writes(owner, verdict) for verdict in verdicts])


def note_lateness(verdict: Verdict) -> Update:
    """Return the write that records on the row that this consumer was late, or may have been."""
    return update_row(
        verdict.row.key,
        "SET #late_tables = list_append(if_not_exists(#late_tables, :none), :table)",
        condition="attribute_exists(#pk)",
        none=(),
        table=(verdict.late_table,),
    )


def _task_writes(owner: str, verdict: Verdict) -> list[Write]:
    """Return the writes that open, change or close the verdict's task.

    A task that is stored under an inherited checkpoint is moved to the checkpoint `owner`.
    """
    own = next((stored for stored in verdict.stored if stored.owner == owner), None)
    obsolete = (stored for stored in verdict.stored if stored is not own or not verdict.task)
    writes: list[Write] = [tasks.delete_if_unchanged(stored) for stored in obsolete]
    if verdict.task and not (own and own.task == verdict.task):
        writes.append(tasks.write_if_unchanged(owner, verdict.task, own))
    return writes


def _renewals(judge: Judge, verdicts: Sequence[Verdict]) -> Iterator[Update]:
    """Yield writes that delay the expiry of owed rows, and of their sessions' awaited rows."""
    stages = [Stage.OPEN, Stage.OVERDUE]
    if judge.why_no_receipts:  # without receipts, a waiting task may in fact be owed by now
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
    """Yield writes that keep a dismissed row for longer than the rows that wait for it.

    A waiting row counts as dismissed only while the dismissed row is still in the ledger.
    """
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
