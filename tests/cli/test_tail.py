import base64
import re
import time

import pytest
from botocore.exceptions import EndpointConnectionError

from tests.support.memory_rig import MemoryRig
from tests.support.rig import body_of
from votinova_cli.deliveries import held
from votinova_cli.deliveries.bulk import Job
from votinova_cli.deployed.deployment import StackChoice
from votinova_cli.local import gateway
from votinova_cli.options import RowChoice, RunOptions


def test_tail_shows_each_new_row_once_even_if_the_row_shows_up_late(cli, deployed, between_polls):
    def straggler():
        deployed.now -= 15
        deployed.post("straggler")

    deployed.now = time.time()
    deployed.post("before")
    between_polls(
        lambda: deployed.post("a"), lambda: None, straggler, lambda: deployed.post("b", b"?")
    )
    done = cli("tail", "--json")
    assert (done.code, done.column("delivery_id")) == (0, ["a", "straggler", "b"])


def test_tail_catches_up_feeds_a_handler_and_creates_nothing(
    cli, deployed, between_polls, tmp_path
):
    (log := tmp_path / "acted").touch()
    (tmp_path / "mine.py").write_text(
        "import os\nfrom votinova_receiver import once\n"
        "@once()\ndef handler(event):\n"
        f"    print(event.delivery_id, file=open({str(log)!r}, 'a'), flush=True)\n"
        "    event.delivery_id == 'missed' and os._exit(1)"
    )
    deployed.post("missed")
    deployed.post("held", b"?")
    deployed.post("other", body_of("report.ready"))
    between_polls(lambda: deployed.post("live"))
    command = (
        "tail",
        "--since",
        "1h",
        "--event",
        "session.*",
        "--handler",
        f"{tmp_path}/mine.py:handler",
    )
    refused = cli(*command)
    assert (refused.code, "on 1 past delivery" in refused.err, log.read_text()) == (2, True, "")
    done = cli(*command, stdin=b"y\n")
    assert log.read_text().split() == ["missed", "live"], done.err
    assert deployed.dynamodb.list_tables()["TableNames"] == ["local"]
    assert len(deployed.events.list_rules(EventBusName="local")["Rules"]) == 1


def test_tail_forwards_and_rides_out_a_network_failure(cli, deployed, between_polls, break_call):
    def go_offline():
        deployed.post("meanwhile")
        break_call("Query", EndpointConnectionError(endpoint_url="x"))

    between_polls(go_offline, lambda: break_call("Nothing", None))
    done = cli("tail", "--forward-to", deployed.url)
    assert "Trying again" in done.err
    assert "meanwhile" in done.out
    assert re.search(r"401.*de-?authorise", done.err)


@pytest.mark.parametrize("skew", [120, -120])
def test_a_release_from_a_machine_whose_clock_is_off_hides_nothing(
    cli, deployed, between_polls, skew_clock, monkeypatch, skew
):
    def release():
        skew_clock(skew)
        monkeypatch.setattr(Job, "add", lambda *arguments: None)
        held.release(RowChoice(ids=["a"]), RunOptions(yes=True, as_json=True), StackChoice())
        skew_clock(0)

    deployed.now = time.time() - 4
    deployed.post("a"), deployed.post("a", body_of("conflict"))
    between_polls(release, lambda: deployed.post("live"))
    shown = cli("tail", "--json").column("delivery_id")
    assert [name.partition("~")[0] for name in shown] == ["a", "live"]


def test_a_row_from_the_future_hides_no_live_delivery(cli, deployed, between_polls):
    def post_at(name, offset):
        deployed.now = time.time() + offset
        deployed.post(name)

    between_polls(lambda: post_at("future", 120), lambda: post_at("live", 0))
    assert sorted(cli("tail", "--json").column("delivery_id")) == ["future", "live"]


def test_an_idle_poll_after_a_burst_reads_next_to_nothing(cli, between_polls, use):
    rig = use(MemoryRig(time.time() - 3600))
    reads = []
    between_polls(lambda: rig.fill(3000), *[lambda: reads.append(rig.table.read)] * 2)
    assert len(cli("tail", "--json").json) == 3000
    assert reads[1] - reads[0] <= 8


def test_a_forwarded_body_is_unchanged(cli, deployed, between_polls):
    body, posted = b'{"event":"x", "big":1e400, "n":1.10}', []

    def listener(event):
        posted.append(base64.b64decode(event["body"]))
        return {"statusCode": 200, "body": "{}"}

    with gateway.serve(0, listener) as url:
        between_polls(lambda: deployed.post("a", body))
        cli("tail", "--forward-to", url)
    assert body in posted[0]


def test_a_failed_forward_is_tried_again_and_a_handler_can_be_a_file(
    cli, deployed, between_polls, tmp_path
):
    (tmp_path / "tailed.py").write_text("import sibling\nhandler = lambda *given: exit(sibling.X)")
    (tmp_path / "sibling.py").write_text("X = 'from a sibling'")
    statuses = [503, 204]
    with gateway.serve(0, lambda request: {"statusCode": statuses.pop(0), "body": ""}) as url:
        between_polls(lambda: deployed.post("a"), lambda: time.sleep(1), lambda: None)
        done = cli("tail", "--forward-to", url, "--handler", f"{tmp_path}/tailed.py:handler")
    assert (statuses, done.err.count("forwarded"), done.err.count("Exit: from a sibling")) == (
        [],
        1,
        1,
    )
