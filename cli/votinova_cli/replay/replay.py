"""`replay`: publishes rows again, to everyone or to one subscription."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

from typer import Option

from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.rows import Action, Row

from .. import options as o
from ..deliveries.bulk import Job, Result, Snapshot, stop_if_locked_out
from ..deployed import operator, subscriptions
from ..deployed.deployment import StackChoice, find
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError, explain
from ..terminal import print_note
from .plans import Plan, ToAll, ToOne, rows_that_need_a_replay

ROWS_A_REQUEST = 100
_OVERDUE = Option("--overdue", help="Only failed or overdue work that a replay finishes.")


@o.examples(
    "replay --since 2h --dry-run",
    "replay --all --to Sessions --skip-done",
    "replay test-4f1c2a9b7d03",
    "replay --since 1d --to Sessions --redo",
)
def replay(
    *,
    to: Annotated[o.Text, Option(metavar="SUBSCRIPTION", help="Send only to this one.")] = None,
    skip_done: Annotated[bool, Option("--skip-done", help="Do only the missing work.")] = False,
    redo: Annotated[bool, Option("--redo", help="Do finished work again too.")] = False,
    replay_id: Annotated[o.Text, Option(metavar="ID", help="Finish an interrupted redo.")] = None,
    rows: o.RowChoice,
    overdue: Annotated[bool, _OVERDUE] = False,
    state: o.InState = None,
    options: o.RunOptions,
    stack: StackChoice,
) -> bool:
    """Publish deliveries again, oldest first.

    With --to and --skip-done, one subscription gets them, to fill a gap or to backfill. A
    ConsumerFunction then does only what it hasn't done, but a queue or a plain function gets every
    one. With --to and --redo, a ConsumerFunction does finished work again too.
    Without --to, every rule gets them, except a subscription for which one was dismissed.
    """
    chosen, redo = rows.parse(state, overdue), redo or replay_id is not None
    if to is None and (redo or skip_done):
        raise UserError("Each of --skip-done, --redo and --replay-id goes with --to.")
    if to is not None and redo == skip_done:
        raise UserError(
            "--to needs either --skip-done, to have only the missing work done, or --redo (or "
            "--replay-id), to have finished work done again too."
        )
    if overdue and not skip_done:
        raise UserError("--overdue goes with --to and --skip-done.")
    if replay_id == "":  # an unset shell variable must not start a new redo
        raise UserError("--replay-id can't be empty.")
    deployment = find(stack)
    deployment.require_bus()
    tracking = Tracking(deployment)
    rule = None if to is None else subscriptions.require(deployment, tracking.rules, to)
    replay_id = replay_id or (os.urandom(6).hex() if redo else None)
    if replay_id and not options.dry_run:
        print_note(f"If this is cut short, add --replay-id {replay_id} to finish it.", "dim")

    noun, is_by_id = ("delivery", "deliveries"), isinstance(chosen, list)
    job = Job(deployment, options, "replay", "replayed", noun, f" to {to or 'all rules'}")
    planner = (
        ToOne(tracking, job, is_by_id, rule, replay_id or "")
        if rule
        else ToAll(tracking, job, is_by_id)
    )
    send = partial(_send, tracking, planner.plan_of, replay_id)
    candidates = rows_that_need_a_replay(tracking, to) if to and overdue else None
    why_not = operator.why_not_replay
    return job.run(chosen, why_not, send, planner.forecast, planner.sift, candidates)


def _send(
    tracking: Tracking, plan_of: Callable[[Row], Plan], new_redo: str | None, rows: Snapshot
) -> Iterator[Result]:
    deployment, by = tracking.deployment, tracking.deployment.caller

    def record(row: Row, error: str | None) -> Result:
        if error:
            return Result(row.ref, f"EventBridge answered {error}")
        to = {"to": " and ".join(names)} if (names := plan_of(row).only_to) else {}
        try:
            now = deployment.now()
            operator.add_to_history(deployment.ledger, row, Action.REPLAYED, by, now, **to)
        except LedgerUnavailable as failure:
            return Result(row.ref, f"replayed, but not recorded: {explain(failure)}")
        return Result(row.ref)

    with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
        for asked in batches(rows, ROWS_A_REQUEST):
            for name in sorted({name for row in asked for name in plan_of(row).asks}):
                its_rows = [row for row in asked if name in plan_of(row).asks]
                tracking.tracker.note_replay(name, its_rows, by, new_redo)
            for batch in batches(asked, BATCH_ENTRIES):
                endpoint = deployment.manifest.endpoint
                sent = [(row, it) for row in batch for it in plan_of(row).entries(row, endpoint)]
                errors = deployment.bus.put(entry for _, entry in sent)
                stop_if_locked_out(errors)
                failed = {row.key: it for (row, _), it in zip(sent, errors, strict=True) if it}
                yield from pool.map(record, batch, (failed.get(row.key) for row in batch))
