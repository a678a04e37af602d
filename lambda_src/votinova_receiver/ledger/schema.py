"""The ledger's table: its keys, its indexes, and where each kind of item goes."""

import hashlib
from enum import StrEnum
from typing import NamedTuple

PARTITION_KEY, SORT_KEY = "pk", "sk"
INDEX_SORT_KEY = "entered_at"
TTL_ATTRIBUTE = "expires_at"
# An index partition takes 1,000 writes a second and a delivery makes two in each index.
SHARDS = 4


class Index(StrEnum):
    OPEN = "open"  # pending and held rows, and tasks
    BY_TIME = "by_time"
    BY_SESSION = "by_session"


INDEX_PARTITION_KEYS = {Index.OPEN: "queue", Index.BY_TIME: "shard", Index.BY_SESSION: "session_id"}


class Key(NamedTuple):
    pk: str
    sk: str

    def encode(self) -> dict[str, dict[str, str]]:
        return {PARTITION_KEY: {"S": self.pk}, SORT_KEY: {"S": self.sk}}


RESUME_KEY = Key("sweeper", "bookmark")  # where the last sweep ran out of time
CHECKPOINT_PARTITION = "checkpoint"  # what the audit remembers of each consumer
TASK_PREFIX = "task#"  # of the partitions that hold tasks; only these items may be deleted
BOOKMARK_PARTITION = "audit"  # what the audit of releases up to 0.6.0 remembered
HEARTBEAT_PUT_KEY = Key("heartbeat", "put")  # each heartbeat writes these two; nothing reads them
HEARTBEAT_UPDATE_KEY = Key("heartbeat", "update")


def delivery_key(delivery_id: str) -> Key:
    return Key(f"id#{delivery_id}", "delivery")


def held_key(delivery_id: str, body: bytes) -> Key:
    """Beside the id but not on it, and the same for a repeat however it is signed."""
    return Key(delivery_key(delivery_id).pk, f"held#{hashlib.sha256(body).hexdigest()}")


def binding_key(fingerprint: str) -> Key:
    """A binding says when some signed bytes were first seen, and under which id."""
    return Key(f"fingerprint#{fingerprint}", "binding")


def flood_key(fingerprint: str) -> Key:
    """Release 0.1.0 counted here the held deliveries that it didn't store."""
    return Key(binding_key(fingerprint).pk, "flood")


def queue_name(state: str, shard: int) -> str:
    return f"{state}#{shard}"


def queue_names(state: str) -> list[str]:
    return [queue_name(state, shard) for shard in range(SHARDS)]
