"""Finds a receiver's subscriptions and consumers, for the commands and for the sweeper's audit."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..bus.envelope import REPLAY_SOURCE_PREFIX, Entry, as_delivered, entry, selectors_of
from ..bus.matching import matches
from ..consumer.legacy import former_names
from ..consumer.table import TableStore
from ..ledger.rows import Row
from ..names import CONNECTION, ConsumerParameter, rule_description
from ..times import millis
from .outcomes import Consumer

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_events import EventBridgeClient
    from types_boto3_events.type_defs import RuleTypeDef
    from types_boto3_ssm import SSMClient


class Origin(NamedTuple):
    """All that a pattern can ask about where an event comes from."""

    endpoint: str
    account: str
    region: str


class Rule(NamedTuple):
    """A subscription as its rule on the bus shows it, whichever stack or tool made it."""

    name: str  # the subscription's
    rule: str
    enabled: bool
    pattern: dict[str, Any]
    from_cdk: bool  # then it should have a dead-letter queue and an alarm
    connection: str  # the name of an HTTPS target's, if the rule's description gives it
    origin: Origin

    @property
    def summary(self) -> str:
        where = self.pattern.get("detail", {}).get("data")
        return ", ".join(selectors_of(self.pattern)) + (
            f" where {json.dumps(where, ensure_ascii=False)}" if where else ""
        )

    def matches(self, row: Row) -> bool:
        return row.is_intact() and self.takes(entry(row, self.origin.endpoint))

    def takes(self, sent: Entry) -> bool:
        return matches(self.pattern, as_delivered(sent, self.origin.account, self.origin.region))


def all_rules(events: "EventBridgeClient", bus: str) -> "list[RuleTypeDef]":
    pages = events.get_paginator("list_rules").paginate(EventBusName=bus)
    return [rule for page in pages for rule in page["Rules"]]


def subscriptions_among(rules: "Iterable[RuleTypeDef]", origin: Origin) -> Iterator[Rule]:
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


def find_consumers(
    ssm: "SSMClient", dynamodb: "DynamoDBClient", path: str, endpoint: str
) -> list[Consumer]:
    pages = ssm.get_paginator("get_parameters_by_path").paginate(Path=path, Recursive=True)
    found = sorted(
        (
            millis(it["LastModifiedDate"].timestamp()),
            ConsumerParameter.parse(it["Name"], it["Value"]),
        )
        for page in (pages if path else ())
        for it in page["Parameters"]
    )
    # While a function moves, two stacks name its table, and the later one counts.
    latest = {(it.subscription, it.table): (changed_at, it) for changed_at, it in found}
    return [
        Consumer(
            it,
            changed_at,
            endpoint,
            TableStore(dynamodb, table),
            former_names([name for name, its in latest if its == table], it.function),
        )
        for (_, table), (changed_at, it) in sorted(latest.items())
    ]
