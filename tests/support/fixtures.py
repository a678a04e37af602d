"""Fixtures for the tests that run the command line, on moto or in a `World`."""

import io
import sys
import time
from types import SimpleNamespace

import pytest
from botocore.session import Session

from tests.support.deployed import Deployed, Run
from tests.support.handlers import ONE
from tests.support.world import running
from votinova_cli.deployed import dead_letters, deployment
from votinova_cli.deployed.deployment import Clients
from votinova_cli.local import gateway
from votinova_cli.local.cloud import emulated_aws
from votinova_cli.main import main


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
def deployed(monkeypatch):
    monkeypatch.setattr(dead_letters, "WAIT_SECONDS", 0)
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
def answer_call(monkeypatch):
    """Has a function answer an operation in moto's place, for the command line's clients."""
    answers = {}

    def note(params, context, **_):
        context["given"] = params

    def answer(model, context, **_):
        if model.name in answers:
            return SimpleNamespace(status_code=200, headers={}), answers[model.name](
                **context["given"]
            )
        return None

    def session(**settings):
        made = Session(**settings)
        made.register("before-parameter-build", note)
        made.register("before-call", answer)
        return made

    monkeypatch.setattr(deployment, "Session", session)
    return answers


@pytest.fixture
def break_call(answer_call):
    """Makes one operation fail, and mends the one before."""
    broken = []

    def install(name, failure):
        def fail(**request):
            raise failure

        while broken:
            del answer_call[broken.pop()]
        answer_call[name] = fail
        broken.append(name)

    return install


@pytest.fixture
def use(deployed, monkeypatch):
    """Gives the command line the table and the bus of a `MemoryRig`."""

    def install(rig):
        monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
        monkeypatch.setattr(Clients, "events", rig.bus, raising=False)
        return rig

    return install


@pytest.fixture
def world():
    with running() as it:
        it.deploy(ONE)
        yield it
