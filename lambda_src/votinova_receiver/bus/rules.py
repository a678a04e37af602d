"""Finds the EventBridge rules of subscriptions, and checks which deliveries a rule matches."""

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

BATCH_ROWS = 500  # the number of ledger rows in one batch; see `batches_by_time`
# If a pattern tests only these fields, it gives the same answer for every event of one type, so the
# answer can be cached.
_SAME_FOR_A_TYPE = {"source", "detail-type", "metadata", "endpoint"}


class Origin(NamedTuple):
    """The endpoint name, AWS account and region that a receiver's events carry."""

    endpoint: str
    account: str
    region: str


@dataclass(frozen=True)
class Rule:
    """A subscription's EventBridge rule, whether our construct or another tool created it."""

    name: str  # the subscription's name
    rule: str  # the EventBridge rule's name
    enabled: bool
    pattern: dict[str, Any]
    from_cdk: bool  # whether our construct made the rule, with a dead-letter queue and an alarm
    connection: str  # the EventBridge connection, if the target is an HTTPS endpoint
    origin: Origin

    @cached_property
    def pattern_text(self) -> str:
        return json.dumps(self.pattern, sort_keys=True, separators=(",", ":"))

    def matches(self, row: Row) -> bool:
        return pattern_matches(self.pattern_text, row, self.origin)

    def could_match(self, event_type: str, session_id: str) -> bool:
        """Return whether the rule would match a future event of this type and session.

        The test uses a made-up body with only the fields `event` and `session_id`.
        """
        data = {"event": event_type, "session_id": session_id}
        detail = {"metadata": {"endpoint": self.origin.endpoint}, "data": data}
        return self.matches_entry(Entry(SOURCE, event_type, json.dumps(detail)))

    def matches_entry(self, sent: Entry) -> bool:
        return _parsed(self.pattern_text).accepts(_leaves_of_entry(sent, self.origin))


def pattern_matches(pattern: str, row: Row, origin: Origin) -> bool:
    """Return whether a pattern, given as JSON, matches a ledger row's event.

    An empty pattern matches nothing.
    """
    if not pattern:
        return False
    matches_type = _matches_type(pattern, row.event_type, origin)
    if matches_type is not None:
        return matches_type and _is_intact(row)
    return _is_intact(row) and _parsed(pattern).accepts(_leaves_of_row(row, origin))


@lru_cache(maxsize=10_000)
def _matches_type(pattern: str, event_type: str, origin: Origin) -> bool | None:
    """Return whether a pattern matches this event type, or None if it also tests other fields."""
    asked = json.loads(pattern)
    detail = asked.pop("detail", {})
    fields_in_pattern = {*asked, *detail, *detail.get("metadata", ())}
    if fields_in_pattern - _SAME_FOR_A_TYPE:
        return None
    typical = Entry(SOURCE, event_type, json.dumps({"metadata": {"endpoint": origin.endpoint}}))
    return _parsed(pattern).accepts(_leaves_of_entry(typical, origin))


@lru_cache(maxsize=300)  # one pattern for each rule; by default, a bus has at most 300 rules
def _parsed(pattern: str) -> Pattern:
    return parse(json.loads(pattern))


# Every rule is tested against the same batch of rows. The cache avoids parsing a row for each rule.
@lru_cache(maxsize=2 * BATCH_ROWS)
def _leaves_of_row(row: Row, origin: Origin) -> Leaves:
    return _leaves_of_entry(entry(row, origin.endpoint), origin)


_is_intact = lru_cache(maxsize=2 * BATCH_ROWS)(Row.is_intact)


def _leaves_of_entry(sent: Entry, origin: Origin) -> Leaves:
    return leaves_of(as_delivered(sent, origin.account, origin.region))


def batches_by_time(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Split rows, given in time order, into batches of about BATCH_ROWS.

    Rows from the same millisecond stay in one batch. Otherwise a caller that stops after a batch,
    and later resumes from the next millisecond, would skip some rows.
    """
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
    """Yield the rules that are subscriptions to this receiver.

    A rule is a subscription if its pattern lists the source `votinova.replay.<subscription name>`.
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
    """Return whether a pattern allows events from the receiver whose name is `endpoint`.

    Events carry that name in `detail.metadata.endpoint`. A pattern that doesn't test that field
    allows every receiver.
    """
    wanted = pattern.get("detail", {}).get("metadata", {}).get("endpoint", [endpoint])
    return matches({"endpoint": wanted}, {"endpoint": endpoint})
