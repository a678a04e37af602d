"""Finds the event in a dead letter, as text: parsing and writing it would change its numbers."""

import json
import re
from typing import Any

from votinova_receiver.consumer.event import WRAPPERS

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:]*")


def detail_of(letter: str) -> tuple[Any, str]:
    """Return the event, and the text of its detail. Raise ValueError if there isn't just one."""
    content = json.loads(letter)
    if isinstance(content, str):
        return detail_of(content)
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    parts = _parts(letter)
    fields = dict(zip(map(json.loads, parts[::2]), parts[1::2], strict=True))
    if isinstance(content.get("Records"), list):
        if len(records := _parts(fields["Records"])) != 1:
            raise ValueError(f"it is a batch of {len(records)}")
        return detail_of(records[0])
    for wrapper in WRAPPERS:
        if wrapper in fields:
            return detail_of(fields[wrapper])
    if content.get("detail-type") == "Encrypted Events":
        raise ValueError("EventBridge couldn't decrypt it, so use `replay`")
    if "detail" not in fields:
        raise ValueError("it has no detail")
    # A wrapper's escapes can leave half a surrogate pair, which JSON spells the same way.
    return content, fields["detail"].encode(errors="backslashreplace").decode()


def _parts(text: str) -> list[str]:
    """The elements of a valid JSON array, or the names and values of an object in turn."""
    inside, start, parts = text.strip()[1:-1], 0, []
    while (start := _skip(inside, start)) < len(inside):
        _, end = _DECODER.raw_decode(inside, start)
        parts.append(inside[start:end])
        start = end
    return parts


def _skip(text: str, start: int) -> int:
    punctuation = _PUNCTUATION.match(text, start)
    return punctuation.end() if punctuation else start
