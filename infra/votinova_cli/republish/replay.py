"""`replay`: publishes rows again, to everyone or to one subscription."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated

from typer import Option

from votinova_receiver.bus import envelope
from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.rows import Action, Row
from votinova_receiver.tracking.subscriptions import Rule

from .. import options as o
from ..deliveries.advice import forecast
from ..deployed import operator, subscriptions
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError, explain
from ..terminal import print_note
from .bulk import Job, Result, Snapshot, stop_if_locked_out
from .requests import Requests

ROWS_A_REQUEST = 100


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
    state: o.InState = None,
    options: o.RunOptions,
    stack: StackChoice,
) -> bool:
    """Publish deliveries again, oldest first.

    With --to and --skip-done, one subscription gets them, and its consumer does only what it
    hasn't done: that fills a gap or a new consumer. With --to and --redo, it does the work again.
    Without --to, every rule gets them, and consumers drop what they have done.
    """
    chosen, redo = rows.parse(state), redo or replay_id is not None
    if to is None and (redo or skip_done):
        raise UserError("Each of --skip-done, --redo and --replay-id goes with --to.")
    if to is not None and redo == skip_done:
        raise UserError(
            "--to needs either --skip-done, to have only the missing work done, or --redo (or "
            "--replay-id), to have finished work done again too."
        )
    if replay_id == "":  # an unset shell variable must not start a new redo
        raise UserError("--replay-id can't be empty.")
    deployment = find(stack)
    deployment.require_bus()
    rule = None if to is None else subscriptions.require(deployment, to)
    replay_id = replay_id or (os.urandom(6).hex() if redo else None)
    if replay_id and not options.dry_run:
        print_note(f"If this is cut short, add --replay-id {replay_id} to finish it.", "dim")

    sending = Replay(deployment, rule, replay_id, is_by_id=isinstance(chosen, list))
    noun = ("delivery", "deliveries")
    job = Job(deployment, options, "replay", "replayed", noun, f" to {to or 'all rules'}")
    foresee = partial(forecast, deployment, rule, replay_id)
    return job.run(chosen, sending.why_not, sending.send, foresee)


@dataclass(frozen=True)
class Replay:
    deployment: Deployment
    subscription: Rule | None  # None: every rule
    id: str | None  # of the redo; with None, each row is sent as its subscription last got it
    is_by_id: bool

    def why_not(self, row: Row) -> str | None:
        deployment, to = self.deployment, self.subscription
        if why := operator.why_not_replay(row):
            return why
        if to and not to.takes(self._entry(row)):
            return f"not among the events that {to.name} subscribes to"
        if not self.is_by_id and (names := " and ".join(self._dismissed_for(row))):
            return f"dismissed for {names}; to send one all the same, give its id"
        if to and self.id and not all(it.can_redo(row) for it in self._consumers.of(to.name)):
            return "no receipt yet, so there is nothing to redo; use --skip-done"
        is_old = operator.may_be_forgotten(deployment.ledger, row, deployment.now())
        if is_old and not self.id and not self._is_remembered(row):
            return "older than the retention, so consumers could act twice; use --to with --redo"
        return None

    def _dismissed_for(self, row: Row) -> list[str]:
        """The subscriptions that would get the row, and were last told to leave it."""
        entries = map(json.loads, row.history)
        names = {entry["to"] for entry in entries if entry["action"] == Action.DISMISSED}
        if names and self.subscription:
            names = {self.subscription.name}
        return sorted(name for name in names if self._requests(name).last(row).is_dismissal)

    def _is_remembered(self, row: Row) -> bool:
        """Receipts don't expire, but any other record of a delivery may."""
        consumers = self._consumers.of(self.subscription.name) if self.subscription else []
        return bool(consumers) and not any(it.had_earlier_release(row) for it in consumers)

    @cached_property
    def _consumers(self) -> Consumers:
        return Consumers(self.deployment)

    def _requests(self, subscription: str) -> Requests:
        return Requests(self.deployment, subscription, self._consumers.tables(subscription))

    def _undo_dismissals(self, rows: list[Row]) -> None:
        """A replay to all rules reaches those that dismissed a row, so they owe it again."""
        for row in rows:
            for name in self._dismissed_for(row):
                self._requests(name).ask([row])

    def send(self, rows: Snapshot) -> Iterator[Result]:
        record = partial(self._record, self.deployment.caller)
        with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
            for asked in batches(rows, ROWS_A_REQUEST):
                if self.subscription:
                    self._requests(self.subscription.name).ask(asked, self.id)
                else:
                    self._undo_dismissals(asked)
                for batch in batches(asked, BATCH_ENTRIES):
                    errors = self.deployment.bus.put(map(self._entry, batch))
                    stop_if_locked_out(errors)
                    yield from pool.map(record, batch, errors)

    def _entry(self, row: Row) -> envelope.Entry:
        endpoint = self.deployment.manifest.endpoint
        if to := self.subscription:
            redo = self.id or self._requests(to.name).last(row).id or None
            return envelope.entry_for(to.name, row, endpoint, redo)
        return envelope.entry(row, endpoint)

    def _record(self, by: str, row: Row, error: str | None) -> Result:
        if error:
            return Result(row.ref, f"EventBridge answered {error}")
        ledger, now = self.deployment.ledger, self.deployment.now()
        to = {"to": self.subscription.name} if self.subscription else {}
        try:
            operator.add_to_history(ledger, row.delivery_id, Action.REPLAYED, by, now, **to)
        except LedgerUnavailable as failure:
            return Result(row.ref, f"replayed, but not recorded: {explain(failure)}")
        return Result(row.ref)
