"""Builds a delivery's EventBridge event, its idempotency key, and the patterns that match it.

The event's format is described in docs/subscribing.md.
"""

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
        """The entry's size in bytes. EventBridge adds 14 bytes for the event's timestamp."""
        return 14 + sum(len(part.encode()) for part in self)


def entry(row: Row, endpoint: str) -> Entry:
    source = PROBE_SOURCE if row.event_type == PROBE_TYPE else SOURCE
    return Entry(source, row.event_type, _detail(row, endpoint))


def entry_for(subscription: str, row: Row, endpoint: str, replay_id: str | None) -> Entry:
    """Build an event that only one subscription's rule matches.

    A `replay_id` changes the idempotency key, so the consumer handles the delivery again.
    """
    source = REPLAY_SOURCE_PREFIX + subscription
    return Entry(source, row.event_type, _detail(row, endpoint, replay_id))


def _detail(row: Row, endpoint: str, replay_id: str | None = None) -> str:
    metadata = {
        "delivery_id": row.delivery_id,
        "endpoint": endpoint,
        "timestamp": row.timestamp,
        "received_at": iso(row.received_at),
        "idempotency_key": idempotency_key(endpoint, row.delivery_id, replay_id),
    }
    if replay_id:
        metadata["replay_id"] = replay_id
    # Insert the body as text, because parsing and serialising it would change numbers and escapes.
    compact = json.dumps(metadata, separators=(",", ":"))
    return f'{{"metadata":{compact},"data":{row.body.decode()}}}'


def subscription_pattern(
    endpoint: str, name: str, events: Sequence[str], where: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Build the event pattern of a subscription's rule.

    The pattern matches new deliveries, and also replays that are sent to this subscription alone.
    """
    pattern = _pattern(endpoint, [SOURCE, REPLAY_SOURCE_PREFIX + name])
    if "*" not in events:
        pattern["detail-type"] = [
            {"prefix": event[:-1]} if event.endswith(".*") else event for event in events
        ]
    if where:
        pattern["detail"]["data"] = dict(where)
    return pattern


def selectors_of(pattern: Mapping[str, Any]) -> list[str]:
    """Return the event types that a pattern matches, such as `session.ended` or `session.*`.

    Any other kind of condition on `detail-type`, such as `anything-but`, is returned as JSON.
    """
    return [_selector(matcher) for matcher in pattern.get("detail-type", ["*"])]


def _selector(matcher: Any) -> str:
    match matcher:
        case str():
            return matcher
        case {"prefix": str(prefix)}:
            return f"{prefix}*"
    return json.dumps(matcher)


def everything_pattern(endpoint: str) -> dict[str, Any]:
    """Build a pattern that matches all of an endpoint's events, even replays and health checks."""
    return _pattern(endpoint, [SOURCE, {"prefix": f"{SOURCE}."}])


def _pattern(endpoint: str, sources: list[Any]) -> dict[str, Any]:
    return {"source": sources, "detail": {"metadata": {"endpoint": [endpoint]}}}


def idempotency_key(endpoint: str, delivery_id: str, replay_id: str | None) -> str:
    """Return the key by which a consumer recognises duplicates of an event.

    Never change this formula, including the double `json.dumps`. After a change, a duplicate's key
    wouldn't match the key that a consumer has stored, so the consumer would handle the duplicate.
    """
    text = json.dumps(json.dumps([endpoint, delivery_id, replay_id]))
    return hashlib.sha256(text.encode()).hexdigest()


def as_delivered(entry: Entry, *where: str) -> dict[str, Any]:
    event: dict[str, Any] = json.loads(as_delivered_text(entry, *where))
    return event


def as_delivered_text(
    entry: Entry, account: str = "123456789012", region: str = "us-east-1"
) -> str:
    """Return the event's JSON as a rule would deliver it, for use without EventBridge."""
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
