"""The ledger's stored format (docs/ledger.md): its table, keys and rows."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

Item = dict[str, Any]  # in DynamoDB's wire format

FORMAT = 1
TTL_ATTRIBUTE = "expires_at"
# An index partition takes 1,000 writes a second and a delivery makes two in each index.
SHARDS = 4
PROBE_TYPE = "votinova.probe"
TEST_ID_PREFIX = "test-"
LAST_DATE = 253_402_300_799_000  # the end of the year 9999, where datetime stops

PARTITION_KEY, SORT_KEY = "pk", "sk"
INDEX_SORT_KEY = "entered_at"
INDEXES = {"open": "queue", "by_time": "shard", "by_session": "session_id"}


def table_definition(name: str) -> dict[str, Any]:
    """The arguments of CreateTable."""

    def schema(partition: str, sort: str) -> list[dict[str, str]]:
        return [
            {"AttributeName": partition, "KeyType": "HASH"},
            {"AttributeName": sort, "KeyType": "RANGE"},
        ]

    types = dict.fromkeys([PARTITION_KEY, SORT_KEY, *INDEXES.values()], "S") | {INDEX_SORT_KEY: "N"}
    return {
        "TableName": name,
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [
            {"AttributeName": attribute, "AttributeType": kind} for attribute, kind in types.items()
        ],
        "KeySchema": schema(PARTITION_KEY, SORT_KEY),
        "GlobalSecondaryIndexes": [
            {
                "IndexName": index,
                "KeySchema": schema(partition, INDEX_SORT_KEY),
                "Projection": {"ProjectionType": "ALL"},
            }
            for index, partition in INDEXES.items()
        ],
    }


class RowKey(NamedTuple):
    pk: str
    sk: str

    def encode(self) -> Item:
        return {PARTITION_KEY: {"S": self.pk}, SORT_KEY: {"S": self.sk}}


BOOKMARK_KEY = RowKey("sweeper", "bookmark")


def delivery_key(delivery_id: str) -> RowKey:
    return RowKey(f"id#{delivery_id}", "delivery")


def held_key(delivery_id: str, body: bytes) -> RowKey:
    """Beside the id but not on it, and the same for a repeat however it is signed."""
    return delivery_key(delivery_id)._replace(sk=f"held#{hashlib.sha256(body).hexdigest()}")


def binding_key(fingerprint: str) -> RowKey:
    return RowKey(f"fingerprint#{fingerprint}", "binding")


def flood_key(fingerprint: str) -> RowKey:
    """Release 0.1.0 counted here the held deliveries that it didn't store."""
    return binding_key(fingerprint)._replace(sk="flood")


def queue_name(state: str, shard: int) -> str:
    return f"{state}#{shard}"


@dataclass(frozen=True)
class Row:
    """A delivery. Times that end in `_at` or `_until` are epoch milliseconds, except the TTL.

    Every field but the key has a default, so that a damaged row can still be listed and held.
    """

    key: RowKey
    state: str = ""
    reason: str = ""
    event_type: str = ""
    session_id: str = ""
    timestamp: int = 0
    body: bytes = b""
    fingerprint: str = ""
    received_at: int = 0
    entered_at: int = 0  # later than received_at only for a released delivery
    source_ip: str = ""
    secret_version: str = ""
    holder: str = ""
    lease_until: int = 0
    attempts: int = 0
    error: str = ""
    published_at: int = 0
    expires_at: int = 0
    history: tuple[str, ...] = ()  # one JSON object for each action of an operator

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

    def encode(self) -> Item:
        fields = {name: value for name, value in vars(self).items() if value and name != "key"}
        fields["format"] = FORMAT
        if self.event_type != PROBE_TYPE:  # a monitor's probes would crowd every listing
            fields["shard"] = str(self.shard)
        if self.state in ("pending", "held"):
            fields["queue"] = queue_name(self.state, self.shard)
        return self.key.encode() | {name: encode(value) for name, value in fields.items()}

    @classmethod
    def decode(cls, item: Mapping[str, Any]) -> Self:
        fields = {
            name: value
            for name, stored in item.items()
            if type(value := _decode(stored)) is type(_DEFAULTS.get(name, ...))
        }
        return cls(RowKey(item[PARTITION_KEY]["S"], item[SORT_KEY]["S"]), **fields)


_DEFAULTS = {name: value for name, value in vars(Row(RowKey("", ""))).items() if name != "key"}


def encode(value: str | int | bytes | tuple[str, ...]) -> Item:
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, int):
        return {"N": str(value)}
    if isinstance(value, bytes):
        return {"B": value}
    return {"L": [encode(each) for each in value]}


def _decode(stored: Mapping[str, Any]) -> Any:
    [(kind, value)] = stored.items()
    if kind == "N":
        return int(float(value))
    if kind == "L":
        return tuple(each["S"] for each in value if "S" in each)
    return value if kind in ("S", "B") else None


def millis(seconds: float) -> int:
    return round(seconds * 1000)


def iso(milliseconds: int) -> str:
    whole = datetime.fromtimestamp(milliseconds // 1000, UTC)
    return f"{whole:%Y-%m-%dT%H:%M:%S}.{milliseconds % 1000:03}Z"
