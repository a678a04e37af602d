"""The ledger's table: its keys, its indexes, and where each kind of item goes."""

import hashlib
from enum import StrEnum
from typing import NamedTuple

PARTITION_KEY = "pk"
SORT_KEY = "sk"
INDEX_SORT_KEY = "entered_at"
TTL_ATTRIBUTE = "expires_at"
# Spread rows over this many index partitions, because one allows only 1,000 writes a second.
SHARDS = 4


class Index(StrEnum):
    OPEN = "open"  # lists unpublished rows, and work that consumers haven't finished
    BY_TIME = "by_time"
    BY_SESSION = "by_session"


INDEX_PARTITION_KEYS = {Index.OPEN: "queue", Index.BY_TIME: "shard", Index.BY_SESSION: "session_id"}


class Key(NamedTuple):
    pk: str
    sk: str

    def encode(self) -> dict[str, dict[str, str]]:
        return {PARTITION_KEY: {"S": self.pk}, SORT_KEY: {"S": self.sk}}


# When the sweeper runs out of time, it saves its position in this item.
RESUME_KEY = Key("sweeper", "bookmark")
# The partition that holds the audit's checkpoints, one for each consumer.
CHECKPOINT_PARTITION = "checkpoint"
TASK_PREFIX = "task#"  # a task item records a delivery that a consumer hasn't finished
BOOKMARK_PARTITION = "audit"  # what releases up to 0.6.0 used in place of CHECKPOINT_PARTITION
# An EventBridge schedule invokes the receiver every minute, as a heartbeat. The receiver then
# writes these two items, only to check that the table is writable.
HEARTBEAT_PUT_KEY = Key("heartbeat", "put")
HEARTBEAT_UPDATE_KEY = Key("heartbeat", "update")


def delivery_key(delivery_id: str) -> Key:
    return Key(f"id#{delivery_id}", "delivery")


def held_key(delivery_id: str, body: bytes) -> Key:
    """Return the key for a delivery that is held for an operator to review.

    Held rows have their own sort key, so that they never block a valid delivery with the same id.
    """
    return Key(delivery_key(delivery_id).pk, f"held#{hashlib.sha256(body).hexdigest()}")


def binding_key(fingerprint: str) -> Key:
    """Return the key of the item that records when a signed request was first seen.

    `fingerprint` is the hash of the request's timestamp and body.
    """
    return Key(f"fingerprint#{fingerprint}", "binding")


def flood_key(fingerprint: str) -> Key:
    """Return the key of a counter of repeated requests. Only release 0.1.0 wrote such counters."""
    return Key(binding_key(fingerprint).pk, "flood")


def queue_name(state: str, shard: int) -> str:
    return f"{state}#{shard}"


def queue_names(state: str) -> list[str]:
    return [queue_name(state, shard) for shard in range(SHARDS)]
