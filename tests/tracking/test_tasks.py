"""When a task is opened, checked and closed, and what that costs."""

import pytest

from tests.support.handlers import WHOLE
from tests.support.moves import (
    DISMISS,
    follow_the_advice,
    is_overdue,
    lose,
    new_table,
    open_tasks,
)
from tests.support.rig import DAY
from tests.support.world import AFTER
from votinova_receiver.tracking import checking

ENDED, REPORT = AFTER


@pytest.fixture
def long_lists(monkeypatch):
    """Even two tasks are then checked only when they are due, and in the hourly round."""
    monkeypatch.setattr(checking, "SHORT_LIST", 1)


def test_work_that_is_done_by_the_next_sweep_costs_no_extra_write(running):
    def writes():
        return running.calls["update_item"] + running.calls["transact_write_items"]

    running.calls.clear()
    running.minutes(8)
    when_idle = writes()
    running.calls.clear()
    for number in range(8):
        running.post(f"d{number}", wait=0)
        running.minutes(1)
    assert writes() == when_idle
    assert len(running.audited) == 1 + 8


@pytest.mark.parametrize(("consumers", "most"), [(1, 30), (10, 78)])
def test_an_idle_sweep_makes_few_calls(running, consumers, most):
    for number in range(1, consumers):
        running.subscribe("*", name=f"Other{number}")
        running.give_table(f"other{number}", f"Other{number}")
    running.minutes(10)
    running.calls.clear()
    running.minutes(1)
    assert running.calls.total() <= most


def test_getting_verdicts_changes_nothing(running):
    lose(running, "a")
    running.rename("New")
    before = dict(running.rig.table.items)
    for command in ("status", "deliveries list --to New", "sessions show s1", "deliveries show a"):
        running.cli(*command.split())
    assert running.rig.table.items == before


@pytest.mark.usefixtures("long_lists")
def test_a_done_task_behind_an_older_overdue_task_is_closed_within_the_hour(running):
    for name in "abc":
        lose(running, name)
    running.minutes()
    running.replay("--skip-done", "c")
    running.minutes(60)
    assert open_tasks(running) == {"a", "b"}


@pytest.mark.usefixtures("long_lists")
def test_a_long_list_is_overdue_on_time_and_clears_as_soon_as_it_is_done(running):
    for name in "abc":
        lose(running, name, wait=1)
    assert not running.minutes(14)
    assert running.minutes(3)
    follow_the_advice(running)


@pytest.mark.usefixtures("long_lists")
def test_an_owed_row_always_has_three_days_left_in_case_the_sweeper_stops(running):
    for name in "ab":
        lose(running, name)
    for _ in range(45):
        running.wait(days=1)
        running.sweep()
        assert running.rig.receiver.ledger.get("b").expires_at > running.clock.now + 3 * DAY


def test_a_delivery_that_is_lost_just_before_its_type_is_dropped_is_reported(running):
    lose(running, "a", wait=1)
    running.subscribe(REPORT)
    running.minutes(20)
    assert not is_overdue(running)
    assert running.status().advice == [[*DISMISS, "a"]]
    follow_the_advice(running)
    assert "All is well" in running.cli("status").out


@pytest.mark.parametrize("deadline", [0, 3600])
@pytest.mark.parametrize("kept", [ENDED, REPORT])
def test_a_shorter_list_of_awaited_types_makes_no_finished_work_overdue(sessions, kept, deadline):
    sessions.subscribe("*", deadline=deadline)
    for number in range(25):
        for kind in AFTER:
            sessions.post(f"{kind}{number}", kind, f"s{number}")
    dropped = REPORT if kept == ENDED else ENDED
    sessions.post("waits", dropped, "unfinished")
    sessions.minutes()
    sessions.deploy(WHOLE.replace("AFTER", repr([kept])))
    sessions.post("finishes", kept, "unfinished")
    sessions.wait(4000)
    assert not is_overdue(sessions)
    assert not sessions.cli("deliveries", "list", "--not-done-by", "Work", "--json").json
    assert len(sessions.done()) == 26


@pytest.mark.parametrize("unfinished", [1, 25])
def test_after_a_table_is_deleted_the_advice_replays_only_what_was_unfinished(running, unfinished):
    lost = [f"lost{number}" for number in range(unfinished)]
    for name in lost:
        lose(running, name, wait=1)
        running.post(f"after-{name}")
    for number in range(30):
        running.post(f"done{number}")
    running.minutes(2)
    new_table(running, "new", delete=True)
    running.minutes(20)
    assert f"--skip-done {' '.join(lost)} --stack" in running.status().said


def test_status_says_that_redriven_deliveries_were_just_sent_again(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    running.cli("redrive", "Work", "--yes")
    status = running.status()
    assert ("1 delivery just sent again" in status.said, status.advice) == (True, [])
    assert not is_overdue(running)


def test_a_redrive_that_fails_again_isnt_called_just_sent(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.cli("redrive", "Work", "--yes")
    running.wait(5)
    assert "just sent" not in running.status().said


def test_the_advice_is_a_replay_if_the_dead_letters_dont_cover_the_failures(running):
    running.broken = {"own"}
    running.post("a")
    running.post("b", wait=1000)
    running.letters.popitem()
    assert ["replay", "--to", "Work", "--skip-done", "a", "b"] in running.status().advice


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


def split_off_another_function(world):
    """Other shared the function of Work, and gets its own. A World delivers only to Work."""
    world.subscribe("*", name="Other")
    world.give_table("receipts", "Other")
    world.minutes()
    world.give_table("its-own", "Other")
    world.minutes(10)


def test_a_former_table_that_another_function_still_uses_finishes_no_later_work(running):
    split_off_another_function(running)
    running.post("a", wait=1000)
    running.minutes()
    assert [name.split("/")[2] for name in running.firing()] == ["Other"]


def test_a_dismissal_for_the_function_that_kept_the_table_leaves_the_other_owing(running):
    split_off_another_function(running)
    lose(running, "a")
    running.cli(*DISMISS, "--yes", "a")
    running.minutes()
    assert [name.split("/")[2] for name in running.firing()] == ["Other"]


def test_a_removed_consumers_work_isnt_inherited_through_a_table_that_was_left_earlier(running):
    split_off_another_function(running)
    lose(running, "a")
    running.minutes()
    del running.consumers["Work"]
    running.minutes()
    assert "Work was removed" in running.status().said


@pytest.mark.usefixtures("long_lists")
def test_in_a_long_list_a_session_is_overdue_on_time_for_an_event_that_was_never_sent(sessions):
    sessions.subscribe(ENDED)
    sessions.minutes()
    for session in ("s1", "s2"):
        sessions.post(f"ended-{session}", ENDED, session)
    sessions.minutes()
    sessions.post("report", REPORT, "s1")
    assert sessions.minutes(18)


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
