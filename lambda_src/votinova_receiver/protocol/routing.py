"""Reads from a verified body the two fields that route and index it."""

import json
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

MAX_DEPTH = 100
MAX_TYPE_LENGTH = 128  # EventBridge's limit for a detail-type
MAX_SESSION_ID_LENGTH = 256  # at four bytes a character, still a valid index key

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_BRACKET = re.compile(r"[][{}]")
# JSON can escape half a surrogate pair, which no AWS service can store.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Route(NamedTuple):
    event_type: str | None = None  # None: the body is unroutable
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
        # No number is used here, and int() would refuse a valid one of over 4,300 digits.
        data = json.loads(text, parse_int=float, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) and not _too_deep(text) else None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _too_deep(text: str) -> bool:
    # The text is what gets published; the parsed value can hide depth behind a repeated key.
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    brackets = _BRACKET.findall(_STRING.sub("", text))
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets)) > MAX_DEPTH


def _text(value: object, longest: int) -> str | None:
    if isinstance(value, str) and 0 < len(value) <= longest and not _SURROGATE.search(value):
        return value
    return None
