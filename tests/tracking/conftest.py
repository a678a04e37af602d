import pytest

from tests.support.handlers import WHOLE
from votinova_receiver.tracking import checking


@pytest.fixture
def running(world):
    """The consumer has had an event, and the audit has seen it."""
    world.post("first", session="other")
    assert not world.minutes()
    return world


@pytest.fixture
def sessions(world):
    world.deploy(WHOLE)
    world.post("first", session="other")
    assert not world.minutes()
    return world


@pytest.fixture
def long_lists(monkeypatch):
    """Even two tasks are then checked only when they are due, and in the hourly round."""
    monkeypatch.setattr(checking, "SHORT_LIST", 1)


@pytest.fixture
def late_work(running):
    running.subscribe("report.*", name="Queue")
    running.broken = {"own"}
    running.post("a", "report.ready", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    return running
