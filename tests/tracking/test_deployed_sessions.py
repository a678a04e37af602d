"""On moto: what `sessions show` and `sessions list` say about a session."""

import time
import tracemalloc
from contextlib import suppress
from types import SimpleNamespace

import pytest
from botocore.client import BaseClient

from tests.support.consumers import call_as_own, commands
from tests.support.deployed import checks, problems
from tests.support.memory_rig import MemoryRig
from tests.support.moves import says
from tests.support.rig import body_of
from votinova_cli import terminal
from votinova_cli.deployed.deployment import Clients, StackChoice, find
from votinova_cli.sessions import commands as sessions_module
from votinova_cli.sessions.overview import Surveyor
from votinova_receiver import once, once_per_session
from votinova_receiver.ledger.search import Selection

AFTER = ["session.ended", "report.ready"]


@pytest.fixture
def room(deployed, capsys):
    """Work has `once`, Summary has `once_per_session`, and Queue isn't tracked."""

    def summarise(session):
        assert not deployed.broken
        deployed.summaries.append(session.id)

    deployed.broken, deployed.summaries, feeds = False, [], {}
    for name, events, decorate, function in (
        ("Work", ["*"], once(), id),
        (
            "Summary",
            ["session.*", "report.*"],
            once_per_session(after=AFTER),
            summarise,
        ),
    ):
        deployed.equip_consumer(name)
        deployed.add_consumer(name, name)
        feeds[deployed.add_subscription(name, *events)[0]] = decorate(function), name
    deployed.add_subscription("Queue", "question.*")

    def play(*types, session="s1", consume=True):
        deployed.now = max(deployed.now, time.time())
        for each in types:
            deployed.now -= 0.99
            deployed.post(f"{session}-{len(deployed.log)}", body_of(each, session_id=session))
        for queue, (handler, table) in feeds.items() if consume else ():
            for event in deployed.take_events(queue):
                with suppress(AssertionError):
                    call_as_own(handler, table, event)
        capsys.readouterr()

    deployed.play = play
    return deployed


@pytest.fixture
def between_polls(monkeypatch):
    def install(*steps):
        left = list(steps)
        clock = SimpleNamespace(sleep=lambda _: left.pop(0)(), monotonic=lambda: -len(left))
        monkeypatch.setattr(sessions_module, "time", clock)
        return str(len(steps))

    return install


def test_a_whole_session_leaves_nothing_outstanding(cli, room):
    room.play("session.started", "question.results.finalized", *AFTER)
    done = cli("sessions", "show", "s1")
    assert [line[9:].split() for line in done.out.splitlines()[1:6]] == [
        ["Queue", "Summary", "Work"],
        ["session.started", "-", "-", "done"],
        ["question.results.finalized", "not", "tracked", "-", "done"],
        ["session.ended", "-", "done", "done"],
        ["report.ready", "-", "done", "done"],
    ]
    assert says(done.out.splitlines()[-1], "Nothing", "outstanding", "Not checked", "Queue")
    assert (done.code, cli("sessions", "show", "s2").code) == (0, 1)


def test_sessions_show_says_what_is_awaited_missing_pending_and_held(cli, room):
    room.play("session.ended", "session.resumed")
    with room.failing("PutEvents"):
        room.play("question.activated")
    room.post(room.rows()[0].delivery_id, body_of("session.started", session_id="s1"))
    done = cli("sessions", "show", "s1", "--json")
    [session] = done.json
    assert done.code == 1
    assert session.items() >= {"state": "ended", "outstanding": 3, "never_came": 2}.items()
    assert session["missing"] == ["session.paused", "session.started"]
    assert [(each["subscription"], each["types"]) for each in session["waiting"]] == [
        ("Summary", ["report.ready"])
    ]
    assert [each["state"] for each in session["deliveries"]][2:] == ["pending", "held"]
    assert says(cli("sessions", "show", "s1").out, "Summary waits", "report.ready")


def test_a_failed_session_is_finished_by_the_advice_and_a_redo_runs_the_handler_once_more(
    cli, room
):
    room.broken = True
    room.play("session.started", *AFTER)
    shown = cli("sessions", "show", "s1")
    assert (shown.code, "raised AssertionError" in " ".join(shown.out.split())) == (1, True)
    assert "Summary: failed" in problems(cli("status", "--json"))["Consumer"]["finding"]
    room.broken = False
    [advice] = commands(shown.out)
    for words in (advice, ["replay", "--session", "s1", "--to", "Summary", "--redo"]):
        cli(*words, "--yes")
        room.play()
        assert cli("sessions", "show", "s1").code == 0
    assert room.summaries == ["s1", "s1"]


def test_status_says_if_an_awaited_type_is_never_sent(cli, room):
    room.play("session.ended")
    assert [level for level, _ in checks(cli("status", "--json"), "Consumer")] == ["ok", "ok"]
    room.add_subscription("Summary", "session.*")
    assert "awaits report.ready" in problems(cli("status", "--json"))["Consumer"]["finding"]


def test_a_session_that_a_subscription_filters_out_isnt_awaited(cli, room):
    room.play("session.ended")
    room.add_subscription("Summary", *AFTER, session_id=["s1", "s3"])
    for session, code in (("s2", 0), ("s3", 1)):
        room.play("session.started", session=session)
        assert cli("sessions", "show", session).code == code


def test_wait_lasts_until_the_session_has_ended_and_nothing_is_outstanding(
    cli, room, between_polls
):
    # The first step is what a new stack looks like: its functions haven't had an event yet.
    wait = between_polls(
        lambda: room.play("session.started", *AFTER, consume=False), room.play, pytest.fail
    )
    assert (cli("sessions", "show", "s1", "--wait", wait).code, room.summaries) == (0, ["s1"])
    wait = between_polls(lambda: room.play("session.started", session="s2"), room.play)
    assert cli("sessions", "show", "s2", "--wait", wait).code == 1


def test_require_fails_a_target_that_isnt_tracked(cli, room):
    room.play("session.started", *AFTER, consume=False)
    assert cli("sessions", "show", "s1").code == 1
    room.play("question.activated")
    assert cli("sessions", "show", "s1", "--require", "Summary").code == 0
    assert cli("sessions", "show", "s1", "--require", "Queue").code == 1


def test_a_session_handler_waits_for_awaited_types_that_its_rule_doesnt_match(cli, room):
    room.add_subscription("Summary", "session.started")
    room.play("session.started", *AFTER)
    assert says(cli("sessions", "show", "s1").out, "Summary waits", "report.ready", "session.ended")


def test_many_subscriptions_still_fit_80_columns(cli, room):
    for name in ("A" * 64, *(f"Subscription{number}" for number in range(5))):
        room.add_subscription(name, "*")
    room.play("session.started", "x" * 128)
    shown = cli("sessions", "show", "s1").out
    assert (max(map(len, shown.splitlines())) <= 80, "Subscription4" in shown) == (True, True)


@pytest.mark.parametrize("width", [36, 80])
def test_no_screen_breaks_a_name_or_an_outcome(cli, room, monkeypatch, width):
    room.add_subscription("NotificationsEmail", "*")
    room.play("session.started", "question.results.finalized")
    monkeypatch.setattr(terminal.out, "_width", width)
    lines = cli("sessions", "show", "s1").out.splitlines()
    assert lines[1].split() == ["NotificationsEmail", "Queue"]
    assert lines[3].split()[1:] == ["question.results.finalized", *["not", "tracked"] * 2]


def test_sessions_list_summarises_all_of_each_sessions_deliveries(cli, room):
    room.play("session.started", "session.paused", session="s2")
    room.play("session.started", *AFTER)
    room.play("session.resumed", "session.paused", "session.started", session="s3")
    listed = cli("sessions", "list", "--json").json
    assert [
        (session["session_id"], session["state"], session["delivery_count"], session["never_came"])
        for session in listed
    ] == [
        ("s3", "live", 3, 2),
        ("s1", "ended", 3, 0),
        ("s2", "paused", 2, 2),
    ]
    assert cli("sessions", "list", "--since", listed[0]["last_at"], "--json").json == listed[:1]
    done = cli("sessions", "list", "--limit", "1")
    assert (done.out.splitlines()[1].endswith(" s3"), "--limit 0" in done.err) == (True, True)
    assert " s2 " in cli("deliveries", "list").out


@pytest.mark.slow
def test_showing_a_session_of_100_deliveries_takes_at_most_30_calls(cli, room, monkeypatch):
    room.play("session.started", *["question.activated"] * 97, *AFTER)
    calls, real = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *args: calls.append(1) or real(*args))
    assert (cli("sessions", "show", "s1").code, len(calls) <= 30) == (0, True)


@pytest.mark.slow
def test_sessions_list_holds_only_a_bounded_part_of_a_large_ledger_in_memory(deployed, monkeypatch):
    for name, value in (("MOST_ROWS", 100), ("PAGE_ROWS", 200), ("BATCH_SESSIONS", 20)):
        monkeypatch.setattr(sessions_module, name, value)

    def peak(size):
        rig = MemoryRig(time.time() - 3600)
        rig.fill(size, lambda n: body_of("session.paused", session_id=f"s{n // 160}-{n % 4}", n=n))
        monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
        sessions = sessions_module._sessions(Surveyor(find(StackChoice())), Selection(), 0)
        tracemalloc.start()
        assert sum(len(each.rows) for each in sessions) == size
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(160)  # the first run also loads botocore's models
    assert peak(6000) < 1.3 * peak(2000)
