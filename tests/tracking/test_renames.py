"""Renaming a subscription or a handler loses no undone work and repeats no finished work."""

import json

import pytest

from tests.support.handlers import ONE, WHOLE
from tests.support.moves import (
    DISMISS,
    follow_the_advice,
    is_overdue,
    lose,
    play,
    says,
    show_session,
)
from votinova_receiver.tracking import checking


def test_a_lost_replay_of_a_dismissed_delivery_is_owed_after_a_rename(running):
    lose(running, "a")
    running.cli(*DISMISS, "--yes", "a")
    running.minutes()
    running.rename("New")
    running.minutes()
    running.losing = 1
    running.cli("replay", "--yes", "a")
    running.wait(1000)
    assert is_overdue(running)


def test_naming_the_handler_repeats_nothing(world):
    world.post("a")
    world.deploy(ONE.replace("()", "(subscription='Lms')", 1))
    world.post("b")
    assert says(world.replay("--skip-done", "--all").err, "2 rows", "done")
    # A layer that hides the handler loses the tracking, but not the memory.
    world.deploy(world.source + "\ndef layer(*args): handler(*args)", _HANDLER="worker.layer")
    world.follow([["replay", "--all"]])
    assert (world.done(), world.outcome("a")) == ([("own", "a"), ("own", "b")], "not tracked")


def test_naming_a_session_handler_keeps_the_events_that_have_already_arrived(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.deploy(WHOLE.replace("AFTER", "AFTER, subscription='Lms'"))
    world.post("report", "report.ready")
    assert (world.done(), show_session(world).code) == ([("whole", "s1")], 0)


@pytest.mark.parametrize("has_seen_it", [True, False])
def test_a_lost_redo_is_still_overdue_after_a_rename(running, has_seen_it):
    running.losing = 1
    running.replay("--redo", "first", wait=1000)
    running.losing = 0
    assert not has_seen_it or running.minutes()
    running.rename("Renamed")
    assert running.outcome("first") == "no record"
    assert is_overdue(running)
    follow_the_advice(running)
    assert len(running.done()) == 2


def test_a_lost_delivery_raises_the_new_names_alarm_after_a_rename(running):
    lose(running, "a", wait=60)
    running.rename("Renamed")
    running.wait(900)
    assert is_overdue(running)
    assert "/WorkOverdue/Renamed/" in running.firing()[0]
    assert [
        line["Overdue"]
        for line in running.lines
        if line.get("subscription") == "Work" and "Overdue" in line
    ][-1] == 0
    follow_the_advice(running)


@pytest.mark.parametrize("earlier", ["renamed with the upgrade", "never audited"])
def test_a_consumer_renamed_in_an_upgrade_from_0_4_0_still_owes_its_lost_delivery(world, earlier):
    world.post("first")
    lose(world, "a")
    note = world.tables["receipts"].items["@own",]
    note["own"] = {"S": json.dumps(json.loads(note["own"]["S"]) | {"after": []})}  # as 0.4.0's
    if earlier != "never audited":
        world.rig.table.put_item(Item={"pk": {"S": "audit"}, "sk": {"S": "Work/receipts"}})
    world.rename("Renamed")
    assert is_overdue(world)
    follow_the_advice(world)


def test_a_long_list_of_tasks_moves_to_a_renamed_consumer(running, monkeypatch):
    monkeypatch.setattr(checking, "SHORT_LIST", 2)
    for number in range(5):
        lose(running, f"d{number}", wait=1)
    running.minutes()
    running.rename("New")
    running.minutes(60)
    assert {pk for pk, _ in running.rig.table.items if "task#" in pk} == {"task#New/receipts"}
    follow_the_advice(running)


def test_a_rename_before_the_first_audit_leaves_a_lost_delivery_as_no_record(world):
    world.deploy(ONE)
    world.post("first", session="s0")
    lose(world, "a")
    world.wait(300)
    world.rename("New")
    world.minutes()
    assert world.outcome("a") == "no record"
