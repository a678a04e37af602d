"""One sheet that says how a week went, by consumer."""

import csv

import pytest

from tests.support.moves import DISMISS, lose, play
from tests.support.world import AFTER


def lines(world, *more):
    found = world.cli("deliveries", "list", "--to", "Work", *more, "--json").json
    return {
        (it["id"], it["subscription"]): (it["outcome"], it["attempts"], it["late"]) for it in found
    }


@pytest.fixture
def week(running):
    running.subscribe("report.*", name="Queue")
    running.broken = {"own"}
    running.post("a", "report.ready", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    return running


def test_each_delivery_has_a_line_for_each_subscription(week):
    assert lines(week, "--to", "Queue", "--to", "Work") == {
        ("a", "Work"): ("done", 4, True),
        ("a", "Queue"): ("not tracked", None, None),
        ("first", "Work"): ("done", 1, False),
    }


def test_the_sheet_and_its_counts_are_by_subscription(week, tmp_path):
    both = "deliveries", "list", "--since", "1w", "--to", "Work", "--to", "Queue"
    done = week.cli(*both, "--csv", str(tmp_path / "week.csv"))
    sheet = csv.DictReader((tmp_path / "week.csv").read_text("utf-8-sig").splitlines())
    assert [(it["subscription"], it["attempts"], it["late"]) for it in sheet] == [
        ("Work", "4", "True"),
        ("Queue", "", ""),
        ("Work", "1", "False"),
    ]
    assert "Work, of 2 listed: 2 done.\n  1 missed the deadline." in done.err
    assert "Queue, of 1 listed: 1 not tracked." in done.err
    assert week.cli(*both, "--json").err.splitlines() == done.err.splitlines()[1:]
    table = week.cli(*both).out
    assert (" Queue not tracked " in table, table.count(" late ")) == (True, 1)


def test_a_redo_or_a_dismissal_doesnt_make_it_punctual(week):
    week.replay("--redo", "a")
    lose(week, "early", wait=5)
    week.cli(*DISMISS, "--yes", "early")
    lose(week, "overdue")
    week.cli(*DISMISS, "--yes", "overdue")
    late = {name for (name, _), (*_, is_late) in lines(week).items() if is_late}
    assert late == {"a", "overdue"}


def test_a_wait_for_a_sessions_report_isnt_late(sessions):
    play(sessions, AFTER[0])
    sessions.wait(5000)
    sessions.post(AFTER[1], AFTER[1])
    assert not any(late for *_, late in lines(sessions).values())


@pytest.mark.parametrize("command", ["deliveries list", "sessions list", "replay --dry-run"])
def test_a_period_that_outlasts_the_ledger_is_said_to(running, command):
    assert "keeps 30 days" in running.cli(*command.split(), "--since", "12w").err
    assert "keeps" not in running.cli(*command.split(), "--since", "4w").err
