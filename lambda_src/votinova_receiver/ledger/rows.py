"""A delivery's row in the ledger, and how it is stored (docs/development.md).

Each field of `Row` is stored as a DynamoDB attribute of the same name.

When you add a field, give it a default. If older releases can't safely ignore the field, also
increase FORMAT, the layout's version number. Older releases will then refuse the new rows.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, Self, TypeVar

from ..errors import NewerFormat
from ..protocol.contract import PROBE_TYPE, TEST_ID_PREFIX
from ..protocol.routing import route
from ..times import LAST_DATE
from .schema import PARTITION_KEY, SHARDS, SORT_KEY, Key, delivery_key, queue_name

FORMAT = 1
# `Row.late_tables` names the table of each consumer that missed its deadline. A name with this
# prefix, such as "?reports", means that it is unknown whether the consumer was late.
LATENESS_UNKNOWN = "?"

Item = dict[str, Any]  # in DynamoDB's wire format
Value = str | int | bytes | tuple[str, ...]
Choice = TypeVar("Choice", bound=StrEnum)


class State(StrEnum):
    PENDING = "pending"  # stored, and not yet known to be on the bus
    PUBLISHED = "published"
    HELD = "held"  # not published until an operator has reviewed it
    RELEASED = "released"  # an operator approved the held row, and a copy was made to publish
    DISCARDED = "discarded"  # an operator rejected the held row


class HoldReason(StrEnum):
    REPLAY = "replay"  # the same timestamp and body came earlier under another delivery id
    CONFLICT = "conflict"  # the delivery id is already stored with a different body
    UNROUTABLE = "unroutable"  # the body isn't a JSON object with a usable event type
    REJECTED = "rejected"  # EventBridge refused the event, or a manual edit damaged the row


class Action(StrEnum):
    """The `action` of an entry in a row's history."""

    RELEASED = "released"
    DISCARDED = "discarded"
    # The next three actions are an operator's instructions to one consumer.
    REQUESTED = "requested"  # handle the delivery, unless the consumer has already handled it
    REDO = "redo"  # handle the delivery again, even if it was already handled
    DISMISSED = "dismissed"  # the delivery no longer needs to be handled
    # The next two actions record that an operator resent the event, and that the bus accepted it.
    REPLAYED = "replayed"  # resent from the ledger
    REDRIVEN = "redriven"  # resent from a dead-letter queue
    # An operator deleted the event from a dead-letter queue. This entry is only informational.
    DROPPED = "dropped"


@dataclass(frozen=True)
class Row:
    """One delivery, as the ledger stores it.

    Fields that end in `_at` or `_until` are epoch milliseconds, except `expires_at`, the TTL, which
    is in seconds. Every field but the key has a default, so that a row with missing attributes can
    still be read.
    """

    key: Key
    state: State | None = None
    reason: HoldReason | None = None
    event_type: str = ""
    session_id: str = ""
    timestamp: int = 0
    body: bytes = b""
    fingerprint: str = ""
    received_at: int = 0
    entered_at: int = 0  # when the delivery arrived, or when an operator released it from hold
    source_ip: str = ""
    secret_version: str = ""
    holder: str = ""  # a random id of the invocation that has reserved the row for publishing
    lease_until: int = 0
    attempts: int = 0
    error: str = ""
    published_at: int = 0
    expires_at: int = 0
    history: tuple[str, ...] = ()  # one JSON object for each action of an operator
    late_tables: tuple[str, ...] = ()  # the consumers that missed their deadline, by table name

    @classmethod
    def with_id(cls, delivery_id: str) -> Self:
        """Return a placeholder row that has only a delivery id."""
        return cls(delivery_key(delivery_id))

    @property
    def delivery_id(self) -> str:
        return self.key.pk.removeprefix("id#")

    @property
    def ref(self) -> str:
        """The row's name on the command line: usually just the delivery id.

        Rows that were set aside for an operator to review can share a delivery id. Their names add
        a hash of the body, as in `ID~1a2b3c4d`.
        """
        _, separator, digest = self.key.sk.partition("#")
        return f"{self.delivery_id}~{digest[:8]}" if separator else self.delivery_id

    @property
    def shard(self) -> int:
        return zlib.crc32(self.key.pk.encode()) % SHARDS

    def is_test(self) -> bool:
        """Return whether this is a test delivery from the `send` or `simulate` command."""
        return self.delivery_id.startswith(TEST_ID_PREFIX)

    def is_intact(self) -> bool:
        """Return whether a valid event can be built from the row.

        This detects a row that someone has damaged by editing the table by hand.
        """
        dated = self.timestamp > 0 and 0 < self.received_at < LAST_DATE
        return dated and route(self.body).event_type == self.event_type

    def is_for_consumers(self) -> bool:
        """Return whether the row's event has been published, or is waiting to be published."""
        return self.state in (State.PENDING, State.PUBLISHED) and self.is_intact()

    def encode(self) -> Item:
        is_open = self.state in (State.PENDING, State.HELD)
        attributes = {name: value for name, value in vars(self).items() if name != "key"} | {
            "format": FORMAT,
            # A probe is a health check. Omit its `shard` to keep it out of the `by_time` index.
            "shard": None if self.event_type == PROBE_TYPE else str(self.shard),
            "queue": queue_name(str(self.state), self.shard) if is_open else None,
        }
        # Leave out empty values. DynamoDB refuses an empty index key, and would read a TTL of 0 as
        # a date in 1970.
        stored = {name: encode(value) for name, value in attributes.items() if value}
        return self.key.encode() | stored

    @classmethod
    def decode(cls, item: Mapping[str, Any]) -> Self:
        require_known_format(item)
        plain: dict[str, Any] = {name: read(item, name) for name, read in _READERS.items()}
        state = _choice(item, "state", State)
        reason = _choice(item, "reason", HoldReason)
        return cls(key_of(item), state, reason, **plain)


def require_known_format(item: Mapping[str, Any]) -> None:
    row_format = number(item, "format")
    if row_format > FORMAT:
        raise NewerFormat(
            f"The row {key_of(item).pk} has format {row_format}, but this version of "
            f"votinova-receiver only knows formats up to {FORMAT}. Upgrade it."
        )


def encode(value: Value) -> Item:
    if isinstance(value, str):
        return {"S": str(value)}
    if isinstance(value, int):
        return {"N": str(value)}
    if isinstance(value, bytes):
        return {"B": value}
    return {"L": [encode(element) for element in value]}


def key_of(item: Mapping[str, Any]) -> Key:
    return Key(item[PARTITION_KEY]["S"], item[SORT_KEY]["S"])


# The readers below return an empty value if the attribute is missing or has another type.


def text(item: Mapping[str, Any], name: str) -> str:
    return str(item.get(name, {}).get("S", ""))


def number(item: Mapping[str, Any], name: str) -> int:
    return int(float(item.get(name, {}).get("N", 0)))


def texts(item: Mapping[str, Any], name: str) -> tuple[str, ...]:
    return tuple(element["S"] for element in item.get(name, {}).get("L", ()) if "S" in element)


def binary(item: Mapping[str, Any], name: str) -> bytes:
    return bytes(item.get(name, {}).get("B", b""))


def _choice(item: Mapping[str, Any], name: str, choices: type[Choice]) -> Choice | None:
    try:
        return choices(text(item, name))
    except ValueError:
        return None


_BY_TYPE: dict[object, Any] = {str: text, int: number, bytes: binary, tuple[str, ...]: texts}
_READERS = {field.name: _BY_TYPE[field.type] for field in fields(Row) if field.type in _BY_TYPE}
