"""Works out where sessions stand, from their rows and their consumers' receipts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from votinova_receiver.bus.rules import BATCH_ROWS, Rule
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.settings import DAY
from votinova_receiver.tracking import Outcome, Verdict, Watch

from ..deliveries.export import when
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import batches, named
from ..deployed.tracking import Tracking, rule_is_gone

# An event, and one that must have come before it. Only a type that never came counts as missing,
# since a resend can make the numbers of the two differ.
_IMPLIES = {"session.resumed": "session.paused", "question.closed": "question.activated"}


@dataclass
class Overview:
    id: str
    rows: list[Row]  # oldest first; `--since` adds some that belong to no session
    is_whole: bool  # the session is so recent that none of its rows can have expired
    is_quiet: bool  # nothing has come for a day
    only: Rule | None = None  # the one subscription that is counted, if not all are
    verdicts: list[Verdict] = field(default_factory=list)
    # The session handlers that have had none of the events they await, with those events' types.
    # They are keyed by the subscription and the handler's name.
    idle: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def cells(self, row: Row) -> dict[str, Outcome]:
        """For each subscription, the outcome of its least finished consumer."""
        found = [it for it in self.verdicts if it.row.key == row.key]
        found.sort(key=lambda it: (it.subscription, -it.outcome.rank))
        return {it.subscription: it.outcome for it in found}

    @property
    def own_rows(self) -> list[Row]:
        return [row for row in self.rows if row.session_id]

    @property
    def types(self) -> Counter[str]:
        """A held row may be a captured request, so it says nothing of the session."""
        return Counter(row.event_type for row in self.own_rows if row.state is not State.HELD)

    @property
    def state(self) -> str:
        types = self.types
        if not types:
            return "unknown"
        if types["session.ended"]:
            return "ended"
        if self.is_quiet:
            return "quiet"
        return "paused" if types["session.paused"] > types["session.resumed"] else "live"

    @property
    def missing(self) -> list[str]:
        """The types that must have been sent, going by those that came."""
        types = self.types
        implied = {it for each in types for it in (_IMPLIES.get(each), "session.started") if it}
        return sorted(implied - types.keys()) if self.is_whole else []

    @property
    def untracked(self) -> set[str]:
        return {it.subscription for it in self.verdicts if it.outcome is Outcome.NOT_TRACKED}

    @property
    def counted_rows(self) -> list[Row]:
        return [row for row in self.rows if not self.only or self.only.matches(row)]

    @property
    def counted_verdicts(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if self._is_counted(verdict.subscription)]

    def _is_counted(self, subscription: str) -> bool:
        return not self.only or subscription == self.only.name

    @property
    def outstanding(self) -> int:
        """The rows that a consumer owes and hasn't settled, or that aren't on the bus yet."""
        keys = {verdict.row.key for verdict in self.counted_verdicts if verdict.is_outstanding}
        return len(
            keys | {row.key for row in self.counted_rows if row.state is not State.PUBLISHED}
        )

    @property
    def unknown(self) -> int:
        """The unsettled rows of which it isn't known whether a consumer was sent them."""
        unsettled = (verdict for verdict in self.counted_verdicts if verdict.may_be_outstanding)
        return len({verdict.row.key for verdict in unsettled if not verdict.is_outstanding})

    @property
    def never_came(self) -> int:
        """The types that are missing, or that an idle session handler awaits. They have no row."""
        wanted = (it for it in self.missing if not self.only or self.only.could_take(it, self.id))
        idle = (types for (name, _), types in self.idle.items() if self._is_counted(name))
        awaited = {kind for types in idle for kind in types}
        return len({*wanted, *awaited} - self.types.keys())

    def waits(self, now: float) -> dict[tuple[str, str], list[str]]:
        """By subscription and the name of the handler's records, the types that it lacks."""
        found = dict(self.idle)
        for verdict in self.verdicts:
            if (receipt := verdict.progress.receipt) and (types := verdict.progress.waits_for(now)):
                found[verdict.subscription, receipt.name] = types
        return found

    def summary(self) -> dict[str, Any]:
        times = [row.received_at for row in self.own_rows]
        return {
            "session_id": self.id,
            "state": self.state,
            "test": bool(times) and all(row.is_test() for row in self.own_rows),
            "first_at": when(min(times)) if times else None,
            "last_at": when(max(times)) if times else None,
            "delivery_count": sum(bool(row.session_id) for row in self.counted_rows),
            "outstanding": self.outstanding,
            "unknown": self.unknown,
            "never_came": self.never_came,
        }


class Surveyor:
    """Reads the subscriptions once, and the receipts of many sessions together."""

    def __init__(
        self, deployment: Deployment, only: str | None = None, required: Sequence[str] = ()
    ) -> None:
        """With `only`, one subscription is counted. The `required` ones are read all the same."""
        self._deployment = deployment
        self.tracking = Tracking(deployment)
        for name in required:
            if name not in self.tracking.names:
                named(self.tracking.rules, name)  # raises the error that lists the known names
        self._only = None if only is None else self.tracking.require_tracked(only)
        self._names = sorted({self._only.name, *required}) if self._only else self.tracking.names

    def lost_rules(self) -> str | None:
        gone = [] if self._only else self.tracking.without_a_rule()
        return rule_is_gone(" and ".join(gone)) if gone else None

    def survey(self, sessions: Mapping[str, list[Row]]) -> list[Overview]:
        """Each session must come with all of its rows."""
        found = {id: self._overview(id, rows) for id, rows in sessions.items()}
        session_of = {row.key: session for session in found.values() for row in session.rows}
        for batch in batches((row for it in found.values() for row in it.rows), BATCH_ROWS):
            for name in self._names:
                for verdict in self.tracking.verdicts(name, batch, sessions.__getitem__):
                    if verdict.outcome is not Outcome.IGNORED:
                        session_of[verdict.row.key].verdicts.append(verdict)
        for watch in (watch for name in self._names for watch in self.tracking.of(name)):
            if watch.consumer.own.after:
                self._add_idle_handler(watch, found)
        return list(found.values())

    def _overview(self, id: str, rows: list[Row]) -> Overview:
        shown = [row for row in rows if row.state not in (State.RELEASED, State.DISCARDED)]
        now = self._deployment.now()
        ages = [now - row.entered_at / 1000 for row in shown if row.session_id] or [0]
        # No one knows how long a session lasts, so half the retention stands for "recent".
        is_whole = max(ages) < self._deployment.manifest.retention_days * DAY / 2
        return Overview(id, shown, is_whole, is_quiet=min(ages) > DAY, only=self._only)

    def _add_idle_handler(self, watch: Watch, found: dict[str, Overview]) -> None:
        """Find the sessions of which a session handler has had none of the events it awaits."""
        consumer, last_rows = watch.consumer, []
        for session in found.values():
            rows = list(filter(Row.is_for_consumers, session.own_rows))
            has_begun = any(
                it.function == consumer.declared.function
                and it.row.event_type in consumer.own.after
                for it in session.verdicts
            )
            will_come = watch.rule and any(
                watch.rule.could_take(it, session.id) for it in consumer.own.after
            )
            if rows and not has_begun and (will_come or any(map(watch.matches_today, rows))):
                last_rows.append(rows[-1])
        for id in self.tracking.tracker.sessions_not_begun(watch, last_rows):
            found[id].idle[watch.name, consumer.own.name] = list(consumer.own.after)
