import io
import sys
import time

import pytest
from botocore.session import Session

from tests.support.deployed import Deployed, Run
from votinova_cli.local import gateway
from votinova_cli.local.cloud import emulated_aws
from votinova_cli.main import main
from votinova_cli.operate import deployment
from votinova_cli.operate.clients import Clients


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command through its entry point."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["votinova-receiver", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ending:
            main()
        return Run(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def deployed():
    with emulated_aws():
        rig = Deployed()

        def receive_now(event):
            rig.now = time.time()
            return rig.receive(event)

        with gateway.serve(0, receive_now) as rig.url:
            rig.make_stack("VotinovaReceiver", "local")
            yield rig


@pytest.fixture
def skew_clock(monkeypatch):
    """Sets this machine's clock off. moto's answers keep the right time, as AWS's would."""
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


@pytest.fixture
def break_call(monkeypatch):
    """Makes one operation fail for the command line's clients."""
    broken = {}

    def fail(model, **_):
        if model.name in broken:
            raise broken[model.name]

    def session(**settings):
        made = Session(**settings)
        made.register("before-call", fail)
        return made

    def install(name, failure):
        broken.clear()
        broken[name] = failure

    monkeypatch.setattr(deployment, "Session", session)
    return install


@pytest.fixture
def use(deployed, monkeypatch):
    """Gives the command line the table and the bus of a `MemoryRig`."""

    def install(rig):
        monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
        monkeypatch.setattr(Clients, "events", rig.bus, raising=False)
        return rig

    return install
