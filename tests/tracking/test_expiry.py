"""Rows, receipts and stored events are kept while work is undone, and expire afterwards."""

import pytest

from tests.support.handlers import ONE, WHOLE
from tests.support.moves import (
    DISMISS,
    REPORT,
    change_the_rule,
    follow_the_advice,
    has_row,
    is_overdue,
    live_through,
    lose,
    oks,
    play,
    show_session,
)
from tests.support.rig import DAY
from tests.support.world import AFTER


@pytest.fixture(params=[7, 30])
def retention(request, running):
    running.keep_rows_for(request.param)
    return request.param


def patterns_kept(world):
    return world.rig.table.items["checkpoint", "Work/receipts"]["state"]["S"].count("detail")


def test_undone_work_outlasts_three_retentions_and_expires_once_the_work_is_done(
    running, retention
):
    lose(running, "a")
    running.post("fine")
    lose(running, "b")
    assert is_overdue(running)
    running.cloudwatch.mails.clear()
    live_through(running, 3 * retention + 1)
    assert is_overdue(running)
    assert (oks(running), has_row(running, "fine")) == ([], False)
    follow_the_advice(running)
    assert running.done()[-2:] == [("own", "a"), ("own", "b")]
    live_through(running, 9)
    assert not any([has_row(running, "a"), has_row(running, "b"), is_overdue(running)])


@pytest.mark.parametrize("lost", AFTER)
def test_an_unfinished_sessions_events_outlast_three_retentions(sessions, retention, lost):
    for kind in AFTER:
        (lose if kind == lost else type(sessions).post)(sessions, kind, kind)
    sessions.wait(1000)
    live_through(sessions, 3 * retention + 20)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert sessions.done().count(("whole", "s1")) == 1


def test_the_events_that_a_lost_redo_needs_outlast_three_retentions(sessions, retention):
    play(sessions, *AFTER)
    sessions.losing = 1
    sessions.replay("--redo", AFTER[1], wait=1000)
    sessions.losing = 0
    live_through(sessions, 3 * retention + 20)
    for _ in range(2):  # the redo arrives, and then finds that a kept event has expired
        assert is_overdue(sessions)
        sessions.follow(sessions.status().advice)
    assert not is_overdue(sessions)
    assert sessions.done().count(("whole", "s1")) == 2


def test_a_dismissed_row_is_kept_while_other_rows_wait_for_its_event(sessions):
    sessions.subscribe("*", deadline=60)
    lose(sessions, "lost", AFTER[0])
    sessions.cli(*DISMISS, "--yes", "lost")
    live_through(sessions, 10)
    sessions.post("waits", AFTER[1], wait=100)
    live_through(sessions, 30)
    assert sessions.outcome("waits") == "dismissed"
    live_through(sessions, 10)
    assert not has_row(sessions, "lost")


def test_a_replay_keeps_a_row_that_is_about_to_expire(running):
    running.post("a")
    live_through(running, 30)
    running.wait(DAY - 300)
    running.losing = 1
    running.replay("--redo", "a", wait=600)
    running.expire()
    running.wait(600)
    assert is_overdue(running)


def test_an_overdue_delivery_whose_row_is_gone_needs_a_dismissal(running):
    lose(running, "a")
    assert is_overdue(running)
    running.rig.table.store(("id#a", "delivery"), None)
    assert is_overdue(running)
    assert running.status().advice == [[*DISMISS, "a"]]
    running.cli(*DISMISS, "--dry-run", "a")
    assert is_overdue(running)
    follow_the_advice(running)


def test_rows_are_kept_while_the_consumers_table_cant_be_read(running):
    table = running.tables.pop("receipts")
    lose(running, "a")
    live_through(running, 40)
    running.tables["receipts"] = table
    assert is_overdue(running)
    follow_the_advice(running)
    assert ("own", "a") in running.done()


def test_without_a_deadline_a_session_may_still_wait_after_its_stored_event_has_expired(sessions):
    sessions.subscribe("*", deadline=60)
    play(sessions, AFTER[0])
    live_through(sessions, 40)
    sessions.subscribe("*")
    assert not sessions.shown(AFTER[0])["overdue"]
    sessions.post(AFTER[1], AFTER[1], wait=1000)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert ("whole", "s1") in sessions.done()


@pytest.mark.parametrize(("day", "prefix"), [(20, "again-"), (36, "")])
def test_a_resend_weeks_later_is_done_and_repeats_nothing(world, day, prefix):
    world.deploy(WHOLE)
    play(world, *AFTER)
    world.wait(days=day)
    for each in AFTER:
        world.post(prefix + each, each)
    world.wait(days=38 - day)
    world.expire()
    assert {world.outcome(prefix + each) for each in AFTER} == {"done"}
    assert (world.status().code, show_session(world).code) == (0, 0)
    world.replay("--skip-done", "--all")
    assert len(world.done()) == 1


@pytest.mark.parametrize("between", [[], ["question.closed"]])
def test_each_event_of_a_session_renews_the_sessions_stored_events(world, between):
    world.deploy(WHOLE)
    world.broken = {"whole"}
    world.post("ended", "session.ended")
    for each in (*between, "report.ready"):
        world.wait(days=36)
        world.post(each, each)
    world.wait(days=2)
    world.expire()
    world.broken = set()
    world.follow(world.status().advice)
    assert (len(world.done()), world.outcome("report.ready")) == (1, "done")


@pytest.mark.parametrize("lag", [0, 9 * DAY], ids=["deleted", "still there"])
def test_a_redo_of_a_session_waits_if_a_stored_event_has_expired(world, lag):
    world.deploy(WHOLE, VOTINOVA_RETENTION_DAYS="7")
    play(world, *AFTER)
    world.wait(days=15)
    world.expire(lag)
    assert (
        "session.ended event has expired" in world.replay("--redo", "report.ready", wait=1000).err
    )
    shown, status = world.shown("report.ready"), world.status()
    assert (len(world.done()), shown["progress"], show_session(world).code) == (1, "waiting", 1)
    assert "has expired" in shown["detail"]
    world.follow(status.advice)
    assert (len(world.done()), show_session(world).code) == (2, 0)


def test_a_sessions_expired_first_row_isnt_reported_as_missing(world):
    play(world)
    world.wait(days=2)
    world.post("ended", "session.ended", wait=30 * DAY)
    world.expire()
    assert (show_session(world).code, "Missing" in show_session(world).out) == (0, False)


def test_a_receipt_written_under_a_short_retention_still_prevents_a_repeat_later(world):
    world.deploy(ONE, VOTINOVA_RETENTION_DAYS="7")
    world.post("a", wait=20 * DAY)
    world.expire()
    world.deploy(ONE, VOTINOVA_RETENTION_DAYS="30")
    assert world.outcome("a") == "done"
    world.replay("--skip-done", "--all")
    assert len(world.done()) == 1


def test_the_advice_is_a_dismissal_for_two_redos_of_a_session_whose_events_have_expired(world):
    world.deploy(WHOLE)
    play(world, *AFTER)
    world.wait(days=40)
    world.expire()
    for name in "ab":
        world.post(name, "session.ended")
        world.replay("--redo", name, wait=1000)
    status = world.status()
    assert (status.code, status.advice, "has expired" in status.said) == (
        1,
        [[*DISMISS, "a", "b"]],
        True,
    )


@pytest.mark.usefixtures("long_lists")
def test_an_owed_row_always_has_three_days_left_in_case_the_sweeper_stops(running):
    for name in "ab":
        lose(running, name)
    for _ in range(45):
        running.wait(days=1)
        running.sweep()
        assert running.rig.receiver.ledger.get("b").expires_at > running.clock.now + 3 * DAY


def test_an_old_pattern_is_forgotten_after_the_retention_and_its_overdue_work_is_not(running):
    lose(running, "a")
    running.minutes()
    change_the_rule(running, REPORT)
    kept = patterns_kept(running)
    live_through(running, 33)
    assert patterns_kept(running) < kept
    assert is_overdue(running)
