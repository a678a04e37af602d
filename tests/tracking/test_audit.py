"""The sweeper's audit: a line for each delivery when it is settled, and what that costs."""

import pytest

from tests.support import memory_aws
from tests.support.handlers import PLAIN, WHOLE
from tests.support.rig import body_of, request
from tests.support.world import Aws


def audited_outcomes(world, seconds=900):
    world.wait(seconds)
    lines = world.sweep()
    return {it["delivery_id"]: (it["outcome"], it["overdue"]) for it in lines if "outcome" in it}


def test_a_delivery_gets_one_line_once_it_is_settled_and_no_body(world):
    world.post("test-a", wait=0)
    assert (audited_outcomes(world, 60), audited_outcomes(world)) == ({"test-a": ("done", 0)}, {})
    [line] = world.audited
    shown = [
        line[name] for name in ("session_id", "event_type", "subscription", "test", "delay_ms")
    ]
    assert (shown, "_aws" in line) == (["s1", "session.paused", "Work", True, 0], False)


def test_work_that_was_done_late_is_counted_although_the_audit_comes_later(world):
    world.subscribe("*", deadline=100)
    world.broken = {"own"}
    world.post("a", wait=90)
    world.broken = set()
    assert audited_outcomes(world, 3600) == {"a": ("done", 1)}
    assert world.audited[0]["delay_ms"] == 180_000


@pytest.mark.parametrize("deadline", [0, 1800])
def test_waiting_is_overdue_only_under_a_declared_deadline(world, deadline):
    world.subscribe("session.ended", "report.ready", deadline=deadline)
    world.deploy(WHOLE)
    world.post("ended", "session.ended", wait=1700)
    assert world.status().code == 0
    assert audited_outcomes(world, 200) == {"ended": ("waiting", bool(deadline))}
    assert world.status().code == bool(deadline)


@pytest.mark.parametrize("deadline", [0, 60])
def test_what_a_plain_function_did_is_overdue(world, deadline):
    world.subscribe("*", deadline=deadline)
    world.deploy(PLAIN)
    world.post("a")
    assert audited_outcomes(world) == {"a": ("not tracked", 1)}


def test_a_redo_for_another_subscription_hides_no_miss(world):
    world.subscribe("*", name="Other")
    world.losing = 1
    world.post("a")
    world.cli("replay", "a", "--to", "Other", "--redo", "--yes")
    assert audited_outcomes(world) == {"a": ("no record", 1)}


def test_by_default_a_sessions_work_has_the_deadline_of_the_delivery_that_began_it(world):
    world.deploy(WHOLE)
    world.broken = {"whole"}
    world.post("ended", "session.ended", wait=880)
    world.post("report", "report.ready")
    assert audited_outcomes(world, 20) == {}
    assert audited_outcomes(world) == {"ended": ("failed", 1), "report": ("failed", 1)}


def test_a_body_with_a_huge_number_doesnt_stop_it(world):
    body = b'{"event":"report.ready","n":' + b"9" * 5000 + b"}"
    world.losing, world.rig.now = 1, world.clock.now
    world.rig.bus.on_entry = lambda entry: None
    world.rig.receiver(request("a", body, int(world.clock.now)))
    assert audited_outcomes(world, 901) == {"a": ("no record", 1)}


def test_without_a_consumer_it_costs_three_calls_and_no_metric(world):
    world.give_table(None)
    assert world.sweep() == []
    sweeps_own = {"list_rules": 1, "get_item": 1, "query": 12}
    assert world.calls == sweeps_own | {"get_parameters_by_path": 1, "query": 14}


def test_a_broken_table_holds_up_no_other_and_is_audited_later(world, monkeypatch):
    world.subscribe("*", name="Broken")
    world.give_table("broken", "Broken")
    world.post("a", wait=901)
    read = Aws._batch_get_item

    def deny(self, RequestItems):
        if "broken" in RequestItems:
            raise memory_aws.error("AccessDeniedException")
        return read(self, RequestItems)

    with monkeypatch.context() as patched:
        patched.setattr(Aws, "_batch_get_item", deny)
        lines = world.sweep()
    assert {it["AuditBehind"] for it in lines if "state" in it} == {1}
    assert any("AccessDenied" in it.get("error", "") for it in lines)
    assert world.sweep()[-1]["AuditBehind"] == 0
    assert [it["subscription"] for it in world.audited] == ["Work", "Broken"]


@pytest.mark.slow
def test_a_minute_of_1000_lost_deliveries_for_three_consumers_takes_under_300_calls(world):
    for name in ("Second", "Third"):
        world.subscribe("*", name=name)
        world.give_table("receipts", name)
    world.post("first")
    world.rig.bus.on_entry = lambda entry: None
    world.rig.now = world.clock.now
    for number in range(3000):
        world.rig.now += 0.06
        body = body_of("session.paused", n=number)
        world.rig.receiver(request(f"d{number}", body, int(world.rig.now)))
    world.seconds_a_call = 0.01
    start = world.clock.now
    for minute in range(1, 20):
        world.clock.now = start + 60 * minute
        world.calls.clear()
        assert world.sweep()[-1]["state"] == "finished"
        assert world.calls.total() < 300
    assert len(world.audited) == 3 * 3001


def test_when_its_time_runs_out_it_says_so_and_goes_on_from_there(world, monkeypatch):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 2)
    for number in range(20):
        world.post(f"d{number:02}", wait=1)
    world.wait(900)
    world.seconds_a_call = 1
    states = [world.sweep()[-1]["state"] for _ in range(4)]
    assert (states[0], states[-1]) == ("behind", "finished")
    assert [it["delivery_id"] for it in world.audited] == [f"d{number:02}" for number in range(20)]
