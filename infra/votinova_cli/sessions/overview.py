"""Works out where a session stands, from its rows and its consumers' records."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from votinova_receiver.consumer.outcomes import Progress
from votinova_receiver.ledger.rows import Row, State

from ..deliveries.export import when
from ..deliveries.follower import is_for_consumers
from ..deployed import consumers, outcomes, subscriptions
from ..deployed.consumers import Consumer
from ..deployed.deployment import Deployment
from ..deployed.outcomes import Handling

# An event, and one that must have come before it. Counts prove nothing: a resend can add to them.
_IMPLIES = {"session.resumed": "session.paused", "question.closed": "question.activated"}
_IS_OVER = (Progress.DONE, Progress.TOO_OLD, Progress.NOT_TRACKED)


class Line(NamedTuple):
    row: Row
    cells: dict[str, Progress]  # by subscription, for those that it concerns

    @property
    def is_outstanding(self) -> bool:
        unfinished = any(each not in _IS_OVER for each in self.cells.values())
        return unfinished or self.row.state is not State.PUBLISHED


class Wait(NamedTuple):
    subscription: str
    handler: str
    types: list[str]
    has_some: bool  # then it counts as outstanding through those deliveries
    earlier: list[str]  # ids of those that it lacks, and that came before its records began


@dataclass(frozen=True)
class Overview:
    id: str
    lines: list[Line]  # oldest first
    handlings: list[list[Handling]]  # for each consumer
    waits: list[Wait]

    @property
    def types(self) -> Counter[str]:
        """A held row may be a captured request, so it says nothing of the session."""
        return Counter(it.row.event_type for it in self.lines if it.row.state is not State.HELD)

    @property
    def state(self) -> str:
        types = self.types
        if not types:
            return "unknown"
        if types["session.ended"]:
            return "ended"
        return "paused" if types["session.paused"] > types["session.resumed"] else "live"

    @property
    def missing(self) -> list[str]:
        types = self.types
        implied = {it for each in types for it in (_IMPLIES.get(each), "session.started") if it}
        return sorted(implied - types.keys())

    @property
    def outstanding(self) -> int:
        idle = sum(not each.has_some for each in self.waits)
        return sum(each.is_outstanding for each in self.lines) + idle + len(self.missing)

    @property
    def untracked(self) -> set[str]:
        cells = (cell for each in self.lines for cell in each.cells.items())
        return {name for name, progress in cells if progress is Progress.NOT_TRACKED}

    def summary(self) -> dict[str, Any]:
        times = [each.row.received_at for each in self.lines]
        return {
            "session_id": self.id,
            "state": self.state,
            "first_at": when(min(times)) if times else None,
            "last_at": when(max(times)) if times else None,
            "delivery_count": len(self.lines),
            "outstanding": self.outstanding,
        }


class Surveyor:
    """Reads the subscriptions once, for any number of sessions."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._rules = sorted(subscriptions.find(deployment), key=lambda rule: rule.name)
        self._consumers = consumers.find(deployment)

    def survey(self, id: str, rows: Sequence[Row]) -> Overview:
        deployment = self._deployment
        lines = {
            row.key: Line(row, {})
            for row in rows
            if row.state not in (State.RELEASED, State.DISCARDED)
        }
        on_the_bus = [row for row in rows if is_for_consumers(row)]
        handlings: list[list[Handling]] = []
        for rule in self._rules:
            tracked = consumers.of(self._consumers, rule.name)
            matching = [row for row in on_the_bus if rule.matches(row, deployment)]
            by_row = list(outcomes.stream(deployment, tracked, matching))
            for row in () if tracked else matching:
                lines[row.key].cells[rule.name] = Progress.NOT_TRACKED
            for all_ in by_row:
                if found := [each.progress for each in all_ if not each.is_ignored]:
                    lines[all_[0].row.key].cells[rule.name] = min(found, key=_least_finished)
            handlings += [list(each) for each in zip(*by_row, strict=True)]
        by_table, waits = defaultdict(list), list[Wait]()
        for each in (each for of_consumer in handlings for each in of_consumer):
            by_table[each.consumer.table].append(each)
        for consumer in {each.table: each for each in reversed(self._consumers)}.values():
            waits += self._waits(consumer, by_table[consumer.table], on_the_bus)
        return Overview(id, list(lines.values()), handlings, waits)

    def _waits(self, consumer: Consumer, had: list[Handling], rows: list[Row]) -> Iterator[Wait]:
        for name, after in consumer.session_handlers.items():
            its = [(it, at.progress) for it in had for at in it.handlers if at.name == name]
            arrived = {it.row.event_type for it, at in its if at is Progress.WAITING}
            earlier = {
                it.row.event_type: it.row.ref
                for it, at in its
                if at is Progress.NO_RECORD and it.is_unknown and it.row.event_type not in arrived
            }
            has_begun = any(at not in (Progress.WAITING, Progress.NO_RECORD) for _, at in its)
            # A session that was whole before this handler came may have had another.
            if has_begun or earlier.keys() >= set(after):
                continue
            if had or (rows and self._would_get(consumer, after, rows[0])):
                subscription = (its[0][0].consumer if its else consumer).subscription
                types = sorted(set(after) - arrived)
                has_some = any(not it.is_settled for it, _ in its)
                yield Wait(subscription, name, types, has_some, list(earlier.values()))

    def _would_get(self, consumer: Consumer, after: Sequence[str], like: Row) -> bool:
        """A subscription's `where` can keep a whole session from it."""
        bodies = {it: json.dumps({"event": it, "session_id": like.session_id}) for it in after}
        return any(
            rule.matches(replace(like, event_type=kind, body=body.encode()), self._deployment)
            for kind, body in bodies.items()
            for rule in self._rules
            if rule.name == consumer.subscription
        )


def _least_finished(progress: Progress) -> tuple[bool, bool, int]:
    return (
        progress in _IS_OVER,
        progress is not Progress.NOT_TRACKED,
        list(Progress).index(progress),
    )
