"""Checks what a subscription asks for: its event types, and its pattern on the body."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jsii
from aws_cdk import Annotations, IAspect, Stack, Token
from aws_cdk import aws_events as events
from constructs import IConstruct

from votinova_receiver.bus import matching
from votinova_receiver.bus.envelope import SOURCE, selectors_of
from votinova_receiver.errors import BadPattern
from votinova_receiver.protocol.contract import CATALOGUE, SELECTORS, nearest, selects

from ..validation import ConfigurationError, require, require_text

# Paths of the whole event, which someone who knows EventBridge may well start from.
_ENVELOPE = re.compile(
    r"detail-type|(detail|data)\.(data|metadata|event|session_id)|metadata\.(delivery_id|endpoint)"
)
_LIKE_OPERATORS = (*matching.OPERATORS, "startswith", "endswith", "<", "<=", "=", ">", ">=")
_ANYTHING = {"exists": True}
PATTERN_QUOTA = 2048  # characters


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
    where = _without_tokens(where)
    for path, place, value in _parts(where, "", "where"):
        _refuse_what_never_matches(path, place, value)
    pattern = _parse(where, "where")
    if any(each.endswith(("*", "}")) and each not in SELECTORS for each in selectors):
        return  # a new family or a custom matcher can hold any type
    # A family also stands for the types that Votinova may add to it.
    types = [each for each in CATALOGUE if selects(selectors, each)]
    types += [each.replace("*", "unknown") for each in selectors]
    for tests in pattern.alternatives:
        require(
            ".event" not in tests or any(map(tests[".event"], types)),
            f"where['event'] matches none of the types that {list(selectors)} takes. Choose types "
            'with events=[...] alone, as in events=["report.ready"], or with new_events=[...].',
        )


def _parse(pattern: object, name: str) -> matching.Pattern:
    try:
        return matching.parse(pattern, name)
    except BadPattern as error:
        raise ConfigurationError(str(error)) from None


def _refuse_what_never_matches(path: str, place: str, value: Any) -> None:
    field, _, last = path.removeprefix(".").rpartition(".")
    require(
        not _ENVELOPE.fullmatch(path[1:]) and (path, value) != (".source", [SOURCE]),
        f"{place} is part of the whole event, and where is a pattern on the body alone. Write "
        'where={"session_id": ["abc"]}, and choose types with events=[...].',
    )
    require(
        not any(type(each) is int and abs(each) > 2**53 for each in _values(value)),
        f"{place} has a number that CDK would round.",
    )
    if field and last.replace("_", "-") in _LIKE_OPERATORS and place.endswith(f"[{last!r}]"):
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
            for position, element in enumerate(value):
                yield from _parts(element, path, f"{inner}[{position}]")
        else:
            yield f"{path}.{name}", inner, value
            yield from _parts(value, f"{path}.{name}", inner)


def _without_tokens(value: Any) -> Any:
    """Only the deploy knows a token's value, so a matcher for any value takes its place."""
    if isinstance(value, list | tuple):
        return [_ANYTHING if _is_open(each) else _without_tokens(each) for each in value]
    if isinstance(value, Mapping) and not value.keys() & set(matching.OPERATORS):
        return {
            name: [_ANYTHING] if _is_intrinsic(inner) else _without_tokens(inner)
            for name, inner in value.items()
        }
    return value


def _is_open(matcher: Any) -> bool:
    """Whether it is a token, or a known operator on one."""
    if isinstance(matcher, Mapping) and len(matcher) == 1 and {*matcher} <= {*matching.OPERATORS}:
        return any(map(_is_token, _values(matcher)))
    return _is_token(matcher)


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple) and not _is_intrinsic(value):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _values(inner)
    else:
        yield value


def _is_token(value: Any) -> bool:
    if isinstance(value, str | float):
        return Token.is_unresolved(value) or Token.is_unresolved([value])
    return _is_intrinsic(value)


def _is_intrinsic(value: Any) -> bool:
    return isinstance(value, Mapping) and (
        isinstance(value.get("Ref"), str) or any(str(name).startswith("Fn::") for name in value)
    )


@jsii.implements(IAspect)
class FinalPattern:
    """Checks a rule's pattern at synth, since the app may add to it after it subscribes."""

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, events.CfnRule):
            return
        stack = Stack.of(node)
        pattern = stack.resolve(node.event_pattern)
        text = json.dumps(pattern, separators=(",", ":"), ensure_ascii=False)
        _parse(_without_tokens(pattern), f"The pattern of {node.node.path}")
        if where := pattern["detail"].get("data"):
            check_where(where, selectors_of(pattern))
        if len(text) > PATTERN_QUOTA:
            Annotations.of(node).add_warning_v2(
                "votinova:longPattern",
                f"The rule's pattern has {len(text):,} characters. The deploy fails unless your "
                f"quota is above the default of {PATTERN_QUOTA:,}. Shorten where=, or split it "
                "over several subscriptions.",
            )
        if _has_null(pattern):  # CloudFormation refuses one in a template, but not in a string
            node.add_property_override("EventPattern", stack.to_json_string(node.event_pattern))


def _has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None
