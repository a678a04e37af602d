"""What `deliveries dismiss` settles, and what a dismissal leaves owed."""

import pytest

from tests.support.handlers import WHOLE
from tests.support.moves import (
    DISMISS,
    ENDED,
    REPORT,
    change_the_rule,
    follow_the_advice,
    is_overdue,
    lose,
    open_tasks,
    play,
    says,
)
from tests.support.rig import DAY, ids
from tests.support.world import AFTER


def test_a_failed_session_is_dismissed_as_a_whole(sessions):
    sessions.broken = {"whole"}
    play(sessions, *AFTER)
    sessions.wait(1000)
    sessions.broken = set()
    assert sessions.cli(*DISMISS, REPORT, "--yes", "--json").column("id") == AFTER
    assert not is_overdue(sessions)
    assert not sessions.done()


def test_dismissing_a_lost_event_ends_its_sessions_wait(sessions):
    sessions.post("ended", ENDED)
    lose(sessions, "report", REPORT)
    sessions.minutes()
    sessions.cli(*DISMISS, "report", "--yes")
    assert not is_overdue(sessions)


def test_a_session_whose_report_never_comes_is_named_and_can_be_dismissed(sessions):
    sessions.subscribe("*", deadline=1800)
    play(sessions, ENDED)
    sessions.post("test-ended", ENDED, "a test", wait=5 * DAY)
    assert is_overdue(sessions)
    assert "session s1" in sessions.status().said
    assert sessions.status().advice == [[*DISMISS, ENDED]]
    follow_the_advice(sessions)
    assert sessions.cli("sessions", "show", "s1").code == 0


def test_dismiss_asks_first_records_the_operator_and_skips_settled_deliveries(running, monkeypatch):
    lose(running, "a")
    monkeypatch.setattr("sys.stdin.readline", lambda: "n", raising=False)
    assert running.cli(*DISMISS, "--all").code == 2
    assert running.outcome("a") == "no record"
    assert running.cli(*DISMISS, "--all", "--yes", "--json").column("id") == ["a"]
    assert running.outcome("a") == "dismissed"
    [[entry]] = running.cli("deliveries", "show", "a", "--json").column("history")
    assert (entry["action"], entry["by"]) == ("dismissed", "operator")
    assert "replay_id" not in entry
    assert not running.cli("deliveries", "list", "--not-done-by", "Work", "--json").json


def test_dismiss_refuses_an_unknown_subscription_or_delivery(running):
    assert says(running.cli(*DISMISS[:-1], "Wrok", "first").err, "Wrok", "Work")
    assert says(running.cli(*DISMISS, "none", "--yes").err, "not", "ledger")


@pytest.mark.parametrize("to", [["--to", "Work", "--skip-done"], []])
def test_a_dismissed_delivery_is_owed_again_after_a_replay_by_id_and_not_by_range(running, to):
    lose(running, "a")
    running.cli(*DISMISS, "a", "--yes")
    running.sent, running.losing = [], 1
    assert "dismissed for Work" in running.cli("replay", "--all", "--yes", *to).err
    assert ids(running.sent) == ([] if to else ["first"])
    running.cli("replay", "a", "--yes", *to)
    assert not is_overdue(running)
    running.wait(900)
    assert is_overdue(running)


def test_a_dismissal_deletes_the_deliverys_dead_letter_without_running_the_handler(running):
    running.broken = {"own"}
    running.post("a", wait=600)
    running.broken = set()
    running.cli(*DISMISS, "a", "--yes")
    assert not running.letters
    assert running.done() == [("own", "first")]


def test_a_consumer_whose_table_cant_be_read_has_its_tasks_listed_and_dismissed(running):
    running.broken = {"own"}
    running.post("failed", wait=200)
    running.sweep()
    running.letters.clear()
    del running.tables["receipts"]
    lose(running, "unknown")
    running.minutes()
    assert running.status().advice == [[*DISMISS, "failed"], [*DISMISS, "unknown"]]
    running.follow(running.status().advice)
    running.minutes()
    assert open_tasks(running) == set()


def test_a_row_that_was_never_sent_isnt_owed_for_a_session_that_is_dismissed(sessions):
    change_the_rule(sessions, AFTER[1])
    play(sessions, AFTER[0])
    sessions.minutes(20)
    sessions.post(AFTER[1], AFTER[1], wait=0)
    sessions.cli(*DISMISS, "--yes", AFTER[1])
    sessions.wait(5)
    assert sessions.cli("sessions", "list", "--json").json[0]["outstanding"] == 0


def test_undoing_a_dismissal_reopens_the_events_that_were_waiting_for_the_dismissed_event(sessions):
    sessions.post("ended", ENDED)
    lose(sessions, "report", REPORT)
    sessions.cli(*DISMISS, "--yes", "report")
    assert not is_overdue(sessions)
    sessions.deploy(WHOLE.replace("AFTER", repr([ENDED])))
    sessions.replay("--skip-done", "report", wait=1000)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert sessions.done() == [("whole", "s1")]
