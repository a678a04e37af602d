import pytest

from tests.support.handlers import WHOLE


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
