"""A delivery's row in the ledger, and how it is stored (docs/development.md).

Each field of `Row` is stored as a DynamoDB attribute of the same name. A new field needs a default.
If an older release would do harm by ignoring the new field, also increase FORMAT. Older releases
then leave the new rows alone.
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
# Prefixes a table's name in `late_tables` if an earlier release recorded too little to tell whether
# the consumer was late.
LATENESS_UNKNOWN = "?"

Item = dict[str, Any]  # in DynamoDB's wire format
Value = str | int | bytes | tuple[str, ...]
Choice = TypeVar("Choice", bound=StrEnum)


class State(StrEnum):
    PENDING = "pending"  # stored, and not yet known to be on the bus
    PUBLISHED = "published"
    HELD = "held"  # waits for an operator
    RELEASED = "released"  # was held, then released; a new row now carries the delivery
    DISCARDED = "discarded"  # was held, then discarded; kept so a duplicate raises no alarm


class HoldReason(StrEnum):
    REPLAY = "replay"  # the same signed bytes came earlier under another id
    CONFLICT = "conflict"  # the delivery id is already stored with a different body
    UNROUTABLE = "unroutable"  # the body isn't a JSON object with a usable event type
    REJECTED = "rejected"  # EventBridge refused the event, or a manual edit damaged the row


class Action(StrEnum):
    """The `action` of an entry in a row's history."""

    RELEASED = "released"
    DISCARDED = "discarded"
    # The next three record what an operator asked of a subscription. They are written before any
    # event is sent.
    REQUESTED = "requested"  # handle the delivery, unless that is already done
    REDO = "redo"  # handle the delivery again; only this entry has a `replay_id`
    DISMISSED = "dismissed"  # the delivery no longer needs to be handled
    # The next two record that the bus accepted the event that was sent again.
    REPLAYED = "replayed"
    REDRIVEN = "redriven"
    # The delivery's dead letter was deleted without being sent. Later commands ignore this entry.
    DROPPED = "dropped"


@dataclass(frozen=True)
class Row:
    """One delivery, as the ledger stores it.

    Fields that end in `_at` or `_until` are epoch milliseconds, except `expires_at`, the TTL, which
    is in seconds. Every field but the key has a default, so that a damaged row can still be listed
    and held.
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
    entered_at: int = 0  # equals received_at, unless the delivery was held and later released
    source_ip: str = ""
    secret_version: str = ""
    holder: str = ""  # a random id of the one caller that may publish the row until lease_until
    lease_until: int = 0
    attempts: int = 0
    error: str = ""
    published_at: int = 0
    expires_at: int = 0
    history: tuple[str, ...] = ()  # one JSON object for each action of an operator
    late_tables: tuple[str, ...] = ()  # the tables of the consumers that missed their deadline

    @classmethod
    def with_id(cls, delivery_id: str) -> Self:
        """Return a placeholder row for a delivery of which only the id is known."""
        return cls(delivery_key(delivery_id))

    @property
    def delivery_id(self) -> str:
        return self.key.pk.removeprefix("id#")

    @property
    def ref(self) -> str:
        """The name by which an operator refers to the row.

        For a row under a `held_key`, this is the delivery id plus part of the body's hash. If the
        delivery id is already in use, the held row is released with this name as its id.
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

        A row that was valid when stored can only be damaged by a manual edit.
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
            # `shard` and `queue` are the partition keys of two indexes. Probes get no shard, which
            # keeps a monitor's frequent probes out of listings by time.
            "shard": None if self.event_type == PROBE_TYPE else str(self.shard),
            "queue": queue_name(str(self.state), self.shard) if is_open else None,
        }
        # Leave out empty values. An index key can't be empty, and a TTL of 0 would be read as a
        # date.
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
