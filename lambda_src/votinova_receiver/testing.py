"""Makes events for consumers' unit tests."""

import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from .bus import envelope
from .ledger.rows import Row, delivery_key, millis


def make_event(
    event_type: str,
    *,
    delivery_id: str | None = None,
    endpoint: str = "test",
    received_at: datetime | None = None,
    replay_id: str | None = None,
    **data: Any,
) -> dict[str, Any]:
    """Make an EventBridge event as a rule delivers it. Other keywords become fields of the body."""
    at = (received_at or datetime.now(UTC)).timestamp()
    row = Row(
        delivery_key(delivery_id or f"test-{uuid.uuid4()}"),
        event_type=event_type,
        timestamp=int(at),
        received_at=millis(at),
        body=json.dumps({"event": event_type} | data).encode(),
    )
    if replay_id:
        return as_delivered(envelope.aimed_entry(row, endpoint, "test", replay_id))
    return as_delivered(envelope.entry(row, endpoint))


def make_sqs_batch(*events: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap events as Lambda hands them over from a queue."""
    records = [
        {"eventSource": "aws:sqs", "messageId": str(uuid.uuid4()), "body": json.dumps(event)}
        for event in events
    ]
    return {"Records": records}


def as_delivered(entry: envelope.Entry, *where: str) -> dict[str, Any]:
    event: dict[str, Any] = json.loads(as_delivered_text(entry, *where))
    return event


def as_delivered_text(
    entry: envelope.Entry, account: str = "123456789012", region: str = "us-east-1"
) -> str:
    """Add the fields that EventBridge adds, and leave the detail as it is."""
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
