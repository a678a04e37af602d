"""Tracks each session's state, even if events arrive twice or out of order."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import boto3

from votinova_receiver import Event, once

# Votinova's timestamps don't give the order of events. So a session's row only records which events
# have arrived, and the state is derived from that.
FACTS = {
    "session.started": "starts",
    "session.paused": "pauses",
    "session.resumed": "resumes",
    "session.ended": "ends",
}


def state(row: Mapping[str, Any]) -> str:
    def count(fact: str) -> int:
        return len(row.get(fact, {}).get("SS", ()))

    if count("ends"):
        return "ended"
    # Any event shows that the session has started, even if session.started is still on its way.
    return "paused" if count("pauses") > count("resumes") else "live"


@functools.cache
def dynamodb() -> Any:
    return boto3.client("dynamodb")


@once()
def handler(event: Event) -> None:
    if event.type not in FACTS or not event.session_id:
        return
    # Store sets of delivery ids instead of counters, so that a replayed event isn't counted twice.
    row = dynamodb().update_item(
        TableName=os.environ["SESSIONS_TABLE"],
        Key={"session_id": {"S": event.session_id}},
        UpdateExpression="ADD #fact :delivery",
        ExpressionAttributeNames={"#fact": FACTS[event.type]},
        ExpressionAttributeValues={":delivery": {"SS": [event.delivery_id]}},
        ReturnValues="ALL_NEW",
    )["Attributes"]
    print(f"session {event.session_id!a} is {state(row)}")
