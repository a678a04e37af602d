"""Finds a receiver's subscriptions among the rules on its bus, and says which rows they take."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..declaration import CONNECTION, rule_description
from ..ledger.rows import Row
from .envelope import REPLAY_SOURCE_PREFIX, SOURCE, Entry, as_delivered, entry
from .matching import Leaves, Pattern, leaves_of, matches, parse

if TYPE_CHECKING:
    from types_boto3_events import EventBridgeClient
    from types_boto3_events.type_defs import RuleTypeDef

BATCH_ROWS = 500  # how many rows are judged for every consumer, before the next ones are read
_SAME_FOR_A_TYPE = {"source", "detail-type", "metadata", "endpoint"}


class Origin(NamedTuple):
    """All that a pattern can ask about where an event comes from."""

    endpoint: str
    account: str
    region: str


@dataclass(frozen=True)
class Rule:
    """A subscription as its rule on the bus shows it, whichever stack or tool made it."""

    name: str  # the subscription's
    rule: str  # the rule's own name
    enabled: bool
    pattern: dict[str, Any]
    from_cdk: bool  # then it should have a dead-letter queue and an alarm
    connection: str  # the name of an HTTPS target's connection, if the rule's description gives it
    origin: Origin

    @cached_property
    def pattern_text(self) -> str:
        return json.dumps(self.pattern, sort_keys=True, separators=(",", ":"))

    def matches(self, row: Row) -> bool:
        return would_take(self.pattern_text, row, self.origin)

    def could_take(self, event_type: str, session_id: str) -> bool:
        """Whether it would take an event that hasn't come, going by the two documented fields."""
        data = {"event": event_type, "session_id": session_id}
        detail = {"metadata": {"endpoint": self.origin.endpoint}, "data": data}
        return self.takes(Entry(SOURCE, event_type, json.dumps(detail)))

    def takes(self, sent: Entry) -> bool:
        return _parsed(self.pattern_text).accepts(_leaves_of_entry(sent, self.origin))


def would_take(pattern: str, row: Row, origin: Origin) -> bool:
    """Whether a pattern, given as JSON, matches a row's event. An empty one matches nothing."""
    if not pattern:
        return False
    if (takes_its_type := _takes_type(pattern, row.event_type, origin)) is not None:
        return takes_its_type and _is_intact(row)
    return _is_intact(row) and _parsed(pattern).accepts(_leaves_of_row(row, origin))


@lru_cache(maxsize=10_000)
def _takes_type(pattern: str, event_type: str, origin: Origin) -> bool | None:
    """Most patterns ask only what all rows of a type have in common. None if this one asks more."""
    asked = json.loads(pattern)
    detail = asked.pop("detail", {})
    more = {*asked, *detail, *detail.get("metadata", ())} - _SAME_FOR_A_TYPE
    typical = Entry(SOURCE, event_type, json.dumps({"metadata": {"endpoint": origin.endpoint}}))
    return None if more else _parsed(pattern).accepts(_leaves_of_entry(typical, origin))


@lru_cache(maxsize=300)  # as many as a bus has rules
def _parsed(pattern: str) -> Pattern:
    return parse(json.loads(pattern))


@lru_cache(maxsize=2 * BATCH_ROWS)  # so that a batch is parsed once, and not once for each rule
def _leaves_of_row(row: Row, origin: Origin) -> Leaves:
    return _leaves_of_entry(entry(row, origin.endpoint), origin)


_is_intact = lru_cache(maxsize=2 * BATCH_ROWS)(Row.is_intact)


def _leaves_of_entry(sent: Entry, origin: Origin) -> Leaves:
    return leaves_of(as_delivered(sent, origin.account, origin.region))


def batches_by_time(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Rows of the same millisecond stay together, since reading can't resume between them."""
    batch: list[Row] = []
    for row in rows:
        if len(batch) >= BATCH_ROWS and row.entered_at != batch[-1].entered_at:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def all_rules(events: "EventBridgeClient", bus: str) -> "list[RuleTypeDef]":
    pages = events.get_paginator("list_rules").paginate(EventBusName=bus)
    return [rule for page in pages for rule in page["Rules"]]


def subscriptions_among(rules: "Iterable[RuleTypeDef]", origin: Origin) -> Iterator[Rule]:
    """A rule is a subscription if it takes the source `votinova.replay.NAME`.

    Replays to that subscription alone have this source, and NAME is the subscription's name.
    """
    endpoint = origin.endpoint
    for rule in rules:
        pattern = json.loads(rule.get("EventPattern") or "{}")
        for source in pattern.get("source", ()):
            if str(source).startswith(REPLAY_SOURCE_PREFIX) and _admits(pattern, endpoint):
                name = source.removeprefix(REPLAY_SOURCE_PREFIX)
                description, _, connection = rule.get("Description", "").partition(CONNECTION)
                from_cdk = description == rule_description(name, endpoint)
                enabled = rule["State"] != "DISABLED"
                yield Rule(name, rule["Name"], enabled, pattern, from_cdk, connection, origin)


def _admits(pattern: dict[str, Any], endpoint: str) -> bool:
    wanted = pattern.get("detail", {}).get("metadata", {}).get("endpoint", [endpoint])
    return matches({"endpoint": wanted}, {"endpoint": endpoint})
