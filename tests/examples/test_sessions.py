import itertools
import re

import pytest

from examples.sessions.consumer import sessions
from tests.support import memory_aws
from tests.support.processes import dev, run
from tests.support.rig import ROOT, wait_for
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


@pytest.mark.slow
def test_the_sessions_example_ends_in_the_right_state_under_chaos():
    with dev("--handler", "examples.sessions.local:handler", cwd=ROOT) as server:
        played = run("simulate", "--url", server.url, "--chaos", "--sessions", "3", "--seed", "2")
        assert "All 48 deliveries" in played.stdout
        wait_for(lambda: server.err.count(" done ") == 48)
    states = re.findall(r"session '(\w+)' is (\w+)", server.err)
    assert len(states) == 3 * 4
    assert list(dict(states).values()) == ["ended"] * 3
