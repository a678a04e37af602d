"""Works out where sessions stand, from their rows and their consumers' receipts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.settings import DAY
from votinova_receiver.tracking.outcomes import Finding, Outcome, sessions_to_act_on
from votinova_receiver.tracking.subscriptions import Consumer, Rule

from ..deliveries.export import when
from ..deployed import subscriptions
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Consumers

# An event, and one that must have come before it. Counts prove nothing: a resend can add to them.
_IMPLIES = {"session.resumed": "session.paused", "question.closed": "question.activated"}


@dataclass
class Overview:
    id: str
    rows: list[Row]  # oldest first; `--since` adds some that belong to no session
    is_whole: bool  # it is too young for a row to have expired
    is_quiet: bool  # nothing has come for a day
    only: Rule | None = None  # the one subscription that is counted, if not all are
    findings: list[Finding] = field(default_factory=list)
    # The session handlers that have had none of their events, by subscription and name, and the
    # types that they await. No delivery is outstanding for them, but the session is.
    idle: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def cells(self, row: Row) -> dict[str, Outcome]:
        """For each subscription, the outcome of its least finished consumer."""
        found = [it for it in self.findings if it.row.key == row.key]
        found.sort(key=lambda it: (it.request.to, -it.outcome.rank))
        return {it.request.to: it.outcome for it in found}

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
        types = self.types
        implied = {it for each in types for it in (_IMPLIES.get(each), "session.started") if it}
        return sorted(implied - types.keys()) if self.is_whole else []

    @property
    def untracked(self) -> set[str]:
        return {it.request.to for it in self.findings if it.outcome is Outcome.NOT_TRACKED}

    @property
    def counted_rows(self) -> list[Row]:
        return [row for row in self.rows if not self.only or self.only.matches(row)]

    @property
    def outstanding(self) -> int:
        undone = [finding for finding in self.findings if not finding.is_settled]
        missing = self.missing
        if self.only:  # it was asked for by name, so what isn't tracked must not pass for done
            missing = [kind for kind in missing if self.only.could_take(kind, self.id)]
        else:
            undone = [finding for finding in undone if finding.outcome is not Outcome.NOT_TRACKED]
        keys = {finding.row.key for finding in undone}
        keys |= {row.key for row in self.counted_rows if row.state is not State.PUBLISHED}
        return len(keys) + len(self.idle) + len(missing)

    def waits(self, now: float) -> dict[tuple[str, str], list[str]]:
        """By subscription and the name of the handler's records, the types that it lacks."""
        found = dict(self.idle)
        for finding in self.findings:
            if finding.record and (awaited := finding.awaited(now)):
                found[finding.request.to, finding.record.name] = awaited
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
        }


class Surveyor:
    """Reads the subscriptions once, and the receipts of many sessions together."""

    def __init__(self, deployment: Deployment, only: str | None = None) -> None:
        self._deployment, self._consumers = deployment, Consumers(deployment)
        self._only = None if only is None else self._consumers.require_tracked(only)
        self.rules = [self._only] if self._only else subscriptions.find(deployment)

    def lost_rules(self) -> str | None:
        """A warning, since what a deleted rule would have taken is in no count."""
        gone = [] if self._only else self._consumers.without_a_rule(self.rules)
        return subscriptions.rule_is_gone(" and ".join(gone)) if gone else None

    def survey(self, sessions: Mapping[str, list[Row]]) -> list[Overview]:
        found = {id: self._overview(id, rows) for id, rows in sessions.items()}
        session_of = {row.key: session for session in found.values() for row in session.rows}
        rows = [row for session in found.values() for row in session.rows if row.is_for_consumers()]
        for finding in self._consumers.all_findings(self.rules, rows):
            if not finding.is_ignored:
                session_of[finding.row.key].findings.append(finding)
        for rule in self.rules:
            for consumer in self._consumers.of(rule.name):
                if consumer.own.after:
                    self._add_idle_handler(rule, consumer, found)
        return list(found.values())

    def _overview(self, id: str, rows: list[Row]) -> Overview:
        shown = [row for row in rows if row.state not in (State.RELEASED, State.DISCARDED)]
        now = self._deployment.now()
        ages = [now - row.entered_at / 1000 for row in shown if row.session_id] or [0]
        # No one knows how long a session lasts, so half the retention stands for "recent".
        is_whole = max(ages) < self._deployment.manifest.retention_days * DAY / 2
        return Overview(id, shown, is_whole, is_quiet=min(ages) > DAY, only=self._only)

    def _add_idle_handler(self, rule: Rule, consumer: Consumer, found: dict[str, Overview]) -> None:
        """Find the sessions that a session handler has had no event of, and is still to act on."""
        last_rows = []
        for session in found.values():
            rows = list(filter(Row.is_for_consumers, session.own_rows))
            has_begun = any(it.function == consumer.function for it in session.findings)
            will_come = any(rule.could_take(kind, session.id) for kind in consumer.own.after)
            if rows and not has_begun and (will_come or any(map(rule.matches, rows))):
                last_rows.append(rows[-1])
        for id in sessions_to_act_on(consumer, last_rows, self._deployment.now()):
            found[id].idle[rule.name, consumer.own.name] = list(consumer.own.after)
