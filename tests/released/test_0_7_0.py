"""What the commands and the audit make of the checkpoints and tasks that 0.7.0 wrote."""

import pytest

from tests.support.handlers import ONE, WHOLE
from tests.support.released import opened


@pytest.fixture
def world():
    """Under 0.7.0, the subscription was renamed, its rule changed, and a consumer was removed."""
    with opened("tasks", ONE, "0_7_0") as opened_world:
        yield opened_world


@pytest.mark.parametrize(
    ("delivery", "outcome", "is_outstanding", "is_overdue"),
    [
        ("done", "done", False, False),
        ("late", "done", False, False),
        ("dismissed", "dismissed", False, False),
        ("open", "no record", True, False),
        ("redo", "no record", True, False),
        ("overdue", "no record", True, True),
    ],
)
def test_each_delivery_keeps_the_verdict_that_0_7_0_gave(
    world, delivery, outcome, is_outstanding, is_overdue
):
    shown = world.shown(delivery)
    assert shown["progress"] == outcome
    assert (shown["outstanding"], shown["overdue"]) == (is_outstanding, is_overdue)


def test_work_that_0_7_0_noted_as_late_is_still_late(world):
    listed = world.cli("deliveries", "list", "--to", "Work", "--json").json
    assert {row["id"] for row in listed if row["late"]} == {"late", "dismissed", "overdue"}


def test_status_still_reports_the_removed_consumer_and_the_uncertain_delivery(world):
    said = world.status().said
    assert "Removed was removed, with 1 delivery failed or overdue" in said
    assert "Work: may have missed 1 delivery" in said


def test_a_replay_finishes_exactly_the_work_that_0_7_0_left_open(world):
    world.replay("--skip-done", "--all")
    finished = sorted(delivery for _, delivery in world.done())
    assert finished == ["open", "overdue", "redo", "uncertain"]


def test_a_session_that_was_waiting_under_0_7_0_runs_when_its_report_comes():
    with opened("waiting", WHOLE, "0_7_0") as world:
        shown = world.shown("ended")
        assert (shown["progress"], shown["overdue"]) == ("waiting", False)
        world.post("report", "report.ready")
        assert world.done() == [("whole", "s1")]
