"""The event on the bus (docs/subscribing.md)."""

import json
from typing import NamedTuple

from ..ledger.rows import Row
from ..protocol.contract import PROBE_TYPE
from ..times import iso
from .idempotency import idempotency_key

SOURCE = "votinova"
PROBE_SOURCE = "votinova.probe"
REPLAY_SOURCE_PREFIX = "votinova.replay."


class Entry(NamedTuple):
    source: str
    detail_type: str
    detail: str

    @property
    def size(self) -> int:
        """As EventBridge counts it, with 14 bytes for the time."""
        return 14 + sum(len(part.encode()) for part in self)


def entry(row: Row, endpoint: str) -> Entry:
    source = PROBE_SOURCE if row.event_type == PROBE_TYPE else SOURCE
    return Entry(source, row.event_type, _detail(row, endpoint))


def entry_for(subscription: str, row: Row, endpoint: str, replay_id: str | None) -> Entry:
    """An event that only one subscription gets. With a replay id, its consumer acts again."""
    return Entry(
        REPLAY_SOURCE_PREFIX + subscription, row.event_type, _detail(row, endpoint, replay_id)
    )


def _detail(row: Row, endpoint: str, replay_id: str | None = None) -> str:
    metadata = {
        "delivery_id": row.delivery_id,
        "endpoint": endpoint,
        "timestamp": row.timestamp,
        "received_at": iso(row.received_at),
        "idempotency_key": idempotency_key(endpoint, row.delivery_id, replay_id),
    } | ({"replay_id": replay_id} if replay_id else {})
    # Spliced, since parsing and writing the body again would change numbers and escapes.
    return (
        f'{{"metadata":{json.dumps(metadata, separators=(",", ":"))},"data":{row.body.decode()}}}'
    )
