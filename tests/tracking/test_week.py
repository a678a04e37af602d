"""One sheet that says how a week went, by consumer."""

import csv

import pytest

from tests.support.handlers import BY_HAND, FRESH
from tests.support.moves import DISMISS, lose, new_table, play
from tests.support.world import AFTER
from votinova_cli import terminal


def listed_outcomes(world, *more):
    found = world.cli("deliveries", "list", "--to", "Work", *more, "--json").json
    return {
        (it["id"], it["subscription"]): (it["outcome"], it["attempts"], it["late"]) for it in found
    }


def late(world):
    return {name for (name, _), (*_, is_late) in listed_outcomes(world).items() if is_late}


@pytest.fixture
def late_work(running):
    running.subscribe("report.*", name="Queue")
    running.broken = {"own"}
    running.post("a", "report.ready", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    return running


def test_each_delivery_has_a_line_for_each_subscription(late_work):
    assert listed_outcomes(late_work, "--to", "Queue", "--to", "Work") == {
        ("a", "Work"): ("done", 4, True),
        ("a", "Queue"): ("not tracked", None, None),
        ("first", "Work"): ("done", 1, False),
    }


def test_the_sheet_and_its_counts_are_by_subscription(late_work, tmp_path):
    both = "deliveries", "list", "--since", "1w", "--to", "Work", "--to", "Queue"
    done = late_work.cli(*both, "--csv", str(tmp_path / "week.csv"))
    sheet = csv.DictReader((tmp_path / "week.csv").read_text("utf-8-sig").splitlines())
    assert [(it["subscription"], it["attempts"], it["late"]) for it in sheet] == [
        ("Work", "4", "True"),
        ("Queue", "", ""),
        ("Work", "1", "False"),
    ]
    assert "Work, of 2 listed: 2 done.\n  1 missed the deadline." in done.err
    assert "Queue, of 1 listed: 1 not tracked." in done.err
    assert late_work.cli(*both, "--json").err.splitlines() == done.err.splitlines()[1:]
    table = late_work.cli(*both).out
    assert (" Queue not tracked " in table, table.count(" late ")) == (True, 1)


def test_a_redo_or_a_dismissal_doesnt_make_it_punctual(late_work):
    late_work.replay("--redo", "a")
    lose(late_work, "early", wait=5)
    late_work.cli(*DISMISS, "--yes", "early")
    lose(late_work, "overdue")
    late_work.cli(*DISMISS, "--yes", "overdue")
    assert late(late_work) == {"a", "overdue"}


def test_a_wait_for_a_sessions_report_isnt_late(sessions):
    play(sessions, AFTER[0])
    sessions.wait(5000)
    sessions.post(AFTER[1], AFTER[1])
    assert not late(sessions)
    sessions.replay("--redo", "--session", "s1")
    assert not late(sessions)


@pytest.mark.parametrize(
    "end",
    [
        lambda it: it.replay("--skip-done", "--overdue"),
        lambda it: it.post("resent", AFTER[1]),
        lambda it: it.cli(*DISMISS, "--yes", AFTER[1]),
    ],
    ids=["replay", "resend", "dismissal"],
)
def test_all_of_an_overdue_session_stays_late(sessions, end):
    play(sessions, AFTER[0])
    lose(sessions, AFTER[1], AFTER[1])
    end(sessions)
    assert not sessions.minutes()
    assert late(sessions) == {*AFTER}


@pytest.mark.parametrize("deadline", [60, 3600])
def test_a_new_deadline_doesnt_change_what_was_late(running, deadline):
    for name, wait in (("fast", 300), ("slow", 1000)):
        lose(running, name, wait=wait)
        running.cli(*DISMISS, "--yes", name)
    running.minutes()
    running.subscribe("*", deadline=deadline)
    assert late(running) == {"slow"}


def test_nor_does_a_new_table(running):
    lose(running, "a")
    assert running.minutes()
    new_table(running, "new", delete=False)
    running.cli(*DISMISS, "--yes", "a")
    assert not running.minutes()
    assert late(running) == {"a"}


def test_overdue_work_that_is_then_too_old_stays_late(running):
    running.deploy(FRESH)
    lose(running, "a")
    running.replay("--skip-done", "a")
    assert listed_outcomes(running)["a", "Work"] == ("too old", 0, True)


def test_the_attempts_of_code_that_writes_by_hand_are_unknown(world):
    world.give_table("receipts", written_by="hand")
    world.deploy(BY_HAND)
    world.post("first")
    world.broken = {"own"}
    world.post("a", wait=1000)
    assert listed_outcomes(world)["a", "Work"] == ("no record", None, True)


def test_the_table_fits_a_narrow_terminal(running, monkeypatch):
    running.post("test-4f1c2a9b7d03")
    for name, value in (("_force_terminal", True), ("_width", 80), ("_color_system", None)):
        monkeypatch.setattr(terminal.out, name, value)
    assert max(map(len, running.cli("deliveries", "list", "--to", "Work").out.splitlines())) <= 80


@pytest.mark.parametrize("command", ["deliveries list", "sessions list", "replay --dry-run"])
def test_a_period_that_outlasts_the_ledger_is_said_to(running, command):
    assert "keeps 30 days" in running.cli(*command.split(), "--since", "12w").err
    assert "keeps" not in running.cli(*command.split(), "--since", "4w").err
