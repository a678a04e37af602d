"""Lambda purges idle connections, and the next call on one fails without reaching AWS."""

import pytest
from botocore.exceptions import ConnectionClosedError, ReadTimeoutError, SSLError

from tests.support.rig import ids

CLOSED = [ConnectionClosedError(endpoint_url="x"), SSLError(endpoint_url="x", error="EOF")]


def failing_at_first(rig, operation, failure, times=1):
    def hook(*call):
        if call == ("before", operation) and rig.calls.count(operation) <= times:
            raise failure

    return rig.hooked(hook)


@pytest.mark.parametrize("failure", CLOSED)
@pytest.mark.parametrize("operation", ["PutEvents", "GetSecretValue"])
def test_a_closed_connection_gets_one_more_try_at_once(rig, operation, failure):
    with failing_at_first(rig, operation, failure):
        assert rig.post() == (200, "accepted")
    assert ids(rig.take_events()) == ["d1"]


@pytest.mark.parametrize(
    ("failure", "tries"), [(CLOSED[0], 2), (ReadTimeoutError(endpoint_url="x"), 1)]
)
def test_no_further_try_and_none_after_a_read_timeout(rig, failure, tries):
    with failing_at_first(rig, "PutEvents", failure, times=9):
        assert rig.post() == (200, "accepted")
    assert rig.calls.count("PutEvents") == tries


def test_a_closed_connection_doesnt_hide_a_missing_bus_from_the_sweeper(rig):
    with (
        failing_at_first(rig, "DescribeEventBus", CLOSED[0]),
        rig.failing("DescribeEventBus", "ResourceNotFoundException"),
    ):
        rig.sweep_later()
    assert rig.log[-1]["BusMissing"] == 1
