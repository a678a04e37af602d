"""Finds a receiver's subscriptions and their consumers, and reads those consumers' records."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..bus.envelope import REPLAY_SOURCE_PREFIX, SOURCE, Entry, as_delivered, entry
from ..bus.matching import Leaves, Pattern, leaves_of, matches, parse
from ..consumer import legacy
from ..consumer.records import (
    DEFAULT_NAME,
    OWN_ID,
    RECEIPT,
    SESSION_SUFFIX,
    OwnHandler,
    Record,
    record_id,
    session_subject,
)
from ..consumer.table import Description, TableStore, decode
from ..errors import VotinovaError
from ..ledger.rows import Item, Request, Row
from ..names import BY_HAND, CONNECTION, ConsumerParameter, rule_description, subscription_of
from ..settings import DEFAULT_DEADLINE
from ..times import LAST_DATE, millis

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_events import EventBridgeClient
    from types_boto3_events.type_defs import RuleTypeDef
    from types_boto3_ssm import SSMClient

BATCH_ROWS = 500  # how many rows are shown to every rule, before the next ones are read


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
    leaves = _leaves_of_row(row, origin) if pattern else None
    return leaves is not None and _parsed(pattern).accepts(leaves)


@lru_cache(maxsize=300)  # as many as a bus has rules
def _parsed(pattern: str) -> Pattern:
    return parse(json.loads(pattern))


@lru_cache(maxsize=2 * BATCH_ROWS)
def _leaves_of_row(row: Row, origin: Origin) -> Leaves | None:
    return _leaves_of_entry(entry(row, origin.endpoint), origin) if row.is_intact() else None


def _leaves_of_entry(sent: Entry, origin: Origin) -> Leaves:
    return leaves_of(as_delivered(sent, origin.account, origin.region))


def all_rules(events: "EventBridgeClient", bus: str) -> "list[RuleTypeDef]":
    pages = events.get_paginator("list_rules").paginate(EventBusName=bus)
    return [rule for page in pages for rule in page["Rules"]]


def subscriptions_among(rules: "Iterable[RuleTypeDef]", origin: Origin) -> Iterator[Rule]:
    """A rule is a subscription if it takes the source under which replays go to it alone."""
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


@dataclass
class Consumer:
    """A function or role that has a table for receipts, behind one subscription."""

    subscription: str
    function: str
    declared: ConsumerParameter
    subscribed_at: int  # when a deploy last changed `declared`
    endpoint: str
    table: TableStore
    former_names: Sequence[str]  # under which release 0.1.0 may have kept its records
    has_shown_a_receipt: bool = False

    @property
    def deadline_ms(self) -> int:
        return (self.declared.deadline or DEFAULT_DEADLINE) * 1000

    @cached_property
    def own(self) -> OwnHandler:
        noted = self._notes.get(OWN_ID)
        upgraded_at = self.subscribed_at if self.declared.receipts else LAST_DATE
        stored = legacy.own_handler(decode(noted)) if noted else None
        own = legacy.complete(stored, self._writers, upgraded_at)
        if self.declared.written_by == BY_HAND and own.name != DEFAULT_NAME:
            # The table describes a Python handler, which this consumer has replaced.
            return OwnHandler(DEFAULT_NAME, since=self.subscribed_at, first_at=self.subscribed_at)
        return own

    @property
    def owes_since(self) -> int:
        """From this time on, each delivery that it finishes has a receipt."""
        return max(self.own.since, self.table_made_at)

    @property
    def table_made_at(self) -> int:
        return self._described.created_at

    @property
    def is_described(self) -> bool:
        """Whether anything says what its handler is. Until then, `own` is only the default."""
        return bool(self._notes) or self.declared.written_by == BY_HAND

    @property
    def has_receipts(self) -> bool:
        """Whether it is known to write any. If it doesn't, a replay might repeat its work."""
        if self._notes and self.declared.written_by != BY_HAND:
            return self._runs_once
        return self.has_shown_a_receipt or self._described.items > 0

    @property
    def may_have_older_records(self) -> bool:
        """Whether `once` may have written some before this release, or before a restore."""
        return bool(self._notes and self.own.upgraded_at)

    def requests(self, row: Row) -> list[Request]:
        return row.requests(self.subscription, [self.table.name])

    def request(self, row: Row) -> Request:
        return row.request(self.subscription, [self.table.name])

    def had_earlier_release(self, row: Row) -> bool:
        """Whether a release whose records expire may have handled the row."""
        return bool(self._writers) and row.entered_at < self.own.first_at

    def may_be_a_steps(self, record: Record) -> bool:
        """Whether a record that stands in a receipt's place may have been written by a step."""
        if record.role:
            # A session handler that was a step has brought its sessions along.
            return record.role != RECEIPT and not (self.own.after and record.name == self.own.name)
        # With an expiry it is an earlier release's, and without one it was written by hand.
        return bool(record.expires_at and self._writers.keys() - {self.own.name})

    def can_redo(self, row: Row) -> bool:
        """By hand, a redo's receipt doesn't stop a later copy, so the delivery needs one first."""
        return self._runs_once or bool(self.table.read(self.receipt_ids(row)))

    def ignored_in_silence(self, row: Row) -> bool:
        """Whether a session handler doesn't await the row, from before it had to say so."""
        # What 0.3.0 noted of the handler says nothing of the time after the upgrade.
        is_known = self._runs_once or not self.declared.receipts
        is_other_type = self.own.after and row.event_type not in self.own.after
        if not (is_other_type and (is_known or row.entered_at < self.subscribed_at)):
            return False
        return self.request(row).at < max(self.own.upgraded_at, self.owes_since)

    def receipt_ids(self, row: Row) -> list[str]:
        """Where its receipt can be, the usual place first. A session's deliveries share one."""
        own = self.own
        if not own.name or self.ignored_in_silence(row):
            return []
        former = self.former_names if legacy.is_older(own, own.name, row.received_at) else ()
        ids = [record_id(name, self.endpoint, row.delivery_id) for name in (own.name, *former)]
        if row.event_type in own.after and row.session_id:
            ids.insert(0, record_id(own.name, self.endpoint, session_subject(row.session_id)))
        return ids

    def other_ids(self, row: Row) -> list[str]:
        """Where a handler of the other kind, or code that writes by hand, would have put it."""
        names = sorted({DEFAULT_NAME, *self.own.names.values()} - {self.own.name})
        session = session_subject(row.session_id)
        ids = [record_id(name, self.endpoint, row.delivery_id) for name in names]
        return ids + [record_id(it, self.endpoint, session) for it in names if SESSION_SUFFIX in it]

    def redo_ids(self, row: Row) -> dict[str, str]:
        """For each redo of the row, where a program that writes receipts by hand puts that one."""
        redos = filter(None, (request.id for request in self.requests(row)))
        return {it: record_id(DEFAULT_NAME, self.endpoint, row.delivery_id, it) for it in redos}

    def read_records(self, rows: Sequence[Row]) -> dict[str, Record]:
        """Read the usual places, and the others only for what isn't finished there."""
        places = [(row, ids) for row in rows if (ids := self.receipt_ids(row))]
        redos = [id for row in rows for id in self.redo_ids(row).values()]
        found, others = self._read([*(ids[0] for _, ids in places), *redos]), []
        self.has_shown_a_receipt |= bool(found)
        for row, (usual, *more) in places:
            if not (usual in found and found[usual].has_finished(self.request(row).id)):
                others += more + self.other_ids(row)
        return found | self._read(others)

    def read_sessions(self, session_ids: Iterable[str]) -> dict[str, Record]:
        """The own handler's record of each session that it has had an event of."""
        name, endpoint = self.own.name, self.endpoint
        ids = {record_id(name, endpoint, session_subject(id)): id for id in session_ids}
        return {ids[id]: record for id, record in self._read(list(ids)).items()}

    def _read(self, ids: Sequence[str]) -> dict[str, Record]:
        return {id: decode(item) for id, item in self.table.read(ids).items()}

    @cached_property
    def _notes(self) -> dict[str, Item]:
        """The items in which `once` describes the function's handlers."""
        return self.table.read([OWN_ID, legacy.WRITERS_ID])

    @property
    def _runs_once(self) -> bool:
        """`once` notes the own handler at the function's first event under this release."""
        return self.declared.written_by != BY_HAND and OWN_ID in self._notes

    @cached_property
    def _writers(self) -> dict[str, legacy.Writer]:
        return legacy.writers(self._notes.get(legacy.WRITERS_ID, {}))

    @cached_property
    def _described(self) -> Description:
        return self.table.describe()


class Declared(NamedTuple):
    consumers: list[Consumer]
    malformed: dict[str, VotinovaError]  # by subscription, so that the others can go on


def find_consumers(
    ssm: "SSMClient", dynamodb: "DynamoDBClient", path: str, endpoint: str
) -> Declared:
    """Each consumer's stack declares it in a parameter below `path`."""
    pages = ssm.get_paginator("get_parameters_by_path").paginate(Path=path, Recursive=True)
    parameters = [each for page in (pages if path else ()) for each in page["Parameters"]]
    found = Declared([], {})
    latest = {}  # while a function moves, two stacks declare its table, and the later one counts
    for stored in sorted(parameters, key=lambda it: it["LastModifiedDate"]):
        try:
            parameter = ConsumerParameter.parse(stored["Name"], stored["Value"])
        except VotinovaError as error:
            found.malformed[subscription_of(stored["Name"])] = error
            continue
        changed_at = millis(stored["LastModifiedDate"].timestamp())
        latest[parameter.subscription, parameter.table] = parameter, changed_at
    for (name, table), (parameter, changed_at) in sorted(latest.items()):
        sharing = [other for other, others_table in latest if others_table == table]
        former = legacy.former_names(sharing, parameter.function)
        store = TableStore(dynamodb, table)
        consumer = Consumer(
            name, parameter.function, parameter, changed_at, endpoint, store, former
        )
        found.consumers.append(consumer)
    return found
