"""Checks what a subscription asks for: its event types, and its pattern on the body."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from aws_cdk import Token

from votinova_receiver.bus import matching
from votinova_receiver.errors import BadPattern
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_receiver.protocol.event_types import SELECTORS, nearest, selects

from ..validation import ConfigurationError, require, require_text

# Paths of the whole event, which someone who knows EventBridge may well start from.
_ENVELOPE = ("detail-type", "detail.data", "detail.metadata", "data.event", "data.session_id")


def check_events(known: Sequence[str], new: Sequence[str]) -> list[str]:
    require(
        all(isinstance(each, Collection) and not isinstance(each, str) for each in (known, new))
        and (known or new),
        'events must be a list with at least one entry, such as ["session.*"].',
    )
    for name in known:
        require_text("An entry of events", name, r"(?s).*", "a type or family")
        require(
            name in SELECTORS,
            f"Votinova has no event {name!r}. Did you mean {nearest(str(name))!r}? "
            "For a type that is newer than this package, use new_events=[...].",
        )
    for name in new:
        require_text(
            "An entry of new_events", name, r"[^*]{1,128}|[^*]{1,126}\.\*", "a type or family"
        )
    return list(dict.fromkeys([*known, *new]))


def check_where(where: object, selectors: Sequence[str]) -> None:
    """Refuse what EventBridge would, and what it would take and never match."""
    for path, place, value in _parts(where, "", "where"):
        _refuse_what_never_matches(path, place, value)
    try:
        pattern = matching.parse(_without_tokens(where), "where")
    except BadPattern as error:
        raise ConfigurationError(str(error)) from None

    if any(each.endswith("*") and each not in SELECTORS for each in selectors):
        return  # a new family can hold any type
    # A family also stands for the types that Votinova may add to it.
    types = [each for each in CATALOGUE if selects(selectors, each)]
    types += [each.replace("*", "unknown") for each in selectors]
    for tests in pattern.alternatives:
        require(
            ".event" not in tests or any(map(tests[".event"], types)),
            f"where['event'] matches none of the types that {list(selectors)} takes. Choose types "
            'with events=[...] alone, as in events=["report.ready"], or with new_events=[...].',
        )


def _refuse_what_never_matches(path: str, place: str, value: Any) -> None:
    field, _, last = path.removeprefix(".").rpartition(".")
    require(
        path.removeprefix(".") not in _ENVELOPE,
        f"{place} is part of the whole event, and where is a pattern on the body alone. Write "
        'where={"session_id": ["abc"]}, and choose types with events=[...].',
    )
    if field and last in matching.OPERATORS and place.endswith(f"[{last!r}]"):
        one = isinstance(value, list | tuple) and len(value) == 1
        meant = {field: [{last: value[0] if one else value}]}
        raise ConfigurationError(
            f"{place} would look for a field called {last}. An operator goes inside the list: "
            f"{meant!r}. For a field that really has that name, write '{field}.{last}'."
        )


def _parts(fields: object, path: str, place: str) -> Iterator[tuple[str, str, Any]]:
    """Each field's path in the body, its place in the pattern, and what it asks for."""
    for name, value in fields.items() if isinstance(fields, Mapping) else ():
        inner = f"{place}[{name!r}]"
        if name == "$or" and isinstance(value, list | tuple):
            for position, each in enumerate(value):
                yield from _parts(each, path, f"{inner}[{position}]")
        else:
            yield f"{path}.{name}", inner, value
            yield from _parts(value, f"{path}.{name}", inner)


def _without_tokens(value: Any) -> Any:
    """A matcher that only the deploy fills in could be any, so it becomes one that fits all."""
    if isinstance(value, Mapping):
        return {name: _without_tokens(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [{"exists": True} if _has_token(each) else each for each in value]
    return value


def _has_token(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_token, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, str):
        return Token.is_unresolved(value) or Token.is_unresolved([value])
    return type(value) is float and Token.is_unresolved(value)
