"""The rule patterns that match a receiver's events."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from .envelope import REPLAY_SOURCE_PREFIX, SOURCE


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
