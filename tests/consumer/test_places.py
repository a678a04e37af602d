"""The names under which records go. Deployed functions have stored them, so none may change."""

import pytest

from votinova_receiver import VotinovaError
from votinova_receiver.consumer.environment import Variables
from votinova_receiver.consumer.places import Options, Place, place
from votinova_receiver.consumer.records import EntryPoint

SUBSCRIBED = Variables("own", "own", "A", "A,B", "worker")
BY_HAND = Variables(table="mine", subscription="A", function="worker")
NEW = EntryPoint("@function", first_at=50, names={"@function": "@function"})
UPGRADED = EntryPoint("@function", first_at=200, upgraded_at=200)
RENAMED = EntryPoint("@function", names={"@function": "@function", "Lms": "@function"})
PLAIN, LMS, MAIL = Options(), Options("Lms"), Options("Mail")
SESSIONS = Options(after=("report.ready",))
FORMER = ["A", "B", "worker.votinova_receiver.consumer._guard.<locals>.act"]

# What it was told, what its table notes, its options, the own handler's, whether it is that one.
CASES = {
    "own": (SUBSCRIBED, NEW, PLAIN, PLAIN, True, Place("@function", "receipt", "own")),
    "own, named": (SUBSCRIBED, EntryPoint("Lms"), LMS, LMS, True, Place("Lms", "receipt")),
    "own, renamed": (SUBSCRIBED, RENAMED, LMS, LMS, True, Place("@function", "receipt")),
    "own, for sessions": (
        SUBSCRIBED,
        NEW,
        SESSIONS,
        SESSIONS,
        True,
        Place("@function/session", "receipt", "own"),
    ),
    "own, called with an Event": (
        SUBSCRIBED,
        NEW,
        PLAIN,
        PLAIN,
        False,
        Place("@function", "step", "own"),
    ),
    "own, and older than an upgrade": (
        SUBSCRIBED,
        UPGRADED,
        PLAIN,
        PLAIN,
        True,
        Place("@function", "receipt", "own", FORMER),
    ),
    "own, naming its table": (
        SUBSCRIBED,
        NEW,
        Options(table="own"),
        None,
        True,
        Place("A", "receipt", "own"),
    ),
    "step": (SUBSCRIBED, NEW, MAIL, PLAIN, False, Place("Mail", "step")),
    "step that was the own handler": (
        SUBSCRIBED,
        RENAMED,
        PLAIN,
        LMS,
        False,
        Place("@function/step", "step", "own"),
    ),
    "step of a plain function": (
        SUBSCRIBED,
        EntryPoint(),
        PLAIN,
        None,
        False,
        Place("@function", "step", "own"),
    ),
    "in another table": (
        SUBSCRIBED,
        RENAMED,
        Options("Lms", "other"),
        LMS,
        True,
        Place("Lms", "guest"),
    ),
    "in another table, unnamed": (
        SUBSCRIBED,
        NEW,
        Options(table="other"),
        None,
        False,
        Place("A", "guest", "own"),
    ),
    "with the table's variable changed": (
        SUBSCRIBED._replace(table="other"),
        NEW,
        PLAIN,
        PLAIN,
        True,
        Place("@function", "guest", "own"),
    ),
    "without subscribe": (BY_HAND, EntryPoint(), PLAIN, PLAIN, True, Place("A", "guest", "worker")),
}


@pytest.mark.parametrize("case", CASES)
def test_records_go_under_the_names_that_deployed_functions_have_stored(case):
    *given, expected = CASES[case]
    assert place(*given, received_at=100) == expected


def test_a_function_that_was_told_nothing_is_refused():
    with pytest.raises(VotinovaError, match="VOTINOVA_SUBSCRIPTION is not set"):
        place(Variables(), EntryPoint(), PLAIN, None, False, 0)
