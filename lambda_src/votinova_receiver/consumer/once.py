"""Makes a consumer act once on each event, however many copies reach it."""

import functools
import json
import os
import traceback
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Any

from ..errors import VotinovaError
from .action import Action
from .event import Event
from .guard import Guard

Handler = Callable[[Any, Any], None]


class EventOutcome(StrEnum):
    DONE = "done"
    REPEAT = "repeat"
    TOO_OLD = "too_old"
    FAILED = "failed"


def once(
    *,
    max_age: timedelta | None = None,
    subscription: str | None = None,
    table: str | None = None,
    client: Any = None,
) -> Callable[[Callable[..., object]], Handler]:
    """Turn a function of an `Event` into a Lambda handler for EventBridge, SQS or SNS.

    The function completes once for each subscription, endpoint, delivery id and replay id. If it
    raises, the next copy or retry runs it again. Events older than `max_age` are dropped.
    `subscription` and `table` default to what `subscribe(consumer_api=True)` puts in the
    environment; `client` is a DynamoDB client. The bare function stays at `handler.__wrapped__`.
    """

    def decorate(function: Callable[..., object]) -> Handler:
        guard = Guard(Action(function), subscription, table, client)
        if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
            guard.set_up()

        @functools.wraps(function)
        def handler(payload: Any, context: Any) -> None:
            _handle(guard, max_age, payload, context)

        return handler

    return decorate


def _handle(guard: Guard, max_age: timedelta | None, payload: Any, context: Any) -> None:
    failures: list[BaseException] = []
    stopped_groups = set()
    for record in _records(payload):
        event, group, failure = None, _message_group(record), None
        try:
            event = Event.parse(record)
            if group and group in stopped_groups:
                raise VotinovaError("Not run, since an earlier message of its group failed.")
            if max_age is not None and event.age > max_age:
                outcome = EventOutcome.TOO_OLD
            else:
                outcome = EventOutcome.DONE if guard.run(event, context) else EventOutcome.REPEAT
        except (Exception, SystemExit) as error:
            outcome, failure = EventOutcome.FAILED, error
            failures.append(error)
            stopped_groups.add(group)
        _log(guard.title, event, outcome, failure, context)
    # Listing the failed records instead would lose them, unless the event source mapping happens
    # to read such lists. The whole batch comes back, and what is done is skipped.
    if failures:
        raise failures[0]


def _records(payload: Any) -> list[Any]:
    records = payload.get("Records") if isinstance(payload, Mapping) else payload
    return records if isinstance(records, list) else [payload]


def _message_group(record: Any) -> str | None:
    match record:
        case {"attributes": {"MessageGroupId": str(group)}}:
            return group
    return None


def _log(
    subscription: str | None,
    event: Event | None,
    outcome: EventOutcome,
    failure: BaseException | None,
    context: Any,
) -> None:
    line = {
        "level": {EventOutcome.FAILED: "ERROR", EventOutcome.TOO_OLD: "WARNING"}.get(
            outcome, "INFO"
        ),
        "message": "event",
        "outcome": outcome,
        "subscription": subscription,
        "request_id": getattr(context, "aws_request_id", None),
    }
    if event:
        line |= {
            "endpoint": event.endpoint,
            "delivery_id": event.delivery_id,
            "replay_id": event.replay_id,
            "event_type": event.type,
            "session_id": event.session_id,
        }
    if failure:
        line["error"] = f"{type(failure).__name__}: {failure}"
        line["traceback"] = "".join(traceback.format_exception(failure))
    # Printed, since the function's own logging settings must not hide it or wrap it.
    known = {name: value for name, value in line.items() if value is not None}
    print(json.dumps(known, default=str), flush=True)
