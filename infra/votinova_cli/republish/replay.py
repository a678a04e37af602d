"""`replay`: publishes rows again, to everyone or to one subscription."""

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
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking.subscriptions import Rule

from .. import options as o
from ..deliveries.advice import forecast
from ..deployed import operator, subscriptions
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.operator import Deed
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError, explain
from ..terminal import print_note
from .bulk import Job, Result, Snapshot, stop_if_locked_out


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

    it, noun = Replay(deployment, rule, replay_id), ("delivery", "deliveries")
    job = Job(deployment, options, "replay", "replayed", noun, f" to {to or 'all rules'}")
    return job.run(chosen, it.why_not, it.send, partial(forecast, deployment, rule, replay_id))


@dataclass(frozen=True)
class Replay:
    deployment: Deployment
    subscription: Rule | None  # None: every rule
    id: str | None  # of the redo; with None, each row is sent as its subscription last got it

    def why_not(self, row: Row) -> str | None:
        deployment, to = self.deployment, self.subscription
        if why := operator.why_not_replay(row):
            return why
        if to and not to.takes(self._entry(row)):
            return f"not among the events that {to.name} subscribes to"
        if to and self.id and not all(each.can_redo(row) for each in self._consumers.of(to)):
            return "no receipt yet, so there is nothing to redo; use --skip-done"
        is_old = operator.may_be_forgotten(deployment.ledger, row, deployment.now())
        if is_old and not self.id and not self._is_remembered(row):
            return "older than the retention, so consumers could act twice; use --to with --redo"
        return None

    def _is_remembered(self, row: Row) -> bool:
        """Receipts don't expire, but any other record of a delivery may."""
        its = self._consumers.of(self.subscription) if self.subscription else []
        return bool(its) and not any(each.had_earlier_release(row) for each in its)

    @cached_property
    def _consumers(self) -> Consumers:
        return Consumers(self.deployment)

    def send(self, rows: Snapshot) -> Iterator[Result]:
        by = self.deployment.caller
        if self.id:
            operator.remember_redo(self.deployment.ledger, next(iter(rows)), self.deployment.now())
        with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
            for batch in batches(rows, BATCH_ENTRIES):
                if self.id:  # first, so that a redo which gets lost doesn't pass for done
                    list(pool.map(partial(self._note, Deed.REDO, by, replay_id=self.id), batch))
                errors = self.deployment.bus.put(map(self._entry, batch))
                stop_if_locked_out(errors)
                yield from pool.map(self._record, batch, errors, [by] * len(batch))

    def _entry(self, row: Row) -> envelope.Entry:
        endpoint = self.deployment.manifest.endpoint
        if to := self.subscription:
            redo = self.id or row.request(to.name).id or None
            return envelope.entry_for(to.name, row, endpoint, redo)
        return envelope.entry(row, endpoint)

    def _note(self, deed: Deed, by: str, row: Row, **more: str) -> None:
        more |= {"to": self.subscription.name} if self.subscription else {}
        ledger, now = self.deployment.ledger, self.deployment.now()
        operator.add_to_history(ledger, row.delivery_id, deed, by, now, **more)

    def _record(self, row: Row, error: str | None, by: str) -> Result:
        if error:
            return Result(row.ref, f"EventBridge answered {error}")
        try:
            self._note(Deed.REPLAYED, by, row)
        except LedgerUnavailable as failure:
            return Result(row.ref, f"replayed, but not recorded: {explain(failure)}")
        return Result(row.ref)
