"""Work that missed its deadline is recorded as late, and stays late."""

import pytest

from tests.support.handlers import FRESH
from tests.support.moves import DISMISS, audited_outcomes, listed_outcomes, lose, new_table, play
from tests.support.world import AFTER


def late(world):
    return {name for (name, _), (*_, is_late) in listed_outcomes(world).items() if is_late}


def test_work_that_was_done_late_is_counted_although_the_audit_comes_later(world):
    world.subscribe("*", deadline=100)
    world.broken = {"own"}
    world.post("a", wait=90)
    world.broken = set()
    assert audited_outcomes(world, 3600) == {"a": ("done", 1)}
    assert world.audited[0]["delay_ms"] == 180_000


def test_work_that_is_done_late_is_logged_a_second_time_with_its_delay(running):
    lose(running, "a", wait=3000)
    running.post("b", wait=900)
    running.minutes()
    running.replay("--skip-done", "a")
    running.minutes()
    lines = [
        (line["delivery_id"], line["outcome"], line.get("delay_ms")) for line in running.audited[1:]
    ]
    assert lines == [("a", "no record", None), ("b", "done", 0), ("a", "done", 4_080_010)]


@pytest.mark.parametrize(("old", "new", "was_late"), [(7200, 600, False), (600, 7200, True)])
def test_lateness_goes_by_the_deadline_that_held_when_the_work_was_done(
    running, old, new, was_late
):
    running.subscribe("*", deadline=old)
    lose(running, "a", wait=1200)
    running.sweep()
    running.replay("--skip-done", "a")
    running.subscribe("*", deadline=new)
    running.minutes()
    [listed, _] = running.cli("deliveries", "list", "--to", "Work", "--json").json
    assert listed["late"] is was_late


def test_a_late_delivery_stays_late_after_a_redo_or_a_dismissal(late_work):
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
        lambda world: world.replay("--skip-done", "--overdue"),
        lambda world: world.post("resent", AFTER[1]),
        lambda world: world.cli(*DISMISS, "--yes", AFTER[1]),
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


def test_a_late_delivery_stays_late_after_a_new_table(running):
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
