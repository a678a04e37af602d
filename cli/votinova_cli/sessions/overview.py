"""Works out each session's state, from the ledger and the results that consumers recorded."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from votinova_receiver.bus.rules import BATCH_ROWS, Rule
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.schema import Key
from votinova_receiver.settings import DAY
from votinova_receiver.tracking import Outcome, Verdict, Watch

from ..deliveries.export import when
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import batches, named
from ..deployed.tracking import Tracking, rule_is_gone

# Maps an event type to a type that must have come first: a resumed session was paused earlier.
_IMPLIES = {"session.resumed": "session.paused", "question.closed": "question.activated"}


@dataclass
class Overview:
    """One session's rows, and how far each subscription has got with them."""

    id: str
    # The session's rows, oldest first. `sessions show --since` adds rows that have no session_id.
    rows: list[Row]
    is_whole: bool  # the ledger probably still has all of the session's rows
    is_quiet: bool  # the session has had no delivery for a day
    only: Rule | None = None  # if set, the totals count only this subscription
    verdicts: list[Verdict] = field(default_factory=list)
    # The handlers that wait for certain event types, and have received none of them yet.
    # Maps (subscription, handler name) to those event types.
    idle: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def cells(self, row: Row) -> dict[str, Outcome]:
        """Return each subscription's outcome for the row.

        If a subscription has several consumers, use the outcome of the one that is furthest behind.
        """
        return self._cells_by_row.get(row.key, {})

    @cached_property
    def _cells_by_row(self) -> dict[Key, dict[str, Outcome]]:
        cells = defaultdict[Key, dict[str, Outcome]](dict)
        for verdict in sorted(self.verdicts, key=lambda verdict: verdict.subscription):
            outcomes = cells[verdict.row.key]
            so_far = outcomes.get(verdict.subscription)
            if so_far is None or verdict.outcome.rank < so_far.rank:
                outcomes[verdict.subscription] = verdict.outcome
        return cells

    def verdicts_of(self, subscription: str) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.subscription == subscription]

    @property
    def own_rows(self) -> list[Row]:
        return [row for row in self.rows if row.session_id]

    @property
    def types(self) -> Counter[str]:
        """The number of the session's events of each type.

        Rows in the state HELD (stored, but not published) aren't counted. Such a row may be an
        attacker's copy of a real request, so it doesn't prove that Votinova sent the event.
        """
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
        """The event types that never came, although later events show that they were sent."""
        types = self.types
        if not types or not self.is_whole:
            return []
        implied = {_IMPLIES[event_type] for event_type in types if event_type in _IMPLIES}
        implied.add("session.started")
        return sorted(implied - types.keys())

    @property
    def untracked(self) -> set[str]:
        """The subscriptions whose targets don't record their results."""
        return {
            verdict.subscription
            for verdict in self.verdicts
            if verdict.outcome is Outcome.NOT_TRACKED
        }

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
        """The number of rows that a consumer has yet to finish, or that aren't on the bus yet."""
        keys = {verdict.row.key for verdict in self.counted_verdicts if verdict.is_outstanding}
        keys |= {row.key for row in self.counted_rows if row.state is not State.PUBLISHED}
        return len(keys)

    @property
    def unknown(self) -> int:
        """The number of rows for which we can't tell whether a consumer still has work to do.

        For example, a row was published while the subscription's rule was changing, so the rule
        may not have matched it. `outstanding` doesn't count such doubtful work.
        """
        unsettled = (verdict for verdict in self.counted_verdicts if verdict.may_be_outstanding)
        return len({verdict.row.key for verdict in unsettled if not verdict.is_outstanding})

    @property
    def never_came(self) -> int:
        """The number of event types that this session should have, but that never came.

        For example, session.resumed shows that there must have been a session.paused. If a session
        handler has received none of its awaited types, those types count too.
        """
        expected = set()
        for event_type in self.missing:
            if not self.only or self.only.could_match(event_type, self.id):
                expected.add(event_type)
        for (subscription, _), awaited in self.idle.items():
            if self._is_counted(subscription):
                expected.update(awaited)
        return len(expected - self.types.keys())

    def waits(self, now: float) -> dict[tuple[str, str], list[str]]:
        """Map (subscription, handler name) to the event types that the handler still waits for."""
        waits = dict(self.idle)
        for verdict in self.verdicts:
            receipt = verdict.progress.receipt
            types = verdict.progress.waits_for(now)
            if receipt and types:
                waits[verdict.subscription, receipt.name] = types
        return waits

    def summary(self) -> dict[str, Any]:
        times = [row.received_at for row in self.own_rows]
        return {
            "session_id": self.id,
            "state": self.state,
            "test": bool(times) and all(row.is_test() for row in self.own_rows),
            "first_at": when(min(times)) if times else None,
            "last_at": when(max(times)) if times else None,
            "delivery_count": len([row for row in self.counted_rows if row.session_id]),
            "outstanding": self.outstanding,
            "unknown": self.unknown,
            "never_came": self.never_came,
        }


class Surveyor:
    """Builds an `Overview` of each session, reading the subscriptions only once."""

    def __init__(
        self, deployment: Deployment, only: str | None = None, required: Sequence[str] = ()
    ) -> None:
        """Survey all the subscriptions, or just the subscription that `only` names.

        The subscriptions in `required` are always checked, but with `only` they aren't counted.
        """
        self._deployment = deployment
        self.tracking = Tracking(deployment)
        for name in required:
            if name not in self.tracking.names:
                named(self.tracking.rules, name)  # raises the error that lists the known names
        self._only = None if only is None else self.tracking.require_tracked(only)
        self._names = sorted({self._only.name, *required}) if self._only else self.tracking.names

    def lost_rules(self) -> str | None:
        """Return a warning if a consumer's rule has been deleted, and otherwise None."""
        gone = [] if self._only else self.tracking.without_a_rule()
        return rule_is_gone(" and ".join(gone)) if gone else None

    def survey(self, sessions: Mapping[str, list[Row]]) -> list[Overview]:
        """Return an overview of each session. `sessions` maps a session id to all of its rows."""
        overviews = {id: self._overview(id, rows) for id, rows in sessions.items()}
        session_of = {row.key: session for session in overviews.values() for row in session.rows}
        all_rows = (row for session in overviews.values() for row in session.rows)
        for batch in batches(all_rows, BATCH_ROWS):
            for name in self._names:
                for verdict in self.tracking.verdicts(name, batch, sessions.__getitem__):
                    if verdict.outcome is not Outcome.IGNORED:
                        session_of[verdict.row.key].verdicts.append(verdict)
        for name in self._names:
            for watch in self.tracking.of(name):
                if watch.consumer.entry_point.after:  # the event types that the handler waits for
                    self._add_idle_handler(watch, overviews)
        return list(overviews.values())

    def _overview(self, id: str, rows: list[Row]) -> Overview:
        shown = [row for row in rows if row.state not in (State.RELEASED, State.DISCARDED)]
        now = self._deployment.now()
        ages = [now - row.entered_at / 1000 for row in shown if row.session_id] or [0]
        # Expired rows leave no trace. If the session's oldest remaining row is younger than half
        # the retention period, assume that no earlier row of the session has expired.
        is_whole = max(ages) < self._deployment.manifest.retention_days * DAY / 2
        return Overview(id, shown, is_whole, is_quiet=min(ages) > DAY, only=self._only)

    def _add_idle_handler(self, watch: Watch, overviews: dict[str, Overview]) -> None:
        """Find the sessions for which a session handler has received none of its awaited events.

        Note each such session in its `Overview.idle`.
        """
        handler = watch.consumer.entry_point
        last_rows = []
        for session in overviews.values():
            rows = [row for row in session.own_rows if row.is_for_consumers()]
            if not rows or _has_an_awaited_event(watch, session):
                continue
            if _concerns_the_handler(watch, session, rows):
                last_rows.append(rows[-1])
        for id in self.tracking.tracker.sessions_not_begun(watch, last_rows):
            overviews[id].idle[watch.name, handler.name] = list(handler.after)


def _has_an_awaited_event(watch: Watch, session: Overview) -> bool:
    """Whether the consumer's function has been sent any event type that it waits for."""
    consumer = watch.consumer
    return any(
        verdict.function == consumer.declared.function
        and verdict.row.event_type in consumer.entry_point.after
        for verdict in session.verdicts
    )


def _concerns_the_handler(watch: Watch, session: Overview, rows: list[Row]) -> bool:
    rule = watch.rule
    awaited = watch.consumer.entry_point.after
    if rule and any(rule.could_match(event_type, session.id) for event_type in awaited):
        return True
    return any(watch.matches_today(row) for row in rows)
