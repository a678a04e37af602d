"""What a consumer owes after its table is replaced, deleted or restored."""

import pytest

from tests.support.handlers import ONE, PLAIN, WHOLE
from tests.support.moves import (
    DISMISS,
    follow_the_advice,
    is_overdue,
    live_through,
    lose,
    new_table,
    oks,
    play,
    says,
    split_off_another_function,
)
from tests.support.world import AFTER
from votinova_receiver.tracking.outcomes import Risk


@pytest.mark.parametrize("also", ["", "rename", "another table"])
@pytest.mark.parametrize("delete", [False, True])
def test_a_new_table_inherits_undone_work(running, delete, also):
    running.post("fine")
    lose(running, "a")
    assert is_overdue(running)
    running.cloudwatch.mails.clear()
    new_table(running, "new", delete)
    running.minutes(20)
    if also:
        running.rename("Other") if also == "rename" else new_table(running, "newer", False)
    live_through(running, 40)
    assert is_overdue(running)
    assert not oks(running)
    said = running.status().said
    assert ("should handle" in said) == delete, said
    running.replay("--skip-done", "a")
    assert not is_overdue(running)
    assert [name for _, name in running.done() if name in ("a", "fine")] == ["fine", "a"]


@pytest.mark.parametrize("delete", [False, True])
def test_a_new_table_owes_nothing_that_the_audit_saw_done_in_the_old_table(running, delete):
    running.post("a")
    running.replay("--redo", "a")
    running.minutes(25)
    new_table(running, "new", delete)
    running.minutes(20)
    running.subscribe("session.*")
    assert not is_overdue(running)
    assert running.outcome("a") == ("no record" if delete else "done")
    running.losing = 1
    running.replay("--skip-done", "a")  # which sends only what isn't known to be done
    assert not is_overdue(running)
    running.wait(1000)
    assert is_overdue(running) == delete


@pytest.mark.parametrize("delete", [False, True])
def test_a_delivery_just_before_a_new_table_is_overdue_only_if_the_old_table_is_deleted(
    running, delete
):
    running.minutes(20)
    running.post("a")
    new_table(running, "new", delete)
    running.minutes(20)
    assert is_overdue(running) == delete


def test_a_new_table_doesnt_owe_a_delivery_that_was_done_long_after_arriving(running):
    lose(running, "a")
    running.losing = 1
    running.replay("--skip-done", "a")
    running.losing = 0
    running.subscribe("session.*")
    live_through(running, 35)
    running.replay("--skip-done", "a")
    running.minutes(20)  # the audit now forgets the pattern of the first replay
    new_table(running, "new", delete=True)
    assert not running.shown("a")["overdue"]


def test_a_new_table_doesnt_owe_a_finished_redo_whose_row_outlasted_the_retention(running):
    running.post("a")
    running.replay("--redo", "a")
    running.subscribe("session.*")
    live_through(running, 20)
    running.post("a")  # a resend, which is signed anew
    live_through(running, 20)
    new_table(running, "new", delete=True)
    assert not running.shown("a")["overdue"]


def test_a_table_that_is_recreated_under_the_same_name_keeps_its_undone_work(running):
    lose(running, "a")
    assert is_overdue(running)
    del running.tables["receipts"]
    new_table(running, "receipts", False)
    assert is_overdue(running)
    follow_the_advice(running)


def test_a_delivery_done_during_a_rule_change_stays_done_after_a_new_table(running):
    running.subscribe("report.*")
    running.minutes()
    running.subscribe("*")
    running.post("a")
    running.minutes(20)
    new_table(running, "new", delete=False)
    running.minutes()
    running.replay("--skip-done", "--all")
    assert running.done().count(("own", "a")) == 1


def test_what_was_done_in_another_table_stays_done_after_a_rollback(running):
    running.minutes(20)
    new_table(running, "new", delete=False)
    running.minutes(2)
    running.post("a")
    running.minutes(20)
    running.give_table("receipts")
    running.minutes(20)
    assert not is_overdue(running)
    for to in (["--to", "Work", "--skip-done"], []):
        running.follow([["replay", "--all", *to]])
    assert running.done().count(("own", "a")) == 1


def test_the_advice_doesnt_rerun_a_finished_session_that_a_resend_reopens_in_a_new_table(sessions):
    play(sessions, *AFTER)
    sessions.minutes(20)
    new_table(sessions, "new", delete=False)
    sessions.minutes(2)
    sessions.post("again", AFTER[1], wait=1000)
    assert is_overdue(sessions)
    assert says(sessions.status().said, Risk.DONE_IN_FORMER_TABLE.value)
    follow_the_advice(sessions)
    assert sessions.done().count(("whole", "s1")) == 1


def test_earlier_deliveries_are_unknown_once_the_old_table_is_deleted(world):
    world.broken = {"own"}
    world.post("a", wait=1000)
    world.letters.clear()
    world.sweep()
    world.give_table("new")
    del world.tables["receipts"]
    assert "unknown" in world.shown("a")["detail"]
    assert world.status().advice == [[*DISMISS, "a"]]
    assert says(world.replay("--skip-done", "a").err, Risk.FORMER_TABLE_IS_GONE.value)


def test_a_session_continues_in_a_table_that_was_restored_under_another_name(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.give_table("restored")
    world.tables["restored"].items = dict(world.tables["receipts"].items)
    world.post("report", "report.ready")
    assert (world.done(), world.outcome("session.ended")) == ([("whole", "s1")], "done")


def test_a_new_consumers_lost_backfill_is_counted_and_overdue(running):
    for number in range(14):
        running.post(f"d{number}")
    running.minutes(20)
    running.give_table("new")
    del running.tables["receipts"]
    running.post("live")
    assert not is_overdue(running)
    running.losing = 1
    assert says(
        running.replay("--skip-done", "--all", wait=900).err,
        "For 15",
        Risk.FORMER_TABLE_IS_GONE.value,
    )
    running.losing = 0
    assert is_overdue(running)
    follow_the_advice(running)


def test_a_warm_execution_environment_records_its_entry_point_in_a_recreated_table(world):
    world.deploy(WHOLE)
    world.post("first", wait=200)
    world.tables["receipts"].items.clear()
    play(world, *AFTER)
    assert world.outcome("report.ready") == "done"


def test_a_backfill_into_a_new_table_reads_nothing_under_earlier_releases_names(world):
    world.losing = 1
    for number in range(10):
        world.post(f"d{number}")
    world.losing = 0
    world.replay("--skip-done", "--all")
    assert len(world.done()) == 10
    assert world.tables["receipts"].calls["get_item"] == 1  # its note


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


def test_a_delivery_from_before_a_function_had_a_table_is_no_record_rather_than_not_sent(running):
    running.consumers.clear()
    running.name = "Later"
    running.subscribe("*")
    running.deploy(PLAIN)
    running.minutes()
    play(running, *AFTER)
    running.minutes(10)
    running.give_table("later")
    running.deploy(ONE)
    running.post("live", session="s9")
    assert not running.minutes()
    assert (running.outcome(AFTER[0]), running.outcome("first")) == ("no record", "not sent")
    assert running.cli("sessions", "show", "s1").code == 1
