"""A delivery's row, and how it is stored (docs/development.md).

Each field of `Row` is an attribute of that name. To add one, give it a default. If an older release
would do harm by ignoring the field, raise FORMAT too: that release then leaves such rows alone.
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
LATENESS_UNKNOWN = "?"  # before a name in `late_tables`, if an earlier release didn't record enough

Item = dict[str, Any]  # in DynamoDB's wire format
Value = str | int | bytes | tuple[str, ...]
Choice = TypeVar("Choice", bound=StrEnum)


class State(StrEnum):
    PENDING = "pending"  # stored, and not yet known to be on the bus
    PUBLISHED = "published"
    HELD = "held"  # waits for an operator
    RELEASED = "released"  # was held; a new row carries the delivery
    DISCARDED = "discarded"  # was held; kept so that a repeat raises no new alarm


class HoldReason(StrEnum):
    REPLAY = "replay"  # the same signed bytes came earlier under another id
    CONFLICT = "conflict"  # its id belongs to another body
    UNROUTABLE = "unroutable"  # its body can't become an event
    REJECTED = "rejected"  # EventBridge refused it, or it was damaged by hand


class Action(StrEnum):
    """The `action` of an entry in a row's history."""

    RELEASED = "released"
    DISCARDED = "discarded"
    # These three are requests to a subscription. A request is noted before anything is sent.
    REQUESTED = "requested"  # do it, unless it is done
    REDO = "redo"  # do it again; only this entry has a `replay_id`
    DISMISSED = "dismissed"  # leave it
    # And these say that the bus has taken it.
    REPLAYED = "replayed"
    REDRIVEN = "redriven"
    # Its dead letter was deleted without being sent. That has no effect on later commands.
    DROPPED = "dropped"


@dataclass(frozen=True)
class Row:
    """A delivery. Times that end in `_at` or `_until` are epoch milliseconds, except the TTL.

    Every field but the key has a default, so that a damaged row can still be listed and held.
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
    entered_at: int = 0  # later than received_at only for a released delivery
    source_ip: str = ""
    secret_version: str = ""
    holder: str = ""  # with lease_until: who alone may publish the row, and until when
    lease_until: int = 0
    attempts: int = 0
    error: str = ""
    published_at: int = 0
    expires_at: int = 0
    history: tuple[str, ...] = ()  # one JSON object for each action of an operator
    late_tables: tuple[str, ...] = ()  # the tables of the consumers that missed their deadline

    @classmethod
    def with_id(cls, delivery_id: str) -> Self:
        """Stands for a delivery of which only the id is known."""
        return cls(delivery_key(delivery_id))

    @property
    def delivery_id(self) -> str:
        return self.key.pk.removeprefix("id#")

    @property
    def ref(self) -> str:
        """How an operator names the row. A held row is released under this if its id is taken."""
        _, apart, digest = self.key.sk.partition("#")
        return f"{self.delivery_id}~{digest[:8]}" if apart else self.delivery_id

    @property
    def shard(self) -> int:
        return zlib.crc32(self.key.pk.encode()) % SHARDS

    def is_test(self) -> bool:
        """Whether `send` or `simulate` made it up."""
        return self.delivery_id.startswith(TEST_ID_PREFIX)

    def is_intact(self) -> bool:
        """Whether the row makes a valid event. Only an edit by hand can damage one that did."""
        dated = self.timestamp > 0 and 0 < self.received_at < LAST_DATE
        return dated and route(self.body).event_type == self.event_type

    def is_for_consumers(self) -> bool:
        """Whether the row is on the bus, or on its way there."""
        return self.state in (State.PENDING, State.PUBLISHED) and self.is_intact()

    def encode(self) -> Item:
        is_open = self.state in (State.PENDING, State.HELD)
        attributes = {name: value for name, value in vars(self).items() if name != "key"} | {
            "format": FORMAT,
            # The keys of two indexes. A monitor's probes would crowd every listing.
            "shard": None if self.event_type == PROBE_TYPE else str(self.shard),
            "queue": queue_name(str(self.state), self.shard) if is_open else None,
        }
        # An index key can't be empty, and a TTL of 0 would mean something.
        stored = {name: encode(value) for name, value in attributes.items() if value}
        return self.key.encode() | stored

    @classmethod
    def decode(cls, item: Mapping[str, Any]) -> Self:
        require_known_format(item)
        plain: dict[str, Any] = {name: read(item, name) for name, read in _READERS.items()}
        state, reason = _choice(item, "state", State), _choice(item, "reason", HoldReason)
        return cls(key_of(item), state, reason, **plain)


def require_known_format(item: Mapping[str, Any]) -> None:
    if (found := number(item, "format")) > FORMAT:
        raise NewerFormat(
            f"The row {key_of(item).pk} has format {found}, and this version of votinova-receiver "
            f"knows formats up to {FORMAT}. Upgrade it."
        )


def encode(value: Value) -> Item:
    if isinstance(value, str):
        return {"S": str(value)}
    if isinstance(value, int):
        return {"N": str(value)}
    if isinstance(value, bytes):
        return {"B": value}
    return {"L": [encode(each) for each in value]}


def key_of(item: Mapping[str, Any]) -> Key:
    return Key(item[PARTITION_KEY]["S"], item[SORT_KEY]["S"])


# An attribute that is missing, or that someone gave another type, reads as empty.


def text(item: Mapping[str, Any], name: str) -> str:
    return str(item.get(name, {}).get("S", ""))


def number(item: Mapping[str, Any], name: str) -> int:
    return int(float(item.get(name, {}).get("N", 0)))


def texts(item: Mapping[str, Any], name: str) -> tuple[str, ...]:
    return tuple(each["S"] for each in item.get(name, {}).get("L", ()) if "S" in each)


def binary(item: Mapping[str, Any], name: str) -> bytes:
    return bytes(item.get(name, {}).get("B", b""))


def _choice(item: Mapping[str, Any], name: str, choices: type[Choice]) -> Choice | None:
    try:
        return choices(text(item, name))
    except ValueError:
        return None


_BY_TYPE: dict[object, Any] = {str: text, int: number, bytes: binary, tuple[str, ...]: texts}
_READERS = {each.name: _BY_TYPE[each.type] for each in fields(Row) if each.type in _BY_TYPE}
