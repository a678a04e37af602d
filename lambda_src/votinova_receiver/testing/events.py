"""Makes events for consumers' unit tests."""

import copy
import json
import random
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ..bus import envelope
from ..bus.delivered import as_delivered
from ..ledger.rows import Row
from ..ledger.schema import delivery_key
from ..times import millis
from .script import session_script


def make_event(
    event_type: str,
    *,
    delivery_id: str | None = None,
    endpoint: str = "test",
    received_at: datetime | None = None,
    replay_id: str | None = None,
    **data: Any,
) -> dict[str, Any]:
    """Make an EventBridge event as a rule delivers it.

    Args:
        event_type: Such as `session.ended`.
        delivery_id: Give two events the same one to make a duplicate. Default: a new one.
        endpoint: The name of the receiver.
        received_at: When it arrived and was signed. Default: now.
        replay_id: Makes it an event of `replay --redo`.
        data: The body's other fields, such as `session_id`.
    """
    at = (received_at or datetime.now(UTC)).timestamp()
    row = Row(
        delivery_key(delivery_id or f"test-{uuid.uuid4()}"),
        event_type=event_type,
        timestamp=int(at),
        received_at=millis(at),
        body=json.dumps({"event": event_type} | data).encode(),
    )
    if replay_id:
        return as_delivered(envelope.entry_for("test", row, endpoint, replay_id))
    return as_delivered(envelope.entry(row, endpoint))


def make_sqs_batch(*events: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap events as Lambda hands them over from a queue.

    Args:
        events: What `make_event` returned.
    """
    records = [
        {"eventSource": "aws:sqs", "messageId": str(uuid.uuid4()), "body": json.dumps(event)}
        for event in events
    ]
    return {"Records": records}


def make_session(
    session_id: str | None = None,
    *,
    questions: int = 3,
    shuffle: bool = False,
    repeat: bool = False,
    seed: int | None = None,
) -> list[dict[str, Any]]:
    """Make the events of a whole session, from the import of its presentation to its report.

    It has every type of event. Fields other than `event` and `session_id` are illustrative.

    Args:
        session_id: Default: a new one.
        questions: How many questions are asked.
        shuffle: Put the events in any order, as the bus may.
        repeat: Give each event two or three copies, as the bus may.
        seed: The same seed gives the same ids and order. Default: others each time.
    """
    rng = random.Random(seed)
    events = []
    for step in session_script(rng, questions, session_id):
        event = make_event(step.event_type, delivery_id=step.delivery_id, **step.data)
        for _ in range(rng.randint(2, 3) if repeat else 1):
            events.append(copy.deepcopy(event) | {"id": str(uuid.uuid4())})
    if shuffle:
        rng.shuffle(events)
    return events
