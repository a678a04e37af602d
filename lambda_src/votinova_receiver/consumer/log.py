"""Writes one JSON line to a consumer's log for each event."""

import json
import time
import traceback
from collections.abc import Mapping
from typing import Any, Literal

from ..times import iso, millis
from . import sandbox
from .event import Event

LogOutcome = Literal["done", "repeat", "too_old", "failed", "waiting", "ignored", "no_session"]


def log_event(
    subscription: str | None,
    event: Event | None,
    outcome: LogOutcome,
    failure: BaseException | None,
    context: Any,
) -> None:
    line = {
        "level": {"failed": "ERROR", "no_session": "ERROR", "too_old": "WARN"}.get(outcome, "INFO"),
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
    _write(line)


def log_trouble(what: str, error: Exception) -> None:
    """Log a warning about a failure in the `@once()` decorator, not in the user's function."""
    line = {
        "level": "WARN",
        "message": f"once {what}",
        "error": f"{type(error).__name__}: {error}",
    }
    if type(error).__name__ in ("ConnectTimeoutError", "EndpointConnectionError"):
        line["hint"] = "A function in a VPC needs a NAT gateway or an endpoint for DynamoDB."
    _write(line)


def _write(line: Mapping[str, Any]) -> None:
    known = {name: value for name, value in line.items() if value is not None}
    # Without a timestamp, Lambda's JSON logging ignores the line's level and assumes INFO.
    # A function whose log level is WARN would then drop the lines about failures.
    known["timestamp"] = iso(millis(time.time()))
    if sandbox.active and sandbox.active.on_line:
        sandbox.active.on_line(known)
    else:
        # Use print, so that the function's own logging settings can't hide or reformat the line.
        print(json.dumps(known, default=str), flush=True)
