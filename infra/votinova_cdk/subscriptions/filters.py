"""Validates a subscription's filters: its event types, and its `where` pattern on the body."""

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

# Matches EventBridge's own fields, such as `detail-type`. They are a mistake in `where`, which
# filters only the webhook's body.
_ENVELOPE = re.compile(
    r"detail-type|(detail|data)\.(data|metadata|event|session_id)|metadata\.(delivery_id|endpoint)"
)
_LIKE_OPERATORS = (*matching.OPERATORS, "startswith", "endswith", "<", "<=", "=", ">", ">=")
_ANYTHING = {"exists": True}
PATTERN_QUOTA = 2048  # characters


def check_events(known: Sequence[str], new: Sequence[str]) -> list[str]:
    """Validate a subscription's event types, and return them as one list.

    `known` is the user's `events=`, whose entries must be types or wildcards that this package
    knows. `new` is the user's `new_events=`, for types that Votinova added after this package was
    released.
    """
    are_lists = all(
        isinstance(names, Collection) and not isinstance(names, str) for names in (known, new)
    )
    require(
        are_lists and (known or new),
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
    """Refuse a `where` pattern that EventBridge would reject, or that could never match."""
    where = _without_tokens(where)
    for path, place, value in _parts(where, "", "where"):
        _refuse_what_never_matches(path, place, value)
    pattern = _parse(where, "where")
    if any(name.endswith(("*", "}")) and name not in SELECTORS for name in selectors):
        # The rest of this function needs a list of the subscribed event types. We can't make that
        # list for "*", for a wildcard that we don't know, such as "new.*", or for a CDK token.
        return
    # If where['event'] accepts none of the subscribed event types, the rule can never match.
    types = [event_type for event_type in CATALOGUE if selects(selectors, event_type)]
    # A wildcard such as "session.*" also covers types that Votinova adds later. Represent those
    # with a made-up type, such as "session.unknown".
    types += [selector.replace("*", "unknown") for selector in selectors]
    for tests in pattern.alternatives:
        require(
            ".event" not in tests or any(map(tests[".event"], types)),
            f"where['event'] matches none of the subscription's event types, {list(selectors)}. "
            "Remove 'event' from where=. Choose types with events=[...] or new_events=[...].",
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
        f"{place} is a field of the EventBridge event. where= filters on the body alone, as in "
        'where={"session_id": ["abc"]}. To choose event types, use events=[...].',
    )
    require(
        not any(type(leaf) is int and abs(leaf) > 2**53 for leaf in _values(value)),
        f"{place} has a number that CDK would round. Use numbers from -2**53 to 2**53.",
    )
    if field and last.replace("_", "-") in _LIKE_OPERATORS and place.endswith(f"[{last!r}]"):
        has_one_item = isinstance(value, list | tuple) and len(value) == 1
        meant = {field: [{last: value[0] if has_one_item else value}]}
        raise ConfigurationError(
            f"{place} would look for a field called {last}. An operator goes inside the list: "
            f"{meant!r}. For a field that really has that name, write '{field}.{last}'."
        )


def _parts(fields: object, path: str, place: str) -> Iterator[tuple[str, str, Any]]:
    """Yield (dotted path, name for error messages, value) for each field, at every depth."""
    if not isinstance(fields, Mapping):
        return
    for name, value in fields.items():
        inner = f"{place}[{name!r}]"
        if name == "$or" and isinstance(value, list | tuple):
            for position, element in enumerate(value):
                yield from _parts(element, path, f"{inner}[{position}]")
        else:
            yield f"{path}.{name}", inner, value
            yield from _parts(value, f"{path}.{name}", inner)


def _without_tokens(value: Any) -> Any:
    """Return the pattern with each CDK token replaced by a matcher that accepts any value.

    A token's value is unknown until deploy, so it can't be checked at synth.
    """
    if isinstance(value, list | tuple):
        return [_ANYTHING if _is_open(matcher) else _without_tokens(matcher) for matcher in value]
    if isinstance(value, Mapping) and not value.keys() & set(matching.OPERATORS):
        return {
            name: [_ANYTHING] if _is_intrinsic(inner) else _without_tokens(inner)
            for name, inner in value.items()
        }
    return value


def _is_open(matcher: Any) -> bool:
    """Return whether the matcher is a CDK token, or an operator whose operand holds a token."""
    if (
        isinstance(matcher, Mapping)
        and len(matcher) == 1
        and set(matcher) <= set(matching.OPERATORS)
    ):
        return any(map(_is_token, _values(matcher)))
    return _is_token(matcher)


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple) and not _is_intrinsic(value):
        children = value.values() if isinstance(value, Mapping) else value
        for child in children:
            yield from _values(child)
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
    """Checks a rule's event pattern at synth, because the app can extend it after `subscribe`."""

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
                f"The rule's pattern has {len(text):,} characters. The deploy will fail, unless "
                f"you have raised EventBridge's quota from the default of {PATTERN_QUOTA:,}. "
                "Shorten where=, or split it over several subscriptions.",
            )
        # CloudFormation refuses a null in a template. If the pattern contains one, write the whole
        # pattern as a JSON string, which hides the null from CloudFormation.
        if _has_null(pattern):
            node.add_property_override("EventPattern", stack.to_json_string(node.event_pattern))


def _has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return any(_has_null(child) for child in children)
    return value is None
