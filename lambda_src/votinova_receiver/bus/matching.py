"""EventBridge's patterns: which ones it takes, and which events they match.

The rules are those of its open-source engine, event-ruler. The synth uses this to refuse a pattern
before the deploy does. The command line uses it because the bus drops what no rule matches and
reports success, and TestEventPattern would take a call for each row.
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
# Where a value stands: for each list around it, the list's path, its address and the position.
Slot = frozenset[tuple[str, int, int]]
Leaves = Mapping[str, list[tuple[Any, Slot]]]  # an event's values, by their paths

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
_ABSENT = object()  # what a test is given for a field that isn't there


class Pattern(NamedTuple):
    """An event matches if it passes every test of one alternative."""

    alternatives: list[dict[str, Test]]  # by the field's path, with dots

    def accepts(self, leaves: Leaves) -> bool:
        return any(_passes(tests, leaves) for tests in self.alternatives)


def leaves_of(event: Mapping[str, Any]) -> Leaves:
    """An event as patterns read it. One result serves any number of them."""
    leaves = defaultdict(list)
    for path, value, slot in _leaves(event, "", frozenset()):
        leaves[path].append((value, slot))
    return leaves


def parse(pattern: object, name: str = "pattern") -> Pattern:
    """Raise `BadPattern`, which names the place, for a pattern that EventBridge refuses."""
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
    """The values that pass must all stand in the same element of any list that they share.

    The engine takes the fields by name, so a field counts as absent from an element only if a field
    with an earlier name has picked that element. Otherwise it must be absent from the whole list.
    """
    chosen: set[Slot] = {frozenset()}
    for path, test in sorted(tests.items()):
        # The fields are sorted, so a list that doesn't hold this one holds no later one either.
        chosen = {frozenset(at for at in each if path.startswith(at[0])) for each in chosen}
        passed = [slot for value, slot in leaves[path] if test(value)]
        without = {
            alternative
            for alternative in chosen
            if test(_ABSENT) and not any(_agree(alternative, slot) for _, slot in leaves[path])
        }
        chosen = without | {each | at for each in chosen for at in passed if _agree(each, at)}
    return bool(chosen)


def _agree(one: Slot, other: Slot) -> bool:
    both = one | other
    return len({address for _, address, _ in both}) == len(both)


def _add_fields(
    alternatives: list[dict[str, Test]], fields: object, path: str, where: str, in_or: bool
) -> list[dict[str, Test]]:
    if not isinstance(fields, Mapping) or not fields:
        raise _must(where, 'be a pattern, such as {"session_id": ["abc"]}')
    for name, wanted in fields.items():
        inner = f"{where}[{name!r}]"
        if not isinstance(name, str) or (in_or and name in _RESERVED_IN_OR):
            raise _must(inner, "be a field's name, which inside $or can't be an operator's")
        if name == "$or":
            if not isinstance(wanted, list | tuple) or len(wanted) < 2:
                raise _must(inner, "be a list of at least two patterns")
            before, alternatives = alternatives, []
            for position, alternative in enumerate(wanted):
                alternatives += _add_fields(before, alternative, path, f"{inner}[{position}]", True)
            if len(alternatives) > MOST_ALTERNATIVES:
                raise _must(inner, f"make at most {MOST_ALTERNATIVES:,} combinations")
        elif isinstance(wanted, Mapping):
            alternatives = _add_fields(alternatives, wanted, f"{path}.{name}", inner, in_or)
        else:  # of two conditions on one field, the engine keeps the last
            test = _one_of(wanted, inner)
            alternatives = [each | {f"{path}.{name}": test} for each in alternatives]
    return alternatives


def _one_of(wanted: object, where: str) -> Test:
    if not isinstance(wanted, list | tuple) or not wanted:
        example = "abc" if wanted in ([], ()) else wanted
        raise _must(where, f"be a list of the values to match, such as [{example!r}]")
    tests = [_matcher(each, f"{where}[{position}]") for position, each in enumerate(wanted)]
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
    where = f"{where}[{kind!r}]"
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
            raise _must(where, "have no two * in a row, and a backslash only before * or another")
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
            return lambda it: _is_number(it) and _SIGNS[above](it, low) and _SIGNS[below](it, high)
    raise _must(where, "be a comparison, as ['=', 5], or a rising range, as ['>', 0, '<=', 5]")


def _exclusions(argument: Any, where: str) -> list[Any]:
    """The matchers that `anything-but` turns round."""
    kind = None
    if isinstance(argument, Mapping) and len(argument) == 1:
        [(kind, argument)] = argument.items()
    values = list(argument) if isinstance(argument, list | tuple) else [argument]
    all_text = all(isinstance(each, str) for each in values)
    if values and kind is None and (all_text or all(map(_is_number, values))):
        return values
    may_be_empty = kind in ("equals-ignore-case", "wildcard")
    if values and all_text and (may_be_empty or (kind in ("prefix", "suffix") and all(values))):
        return [{kind: each} for each in values]
    raise _must(
        where,
        "be one or more strings, one or more numbers, or one of prefix, suffix, wildcard and "
        "equals-ignore-case with strings",
    )


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _must(where: str, rule: str) -> BadPattern:
    return BadPattern(f"{where} must {rule}.")
