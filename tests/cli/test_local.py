"""`demo`, `dev` and `--help`, as processes of their own."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.processes import dev, run
from tests.support.rig import ROOT
from votinova_cli.local import gateway
from votinova_cli.sending import http
from votinova_receiver.functions.sweeper import Sweeper


def test_the_demo_ignores_the_shells_aws_settings_and_is_in_the_readme():
    with socket.create_server(("127.0.0.1", 0)) as trap:
        url = f"http://127.0.0.1:{trap.getsockname()[1]}"
        shell = {
            "AWS_PROFILE": "missing",
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_DYNAMODB": url,
        }
        shell |= {"TEST_SERVER_MODE": "true", "TEST_SERVER_MODE_ENDPOINT": url, "http_proxy": url}
        done = run("demo", env=os.environ | shell)
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()
    assert (done.returncode, done.stderr) == (0, "")
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert done.stdout in (ROOT / "README.md").read_text()


def test_the_demo_fails_when_its_tally_is_wrong(cli, monkeypatch):
    monkeypatch.setattr(Sweeper, "__call__", lambda *arguments: None)
    done = cli("demo")
    assert done.code == 1
    assert "8  deliveries on the bus  expected 10" in done.out


def test_dev_prints_only_events_with_json_and_feeds_both_kinds_of_consumer():
    forwarded = []

    def listener(event):
        forwarded.append(event)
        return {"statusCode": 200, "body": "{}"}

    handler = ("--handler", "examples.sessions.local:handler")
    with (
        gateway.serve(0, listener) as other,
        dev(
            "--json", "--secret", "whsec_mine", "--forward-to", other, *handler, cwd=ROOT
        ) as server,
    ):
        send = ("send", "session.paused", "--url", server.url, "--id", "one")
        mine = os.environ | {"VOTINOVA_SECRET": "whsec_mine"}
        answers = [run(*send), run(*send, env=mine), run(*send, "--secret", "whsec_mine")]
        event = json.loads(server.stdout.readline())
        while "is paused" not in (line := server.stderr.readline()):
            assert line
    assert [each.returncode for each in answers] == [1, 0, 0]
    words = [each.stdout.splitlines()[1].split()[:2] for each in answers]
    assert words == [["401", "bad_signature"], ["200", "accepted"], ["200", "duplicate"]]
    assert (event["detail-type"], event["detail"]["metadata"]["delivery_id"]) == (
        "session.paused",
        "one",
    )
    assert (server.rest[0], len(forwarded)) == ("", 1)


def test_dev_outlives_a_failing_handler_and_a_wrong_route(tmp_path):
    (tmp_path / "mine.py").write_text("def handle(event, context):\n    raise KeyError('oops')\n")
    with dev("--handler", "mine:handle", cwd=tmp_path) as server:
        assert http.post(server.url + "x", b"{}", {}).status == 404
        for _ in range(2):
            assert run("send", "report.ready", "--url", server.url).returncode == 0
            while "KeyError: 'oops'" not in (line := server.stderr.readline()):
                assert line
    assert server.rest[0].count("report.ready  test-") == 2


def test_dev_explains_why_it_cant_start(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            ("--port", str(taken.getsockname()[1])): "Pass --port",
            ("--handler", "nowhere:f"): "No module named 'nowhere'",
            ("--handler", "file.py"): "must be module:function",
            ("--forward-to", "localhost:3000"): "is not a URL",
            ("--secret", " "): "blank",
        }
        for arguments, advice in cases.items():
            done = cli("dev", *arguments)
            assert (done.code, done.err.count("\n")) == (2, 1)
            assert advice in done.err


def test_help_loads_no_aws_library():
    code = "import sys, votinova_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"botocore", "moto", "aws_cdk", "aws_lambda_powertools"} & set(loaded)


@pytest.mark.parametrize(
    "command",
    [
        *("demo", "dev", "send", "status", "secret set", "replay", "redrive", "tail"),
        *(f"deliveries {verb}" for verb in ("list", "show", "release", "discard")),
    ],
)
def test_every_help_has_examples_and_fits_80_columns(cli, command):
    shown = cli(*command.split(), "--help").out
    assert f"    votinova-receiver {command}" in shown
    assert max(map(len, shown.splitlines())) <= 80
