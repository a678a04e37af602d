"""When undone work becomes overdue and raises the alarm."""

import pytest

from tests.support.handlers import BY_HAND, ONE, WHOLE
from tests.support.moves import (
    ENDED,
    REPORT,
    audited_outcomes,
    follow_the_advice,
    is_overdue,
    lose,
    play,
    says,
)
from tests.support.rig import DAY
from tests.support.world import AFTER


def test_a_replay_doesnt_restart_a_sessions_wait_under_a_deadline_that_is_declared_later(sessions):
    play(sessions, AFTER[0])
    sessions.minutes(20)
    sessions.replay("--redo", AFTER[0])
    assert not is_overdue(sessions)
    sessions.subscribe("*", deadline=1000)
    assert is_overdue(sessions)


def test_a_lost_redo_just_after_a_sessions_last_event_has_its_whole_deadline(sessions):
    play(sessions, AFTER[0])
    sessions.minutes(20)
    sessions.broken = {"whole"}
    sessions.post(AFTER[1], AFTER[1])
    sessions.losing = 1
    sessions.replay("--redo", AFTER[0])
    assert not sessions.shown(AFTER[0])["overdue"]
    sessions.wait(900)
    assert sessions.shown(AFTER[0])["overdue"]


@pytest.mark.parametrize("deadline", [0, 1800])
def test_a_waiting_session_is_overdue_only_under_a_declared_deadline(world, deadline):
    world.subscribe("session.ended", "report.ready", deadline=deadline)
    world.deploy(WHOLE)
    world.post("ended", "session.ended", wait=1700)
    assert world.status().code == 0
    assert audited_outcomes(world, 200) == {"ended": ("waiting", bool(deadline))}
    assert world.status().code == bool(deadline)


def test_by_default_a_sessions_deadline_runs_from_the_delivery_that_started_its_handler(world):
    world.deploy(WHOLE)
    world.broken = {"whole"}
    world.post("ended", "session.ended", wait=880)
    world.post("report", "report.ready")
    assert audited_outcomes(world, 20) == {}
    assert audited_outcomes(world) == {"ended": ("failed", 1), "report": ("failed", 1)}


def test_what_is_lost_on_friday_is_still_a_problem_on_monday(running):
    lose(running, "a", wait=890)
    assert running.minutes(3)
    assert running.minutes(10)
    running.wait(days=4)
    assert running.firing()  # no sweep has said anything
    assert is_overdue(running)
    assert says(running.status().said, "a, session.paused", "s1")
    follow_the_advice(running)
    mails = [state for name, state in running.cloudwatch.mails if "WorkOverdue/Work/" in name]
    assert mails[-2:] == ["ALARM", "OK"]


def test_only_the_subscription_that_is_overdue_has_its_alarm_on(running):
    running.subscribe(REPORT, name="Other")
    running.give_table("other", "Other")
    lose(running, "a")
    running.minutes()
    assert [name.split("/")[1:3] for name in running.firing()] == [["WorkOverdue", "Work"]]
    [line] = (line for line in running.lines[-4:] if line.get("Overdue"))
    assert (line["subscription"], line["delivery_id"], line["session_id"]) == ("Work", "a", "s1")


@pytest.mark.parametrize("source", [ONE, BY_HAND], ids=["once", "by hand"])
def test_a_lost_redo_is_overdue_at_its_own_deadline(world, source):
    world.deploy(source)
    world.post("a")
    world.replay("--redo", "a", wait=5 * DAY)
    assert not is_overdue(world)
    world.losing = 1
    world.replay("--redo", "a", wait=600)
    assert not is_overdue(world)
    world.wait(121)
    world.losing = 0
    assert is_overdue(world)
    follow_the_advice(world)
    assert len(world.done()) == 3


def test_a_backlog_is_audited_although_a_deploy_changed_the_deadline_meanwhile(running):
    lose(running, "a", wait=700)
    running.subscribe("*", deadline=600)
    assert is_overdue(running)


def test_a_longer_deadline_clears_the_alarm_until_the_new_deadline_passes(running):
    lose(running, "a")
    assert is_overdue(running)
    running.subscribe("*", deadline=3600)
    assert not is_overdue(running)
    running.wait(3600)
    assert is_overdue(running)


def test_work_that_is_still_running_past_the_deadline_is_overdue(running):
    running.post("a")
    [claim] = (
        item
        for item in running.tables["receipts"].items.values()
        if item.get("at", {}).get("N") == str(round((running.clock.now - 5) * 1000))
    )
    claim |= {"status": {"S": "INPROGRESS"}, "in_progress_expiration": {"N": str(10**13)}}
    running.wait(900)
    assert running.outcome("a") == "running"
    assert is_overdue(running)


def test_a_pending_delivery_becomes_overdue_and_no_replay_is_advised(running):
    running.rig.bus.on_entry = lambda entry: "InternalFailure"
    running.post("a", wait=900)
    assert running.minutes()
    assert not running.status().advice


def test_declaring_a_deadline_makes_a_session_that_was_already_waiting_overdue(sessions):
    sessions.post("ended", ENDED, wait=DAY)
    assert not is_overdue(sessions)
    sessions.subscribe("*", deadline=1800)
    assert is_overdue(sessions)


def test_a_deadline_change_before_the_first_audit_leaves_a_lost_delivery_as_no_record(world):
    lose(world, "a")
    world.subscribe("*", deadline=600)
    assert world.outcome("a") == "no record"


def test_a_lost_redo_of_a_row_that_was_only_waiting_has_its_whole_deadline(sessions):
    play(sessions, AFTER[0])
    sessions.wait(5000)
    sessions.losing = 1
    sessions.replay("--redo", AFTER[0])
    assert not is_overdue(sessions)
    sessions.wait(1000)
    assert is_overdue(sessions)
