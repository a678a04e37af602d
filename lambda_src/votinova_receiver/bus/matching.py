"""Whether a rule's pattern matches an event, worked out as EventBridge does.

The bus drops what no rule matches and reports success, so a command has to know before it sends.
TestEventPattern would take a call for each row.
"""

import ipaddress
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import VotinovaError

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
}


def matches(pattern: Mapping[str, Any], event: Mapping[str, Any]) -> bool:
    leaves: dict[str, list[Any]] = {}
    for path, value in _leaves(event, ""):
        leaves.setdefault(path, []).append(value)
    return _all_fields_fit(pattern, leaves, "")


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """EventBridge flattens an event: a path has one value for each element of its arrays."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path)
    else:
        yield path, value


def _all_fields_fit(pattern: Mapping[str, Any], leaves: dict[str, list[Any]], path: str) -> bool:
    def fits(name: str, wanted: Any) -> bool:
        if name == "$or":
            return any(_all_fields_fit(each, leaves, path) for each in wanted)
        if isinstance(wanted, Mapping):
            return _all_fields_fit(wanted, leaves, f"{path}.{name}")
        values = leaves.get(f"{path}.{name}", [])
        return any(
            matcher["exists"] == bool(values)
            if isinstance(matcher, Mapping) and "exists" in matcher
            else any(_fits(matcher, value) for value in values)
            for matcher in wanted
        )

    return all(fits(name, wanted) for name, wanted in pattern.items())


def _fits(matcher: Any, value: Any) -> bool:
    if isinstance(matcher, list):
        return any(_fits(each, value) for each in matcher)
    if not isinstance(matcher, Mapping):
        return bool(matcher == value) and isinstance(matcher, bool) == isinstance(value, bool)
    [(kind, argument)] = matcher.items()
    if kind == "anything-but":
        return not _fits(argument, value)
    if kind == "numeric":
        bounds = zip(argument[::2], argument[1::2], strict=True)
        is_number = type(value) in (int, float)
        return is_number and all(_COMPARISONS[sign](value, bound) for sign, bound in bounds)
    arguments = argument if isinstance(argument, list) else [argument]
    return isinstance(value, str) and any(_text_fits(kind, each, value) for each in arguments)


def _text_fits(kind: str, argument: Any, text: str) -> bool:
    if isinstance(argument, Mapping):
        argument, text = argument["equals-ignore-case"].lower(), text.lower()
    match kind:
        case "prefix":
            return text.startswith(argument)
        case "suffix":
            return text.endswith(argument)
        case "equals-ignore-case":
            return bool(text.lower() == argument.lower())
        case "wildcard":
            parts = re.findall(r"(?s)\\.|.", argument)
            regex = "".join(".*" if part == "*" else re.escape(part[-1]) for part in parts)
            return bool(re.fullmatch(regex, text, re.DOTALL))
        case "cidr":
            try:
                return ipaddress.ip_address(text) in ipaddress.ip_network(argument, strict=False)
            except ValueError:
                return False
    raise VotinovaError(f"The rule's pattern uses {kind!r}, which this version can't work out.")
