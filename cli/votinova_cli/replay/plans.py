"""Decides which rows a replay sends and to which subscriptions, and warns of the effects.

A plain replay sends a delivery again, and a consumer that has already done it skips it. A redo is
a replay with its own id, which makes a consumer do finished work again.
"""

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

_TOO_OLD = "older than the retention period, so consumers could act twice; use --to with --redo"
_DISMISSED = "dismissed for {}; to replay a dismissed delivery, give its id"


class Plan(NamedTuple):
    """Says how one row is replayed."""

    asks: tuple[str, ...] = ()  # the subscriptions that become overdue unless they finish the row
    only_to: tuple[str, ...] = ()  # the subscriptions to send it to; if empty, it goes to all rules
    redo: str = ""  # the id of a `replay --redo`, which repeats finished work; otherwise empty

    def entries(self, row: Row, endpoint: str) -> list[envelope.Entry]:
        aimed = [envelope.entry_for(to, row, endpoint, self.redo or None) for to in self.only_to]
        return aimed or [envelope.entry(row, endpoint)]


def _judged(
    tracking: Tracking, names: list[str], rows: Iterable[Row]
) -> Iterator[tuple[Row, list[Verdict]]]:
    """Yield each row, with how far the consumers of the named subscriptions have got with it."""
    for batch in batches(rows, BATCH_KEYS):
        verdicts_by_row = defaultdict[Key, list[Verdict]](list)
        for name in names:
            for verdict in tracking.verdicts_if_readable(name, batch):
                verdicts_by_row[verdict.row.key].append(verdict)
        for row in batch:
            yield row, verdicts_by_row[row.key]


def rows_that_need_a_replay(tracking: Tracking, name: str) -> list[Row]:
    """Return the failed or overdue rows that a replay to `name` would finish, oldest first."""
    # Check every subscription that targets the same function as `name`. If an event type has moved
    # from one of them to `name`, its older rows are still listed under the old subscription, but
    # must now be replayed to `name`.
    sharing = {other for watch in tracking.of(name) for other in watch.consumer.subscriptions}
    rows: dict[Key, Row] = {}
    for subscription in sorted(sharing):
        for watch in tracking.of(subscription):
            for verdict in tracking.tracker.open_work(watch):
                if verdict.needs_a_replay and verdict.replay_to == name:
                    rows[verdict.row.key] = verdict.row
    return sorted(rows.values(), key=lambda row: row.entered_at)


def _done_in_a_former_table(verdicts: list[Verdict]) -> set[str]:
    """Return the subscriptions whose consumer finished the delivery, and then changed tables.

    The new table has no record of the delivery, so a replay would run the handler again.
    """
    return {verdict.subscription for verdict in verdicts if verdict.is_done_in_a_former_table}


@dataclass
class ToAll:
    """Plans a replay without --to, which goes to all rules."""

    tracking: Tracking
    job: Job
    is_by_id: bool
    # Rows that are replayed with the default `Plan()` aren't stored here.
    _plans: dict[Key, Plan] = field(default_factory=dict)
    _warnings: Counter[str] = field(default_factory=Counter)

    def sift(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows that will be replayed, and store the plan for each."""
        deployment = self.tracking.deployment
        for row, verdicts in _judged(self.tracking, self.tracking.tracked, rows):
            matching = self._matching(row, verdicts)
            dismissed = matching & self._dismissed_for(verdicts)
            spared = dismissed | (matching & _done_in_a_former_table(verdicts))
            recipients = matching - spared
            if may_be_forgotten(deployment.ledger, row, deployment.now()):
                self.job.refuse(row, _TOO_OLD)
            elif spared and not recipients:
                why = _DISMISSED if dismissed else "done by {} under its former table"
                self.job.refuse(row, why.format(" and ".join(sorted(spared))))
            else:
                self._add_plan(row, verdicts, recipients, spares_any=bool(spared))
                yield row

    def _matching(self, row: Row, verdicts: list[Verdict]) -> set[str]:
        """Return the subscriptions that match the row, or none if `verdicts` is empty."""
        if not verdicts:
            return set()
        return {rule.name for rule in self.tracking.rules if rule.matches(row)}

    def _dismissed_for(self, verdicts: list[Verdict]) -> set[str]:
        """Return the subscriptions for which the user has given up on this delivery."""
        if self.is_by_id:  # a replay by id overrides an earlier `deliveries dismiss`
            return set()
        return {verdict.subscription for verdict in verdicts if verdict.is_dismissed}

    def _add_plan(
        self, row: Row, verdicts: list[Verdict], recipients: set[str], spares_any: bool
    ) -> None:
        # An event is addressed either to all rules or to one. So to skip a subscription, the replay
        # sends a separate event to each of the other subscriptions.
        only_to = tuple(sorted(recipients)) if spares_any else ()
        asks = set()
        for verdict in verdicts:
            if verdict.subscription not in recipients:
                continue
            self._warnings.update(verdict.progress.warnings)
            # If the user asked with `replay --redo` for this delivery to be done again, an ordinary
            # replay can't finish that request. So don't expect the consumer to.
            is_about_a_redo = verdict.redo and not verdict.is_dismissed
            if not is_about_a_redo and not verdict.needs_no_replay:
                asks.add(verdict.subscription)
        if asks or only_to:
            self._plans[row.key] = Plan(tuple(asks), only_to)

    def plan_of(self, row: Row) -> Plan:
        return self._plans.get(row.key, Plan())

    def forecast(self) -> Iterator[str]:
        yield "Each target gets the deliveries again, and acts twice unless it drops duplicates."
        yield from counted(self._warnings)
        spared = (
            "The replay skips each subscription for which the delivery was dismissed, or was done "
            "before its consumer moved from a former table to a new one."
        )
        yield from counted(spared for plan in self._plans.values() if plan.only_to)


@dataclass
class ToOne:
    """Plans a replay with --to, which goes to one subscription."""

    tracking: Tracking
    job: Job
    is_by_id: bool
    rule: Rule
    # The id of this `replay --redo`, which makes the consumer repeat finished work. If it is empty,
    # each row is sent with the id of its latest --redo, if it has had one.
    redo: str
    _last_redos: dict[Key, str] = field(default_factory=dict)
    _sent: int = 0
    _acting: int = 0  # the number of finished rows for which --redo would run the handler again
    _warnings: Counter[str] = field(default_factory=Counter)
    _why_untracked: str = ""

    def sift(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows that will be replayed, and collect the warnings to show the user first."""
        for row, verdicts in _judged(self.tracking, [self.rule.name], rows):
            if why := self._why_not(row, verdicts):
                self.job.refuse(row, why)
                continue
            if not self.redo:
                if all(verdict.needs_no_replay for verdict in verdicts):
                    # This isn't a failure, even if the user named the delivery by its id.
                    self.job.left_out["done already"] += 1
                    continue
                if last_redo := max(verdict.redo for verdict in verdicts):
                    self._last_redos[row.key] = last_redo
            self._count(verdicts)
            yield row

    def plan_of(self, row: Row) -> Plan:
        to = (self.rule.name,)
        return Plan(asks=to, only_to=to, redo=self.redo or self._last_redos.get(row.key, ""))

    def _why_not(self, row: Row, verdicts: list[Verdict]) -> str | None:
        """Return the reason why the row must not be replayed, or None if it may be."""
        name = self.rule.name
        [entry] = self.plan_of(row).entries(row, self.tracking.deployment.manifest.endpoint)
        if not (verdicts and self.rule.takes(entry)):
            return f"not among the events that {name} subscribes to"
        if not self.is_by_id and any(verdict.is_dismissed for verdict in verdicts):
            return _DISMISSED.format(name)
        if self.redo:
            return self._why_not_redo(verdicts)
        return _TOO_OLD if self._may_have_forgotten(row) else None

    def _why_not_redo(self, verdicts: list[Verdict]) -> str | None:
        # Refuse --redo for an unhandled delivery if the function detects duplicates with its own
        # code, instead of our `once` decorator. Such code treats the --redo event and the original
        # as different events, so it would do the work twice if the original arrived later.
        consumers = [watch.consumer for watch in self.tracking.of(self.rule.name)]
        without_once = {
            consumer.declared.function for consumer in consumers if not consumer.uses_once
        }
        for verdict in verdicts:
            if verdict.function in without_once and not verdict.has_a_record:
                return "no receipt yet, so there is nothing to redo; use --skip-done"
        return None

    def _may_have_forgotten(self, row: Row) -> bool:
        """Whether the row is so old that the target may no longer recognise it as a duplicate."""
        deployment = self.tracking.deployment
        if not may_be_forgotten(deployment.ledger, row, deployment.now()):
            return False
        watches = self.tracking.of(self.rule.name)
        if not watches:  # we can't tell how long this target remembers deliveries
            return True
        return any(watch.consumer.may_forget(row) for watch in watches)

    def _count(self, verdicts: list[Verdict]) -> None:
        """Add one row's outcomes to the totals and warnings shown before the user confirms."""
        self._sent += 1
        if any(self._will_act_again(verdict) for verdict in verdicts):
            self._acting += 1
        for verdict in verdicts:
            progress = verdict.progress
            self._warnings.update(progress.warnings)
            if self.redo and progress.receipt:
                for event_type in progress.receipt.expired(self.tracking.deployment.now()):
                    warning = (
                        f"The consumer's stored {event_type} has expired, so the session is "
                        "redone only if you replay that event too."
                    )
                    self._warnings[warning] += 1
            if verdict.is_table_unread or not verdict.function:
                self._why_untracked = progress.why

    def _will_act_again(self, verdict: Verdict) -> bool:
        receipt = verdict.progress.receipt
        return bool(receipt and receipt.finished and self.redo not in receipt.redone)

    def forecast(self) -> Iterator[str]:
        """Yield the warnings that the user sees before confirming the replay."""
        watches = self.tracking.of(self.rule.name)
        if not watches:
            yield f"{self._sent:,} may be done twice: nothing shows what this target has done."
        elif self._why_untracked:
            yield self._why_untracked
        elif not all(watch.consumer.own.name for watch in watches):
            yield (
                "The consumer's Lambda handler is a plain function, so any work outside the `once` "
                "decorator may be done twice."
            )
        elif self.redo:
            yield f"Done already, and will act again: {self._acting:,} of {self._sent:,}."
        yield from counted(self._warnings)
        targets = self.tracking.deployment.targets(self.rule.rule)
        if any(":sns:" in target["Arn"] for target in targets):
            yield "The target is a topic, so its other subscribers get these events again too."
