"""Reads the event type and the session id from a delivery's verified body."""

import json
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

MAX_DEPTH = 100
MAX_TYPE_LENGTH = 128  # EventBridge's limit for a detail-type
MAX_SESSION_ID_LENGTH = 256  # fits a DynamoDB index key, even at four bytes a character

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_BRACKET = re.compile(r"[][{}]")
# A JSON string can hold half of a Unicode surrogate pair. That isn't valid UTF-8, so AWS services
# can't store it.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Route(NamedTuple):
    event_type: str | None = None  # None if the body has no usable event type
    session_id: str | None = None


def route(body: bytes) -> Route:
    if (data := _parse(body)) is None:
        return Route()
    return Route(_text(data.get("event"), MAX_TYPE_LENGTH), usable_session_id(data))


def usable_session_id(data: Mapping[str, object]) -> str | None:
    return _text(data.get("session_id"), MAX_SESSION_ID_LENGTH)


def is_json_object(body: bytes) -> bool:
    return _parse(body) is not None


def _parse(body: bytes) -> dict[str, object] | None:
    try:
        text = body.decode()
        # Parse integers as floats, because int() refuses a valid number of over 4,300 digits. The
        # numbers' values aren't used here.
        data = json.loads(text, parse_int=float, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) and not _too_deep(text) else None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _too_deep(text: str) -> bool:
    # Measure nesting in the raw text, which is what gets published. The parsed JSON could look
    # shallower, because the parser keeps only the last value of a repeated key.
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    brackets = _BRACKET.findall(_STRING.sub("", text))
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
    return max(depths) > MAX_DEPTH


def _text(value: object, longest: int) -> str | None:
    if isinstance(value, str) and 0 < len(value) <= longest and not _SURROGATE.search(value):
        return value
    return None
