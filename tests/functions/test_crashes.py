"""A failure or a crash before and after every AWS call loses nothing that was answered 200."""

import contextlib

import pytest

from tests.support.memory_aws import error
from tests.support.rig import BODY, TIMESTAMP, body_of, ids
from votinova_receiver.errors import LedgerUnavailable

pytestmark = pytest.mark.slow


class Crash(BaseException):
    pass


def nothing(rig):
    return {}


def after_a_rotation(rig):
    rig.rotate("whsec_new")
    return {}


def seen_before(rig, **changes):
    rig.post("first")
    rig.now += 40
    return changes


# How to get there, the calls that it then makes, and where the delivery must end up.
PATHS = {
    "new": (nothing, 4, "published"),
    "rotated": (after_a_rotation, 5, "published"),
    "duplicate": (lambda rig: seen_before(rig, delivery_id="first"), 2, "published"),
    "conflict": (lambda rig: seen_before(rig, delivery_id="first", body=body_of("x")), 3, "held"),
    "replay": (lambda rig: seen_before(rig, timestamp=TIMESTAMP), 2, "held"),
    "unroutable": (lambda rig: {"body": b"?"}, 3, "held"),
}
SWEEP_CALLS = 1 + 1 + 4 + 2 + 1 + 2 + 8  # bus, bookmark, due rows, claims, publish, marks, backlog
faults = pytest.mark.parametrize(
    "fault", [error("InternalFailure"), Crash()], ids=["fail", "crash"]
)
sides = pytest.mark.parametrize("side", ["before", "after"])


def at_call(rig, number, side, fault):
    rig.calls.clear()

    def hook(when, operation):
        if when == side and len(rig.calls) == number:
            raise fault.with_traceback(None)  # or it would keep every earlier test's rig alive

    return rig.hooked(hook)


def settle(rig):
    rig.sweep_later(300)
    assert rig.rows("pending") == []
    return rig.take_events()


@pytest.mark.parametrize("path", PATHS)
def test_the_crash_tests_cover_every_call_of_the_receiver(rig, path):
    prepare, calls, _ = PATHS[path]
    changes = prepare(rig)
    rig.calls.clear()
    assert rig.post(**changes)[0] == 200
    assert len(rig.calls) == calls


@faults
@sides
@pytest.mark.parametrize(
    ("path", "number"),
    [(path, n + 1) for path, (_, calls, _) in PATHS.items() for n in range(calls)],
)
def test_a_fault_at_any_call_of_the_receiver_loses_no_delivery(rig, path, number, side, fault):
    prepare, _, state = PATHS[path]
    changes, status = prepare(rig), None
    with at_call(rig, number, side, fault), contextlib.suppress(Crash):
        status, _ = rig.post(**changes)
    faulted = rig.calls[number - 1]
    if status != 200:  # only then does Votinova send it again
        rig.now += 21
        assert rig.post(**changes)[0] == 200

    events = settle(rig)
    assert changes.get("body", BODY) in [row.body for row in rig.rows(state)]
    unmarked = (side, faulted) in (("after", "PutEvents"), ("before", "UpdateItem"))
    if state == "published":
        assert len(events) == 1 + (unmarked and path != "duplicate")
        assert len({entry["Detail"] for entry in rig.entries}) == 1
    else:
        assert set(ids(events)) <= {"first"}


@faults
@sides
@pytest.mark.parametrize("number", range(1, SWEEP_CALLS + 1))
def test_a_fault_at_any_call_of_the_sweeper_loses_no_delivery(rig, number, side, fault):
    with rig.failing("PutEvents"):
        assert rig.post("a")[0] == rig.post("b")[0] == 200
    with at_call(rig, number, side, fault), contextlib.suppress(Crash, LedgerUnavailable):
        rig.sweep_later()
    assert len(rig.calls) >= number
    assert set(ids(settle(rig))) == {"a", "b"}


def test_the_crash_tests_cover_every_call_of_the_sweeper(rig):
    with rig.failing("PutEvents"):
        rig.post("a"), rig.post("b")
    rig.calls.clear()
    rig.sweep_later()
    assert len(rig.calls) == SWEEP_CALLS
