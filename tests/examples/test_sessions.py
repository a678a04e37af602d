import importlib
import itertools

import pytest

from examples.sessions.consumer import sessions
from tests.support import memory_aws
from votinova_cli.local.handler import LambdaContext
from votinova_receiver import Event
from votinova_receiver.testing import make_event


@pytest.mark.parametrize(
    ("story", "state"),
    [
        ("started", "live"),
        ("started paused", "paused"),
        ("started paused resumed", "live"),
        ("started paused resumed paused", "paused"),
        ("started paused resumed paused ended", "ended"),
    ],
)
def test_any_order_with_duplicates_gives_one_state(monkeypatch, story, state):
    events = [Event.parse(make_event(f"session.{word}", session_id="s")) for word in story.split()]
    monkeypatch.setenv("SESSIONS_TABLE", "sessions")
    for order in itertools.permutations(events):
        table = memory_aws.DynamoDB(keys=("session_id",))
        monkeypatch.setattr(sessions, "dynamodb", lambda table=table: table)
        for event in (*order, *order[:2]):
            sessions.handler.__wrapped__(event)
        assert sessions.state(table.items[("s",)]) == state


def test_the_local_wrapper_runs_the_whole_handler(rig, capsys):
    rig.equip_consumer()
    handler = importlib.import_module("examples.sessions.local").handler
    paused = make_event("session.paused", session_id="s")
    for event in (paused, paused, make_event("session.resumed", session_id="s")):
        handler(event, LambdaContext())
    printed = [line for line in capsys.readouterr().out.splitlines() if line[0] != "{"]
    assert printed == ["session 's' is paused", "session 's' is live"]
