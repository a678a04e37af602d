"""How many AWS calls, reads and writes the audit makes."""

import pytest

from tests.support.handlers import ONE, WHOLE
from tests.support.moves import play
from tests.support.rig import DAY, body_of, request
from tests.support.world import AFTER
from votinova_receiver.bus import rules


def calls_of_a_sweep(world):
    world.minutes()
    world.calls.clear()
    world.sweep()
    return world.calls.total()


def test_a_deploy_doesnt_make_the_audit_read_the_ledger_again(running):
    for number in range(40):
        running.post(f"d{number}")
    running.minutes(7)
    running.subscribe("session.*", deadline=600)
    running.deploy(WHOLE)
    running.post("sets-off-the-new-handler")
    running.rig.table.read = 0
    assert not running.minutes(7)
    assert running.rig.table.read <= 2


def test_a_long_backfill_doesnt_put_the_audit_behind(running, monkeypatch):
    monkeypatch.setattr(rules, "BATCH_ROWS", 1)
    running.subscribe("report.*")
    running.minutes()
    for number in range(60):
        running.post(f"d{number}")
    running.minutes()
    running.subscribe("*")
    running.minutes(20)
    running.replay("--skip-done", "--all", wait=1000)
    running.seconds_a_call = 1
    assert running.sweep()[-1]["state"] == "finished"


def test_without_a_consumer_the_audit_makes_three_calls_and_emits_no_metric(world):
    world.give_table(None)
    assert world.sweep() == []
    sweeps_own = {"list_rules": 1, "get_item": 1, "query": 12}
    assert world.calls == sweeps_own | {"get_parameters_by_path": 1, "query": 14}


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


@pytest.mark.parametrize("source", [ONE, WHOLE], ids=["once", "sessions"])
def test_an_idle_sweep_and_a_consumer_that_is_stuck_for_a_month_cost_few_calls(world, source):
    world.deploy(source)
    world.post("first", wait=1000)
    idle = calls_of_a_sweep(world)
    assert idle <= 30
    world.broken = {"own", "whole"}
    play(world, *AFTER)
    for day in range(29):
        world.post(f"d{day}", wait=DAY)
    assert calls_of_a_sweep(world) <= idle + 10
    assert world.minutes(1)


def test_status_reads_none_of_what_the_audit_has_found_settled(running):
    running.rig.now = running.clock.now
    running.rig.fill(1500)
    running.wait(1000)
    running.minutes()
    running.rig.table.read = 0
    assert running.status().code == 0
    assert running.rig.table.read < 10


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
