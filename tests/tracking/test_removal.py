"""What happens to the undone work of a consumer that is removed, replaced or restored."""

from contextlib import contextmanager

import pytest

from tests.support.moves import (
    DISMISS,
    follow_the_advice,
    has_row,
    is_overdue,
    live_through,
    lose,
    new_table,
    play,
    says,
    split_off_another_function,
)
from tests.support.rig import DAY
from tests.support.world import AFTER


def replace_it(world):
    world.rename("New")
    new_table(world, "new", delete=False)
    world.minutes()


@contextmanager
def removed(world):
    old = world.consumers.pop("Work")
    world.minutes()
    yield
    world.consumers["Work"] = old | {"at": world.clock.now}
    world.minutes(20)


def remove(world, with_its_table=False):
    del world.consumers["Work"]
    if with_its_table:
        del world.tables["receipts"]
    world.minutes()


def test_a_restored_subscription_owes_its_old_work_and_nothing_from_its_absence(running):
    lose(running, "before")
    running.minutes()
    removed = running.consumers.pop("Work")
    assert not running.minutes()
    running.post("meanwhile", wait=DAY)
    running.sweep()
    running.consumers["Work"] = removed
    assert is_overdue(running)
    assert running.status().advice[0][-2:] == ["--skip-done", "before"]


def test_a_removed_consumers_undone_work_is_reported_and_kept_until_dismissed(running):
    running.subscribe("session.*")
    live_through(running, 35)  # so that its first pattern is forgotten
    lose(running, "a")
    running.post("never-taken", "report.ready")
    lose(running, "b")
    assert is_overdue(running)
    replace_it(running)
    running.post("later", session="s2")
    live_through(running, 100)
    assert [name for name in ("a", "b", "never-taken", "later") if has_row(running, name)] == [
        "a",
        "b",
    ]
    assert running.status().code == 1
    assert running.status().advice == [[*DISMISS, "a", "b"]]
    follow_the_advice(running)
    live_through(running, 9)
    assert not has_row(running, "a")


@pytest.mark.parametrize("link", ["name", "table"])
def test_a_successor_with_the_old_name_or_table_does_only_the_undone_work(running, link):
    lose(running, "a")
    lose(running, "done")
    assert is_overdue(running)
    running.replay("--skip-done", "done")
    lose(running, "not-yet-due", wait=5)
    running.sweep()
    replace_it(running)
    live_through(running, 40)
    assert says(running.status().said, "name Work", "table receipts")
    running.rename("Work") if link == "name" else running.give_table("receipts")
    running.minutes(20)
    running.follow(running.status().advice)
    assert not is_overdue(running)
    done = sorted(name for _, name in running.done())
    assert done == ["a", "done", "first", "first-of-new", "not-yet-due"]


def test_a_dismissal_holds_when_a_removed_consumer_returns_and_hides_no_later_work(running):
    lose(running, "a")
    lose(running, "b")
    assert is_overdue(running)
    with removed(running):
        assert running.cli(*DISMISS, "--yes", "a", "b").code == 0
    assert not is_overdue(running)
    lose(running, "c")
    assert is_overdue(running)
    with removed(running):
        assert running.status().advice == [[*DISMISS, "c"]]


def test_the_earlier_events_of_a_removed_consumers_unfinished_sessions_are_kept(sessions):
    play(sessions, AFTER[0])
    lose(sessions, "a", session="s2")
    assert is_overdue(sessions)
    lose(sessions, AFTER[1], AFTER[1], wait=5)
    with removed(sessions):
        live_through(sessions, 60)
    sessions.replay("--skip-done", "--all")
    assert ("whole", "s1") in sessions.done()


def test_a_delivery_that_came_while_a_consumer_was_removed_is_shown_as_not_sent(running):
    with removed(running):
        running.post("a", wait=1000)
    assert running.outcome("a") == "not sent"
    assert not running.status().advice


def test_a_restored_consumer_owes_a_redo_from_just_before_its_removal(running):
    running.post("redone")
    lose(running, "a")
    assert is_overdue(running)
    running.losing = 1
    running.replay("--redo", "redone")
    running.losing = 0
    with removed(running):
        live_through(running, 40)
    running.replay("--skip-done", "a")
    assert is_overdue(running)


def test_status_warns_when_a_removed_consumers_last_deliveries_were_never_audited(running):
    running.minutes(20)
    lose(running, "a", wait=300)
    running.sweep()
    running.rename("New")
    running.give_table("new")
    running.minutes(20)
    assert says(running.cli("status").out, "Work was removed", "may have", "1 delivery")
    running.give_table("receipts")
    running.minutes(20)
    follow_the_advice(running)
    assert running.done().count(("own", "a")) == 1
    assert "All is well" in running.cli("status").out


def test_all_is_well_after_the_removal_of_a_consumer_that_owed_nothing(running):
    running.minutes(20)
    with removed(running):
        running.post("later")
        assert "All is well" in running.cli("status").out


@pytest.mark.parametrize("with_its_table", [False, True])
@pytest.mark.parametrize("how", ["--redo", "--skip-done"])
def test_a_replay_that_fails_just_before_a_removal_is_listed(running, how, with_its_table):
    running.subscribe("session.*")
    running.minutes()
    running.post("a", "session.paused" if how == "--redo" else "report.ready")
    running.minutes()
    running.subscribe("*")
    running.minutes(20)
    running.broken = {"own"}
    running.replay(how, "a", wait=200)
    running.sweep()
    remove(running, with_its_table)
    status = running.status()
    assert (status.code, status.advice) == (1, [[*DISMISS, "a"]])
    running.follow(status.advice)
    assert "All is well" in running.cli("status").out


def test_a_replay_to_a_removed_consumer_that_no_audit_ever_saw_is_listed(world):
    lose(world, "a")
    world.losing = 1
    world.replay("--skip-done", "a")
    remove(world, with_its_table=True)
    assert world.status().advice == [[*DISMISS, "a"]]


def test_what_a_sweep_had_no_time_for_is_listed_after_a_removal(running, monkeypatch):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 2)
    names = [f"d{number:02}" for number in range(20)]
    for name in names:
        lose(running, name, wait=1)
    running.wait(1000)
    running.seconds_a_call = 1
    assert running.sweep()[-1]["state"] == "behind"
    running.seconds_a_call = 0
    del running.consumers["Work"]
    assert (running.status().code, running.status().advice) == (1, [[*DISMISS, *names]])


def test_failures_before_a_new_name_and_table_are_a_problem_and_their_rows_stay(running):
    running.broken = {"own"}
    for name in "abc":
        running.post(name, wait=200)
    running.broken = set()
    running.letters.clear()
    replace_it(running)
    live_through(running, 40)
    assert (running.status().code, running.status().advice) == (1, [[*DISMISS, "a", "b", "c"]])
    assert all(has_row(running, name) for name in "abc")


@pytest.mark.parametrize("with_its_table", [False, True])
def test_a_healthy_consumer_that_is_removed_soon_after_a_delivery_leaves_status_all_well(
    running, with_its_table
):
    running.post("a", wait=120 if with_its_table else 1)
    running.sweep()
    remove(running, with_its_table)
    assert "All is well" in running.cli("status").out


@pytest.mark.parametrize("delete", [False, True])
def test_a_session_whose_report_came_while_its_handler_was_away_is_overdue(sessions, delete):
    sessions.post("ended", AFTER[0])
    sessions.minutes()
    consumer = sessions.consumers["Work"]
    remove(sessions, with_its_table=delete)
    sessions.post("report", AFTER[1], wait=1000)
    sessions.sweep()
    sessions.consumers["Work"] = consumer
    sessions.give_table("new")
    assert is_overdue(sessions)
    if delete:  # whether the handler has run is then unknown, so the replay is the user's decision
        sessions.replay("--skip-done", "ended", wait=1000)
    sessions.follow(sessions.status().advice)
    assert not is_overdue(sessions)
    assert sessions.done() == [("whole", "s1")]


def test_a_removed_consumers_checkpoint_expires_only_after_its_last_task(running):
    lose(running, "a")
    remove(running)
    live_through(running, 70)
    running.follow(running.status().advice)
    live_through(running, 35)
    assert not [key for key in running.rig.table.items if "Work/receipts" in "".join(key)]


def test_a_removed_consumers_work_isnt_inherited_through_a_table_that_was_left_earlier(running):
    split_off_another_function(running)
    lose(running, "a")
    running.minutes()
    del running.consumers["Work"]
    running.minutes()
    assert "Work was removed" in running.status().said
