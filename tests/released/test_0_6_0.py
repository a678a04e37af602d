"""What the commands and the audit make of a ledger and receipts that 0.6.0 wrote."""

import pytest

from tests.support.handlers import ONE, WHOLE
from tests.support.released import opened


@pytest.fixture
def world():
    """Its consumer has had a table before `receipts`, which is deleted."""
    with opened("new table", ONE, "0_6_0") as opened_world:
        yield opened_world


def test_each_verdict_of_0_6_0_is_unchanged_by_the_upgrade(world):
    expected = {
        "cleared": ("no record", False, False),
        "inherited": ("no record", True, True),
        "done": ("done", False, False),
        "asked": ("no record", True, False),
        "dismissed": ("dismissed", False, False),
    }
    shown = {name: world.shown(name) for name in expected}
    assert {
        n: (it["progress"], it["outstanding"], it["overdue"]) for n, it in shown.items()
    } == expected


def test_the_inherited_mark_stands_and_its_row_is_kept(world):
    for _ in range(5):
        world.wait(days=10)
        assert world.minutes(1)
        world.expire()
    assert world.shown("inherited")["overdue"]


def test_a_dismissed_mark_stays_dismissed(world):
    assert ("audit", "Removed/removed") in world.rig.table.items
    assert "Removed" not in world.status().said


def test_an_earlier_deadline_and_a_replays_clock_still_count():
    """The deadline was a minute, and is now the default. A waiting session's redo is lost."""
    with opened("clocks", WHOLE, "clocks_0_6_0") as world:
        listed = world.cli("deliveries", "list", "--to", "Work", "--json").json
        assert [it["id"] for it in listed if it["late"]] == ["late"]
        world.wait(900)
        assert world.shown("waits")["overdue"]
