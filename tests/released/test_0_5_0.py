"""What the commands, the audit and `once` make of a ledger and receipts that 0.5.0 wrote."""

import json

import pytest

from tests.support.released import opened

SESSIONS = "@once_per_session(after=AFTER)\ndef handler(session): act('own', session)"


@pytest.fixture
def world():
    with opened("sessions", SESSIONS, "0_5_0") as opened_world:
        yield opened_world


def test_each_outcome_of_0_5_0_is_unchanged_by_the_upgrade(world):
    expected = dict.fromkeys(("ignored", "ended", "report"), "done")
    expected |= dict.fromkeys(("lost", "asked"), "no record")
    expected |= {"waiting": "waiting", "no-session": "failed", "dismissed": "dismissed"}
    assert {name: world.outcome(name) for name in expected} == expected


def test_the_audit_keeps_its_alarm_on_and_logs_no_delivery_again(world):
    assert world.minutes()
    assert world.audited == []


def test_only_the_waiting_session_still_acts(world):
    world.follow([["replay", "--all"]])
    world.post("second-report", "report.ready", "s2")
    assert world.done() == [("own", "s2")]


def test_the_overdue_mark_of_0_5_0_still_stands_and_every_command_reports_it(world):
    [stored] = (item for (pk, _), item in world.rig.table.items.items() if pk == "audit")
    marked = json.loads(stored["state"]["S"])["marked_id"]
    world.minutes()
    assert [line["delivery_id"] for line in world.lines if line.get("Overdue")] == [marked] * 4
    assert world.shown(marked)["overdue"]
    assert f" {marked}, " in world.status().said
