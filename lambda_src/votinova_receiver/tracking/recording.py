"""Stores the audit's verdicts in the ledger: it opens, updates and deletes tasks."""

from collections.abc import Iterator, Sequence

from ..ledger.deliveries import Ledger
from ..ledger.table import Update, Write, update_row
from . import tasks
from .judge import Judge
from .outcomes import Outcome
from .tasks import Stage
from .verdicts import Verdict


def store(judge: Judge, verdicts: Sequence[Verdict]) -> None:
    """Write each verdict's changes to the delivery's row and to its task."""
    ledger = judge.ledger
    notes = [note_lateness(verdict) for verdict in verdicts if verdict.late_table]
    row_writes = [*notes, *_renewals(judge, verdicts), *_outlast_their_sessions(ledger, verdicts)]
    # Update the rows before deleting any task. If a row's update fails, its task is then still
    # there, so the next audit tries the update again.
    ledger.write_to_rows([[write] for write in row_writes], [verdict.row for verdict in verdicts])
    owner = judge.watch.checkpoint.key
    ledger.table.write_groups([_task_writes(owner, verdict) for verdict in verdicts])


def note_lateness(verdict: Verdict) -> Update:
    """Return the write that adds the consumer to the row's list of late consumers."""
    return update_row(
        verdict.row.key,
        "SET #late_tables = list_append(if_not_exists(#late_tables, :none), :table)",
        condition="attribute_exists(#pk)",
        none=(),
        table=(verdict.late_table,),
    )


def _task_writes(owner: str, verdict: Verdict) -> list[Write]:
    """Return the writes that store `verdict.task` and delete the delivery's obsolete tasks."""
    own = next((stored for stored in verdict.stored if stored.owner == owner), None)
    obsolete = (stored for stored in verdict.stored if stored is not own or not verdict.task)
    writes: list[Write] = [tasks.delete_if_unchanged(stored) for stored in obsolete]
    if verdict.task and not (own and own.task == verdict.task):
        writes.append(tasks.write_if_unchanged(owner, verdict.task, own))
    return writes


def _renewals(judge: Judge, verdicts: Sequence[Verdict]) -> Iterator[Update]:
    """Yield writes that keep the row of each unfinished delivery from expiring.

    The other awaited rows of its session are kept too, because an operator may have to replay them.
    """
    stages = [Stage.OPEN, Stage.OVERDUE]
    # A session that only waits may normally expire. But if the consumer's table can't be read, the
    # handler may have run and failed without our knowing, so keep those rows too.
    if judge.why_no_receipts:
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
    """Yield writes that extend the TTL of dismissed rows.

    Suppose that a handler needs events A and B, and an operator dismisses A. B then counts as
    dismissed too, but only while A's row exists. So A's row must outlive B's row.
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
