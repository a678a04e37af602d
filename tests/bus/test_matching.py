"""Rule patterns as EventBridge's guide defines them."""

import pytest

from votinova_receiver import VotinovaError
from votinova_receiver.bus.matching import matches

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
def test_each_kind_of_matcher(field, fits, misses):
    assert matches({field: [fits]}, EVENT)
    assert matches({field: [misses, fits]}, EVENT)
    assert not matches({field: [misses]}, EVENT)


def test_nesting_and_alternatives():
    assert matches({"inner": {"id": ["s1"]}, "rooms": {"id": ["r2"]}, "inner.id": ["s1"]}, EVENT)
    assert not matches({"inner": {"id": ["s1"]}, "n": [6]}, EVENT)
    assert not matches({"text": {"id": ["s1"]}}, EVENT)
    assert matches({"absent": {"id": [{"exists": False}]}}, EVENT)
    assert matches({"$or": [{"n": [6]}, {"tags": ["a"]}]}, EVENT)
    assert not matches({"$or": [{"n": [6]}, {"tags": ["c"]}]}, EVENT)


def test_an_unknown_matcher_is_never_guessed():
    with pytest.raises(VotinovaError, match="sounds-like"):
        matches({"text": [{"sounds-like": "pole"}]}, EVENT)
