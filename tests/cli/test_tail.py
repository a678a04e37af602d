import sys
import types

import pytest
from botocore.exceptions import EndpointConnectionError

from tests.rig import body_of
from votinova_cli.operate import tail
from votinova_receiver import once


@pytest.fixture
def between_polls(monkeypatch):
    """Runs one step after each poll, and then presses Ctrl-C."""

    def install(*steps):
        waiting = list(steps)

        def sleep(seconds):
            if not waiting:
                raise KeyboardInterrupt
            waiting.pop(0)()

        monkeypatch.setattr(tail, "time", types.SimpleNamespace(sleep=sleep))

    return install


def test_it_shows_each_new_row_once_even_one_that_shows_up_late(cli, deployed, between_polls):
    def straggler():
        deployed.now -= 15
        deployed.post("straggler")

    deployed.post("before")
    between_polls(
        lambda: deployed.post("a"), lambda: None, straggler, lambda: deployed.post("b", b"?")
    )
    done = cli("tail", "--json")
    assert (done.code, done.column("delivery_id")) == (0, ["a", "straggler", "b"])


def test_it_catches_up_feeds_a_handler_and_creates_nothing(
    cli, deployed, between_polls, monkeypatch
):
    acted = []
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(handler=once()(acted.append)))
    deployed.post("missed")
    deployed.post("held", b"?")
    deployed.post("other", body_of("report.ready"))
    between_polls(lambda: deployed.post("live"))
    done = cli("tail", "--since", "1h", "--event", "session.*", "--handler", "mine:handler")
    assert [event.delivery_id for event in acted] == ["missed", "live"], done.err
    assert deployed.dynamodb.list_tables()["TableNames"] == ["local"]
    assert len(deployed.events.list_rules(EventBusName="local")["Rules"]) == 1


def test_it_forwards_and_rides_out_a_network_failure(cli, deployed, between_polls, break_call):
    def go_offline():
        deployed.post("meanwhile")
        break_call("Query", EndpointConnectionError(endpoint_url="x"))

    between_polls(go_offline, lambda: break_call("Nothing", None))
    done = cli("tail", "--forward-to", deployed.url)
    assert "Trying again" in done.err
    assert "meanwhile" in done.out
    assert done.err.count("forwarded: 401") == 1
