"""Decides which rows a replay sends, and to whom, and says beforehand what that will do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from votinova_receiver.bus import envelope
from votinova_receiver.bus.rules import Rule
from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.tracking import Verdict

from ..deliveries.advice import counted
from ..deliveries.bulk import Job
from ..deployed.operator import may_be_forgotten
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking

_TOO_OLD = "older than the retention, so consumers could act twice; use --to with --redo"
_DISMISSED = "dismissed for {}; to send one all the same, give its id"


class Plan(NamedTuple):
    """What is done with one row."""

    asks: tuple[str, ...] = ()  # the subscriptions that will owe it
    only_to: tuple[str, ...] = ()  # those that get it; if empty, every rule does
    redo: str = ""

    def entries(self, row: Row, endpoint: str) -> list[envelope.Entry]:
        aimed = [envelope.entry_for(to, row, endpoint, self.redo or None) for to in self.only_to]
        return aimed or [envelope.entry(row, endpoint)]


def _judged(
    tracking: Tracking, names: list[str], rows: Iterable[Row]
) -> Iterator[tuple[Row, list[Verdict]]]:
    for batch in batches(rows, BATCH_KEYS):
        found = defaultdict[Key, list[Verdict]](list)
        for verdict in (it for name in names for it in tracking.verdicts_if_readable(name, batch)):
            found[verdict.row.key].append(verdict)
        yield from ((row, found[row.key]) for row in batch)


def rows_that_need_a_replay(tracking: Tracking, name: str) -> list[Row]:
    """What `--overdue` chooses from, oldest first."""
    # If a type has moved here from another subscription of the function, that subscription still
    # owes its older rows, but only this subscription's rule can deliver them.
    sharing = {other for watch in tracking.of(name) for other in watch.consumer.subscriptions}
    rows = {
        verdict.row.key: verdict.row
        for watch in (watch for other in sorted(sharing) for watch in tracking.of(other))
        for verdict in tracking.tracker.open_work(watch)
        if verdict.needs_a_replay and verdict.replay_to == name
    }
    return sorted(rows.values(), key=lambda row: row.entered_at)


@dataclass
class ToAll:
    """A replay without --to. Each tracked consumer that will act on a row is asked for it."""

    tracking: Tracking
    job: Job
    is_by_id: bool
    _plans: dict[Key, Plan] = field(default_factory=dict)  # only those that aren't the default
    _warnings: Counter[str] = field(default_factory=Counter)

    def sift(self, rows: Iterable[Row]) -> Iterator[Row]:
        tracking, deployment = self.tracking, self.tracking.deployment
        for row, found in _judged(tracking, tracking.tracked, rows):
            dismissed = {it.subscription for it in found if it.is_dismissed and not self.is_by_id}
            done = {it.subscription for it in found if it.is_done_in_a_former_table}
            takes = {rule.name for rule in tracking.rules if found and rule.matches(row)}
            others, spared = takes - dismissed - done, takes & (dismissed | done)
            if may_be_forgotten(deployment.ledger, row, deployment.now()):
                self.job.refuse(row, _TOO_OLD)
            elif spared and not others:
                why = _DISMISSED if spared & dismissed else "done by {} under its former table"
                self.job.refuse(row, why.format(" and ".join(sorted(spared))))
            else:
                # An event goes to all rules or to one. So to spare a subscription, each of the
                # others gets a copy of its own.
                only_to = tuple(sorted(others)) if spared else ()
                # This sends the delivery itself, which can't do a redo, so it asks for none.
                acting = (it for it in found if it.is_dismissed or not it.redo)
                asks = others & {it.subscription for it in acting if not it.needs_no_replay}
                sent = (verdict for verdict in found if verdict.subscription in others)
                self._warnings.update(it for verdict in sent for it in verdict.progress.warnings)
                if asks or only_to:
                    self._plans[row.key] = Plan(tuple(asks), only_to)
                yield row

    def plan_of(self, row: Row) -> Plan:
        return self._plans.get(row.key, Plan())

    def forecast(self) -> Iterator[str]:
        yield "Each target gets them again, and acts twice unless it drops duplicates itself."
        yield from counted(self._warnings)
        spared = "It skips a subscription that has it dismissed, or done under a former table."
        yield from counted(spared for plan in self._plans.values() if plan.only_to)


@dataclass
class ToOne:
    """A replay with --to."""

    tracking: Tracking
    job: Job
    is_by_id: bool
    rule: Rule
    redo: str  # the id of a new redo; if empty, each row is sent as it was last asked for
    _last_redos: dict[Key, str] = field(default_factory=dict)
    _sent: int = 0
    _acting: int = 0
    _warnings: Counter[str] = field(default_factory=Counter)
    _why_untracked: str = ""

    def sift(self, rows: Iterable[Row]) -> Iterator[Row]:
        name = self.rule.name
        for row, found in _judged(self.tracking, [name], rows):
            if why := self._why_not(row, found):
                self.job.refuse(row, why)
                continue
            if not self.redo and all(verdict.needs_no_replay for verdict in found):
                self.job.left_out["done already"] += 1  # which is no failure, even for an id
                continue
            if not self.redo and (redo := max(verdict.redo for verdict in found)):
                self._last_redos[row.key] = redo
            self._count(found)
            yield row

    def plan_of(self, row: Row) -> Plan:
        to = (self.rule.name,)
        return Plan(to, to, self.redo or self._last_redos.get(row.key, ""))

    def _why_not(self, row: Row, found: list[Verdict]) -> str | None:
        deployment, name = self.tracking.deployment, self.rule.name
        [entry] = self.plan_of(row).entries(row, deployment.manifest.endpoint)
        if not (found and self.rule.takes(entry)):
            return f"not among the events that {name} subscribes to"
        if not self.is_by_id and any(verdict.is_dismissed for verdict in found):
            return _DISMISSED.format(name)
        consumers = [watch.consumer for watch in self.tracking.of(name)]
        if self.redo:
            # Code that writes its own receipts stores a redo's apart from the delivery's. If it
            # hasn't done the delivery, it would act on the redo, and again on a later plain copy.
            by_hand = {it.declared.function for it in consumers if not it.uses_once}
            if any(it.function in by_hand and not it.has_a_record for it in found):
                return "no receipt yet, so there is nothing to redo; use --skip-done"
            return None
        # A target whose records expire, or that keeps none, may have forgotten so old an id.
        if not may_be_forgotten(deployment.ledger, row, deployment.now()):
            return None
        is_remembered = consumers and not any(each.may_forget(row) for each in consumers)
        return None if is_remembered else _TOO_OLD

    def _count(self, found: list[Verdict]) -> None:
        self._sent += 1
        self._acting += any(map(self._will_act_again, found))
        for verdict in found:
            progress, now = verdict.progress, self.tracking.deployment.now()
            self._warnings.update(progress.warnings)
            self._warnings.update(
                f"The kept {kind} has expired, so the session is redone only if that is sent too."
                for kind in (
                    progress.receipt.expired(now) if progress.receipt and self.redo else ()
                )
            )
            if verdict.is_table_unread or not verdict.function:
                self._why_untracked = progress.why

    def _will_act_again(self, verdict: Verdict) -> bool:
        receipt = verdict.progress.receipt
        return bool(receipt and receipt.finished and self.redo not in receipt.redone)

    def forecast(self) -> Iterator[str]:
        watches, share = self.tracking.of(self.rule.name), f"{self._acting:,} of {self._sent:,}"
        if not watches:
            yield f"{self._sent:,} may be done twice: nothing shows what this target has done."
        elif self._why_untracked:
            yield self._why_untracked
        elif not all(watch.consumer.own.name for watch in watches):
            yield "Lambda calls a plain function there, so work outside `once` may be done twice."
        elif self.redo:
            yield f"Done already, and will act again: {share}."
        yield from counted(self._warnings)
        if any(":sns:" in it["Arn"] for it in self.tracking.deployment.targets(self.rule.rule)):
            yield "The target is a topic, so its other subscribers get copies too."
