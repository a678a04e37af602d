"""Decides which rows a replay sends, and to which subscriptions.

A consumer normally skips a delivery that it has already handled. With --redo, each event carries a
replay id, which tells the consumer to run its handler again.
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

_TOO_OLD = (
    "the delivery is so old that a consumer may have forgotten it, and so could act twice. To "
    "send it anyway, pass --to SUBSCRIPTION --redo"
)
_DISMISSED = "dismissed for {}; to replay a dismissed delivery, give its id"


class Plan(NamedTuple):
    """Which subscriptions get a replayed row, and whether they repeat finished work."""

    # The subscriptions that get a task for this row, so that a lost replay raises their alarm.
    asks: tuple[str, ...] = ()
    only_to: tuple[str, ...] = ()  # the subscriptions that get the row; empty means all of them
    redo: str = ""  # a replay id, which makes consumers repeat finished work; empty for none

    def entries(self, row: Row, endpoint: str) -> list[envelope.Entry]:
        aimed = [envelope.entry_for(to, row, endpoint, self.redo or None) for to in self.only_to]
        return aimed or [envelope.entry(row, endpoint)]


def _judged(
    tracking: Tracking, names: list[str], rows: Iterable[Row]
) -> Iterator[tuple[Row, list[Verdict]]]:
    """Yield each row with its verdicts for the subscriptions in `names`."""
    for batch in batches(rows, BATCH_KEYS):
        verdicts_by_row = defaultdict[Key, list[Verdict]](list)
        for name in names:
            for verdict in tracking.verdicts_if_readable(name, batch):
                verdicts_by_row[verdict.row.key].append(verdict)
        for row in batch:
            yield row, verdicts_by_row[row.key]


def rows_that_need_a_replay(tracking: Tracking, name: str) -> list[Row]:
    """Return the failed or overdue rows that a replay to `name` would finish, oldest first."""
    # The user may have moved an event type to `name` from another subscription of the same
    # consumer. Earlier failures stay recorded under the other subscription, so look there too.
    sharing = {other for watch in tracking.of(name) for other in watch.consumer.subscriptions}
    rows: dict[Key, Row] = {}
    for subscription in sorted(sharing):
        for watch in tracking.of(subscription):
            for verdict in tracking.tracker.open_work(watch):
                if verdict.needs_a_replay and verdict.replay_to == name:
                    rows[verdict.row.key] = verdict.row
    return sorted(rows.values(), key=lambda row: row.entered_at)


def _done_in_a_former_table(verdicts: list[Verdict]) -> set[str]:
    """Return the subscriptions whose consumer handled the delivery, and then got a new table.

    The new table has no record of the delivery, so a replay would repeat the work.
    """
    return {verdict.subscription for verdict in verdicts if verdict.is_done_in_a_former_table}


@dataclass
class ToAll:
    """Plans a replay to all of the bus's rules. Used when --to isn't given."""

    tracking: Tracking
    job: Job
    is_by_id: bool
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
                why = (
                    _DISMISSED
                    if dismissed
                    else "already handled by {}, whose new DynamoDB table wouldn't stop "
                    "the work from running twice"
                )
                self.job.refuse(row, why.format(" and ".join(sorted(spared))))
            else:
                self._add_plan(row, verdicts, recipients, spares_any=bool(spared))
                yield row

    def _matching(self, row: Row, verdicts: list[Verdict]) -> set[str]:
        if not verdicts:
            return set()
        return {rule.name for rule in self.tracking.rules if rule.matches(row)}

    def _dismissed_for(self, verdicts: list[Verdict]) -> set[str]:
        if self.is_by_id:  # a replay by id overrides an earlier `deliveries dismiss`
            return set()
        return {verdict.subscription for verdict in verdicts if verdict.is_dismissed}

    def _add_plan(
        self, row: Row, verdicts: list[Verdict], recipients: set[str], spares_any: bool
    ) -> None:
        # An event can be addressed to all subscriptions or to just one. To skip a subscription,
        # send each of the others its own event.
        only_to = tuple(sorted(recipients)) if spares_any else ()
        asks = set()
        for verdict in verdicts:
            if verdict.subscription not in recipients:
                continue
            self._warnings.update(verdict.progress.warnings)
            # Open no task if the latest request was a redo. The consumer would skip this plain
            # replay as a duplicate, so the replay could never finish the redo.
            is_about_a_redo = verdict.redo and not verdict.is_dismissed
            if not is_about_a_redo and not verdict.needs_no_replay:
                asks.add(verdict.subscription)
        if asks or only_to:
            self._plans[row.key] = Plan(tuple(asks), only_to)

    def plan_of(self, row: Row) -> Plan:
        return self._plans.get(row.key, Plan())

    def forecast(self) -> Iterator[str]:
        yield (
            "Each target gets the deliveries again. A target that doesn't detect duplicates will "
            "do its work twice."
        )
        yield from counted(self._warnings)
        spared = (
            "The replay skips subscriptions where the delivery was dismissed, or was handled "
            "before the consumer's DynamoDB table was replaced."
        )
        yield from counted(spared for plan in self._plans.values() if plan.only_to)


@dataclass
class ToOne:
    """Plans a replay to the one subscription that --to names."""

    tracking: Tracking
    job: Job
    is_by_id: bool
    rule: Rule
    redo: str  # the replay id if the user passed --redo; otherwise empty
    # The id of each row's unfinished redo. --skip-done sends that id again, because the consumer
    # would skip an event without it as a duplicate.
    _last_redos: dict[Key, str] = field(default_factory=dict)
    _sent: int = 0
    _acting: int = 0  # the number of finished rows that this redo would repeat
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
                    # The consumer needs nothing more for this row. Skip the row without an error.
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
        """Return why the row must not be replayed, or None."""
        name = self.rule.name
        [entry] = self.plan_of(row).entries(row, self.tracking.deployment.manifest.endpoint)
        if not (verdicts and self.rule.matches_entry(entry)):
            return f"not among the events that {name} subscribes to"
        if not self.is_by_id and any(verdict.is_dismissed for verdict in verdicts):
            return _DISMISSED.format(name)
        if self.redo:
            return self._why_not_redo(verdicts)
        return _TOO_OLD if self._may_have_forgotten(row) else None

    def _why_not_redo(self, verdicts: list[Verdict]) -> str | None:
        # A consumer that writes its own receipts treats a redo and the original event as different
        # work. If it has no receipt, the original may still arrive, and the work would run twice.
        consumers = [watch.consumer for watch in self.tracking.of(self.rule.name)]
        without_once = {
            consumer.declared.function for consumer in consumers if not consumer.uses_once
        }
        for verdict in verdicts:
            if verdict.function in without_once and not verdict.has_a_record:
                return (
                    "the consumer has no record of this delivery yet, so there is nothing to "
                    "redo. Use --skip-done instead"
                )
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
        self._sent += 1
        if any(self._will_act_again(verdict) for verdict in verdicts):
            self._acting += 1
        for verdict in verdicts:
            progress = verdict.progress
            self._warnings.update(progress.warnings)
            if self.redo and progress.receipt:
                for event_type in progress.receipt.expired(self.tracking.deployment.now()):
                    warning = (
                        "The consumer stores a session's events until its handler has all that it "
                        f"needs. The stored {event_type} event has expired. To run the handler, "
                        "replay that event too."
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
            yield (
                "This target doesn't report which deliveries it has already handled. Of the "
                f"deliveries in this replay, all {self._sent:,} may be handled twice."
            )
        elif self._why_untracked:
            yield self._why_untracked
        elif not all(watch.consumer.entry_point.name for watch in watches):
            yield (
                "This consumer's Lambda handler isn't itself decorated with `once`, which skips "
                "duplicates. Code outside a decorated function might run twice for a delivery."
            )
        elif self.redo:
            yield (
                f"{self._acting:,} of {self._sent:,} deliveries were already handled, and --redo "
                "will handle them again."
            )
        yield from counted(self._warnings)
        targets = self.tracking.deployment.targets(self.rule.rule)
        if any(":sns:" in target["Arn"] for target in targets):
            yield "The target is an SNS topic, so all its subscribers get these events again."
