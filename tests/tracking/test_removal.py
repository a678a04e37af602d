"""A consumer that is removed, or that gets a new name and a new table at once."""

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
)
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


def test_what_it_left_is_reported_and_kept_until_it_is_dismissed(running):
    running.subscribe("session.*")
    live_through(running, 35)  # so that its first pattern is forgotten
    lose(running, "a")
    running.post("never-taken", "report.ready")
    lose(running, "b")
    assert is_overdue(running)
    replace_it(running)
    running.post("later", session="s2")
    live_through(running, 100)
    assert [it for it in ("a", "b", "never-taken", "later") if has_row(running, it)] == ["a", "b"]
    assert running.status().code == 1
    assert running.status().advice == [[*DISMISS, "a"]]
    follow_the_advice(running)
    live_through(running, 9)
    assert not has_row(running, "a")


@pytest.mark.parametrize("link", ["name", "table"])
def test_its_old_name_or_table_lets_a_successor_do_just_what_is_undone(running, link):
    lose(running, "a")
    lose(running, "done")
    assert is_overdue(running)
    running.replay("--skip-done", "done")
    lose(running, "not-yet-due", wait=5)
    replace_it(running)
    live_through(running, 40)
    assert "give that one the name Work or the table receipts" in running.status().said
    running.rename("Work") if link == "name" else running.give_table("receipts")
    running.minutes(20)
    running.follow(running.status().advice)
    assert not is_overdue(running)
    done = sorted(name for _, name in running.done())
    assert done == ["a", "done", "first", "first-of-new", "not-yet-due"]


def test_a_dismissal_holds_when_it_returns_and_hides_no_later_work(running):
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


def test_the_earlier_events_of_its_sessions_are_kept_too(sessions):
    play(sessions, AFTER[0])
    lose(sessions, "a", session="s2")
    assert is_overdue(sessions)
    lose(sessions, AFTER[1], AFTER[1], wait=5)
    with removed(sessions):
        live_through(sessions, 60)
    sessions.replay("--skip-done", "--all")
    assert ("whole", "s1") in sessions.done()


def test_what_came_while_it_was_away_was_not_sent(running):
    with removed(running):
        running.post("a", wait=1000)
    assert running.outcome("a") == "not sent"
    assert not running.status().advice


def test_on_its_return_it_owes_what_it_was_asked_just_before_it_went(running):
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


def test_status_isnt_all_well_while_its_last_deliveries_were_never_audited(running):
    running.minutes(20)
    lose(running, "a", wait=300)
    running.sweep()
    running.rename("New")
    running.give_table("new")
    running.minutes(20)
    assert "Work is gone, and may have left 1 delivery undone." in running.cli("status").out
    running.give_table("receipts")
    running.minutes(20)
    follow_the_advice(running)
    assert running.done().count(("own", "a")) == 1
    assert "All is well" in running.cli("status").out


def test_but_it_is_if_they_all_were(running):
    running.minutes(20)
    with removed(running):
        running.post("later")
        assert "All is well" in running.cli("status").out
