"""`replay`: publishes rows again, to everyone or to one subscription."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from votinova_receiver.bus import envelope
from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking.subscriptions import Rule

from ..choices import RunOptions, StackChoice
from ..deliveries.advice import forecast
from ..deployed import operator, subscriptions
from ..deployed.deployment import Deployment, find
from ..deployed.operator import Deed
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError, explain
from ..options import RowChoice
from ..terminal import print_note
from .bulk import Report, Result, Snapshot, Wording, chosen_rows, stop_if_locked_out


class Aim(NamedTuple):
    to: str | None
    skip_done: bool
    redo: bool
    replay_id: str | None

    def check(self) -> None:
        redo = self.redo or self.replay_id is not None
        if self.to is None and (redo or self.skip_done):
            raise UserError("Each of --skip-done, --redo and --replay-id goes with --to.")
        if redo and self.skip_done:
            raise UserError("--skip-done needs no --replay-id, and is the opposite of --redo.")
        if self.to is not None and not (redo or self.skip_done):
            raise UserError(
                "--to needs --skip-done, to have only the missing work done, or --redo, to have "
                "finished work done again too."
            )
        if self.replay_id == "":  # an unset shell variable must not start a new redo
            raise UserError("--replay-id can't be empty.")


def run(stack: StackChoice, choice: RowChoice, aim: Aim, options: RunOptions) -> bool:
    aim.check()
    deployment, to = find(stack), aim.to
    deployment.require_bus()
    subscription = None if to is None else subscriptions.require(deployment, to)
    replay_id = aim.replay_id or (os.urandom(6).hex() if aim.redo else None)
    replay = Replay(deployment, subscription, replay_id)
    if replay_id and not options.dry_run:
        print_note(f"If this is cut short, add --replay-id {replay_id} to finish it.", "dim")

    wording = Wording("replay", "replayed", ("delivery", "deliveries"), f" to {to or 'all rules'}")
    report = Report(wording, options)
    with chosen_rows(deployment, choice, replay.why_not, report) as rows:
        if report.approve(
            deployment, rows.size, forecast(deployment, subscription, replay_id, rows)
        ):
            report.follow(rows.size, replay.send(rows))
    return not report.failed


@dataclass(frozen=True)
class Replay:
    deployment: Deployment
    subscription: Rule | None  # None: every rule
    id: str | None  # that of a new redo; None sends what was last asked

    def why_not(self, row: Row) -> str | None:
        deployment, to = self.deployment, self.subscription
        if why := operator.why_not_replay(row):
            return why
        if to and not to.takes(self._entry(row)):
            return f"not among the events that {to.name} subscribes to"
        if to and self.id and not all(each.can_redo(row) for each in self._consumers.of(to)):
            return "not done yet, so there is nothing to redo; use --skip-done"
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
        operator.add_to_history(
            self.deployment.ledger, row.delivery_id, deed, by, self.deployment.now(), **more
        )

    def _record(self, row: Row, error: str | None, by: str) -> Result:
        if error:
            return Result(row.ref, f"EventBridge answered {error}")
        try:
            self._note(Deed.REPLAYED, by, row)
        except LedgerUnavailable as failure:
            return Result(row.ref, f"replayed, but not recorded: {explain(failure)}")
        return Result(row.ref)
