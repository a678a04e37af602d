"""`demo` and `--help`, as processes of their own."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.processes import run
from votinova_cli.local.user_code.runner import Runner, Surroundings
from votinova_receiver.functions.sweeper import Sweeper
from votinova_shared.zips.location import Location


@pytest.mark.slow
def test_the_demo_ignores_the_shells_aws_settings():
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
    assert "Nothing lost" in done.stdout.splitlines()[-1]


def test_the_demo_fails_when_its_tally_is_wrong(cli, monkeypatch):
    monkeypatch.setattr(Sweeper, "__call__", lambda *arguments: None)
    done = cli("demo")
    assert done.code == 1
    assert "8  deliveries on the bus  expected 10" in done.out


def test_a_command_loads_no_other_commands_libraries():
    code = "import sys, votinova_cli.main as it; it.make_app('status'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"moto", "aws_cdk", "aws_lambda_powertools", "psutil", "werkzeug"} & set(loaded)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_the_help_and_the_version_load_no_command(option):
    command = [sys.executable, "-X", "importtime", "-c", "import votinova_cli.main as m; m.main()"]
    done = subprocess.run([*command, option], capture_output=True, text=True, check=True)
    assert "votinova-receiver" in done.stdout
    assert "botocore" not in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        *("demo", "dev", "send", "simulate", "status", "secret set", "replay", "redrive", "tail"),
        *("sessions list", "sessions show"),
        *(f"deliveries {verb}" for verb in ("list", "show", "release", "discard")),
    ],
)
def test_every_help_has_examples_and_fits_80_columns(cli, command):
    shown = cli(*command.split(), "--help").out
    assert f"    votinova-receiver {command}" in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_a_handler_that_hangs_is_ended_and_the_next_event_runs(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef handler(wait, context): time.sleep(wait)")
    location = Location.parse(f"{tmp_path}/slow.py:handler")
    with Runner(location, Surroundings(os.environ, {}, timeout=1)) as runner:
        runner.load()
        assert "timed out" in runner.run("600").failure[0]
        assert (runner.is_alive, runner.load().failure, runner.run("0").outcome) == (
            False,
            (),
            "done",
        )
