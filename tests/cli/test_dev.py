"""`dev` as a process of its own, while files are edited beside it."""

import json
import os
import re
import socket
import sys
import time

import pytest

from tests.support.processes import dev, run
from votinova_cli.local import gateway

pytestmark = pytest.mark.slow

HANDLER = """\
import wording
from votinova_receiver import once

@once()
def handler(event):
    print(wording.say(event))
"""
BROKEN = "def say(event):\n    return event.data['nothing']\n"
MENDED = "def say(event):\n    return 'saw ' + event.delivery_id\n"


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "src" / "worker").mkdir(parents=True)
    (folder / "main.py").write_text(HANDLER)
    (folder / "wording.py").write_text(MENDED)
    return folder


def test_dev_keeps_events_while_the_handler_is_broken_and_runs_them_once_it_is_mended(
    tmp_path, source
):
    with dev(
        "--handler", "src/worker/main.py:handler", "--event", "report.*", cwd=tmp_path
    ) as server:
        server.expect("Loaded")
        server.send("session.ended", "--id", "other")
        server.expect(r"skipped +session.ended.*\n")
        server.send("report.ready", "--id", "a")
        server.expect(r"saw test-a\n\S+ done +\d+ ms report.ready +test-a\n")

        (source / "wording.py").write_text(BROKEN)
        server.expect("Reloaded")
        server.send("report.ready", "--id", "b")
        failure = server.expect("KeyError: 'nothing'")
        assert re.findall(r'File ".*/(\w+.py)"', failure) == ["main.py", "wording.py"]

        (source / "wording.py").write_text("def say(event:\n")
        assert "wording.py" in server.expect("SyntaxError")
        server.send("report.ready", "--id", "c")
        server.expect(r"kept .*c\n")
        server.send("report.ready", "--id", "a")
        server.expect(r"duplicate .*a\n")

        (source / "wording.py").write_text(MENDED)
        server.expect(r"Running 2 events again.\nsaw test-b\n.*\nsaw test-c\n")
    assert server.err.count("saw test-a") == 1
    assert '"outcome"' not in server.err


def test_the_records_of_once_survive_a_reload(tmp_path, source):
    (source / "main.py").write_text(
        HANDLER + "\ndef both(*given):\n    handler(*given)\n    1 / 0\n"
    )
    with dev("--handler", "src/worker/main.py:both", cwd=tmp_path) as server:
        server.send("report.ready", "--id", "a")
        server.expect("ZeroDivisionError")
        (source / "main.py").write_text(HANDLER + "both = handler\n")
        server.expect(r"repeat .*a\n")
    assert server.err.count("saw test-a") == 1


def test_dev_copes_with_a_handler_that_exits_writes_files_or_makes_its_table_on_import(tmp_path):
    code = """\
import boto3, pathlib, sys
boto3.client("dynamodb").create_table(
    TableName="mine", BillingMode="PAY_PER_REQUEST",
    KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
    AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}])

def handle(event, context):
    pathlib.Path("written.txt").write_text(context.log_stream_name + event["account"])
    sys.exit(pathlib.Path("status.txt").read_text())
"""
    (tmp_path / "mine.py").write_text(code)
    (tmp_path / "status.txt").write_text("first")
    with dev("--handler", "mine:handle", cwd=tmp_path) as server:
        server.send("report.ready")
        server.expect("SystemExit: first")
        time.sleep(1.5)  # long enough for a reload that the handler's own file would set off
        assert "Reloaded" not in server.err
        (tmp_path / "status.txt").write_text("second")
        assert "start afresh" in server.expect("SystemExit: second")


def test_json_prints_only_events_and_a_failed_forward_is_tried_again():
    forwarded = []

    def listener(request):
        forwarded.append(request["headers"]["idempotency-key"])
        return {"statusCode": 500 if len(forwarded) == 1 else 200, "body": "{}"}

    with (
        gateway.serve(0, listener) as other,
        dev("--json", "--secret", "whsec_mine", "--forward-to", other) as server,
    ):
        send = ("send", "session.paused", "--url", server.url, "--id", "one")
        mine = os.environ | {"VOTINOVA_SECRET": "whsec_mine"}
        answers = [run(*send), run(*send, env=mine), run(*send, "--secret", "whsec_mine")]
        assert "answered 500. Trying again" in server.expect("forwarded")
    words = [each.stdout.splitlines()[1].split()[:2] for each in answers]
    assert words == [["401", "bad_signature"], ["200", "accepted"], ["200", "duplicate"]]
    event = json.loads(server.out)
    assert event["detail-type"] == "session.paused"
    assert forwarded == [event["detail"]["metadata"]["idempotency_key"]] * 2


def test_dev_explains_why_it_cant_start(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            ("--port", str(taken.getsockname()[1])): "Pass another --port",
            ("--handler", "nowhere:f"): "No module named 'nowhere'",
            ("--handler", "file.py"): "and a function",
            ("--forward-to", "localhost:3000"): "is not a URL",
            ("--handler", "nowhere.py:f"): "there is no file",
            ("--header", "X: 1"): "goes with --forward-to",
            ("--forward-to", "http://127.0.0.1:9", "--header", "token"): "'Name: value'",
            ("--root", "src"): "goes with --handler",
            ("--secret", " "): "blank",
        }
        for arguments, advice in cases.items():
            done = cli("dev", *arguments)
            assert (done.code, done.err.count("\n")) == (2, 1)
            assert advice in done.err
