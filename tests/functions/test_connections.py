"""Lambda purges idle connections, and the next call on one fails without reaching AWS."""

import socket

import pytest
from botocore.exceptions import ConnectionClosedError, ReadTimeoutError, SSLError
from botocore.session import Session

from tests.support.rig import ids
from votinova_receiver import aws
from votinova_receiver.ledger.table import Table
from votinova_receiver.settings import RECEIVER_TIMEOUT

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
def test_a_closed_connection_is_retried_only_once_and_a_read_timeout_is_never_retried(
    rig, failure, tries
):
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


@pytest.mark.slow
def test_the_receiver_answers_503_in_time_when_dynamodb_hangs(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        session = Session()
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL_DYNAMODB", url)
            client = session.create_client("dynamodb", config=aws.config(aws.LEDGER))
        rig.ledger.table = Table(client, "local")
        assert rig.post() == (503, "unavailable")
    assert rig.log[-1]["error"] == "ReadTimeoutError"
    config = client.meta.config
    longest = config.retries["total_max_attempts"] * (config.connect_timeout + config.read_timeout)
    assert longest <= RECEIVER_TIMEOUT / 4
