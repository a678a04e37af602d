"""Checks whether an EventBridge pattern is valid, and which events it matches.

The logic follows event-ruler, EventBridge's open-source engine. It runs locally, because AWS's
TestEventPattern would cost one call for each event.

The construct uses this module to reject a bad pattern before a deploy. The command line uses it
before sending an event, because PutEvents reports success even if no rule matches.
"""

import glob
import ipaddress
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import pairwise
from operator import eq, ge, gt, le, lt
from typing import Any, NamedTuple

from ..errors import BadPattern
from ..protocol.contract import nearest

Test = Callable[[Any], bool]
# A Slot says which list items lead to a value in an event. For the value at a[2].x, the Slot holds
# one tuple: (the path of `a`, the id() of `a`, 2).
Slot = frozenset[tuple[str, int, int]]
Leaves = Mapping[str, list[tuple[Any, Slot]]]  # an event's scalar values, by their dotted paths

OPERATORS = (
    *("anything-but", "cidr", "equals-ignore-case", "exactly", "exists"),
    *("numeric", "prefix", "suffix", "wildcard"),
)
MOST_ALTERNATIVES = 1000
_SIGNS = {"<": lt, "<=": le, "=": eq, ">": gt, ">=": ge}
_RESERVED_IN_OR = (
    *OPERATORS,
    *_SIGNS,
    *("regex", "not-wildcard", "not-equals-ignore-case", "in-date-range"),
    *("date-after", "date-on-or-after", "date-before", "date-on-or-before"),
    *("ip-address-in-range", "ip-address-not-in-range"),
)
_ABSENT = object()  # the value that a test receives when the event lacks the field


class Pattern(NamedTuple):
    """A parsed pattern, expanded into alternatives that contain no `$or`.

    For example, `A and (B or C)` becomes two alternatives: `A and B`, and `A and C`. A pattern
    without `$or` has one alternative. An event matches the pattern if it matches any alternative.
    """

    alternatives: list[dict[str, Test]]  # each maps a field's dotted path to its test

    def accepts(self, leaves: Leaves) -> bool:
        return any(_passes(tests, leaves) for tests in self.alternatives)


def leaves_of(event: Mapping[str, Any]) -> Leaves:
    """Map each dotted path in an event to the scalar values at that path."""
    leaves = defaultdict(list)
    for path, value, slot in _leaves(event, "", frozenset()):
        leaves[path].append((value, slot))
    return leaves


def parse(pattern: object, name: str = "pattern") -> Pattern:
    """Parse a pattern. Raise `BadPattern` if EventBridge would refuse the pattern."""
    return Pattern(_add_fields([{}], pattern, "", name, in_or=False))


def matches(pattern: Mapping[str, Any], event: Mapping[str, Any]) -> bool:
    return parse(pattern).accepts(leaves_of(event))


def _leaves(value: Any, path: str, slot: Slot) -> Iterator[tuple[str, Any, Slot]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}", slot)
    elif isinstance(value, list):
        for position, inner in enumerate(value):
            yield from _leaves(inner, path, slot | {(path, id(value), position)})
    else:
        yield path, value, slot


def _passes(tests: dict[str, Test], leaves: Leaves) -> bool:
    """Return whether an event's values pass all the tests.

    Tests on a list of objects must all pass on the same object. For example, `a.x = 1` and
    `a.y = 2` together don't match {"a": [{"x": 1}, {"y": 2}]}.
    """
    # Each candidate is one choice of list items, such as a[0], that has passed every test so far.
    candidates: set[Slot] = {frozenset()}
    # Test the fields in order of name, as EventBridge does. The order can change the result,
    # because `"exists": false` looks only at the list items that earlier tests have chosen.
    for path, test in sorted(tests.items()):
        # To keep the set small, forget the choices in lists that don't contain this field. The
        # fields are sorted by path, so no later field is in those lists either.
        candidates = {_lists_around(path, candidate) for candidate in candidates}
        candidates = _candidates_that_pass(candidates, test, leaves[path])
    return bool(candidates)


def _lists_around(path: str, slot: Slot) -> Slot:
    return frozenset(
        (list_path, list_id, position)
        for list_path, list_id, position in slot
        if path.startswith(list_path)
    )


def _candidates_that_pass(
    candidates: set[Slot], test: Test, values: list[tuple[Any, Slot]]
) -> set[Slot]:
    """Return the candidates that pass `test`, each extended by the list items that passed.

    For example, if the value at a[1].x passes, later tests inside `a` must also use a[1].
    """
    passing_slots = [slot for value, slot in values if test(value)]
    remaining: set[Slot] = set()
    for candidate in candidates:
        if test(_ABSENT) and not any(_agree(candidate, slot) for _, slot in values):
            remaining.add(candidate)
        remaining.update(candidate | slot for slot in passing_slots if _agree(candidate, slot))
    return remaining


def _agree(one: Slot, other: Slot) -> bool:
    """Return whether two positions in an event use the same index in every list that they share.

    For example, a[0].x agrees with a[0].y and with b[1].x, but not with a[1].y.
    """
    both = one | other
    return len({list_id for _, list_id, _ in both}) == len(both)


def _add_fields(
    alternatives: list[dict[str, Test]], fields: object, path: str, where: str, in_or: bool
) -> list[dict[str, Test]]:
    """Parse one JSON object of a pattern, and add its tests to each `$or` alternative."""
    if not isinstance(fields, Mapping) or not fields:
        raise _must(where, 'be a pattern, such as {"session_id": ["abc"]}')
    for name, wanted in fields.items():
        inner = f"{where}[{name!r}]"
        if not isinstance(name, str) or (in_or and name in _RESERVED_IN_OR):
            raise _must(
                inner,
                "have a string as its key. Inside $or, the key also can't be the name of an "
                "operator, such as 'prefix', 'exists' or 'numeric'",
            )
        if name == "$or":
            if not isinstance(wanted, list | tuple) or len(wanted) < 2:
                raise _must(inner, "be a list of at least two patterns")
            before = alternatives
            alternatives = []
            for position, alternative in enumerate(wanted):
                alternatives += _add_fields(before, alternative, path, f"{inner}[{position}]", True)
            if len(alternatives) > MOST_ALTERNATIVES:
                raise _must(inner, f"have at most {MOST_ALTERNATIVES:,} combinations of branches")
        elif isinstance(wanted, Mapping):
            alternatives = _add_fields(alternatives, wanted, f"{path}.{name}", inner, in_or)
        else:
            # If the pattern names a field twice, only the later test counts, as in EventBridge.
            test = _one_of(wanted, inner)
            alternatives = [tests | {f"{path}.{name}": test} for tests in alternatives]
    return alternatives


def _one_of(wanted: object, where: str) -> Test:
    if not isinstance(wanted, list | tuple) or not wanted:
        example = "abc" if wanted in ([], ()) else wanted
        raise _must(where, f"be a list of the values to match, such as [{example!r}]")
    tests = [_matcher(matcher, f"{where}[{position}]") for position, matcher in enumerate(wanted)]
    return lambda value: any(test(value) for test in tests)


def _matcher(matcher: object, where: str) -> Test:
    if isinstance(matcher, str | bool | None) or _is_number(matcher):
        return lambda value: value == matcher and _is_number(value) == _is_number(matcher)
    if not isinstance(matcher, Mapping) or len(matcher) != 1:
        raise _must(where, 'be a string, number, bool, None or one operator: {"prefix": "a"}')
    [(kind, argument)] = matcher.items()
    if kind not in OPERATORS:
        hint = nearest(str(kind).replace("starts", "prefix").replace("ends", "suffix"), OPERATORS)
        raise BadPattern(f"{where} has the unknown operator {kind!r}. Did you mean {hint!r}?")
    return _operator(kind, argument, f"{where}[{kind!r}]")


def _operator(kind: str, argument: Any, where: str) -> Test:
    """Return the test for one operator, such as {"prefix": "a"}."""
    match kind, argument:
        case "exists", bool():
            return lambda value: (value is not _ABSENT) == argument
        case "exists", _:
            raise _must(where, "be True or False")
        case "numeric", _:
            return _numeric(argument, where)
        case "anything-but", _:
            excluded = _one_of(_exclusions(argument, where), where)
            return lambda value: value is not _ABSENT and not excluded(value)
        case "prefix" | "suffix", {"equals-ignore-case": str(text)} if len(argument) == 1:
            test = _text(kind, text.lower(), where)
            return lambda value: isinstance(value, str) and test(value.lower())
        case _, str():
            test = _text(kind, argument, where)
            return lambda value: isinstance(value, str) and test(value)
    raise _must(where, "be one string")


def _text(kind: str, argument: str, where: str) -> Test:
    if kind == "cidr":
        return _cidr(argument, where)
    if kind == "wildcard":
        parts = re.findall(r"(?s)\\[*\\]|.", argument)
        if "\\" in parts or ("*", "*") in pairwise(parts):
            raise _must(
                where,
                "not contain **. A backslash is allowed only before * or another backslash",
            )
        shell = "".join(part if part == "*" else glob.escape(part[-1]) for part in parts)
        return lambda text: fnmatchcase(text, shell)
    tests: dict[str, Test] = {
        "exactly": lambda text: text == argument,
        "prefix": lambda text: text.startswith(argument),
        "suffix": lambda text: text.endswith(argument),
        "equals-ignore-case": lambda text: text.lower() == argument.lower(),
    }
    return tests[kind]


def _cidr(argument: str, where: str) -> Test:
    try:
        network = ipaddress.ip_network(argument, strict=False)
    except ValueError:
        network = None
    if not network or network.num_addresses == 1 or not argument.partition("/")[2].isdigit():
        raise _must(where, "be a range of more than one address, such as '10.0.0.0/24'")

    def test(text: str) -> bool:
        try:
            return ipaddress.ip_address(text) in network
        except ValueError:
            return False

    return test


def _numeric(argument: Any, where: str) -> Test:
    match argument:
        case [str(sign), bound] if sign in _SIGNS and _is_number(bound):
            return lambda value: _is_number(value) and _SIGNS[sign](value, bound)
        case [">" | ">=" as above, low, "<" | "<=" as below, high] if (
            _is_number(low) and _is_number(high) and low < high
        ):
            return lambda value: (
                _is_number(value) and _SIGNS[above](value, low) and _SIGNS[below](value, high)
            )
    raise _must(
        where, "be a comparison such as ['=', 5], or a low-to-high range such as ['>', 0, '<=', 5]"
    )


def _exclusions(argument: Any, where: str) -> list[Any]:
    """Return the values or operators that an `anything-but` excludes."""
    kind = None
    if isinstance(argument, Mapping) and len(argument) == 1:
        [(kind, argument)] = argument.items()
    values = list(argument) if isinstance(argument, list | tuple) else [argument]
    all_text = all(isinstance(value, str) for value in values)
    if values and kind is None and (all_text or all(map(_is_number, values))):
        return values
    may_be_empty = kind in ("equals-ignore-case", "wildcard")
    if values and all_text and (may_be_empty or (kind in ("prefix", "suffix") and all(values))):
        return [{kind: value} for value in values]
    raise _must(
        where,
        "be a string, a number, a list of strings, a list of numbers, or an operator such as "
        '{"prefix": "a"}. The operators allowed here are prefix, suffix, wildcard and '
        "equals-ignore-case",
    )


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _must(where: str, rule: str) -> BadPattern:
    return BadPattern(f"{where} must {rule}.")
