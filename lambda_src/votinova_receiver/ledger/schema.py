"""The ledger's table: its keys, its indexes, and where each kind of item goes."""

import hashlib
from enum import StrEnum
from typing import NamedTuple

PARTITION_KEY = "pk"
SORT_KEY = "sk"
INDEX_SORT_KEY = "entered_at"
TTL_ATTRIBUTE = "expires_at"
# Rows are spread over several index partitions. One partition allows 1,000 writes a second, and
# each delivery makes two writes to each index.
SHARDS = 4


class Index(StrEnum):
    OPEN = "open"  # lists pending rows, held rows and the audit's tasks
    BY_TIME = "by_time"
    BY_SESSION = "by_session"


INDEX_PARTITION_KEYS = {Index.OPEN: "queue", Index.BY_TIME: "shard", Index.BY_SESSION: "session_id"}


class Key(NamedTuple):
    pk: str
    sk: str

    def encode(self) -> dict[str, dict[str, str]]:
        return {PARTITION_KEY: {"S": self.pk}, SORT_KEY: {"S": self.sk}}


RESUME_KEY = Key("sweeper", "bookmark")  # where the last sweep ran out of time
CHECKPOINT_PARTITION = "checkpoint"  # holds the audit's progress for each consumer
TASK_PREFIX = "task#"  # starts the partition key of a task; only tasks may be deleted
BOOKMARK_PARTITION = "audit"  # held the audit's progress in releases up to 0.6.0
# Each heartbeat writes these two items to check that the table is writable. Nothing reads them.
HEARTBEAT_PUT_KEY = Key("heartbeat", "put")
HEARTBEAT_UPDATE_KEY = Key("heartbeat", "update")


def delivery_key(delivery_id: str) -> Key:
    return Key(f"id#{delivery_id}", "delivery")


def held_key(delivery_id: str, body: bytes) -> Key:
    """Return the key of a held delivery, which is one that waits for an operator.

    The key differs from `delivery_key`, so the delivery id stays free. It depends only on the id
    and the body, so a duplicate gets the same key even if it was signed again.
    """
    return Key(delivery_key(delivery_id).pk, f"held#{hashlib.sha256(body).hexdigest()}")


def binding_key(fingerprint: str) -> Key:
    """Return the key of a binding: the item that says when signed bytes were first seen.

    The binding also holds the delivery id under which they came.
    """
    return Key(f"fingerprint#{fingerprint}", "binding")


def flood_key(fingerprint: str) -> Key:
    """Return the key under which release 0.1.0 counted held deliveries that it didn't store."""
    return Key(binding_key(fingerprint).pk, "flood")


def queue_name(state: str, shard: int) -> str:
    return f"{state}#{shard}"


def queue_names(state: str) -> list[str]:
    return [queue_name(state, shard) for shard in range(SHARDS)]
