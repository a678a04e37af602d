"""The one value on which a consumer deduplicates."""

import hashlib
import json

HEADER = "Idempotency-Key"
JSON_PATH = "$.detail.metadata.idempotency_key"


def idempotency_key(endpoint: str, delivery_id: str, replay_id: str | None) -> str:
    """Consumers have stored these, so the recipe is fixed, its double encoding included."""
    text = json.dumps(json.dumps([endpoint, delivery_id, replay_id]))
    return hashlib.sha256(text.encode()).hexdigest()
