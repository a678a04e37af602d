"""The conversion of an earlier release's bookmarks: before it, during it, and after a rollback."""

import json
import re
from contextlib import suppress

import pytest

from tests.support.handlers import ONE
from tests.support.moves import DISMISS, follow_the_advice, is_overdue, open_tasks
from tests.support.released import unconverted
from tests.support.world import CutShort
from votinova_receiver.times import iso, millis

SESSIONS = "@once_per_session(after=AFTER)\ndef handler(session): act('own', session)"
OF_0_5_0 = ("sessions", SESSIONS, "0_5_0")
OF_0_6_0 = ("new table", ONE, "0_6_0")
OWED = {OF_0_5_0: {"waiting", "no-session", "lost", "asked"}, OF_0_6_0: {"inherited", "asked"}}


def bookmarks(world):
    return {key: item for key, item in world.rig.table.items.items() if key[0] in ("audit", "redo")}


def change_a_bookmark(world, key, **changes):
    item = world.rig.table.items["audit", key]
    state = json.loads(item["state"]["S"]) | changes
    world.rig.table.put_item(Item=item | {"state": {"S": json.dumps(state)}})


def test_before_the_deploy_a_command_says_to_deploy_and_changes_nothing():
    with unconverted(*OF_0_6_0) as world:
        before = dict(world.rig.table.items)
        status = world.status()
        assert (status.code, "Deploy the receiver" in status.said) == (2, True)
        for command in (
            "replay --to Work --skip-done --all --yes",
            "replay --all --yes",
            "deliveries dismiss --to Work --all --yes",
            "sessions show s1",
        ):
            assert world.cli(*command.split()).code == 2
        assert (world.rig.table.items, world.sent) == (before, [])


def test_before_the_conversion_deliveries_show_doesnt_deny_that_work_is_overdue():
    with unconverted(*OF_0_6_0) as world:
        shown = world.shown("inherited")
        assert (shown["outstanding"], shown["overdue"]) == (None, None)
        assert "just deployed" in shown["detail"]


@pytest.mark.parametrize("stored", OWED, ids=["0.5.0", "0.6.0"])
def test_a_sweep_that_is_cut_short_at_any_call_loses_nothing_and_clears_no_alarm(
    stored, monkeypatch
):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 2)
    was_converting = False
    for last_call in range(15, 75):
        with unconverted(*stored) as world:

            def stop(operation, last_call=last_call):
                if world.calls.total() == last_call:
                    raise CutShort

            world.before_call = stop
            with suppress(CutShort):
                world.sweep()
            world.before_call = lambda operation: None
            status = world.status()
            was_converting |= "still converting" in status.said
            assert status.code
            world.sweep()
            assert open_tasks(world) == OWED[stored]
            assert {
                line["Overdue"] for line in world.lines if "_aws" in line and "Overdue" in line
            } == {1}
    assert was_converting


def test_the_audit_tells_the_alarm_nothing_until_the_conversion_is_done(monkeypatch):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 1)
    with unconverted(*OF_0_5_0) as world:
        world.seconds_a_call = 1
        assert world.sweep()[-1]["state"] == "behind"
        assert not [line for line in world.lines if "Overdue" in line]
        assert world.minutes(4)


@pytest.mark.parametrize("stored", OWED, ids=["0.5.0", "0.6.0"])
def test_a_rollback_finds_its_checkpoints_unchanged_and_no_task_among_its_rows(stored):
    with unconverted(*stored) as world:
        before = bookmarks(world)
        rows = world.cli("deliveries", "list", "--json").column("id")
        world.minutes(20)
        assert bookmarks(world) == before
        assert world.cli("deliveries", "list", "--json").column("id") == rows
        assert {(line["Pending"], line["Held"]) for line in world.lines if "Held" in line} == {
            (0, 0)
        }


def test_a_second_upgrade_takes_over_what_0_6_0_was_asked_after_a_rollback():
    with unconverted(*OF_0_6_0) as world:
        world.minutes()
        row = world.rig.table.items["id#done", "delivery"]
        redo = {"action": "redo", "by": "operator", "at": iso(millis(world.clock.now))}
        redo |= {"to": "Work", "tables": ["receipts"], "replay_id": "r2", "was_owed": False}
        world.rig.table.put_item(Item=row | {"history": {"L": [{"S": json.dumps(redo)}]}})
        change_a_bookmark(world, "Work/receipts", failed_at=1)
        world.minutes(20)
        assert open_tasks(world) == {"inherited", "asked", "done"}
        assert world.shown("done")["overdue"]


def test_a_waiting_session_whose_report_is_lost_after_the_upgrade_is_overdue():
    with unconverted(*OF_0_5_0) as world:
        world.sweep()
        world.cli(*DISMISS, "--yes", "no-session", "lost", "asked")
        assert not is_overdue(world)
        world.losing = 1
        world.post("second-report", "report.ready", "s2", wait=1000)
        world.losing = 0
        assert is_overdue(world)
        follow_the_advice(world)
        assert world.done() == [("own", "s2")]


def test_what_a_removed_consumer_left_is_still_a_problem():
    with unconverted(*OF_0_6_0) as world:
        del world.rig.table.items["audit", "Removed/removed"]["dismissed_mark"]
        world.sweep()
        assert re.search(r"Removed was removed\D* 1 delivery", world.status().said)
        assert ["deliveries", "dismiss", "--to", "Removed", "cleared"] in world.status().advice


def test_a_marked_row_that_had_left_the_ledger_is_overdue_until_it_is_dismissed():
    with unconverted(*OF_0_6_0) as world:
        world.rig.table.store(("id#inherited", "delivery"), None)
        assert is_overdue(world)
        assert world.status().advice == [[*DISMISS, "inherited"]]
        follow_the_advice(world)


def test_overdue_work_from_before_the_retention_comes_through():
    with unconverted(*OF_0_6_0) as world:
        world.wait(days=35)
        assert is_overdue(world)
        assert "inherited" in open_tasks(world)
