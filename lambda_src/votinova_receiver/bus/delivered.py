"""An entry as a rule would deliver it, for where there is no EventBridge to do that."""

import json
import uuid
from datetime import UTC, datetime
from typing import Any

from .envelope import Entry


def as_delivered(entry: Entry, *where: str) -> dict[str, Any]:
    event: dict[str, Any] = json.loads(as_delivered_text(entry, *where))
    return event


def as_delivered_text(
    entry: Entry, account: str = "123456789012", region: str = "us-east-1"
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
