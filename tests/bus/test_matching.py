"""Rule patterns as EventBridge's guide defines them."""

import pytest

from votinova_receiver import VotinovaError
from votinova_receiver.bus.matching import matches, parse

EVENT = {
    "text": "Poll.closed",
    "n": 5,
    "yes": True,
    "nothing": None,
    "tags": ["a", "b"],
    "ip": "192.0.2.7",
    "inner": {"id": "s1"},
    "rooms": [{"id": "r1"}, {"id": "r2"}],
}


@pytest.mark.parametrize(
    ("field", "fits", "misses"),
    [
        ("text", "Poll.closed", "poll.closed"),
        ("n", 5, "5"),
        ("yes", True, 1),
        ("nothing", None, ""),
        ("tags", "b", "c"),
        ("text", {"prefix": "Poll."}, {"prefix": "poll."}),
        (
            "text",
            {"prefix": {"equals-ignore-case": "poll."}},
            {"prefix": {"equals-ignore-case": "x"}},
        ),
        ("text", {"suffix": ".closed"}, {"suffix": "Poll"}),
        ("text", {"equals-ignore-case": "POLL.CLOSED"}, {"equals-ignore-case": "poll"}),
        ("text", {"wildcard": "P*.c*"}, {"wildcard": "Poll\\*"}),
        ("text", {"anything-but": "x"}, {"anything-but": ["x", "Poll.closed"]}),
        ("text", {"anything-but": {"prefix": "x"}}, {"anything-but": {"suffix": ["x", "closed"]}}),
        ("n", {"numeric": [">", 0, "<=", 5]}, {"numeric": [">", 0, "<", 5]}),
        ("ip", {"cidr": "192.0.2.0/24"}, {"cidr": "192.0.3.0/24"}),
        ("text", {"exists": True}, {"exists": False}),
        ("absent", {"exists": False}, {"anything-but": "x"}),
        ("inner", {"exists": False}, {"exists": True}),
    ],
)
def test_each_kind_of_matcher_matches_only_the_values_that_fit(field, fits, misses):
    assert matches({field: [fits]}, EVENT)
    assert matches({field: [misses, fits]}, EVENT)
    assert not matches({field: [misses]}, EVENT)


def test_a_pattern_needs_all_of_its_nested_fields_and_any_one_of_its_alternatives():
    assert matches({"inner": {"id": ["s1"]}, "rooms": {"id": ["r2"]}, "inner.id": ["s1"]}, EVENT)
    assert not matches({"inner": {"id": ["s1"]}, "n": [6]}, EVENT)
    assert not matches({"text": {"id": ["s1"]}}, EVENT)
    assert matches({"absent": {"id": [{"exists": False}]}}, EVENT)
    assert matches({"$or": [{"n": [6]}, {"tags": ["a"]}]}, EVENT)
    assert not matches({"$or": [{"n": [6]}, {"tags": ["c"]}]}, EVENT)


RED_LOST = {"options": [{"label": "red", "won": False}, {"label": "blue", "won": True, "by": 2}]}


@pytest.mark.parametrize(
    ("wanted", "fits"),
    [
        ({"label": ["red"], "won": [True]}, False),
        ({"label": ["blue"], "won": [True]}, True),
        ({"label": ["red"], "by": [{"exists": True}]}, False),
        ({"label": ["red"], "$or": [{"won": [True]}, {"by": [2]}]}, False),
        ({"by": [2], "label": [{"exists": False}]}, False),
        ({"label": ["red"], "note": [{"exists": False}]}, True),
        ({"by": [{"exists": False}]}, False),
    ],
)
def test_sibling_conditions_must_hold_in_the_same_element_of_a_list(wanted, fits):
    assert matches({"options": wanted}, RED_LOST) == fits


def test_a_field_can_be_absent_from_the_element_that_an_earlier_one_picked():
    event = {"options": [{"label": "red"}, {"label": "blue", "won": True}]}
    assert matches({"options": {"label": ["red"], "won": [{"exists": False}]}}, event)
    assert not matches({"options": {"label": ["blue"], "won": [{"exists": False}]}}, event)


def test_nested_lists_match_by_element_and_many_long_lists_dont_hang_the_matcher():
    event = {"q": [{"id": 1, "o": [{"a": 1, "b": 2}]}, {"id": 2, "o": [{"a": 3}, {"b": 4}]}]}
    assert matches({"q": {"id": [1], "o": {"a": [1], "b": [2]}}}, event)
    assert not matches({"q": {"id": [2], "o": {"a": [1]}}}, event)
    assert not matches({"q": {"o": {"a": [3], "b": [4]}}}, event)
    many = {name: [1] * 2000 for name in "abcd"}
    assert not matches({name: [1] for name in "abcde"}, many)


BAD_MATCHERS = [
    *([], ["a"], {}, {"a"}, b"a", float("nan"), float("inf")),
    *({"sounds-like": "a"}, {"prefix": "a", "suffix": "b"}, {"exists": "true"}, {"exists": 1}),
    *(
        {kind: argument}
        for kind in ("prefix", "suffix", "equals-ignore-case", "wildcard", "cidr", "exactly")
        for argument in (1, None, True, ["a"], {}, {"prefix": "a"}, {"equals-ignore-case": 1})
    ),
    {"prefix": {"equals-ignore-case": "a", "more": "b"}},
    {"wildcard": {"equals-ignore-case": "a"}},
    *({"wildcard": each} for each in ("a**b", "a\\b", "a\\")),
    *({"cidr": each} for each in ("10.0.0.1", "10.0.0.1/32", "::1/128", "a/8", "10.0.0.0/-1")),
    {"cidr": "10.0.0.0/255.0.0.0"},
    *(
        {"numeric": each}
        for each in (
            *(5, [], [">"], ["!=", 1], [">", "1"], [">", True], [1, 1], [[], 1], ["=", 1, "<", 2]),
            *(["<", 5, ">", 0], [">", 0, ">", 5], [">", 5, "<", 0], [">=", 5, "<=", 5]),
            *([">", 0, "<"], [">", 0, "<", "5"], [">", 0, "<", 5, "<", 6]),
        )
    ),
    *(
        {"anything-but": each}
        for each in (
            *(None, True, [], {}, [None], [True], ["a", 1], [["a"]], [{"prefix": "a"}]),
            *({"numeric": [">", 1]}, {"exists": True}, {"cidr": "10.0.0.0/8"}, {"prefix": ""}),
            *({"suffix": ["a", ""]}, {"prefix": 1}, {"wildcard": "**"}, {"wildcard": [1]}),
            *({"equals-ignore-case": [None]}, {"prefix": "a", "suffix": "b"}),
            {"prefix": {"equals-ignore-case": "a"}},
        )
    ),
]
BAD_PATTERNS = [
    *([], {}, "a", {"a": {}}, {"a": []}, {"a": "b"}, {"a": None}, {1: ["a"]}),
    *({"$or": each} for each in ([], [{"a": [1]}], {"a": [1]}, [1, 2], [{}, {"a": [1]}])),
    {"$or": [{"a": [1]}, {"prefix": ["b"]}]},
    {"$or": [{"a": [1]}, {"b": {"regex": ["c"]}}]},
    {name: {"$or": [{"x": [each]} for each in range(11)]} for name in "abc"},
]


@pytest.mark.parametrize(
    "pattern",
    [*BAD_PATTERNS, *({"a": [each]} for each in BAD_MATCHERS)],
    ids=lambda it: str(it)[:60],
)
def test_a_pattern_that_eventbridge_refuses_is_refused_with_the_arguments_name(pattern):
    with pytest.raises(VotinovaError, match=r"^where"):
        parse(pattern, "where")
