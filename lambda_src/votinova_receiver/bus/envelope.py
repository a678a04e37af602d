"""The event on the bus (docs/subscribing.md), its idempotency key, and the patterns for it."""

import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ..ledger.rows import Row
from ..protocol.contract import PROBE_TYPE
from ..times import iso

SOURCE = "votinova"
PROBE_SOURCE = "votinova.probe"
REPLAY_SOURCE_PREFIX = "votinova.replay."
KEY_HEADER = "Idempotency-Key"
KEY_PATH = "$.detail.metadata.idempotency_key"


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
    source = REPLAY_SOURCE_PREFIX + subscription
    return Entry(source, row.event_type, _detail(row, endpoint, replay_id))


def _detail(row: Row, endpoint: str, replay_id: str | None = None) -> str:
    metadata = {
        "delivery_id": row.delivery_id,
        "endpoint": endpoint,
        "timestamp": row.timestamp,
        "received_at": iso(row.received_at),
        "idempotency_key": idempotency_key(endpoint, row.delivery_id, replay_id),
    } | ({"replay_id": replay_id} if replay_id else {})
    # Spliced, since parsing and writing the body again would change numbers and escapes.
    compact = json.dumps(metadata, separators=(",", ":"))
    return f'{{"metadata":{compact},"data":{row.body.decode()}}}'


def subscription_pattern(
    endpoint: str, name: str, events: Sequence[str], where: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Match some of an endpoint's events, and those that are sent to this subscription alone."""
    pattern = _pattern(endpoint, [SOURCE, REPLAY_SOURCE_PREFIX + name])
    if "*" not in events:
        pattern["detail-type"] = [
            {"prefix": event[:-1]} if event.endswith(".*") else event for event in events
        ]
    if where:
        pattern["detail"]["data"] = dict(where)
    return pattern


def selectors_of(pattern: Mapping[str, Any]) -> list[str]:
    """The types and families that a pattern takes. Any other matcher is given as JSON."""
    return [_selector(each) for each in pattern.get("detail-type", ["*"])]


def _selector(matcher: Any) -> str:
    match matcher:
        case str():
            return matcher
        case {"prefix": str(prefix)}:
            return f"{prefix}*"
    return json.dumps(matcher)


def everything_pattern(endpoint: str) -> dict[str, Any]:
    """Match all that an endpoint publishes, replays and probes included."""
    return _pattern(endpoint, [SOURCE, {"prefix": f"{SOURCE}."}])


def _pattern(endpoint: str, sources: list[Any]) -> dict[str, Any]:
    return {"source": sources, "detail": {"metadata": {"endpoint": [endpoint]}}}


def idempotency_key(endpoint: str, delivery_id: str, replay_id: str | None) -> str:
    """Consumers have stored these, so the recipe is fixed, its double encoding included."""
    text = json.dumps(json.dumps([endpoint, delivery_id, replay_id]))
    return hashlib.sha256(text.encode()).hexdigest()


def as_delivered(entry: Entry, *where: str) -> dict[str, Any]:
    event: dict[str, Any] = json.loads(as_delivered_text(entry, *where))
    return event


def as_delivered_text(
    entry: Entry, account: str = "123456789012", region: str = "us-east-1"
) -> str:
    """The event as a rule would deliver it, for where there is no EventBridge to do that."""
    fields = {
        "version": "0",
        "id": str(uuid.uuid4()),
        "source": entry.source,
        "detail-type": entry.detail_type,
        "account": account,
        "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "region": region,
        "resources": [],
    }
    return f'{json.dumps(fields)[:-1]}, "detail": {entry.detail}}}'
