"""The `replay` command publishes stored deliveries again, to all rules or to one subscription."""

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
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError, explain
from ..terminal import print_note
from .plans import Plan, ToAll, ToOne, rows_that_need_a_replay

ROWS_A_REQUEST = 100
_TO = Option(metavar="SUBSCRIPTION", help="Send only to this subscription.")
_SKIP_DONE = Option("--skip-done", help="Skip the deliveries that the consumer has finished.")
_REDO = Option("--redo", help="Make the consumer handle finished deliveries again too.")
_REPLAY_ID = Option(
    metavar="ID", help="Finish an interrupted --redo, using the id that it printed."
)
_OVERDUE = Option(
    "--overdue", help="Send only the failed or overdue deliveries that a replay can fix."
)


@o.examples(
    "replay --since 2h --dry-run",
    "replay --all --to Sessions --skip-done",
    "replay test-4f1c2a9b7d03",
    "replay --since 1d --to Sessions --redo",
)
def replay(
    *,
    to: Annotated[o.Text, _TO] = None,
    skip_done: Annotated[bool, _SKIP_DONE] = False,
    redo: Annotated[bool, _REDO] = False,
    replay_id: Annotated[o.Text, _REPLAY_ID] = None,
    rows: o.RowChoice,
    overdue: Annotated[bool, _OVERDUE] = False,
    state: o.InState = None,
    options: o.RunOptions,
    stack: StackChoice,
) -> bool:
    """Publish deliveries again, oldest first.

    Without --to, each delivery goes to every rule. A replay by filter skips any subscription for
    which you dismissed the delivery. A replay by id undoes the dismissal.

    With --to, add --skip-done to send only unfinished work, or --redo to repeat finished work too.
    Only a target built with the ConsumerFunction construct records which work is finished. Other
    targets get every chosen delivery.
    """
    chosen = rows.parse(state, overdue)
    redo = redo or replay_id is not None
    _check_options(to, skip_done, redo, replay_id, overdue)
    deployment = find(stack)
    deployment.require_bus()
    tracking = Tracking(deployment)
    rule = None if to is None else subscriptions.require(deployment, tracking.rules, to)
    if redo and not replay_id:
        replay_id = os.urandom(6).hex()
    if replay_id and not options.dry_run:
        print_note(
            f"If this command is interrupted, run it again with --replay-id {replay_id}.", "dim"
        )

    noun = ("delivery", "deliveries")
    is_by_id = isinstance(chosen, list)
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


def _check_options(
    to: str | None, skip_done: bool, redo: bool, replay_id: str | None, overdue: bool
) -> None:
    if to is None and (redo or skip_done):
        raise UserError("Each of --skip-done, --redo and --replay-id goes with --to.")
    if to is not None and redo == skip_done:
        raise UserError(
            "--to needs either --skip-done or --redo, but not both. With --skip-done, only the "
            "missing work is done. With --redo (or --replay-id), finished work is done again too."
        )
    if overdue and not skip_done:
        raise UserError("--overdue needs both --to and --skip-done.")
    if replay_id == "":  # probably an unset shell variable
        raise UserError("--replay-id can't be empty.")


def _send(
    tracking: Tracking, plan_of: Callable[[Row], Plan], new_redo: str | None, rows: Snapshot
) -> Iterator[Result]:
    """Publish each row to the subscriptions that `plan_of` gives, and yield the row's result."""
    deployment = tracking.deployment
    caller = deployment.caller

    def record(row: Row, error: str | None) -> Result:
        """Add the replay to the row's history, unless EventBridge answered with an error."""
        if error:
            return Result(row.ref, f"EventBridge answered {error}")
        names = plan_of(row).only_to
        to = {"to": " and ".join(names)} if names else {}
        try:
            now = deployment.now()
            operator.add_to_history(deployment.ledger, row, Action.REPLAYED, caller, now, **to)
        except LedgerUnavailable as failure:
            return Result(row.ref, f"replayed, but not recorded in the ledger: {explain(failure)}")
        return Result(row.ref)

    with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
        for group in batches(rows, ROWS_A_REQUEST):
            # Before publishing, note which subscriptions should handle each row. If an event is
            # then lost, `status` reports the row as overdue.
            for name in sorted({name for row in group for name in plan_of(row).asks}):
                expected = [row for row in group if name in plan_of(row).asks]
                tracking.tracker.note_replay(name, expected, caller, new_redo)
            for batch in batches(group, BATCH_ENTRIES):
                errors = _publish(deployment, plan_of, batch)
                yield from pool.map(record, batch, errors)


def _publish(
    deployment: Deployment, plan_of: Callable[[Row], Plan], rows: list[Row]
) -> list[str | None]:
    """Put the rows' events on the bus. Return an error code, or None, for each row."""
    keys = []
    entries = []
    for row in rows:
        for entry in plan_of(row).entries(row, deployment.manifest.endpoint):
            keys.append(row.key)
            entries.append(entry)
    errors = deployment.bus.put(entries)
    stop_if_locked_out(errors)
    error_by_key = {key: error for key, error in zip(keys, errors, strict=True) if error}
    return [error_by_key.get(row.key) for row in rows]
