"""`replay`: publishes rows again, to everyone or to one subscription."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from votinova_receiver.bus import envelope
from votinova_receiver.bus.client import BATCH_ENTRIES
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.functions.sweeper import is_intact
from votinova_receiver.ledger import operator
from votinova_receiver.ledger.rows import PROBE_TYPE, Row

from ..errors import UserError, explain
from ..terminal import print_note
from . import subscriptions
from .bulk import Choice, Job, Report, Result, RunOptions, run_on_rows, stop_if_locked_out
from .deployment import Deployment


def run(
    deployment: Deployment,
    choice: Choice,
    to: str | None,
    given_id: str | None,
    options: RunOptions,
) -> bool:
    if given_id and to is None:
        raise UserError("--replay-id goes with --to.")
    deployment.require_bus()
    subscription = None if to is None else subscriptions.require(deployment, to)
    replay_id = given_id or os.urandom(6).hex()
    ledger, endpoint, now = deployment.ledger, deployment.manifest.endpoint, deployment.now()

    def obstacle(row: Row) -> str | None:
        if row.state != "published":
            return f"{row.state}, and only what was published can be replayed"
        if row.event_type == PROBE_TYPE or not is_intact(row):
            return "a probe, or a damaged row"
        if subscription and not subscription.takes(
            envelope.aimed_entry(row, endpoint, subscription.name, replay_id), deployment
        ):
            return f"not among the events that {to} subscribes to"
        if not to and ledger.expiry(row.published_at / 1000) < now:
            return "older than the retention, so consumers could act twice; use --to"
        return None

    def act(rows: list[Row]) -> Iterator[Result]:
        by = deployment.caller
        errors = deployment.bus.put(
            envelope.aimed_entry(row, endpoint, to, replay_id)
            if to
            else envelope.entry(row, endpoint)
            for row in rows
        )

        def record(row: Row, error: str | None) -> Result:
            if error:
                return Result(row.ref, f"EventBridge answered {error}")
            try:
                operator.note(ledger, row.key, "replayed", by, deployment.now(), to)
            except LedgerUnavailable as failure:
                return Result(row.ref, f"replayed, but not recorded: {explain(failure)}")
            return Result(row.ref)

        stop_if_locked_out(errors)
        yield from pool.map(record, rows, errors)

    report = Report(
        Job("replay", "replayed", ("delivery", "deliveries"), f" to {to or 'all rules'}"), options
    )
    if to and not options.dry_run:
        print_note(
            f"If this is cut short, add --replay-id {replay_id} to skip what is done.", "dim"
        )
    with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
        return run_on_rows(deployment, choice, report, obstacle, act)
