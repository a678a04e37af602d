"""Each run of the audit logs settled deliveries, keeps its tasks and survives faults."""

import json

import pytest

from tests.support import memory_aws
from tests.support.moves import (
    REPORT,
    ask_in_vain,
    audited_outcomes,
    follow_the_advice,
    is_overdue,
    lose,
    not_done,
    open_tasks,
)
from tests.support.rig import body_of, request
from tests.support.world import Aws


def hide_from_the_index(world, name):
    """Returns the function that lets the index catch up."""
    table, key = world.rig.table, (f"id#{name}", "delivery")
    item = table.items[key]
    table.store(key, None)
    return lambda: table.store(key, item)


@pytest.fixture
def hurried(running):
    """The deadline is shorter than the time for which the audit distrusts the ledger's index."""
    running.subscribe("*", deadline=60)
    running.minutes(7)
    return running


def test_a_settled_delivery_is_logged_once_with_its_details_and_no_metric(world):
    world.post("test-a", wait=0)
    assert (audited_outcomes(world, 60), audited_outcomes(world)) == ({"test-a": ("done", 0)}, {})
    [line] = world.audited
    shown = [
        line[name] for name in ("session_id", "event_type", "subscription", "test", "delay_ms")
    ]
    assert (shown, "_aws" in line) == (["s1", "session.paused", "Work", True, 0], False)


def test_a_body_with_a_huge_number_doesnt_stop_the_audit(world):
    body = b'{"event":"report.ready","n":' + b"9" * 5000 + b"}"
    world.losing, world.rig.now = 1, world.clock.now
    world.rig.bus.on_entry = lambda entry: None
    world.rig.receiver(request("a", body, int(world.clock.now)))
    assert audited_outcomes(world, 901) == {"a": ("no record", 1)}


def test_an_unreadable_table_delays_no_other_consumer_and_is_audited_later(world, monkeypatch):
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
    assert {line["AuditBehind"] for line in lines if "state" in line} == {1}
    assert any("AccessDenied" in line.get("error", "") for line in lines)
    assert world.sweep()[-1]["AuditBehind"] == 0
    assert [line["subscription"] for line in world.audited] == ["Work", "Broken"]


def test_an_audit_that_runs_out_of_time_reports_being_behind_and_resumes_where_it_stopped(
    world, monkeypatch
):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 2)
    for number in range(20):
        world.post(f"d{number:02}", wait=1)
    world.wait(900)
    world.seconds_a_call = 1
    states = [world.sweep()[-1]["state"] for _ in range(4)]
    assert (states[0], states[-1]) == ("behind", "finished")
    assert [line["delivery_id"] for line in world.audited] == [
        f"d{number:02}" for number in range(20)
    ]


def test_a_replay_that_comes_while_the_audit_closes_its_task_keeps_the_task(running):
    lose(running, "a")
    running.minutes()
    running.replay("--skip-done", "a")

    def redo_before_the_audits_write(operation):
        if operation == "transact_write_items":
            running.before_call = lambda operation: None
            running.losing = 1
            running.replay("--redo", "a", wait=0)

    running.before_call = redo_before_the_audits_write
    running.sweep()
    running.wait(900)
    assert is_overdue(running)


def test_no_consumer_owes_a_held_delivery(running):
    running.rig.now = running.clock.now
    answer = running.rig.receiver(request("first", body_of(REPORT), int(running.clock.now)))
    assert "held" in answer["body"]
    running.rig.bus.on_entry = lambda entry: "MalformedDetail"
    running.post("rejected", wait=900)
    assert not running.minutes()


def test_a_row_that_the_index_shows_late_isnt_skipped(running):
    running.subscribe("*", deadline=60)
    running.minutes(6)
    lose(running, "late", wait=1)
    running.post("prompt")
    table = running.rig.table
    item = table.items["id#late", "delivery"]
    table.store(("id#late", "delivery"), None)
    assert not running.minutes(2)
    table.store(("id#late", "delivery"), item)
    assert running.minutes(5)


def test_two_consumers_of_one_subscription_have_a_checkpoint_each(running, monkeypatch):
    declared = Aws._get_parameters_by_path

    def with_a_second(self):
        [first] = declared(self)["Parameters"]
        value = json.dumps(json.loads(first["Value"]) | {"table": "second", "function": "second"})
        return {"Parameters": [first, first | {"Value": value}]}

    running.give_table("second")
    running.give_table("receipts")
    monkeypatch.setattr(Aws, "_get_parameters_by_path", lambda self, **_: with_a_second(self))
    running.post("a", wait=900)
    assert running.minutes()
    assert running.minutes()
    assert "Work in second: no record of 1" in running.status().said
    assert {sk for pk, sk in running.rig.table.items if pk == "checkpoint"} == {
        "Work/receipts",
        "Work/second",
    }


@pytest.mark.parametrize("value", ["{", "[]", '{"table": 7, "function": "f"}'])
def test_a_malformed_parameter_delays_no_other_consumer_and_clears_no_alarm(running, value):
    running.subscribe("*", name="Bad")
    running.give_table("bad", "Bad")
    running.post("a", wait=900)
    running.minutes()
    running.consumers["Bad"]["parameter"] = value
    lose(running, "b")
    running.minutes()
    assert sorted(name.split("/")[2] for name in running.firing()) == ["Bad", "Work"]
    assert running.lines[-1]["AuditBehind"] == 1
    assert "/consumers/Bad/1 is malformed" in running.status().said


def test_six_tables_that_time_out_delay_no_other_consumer(running, monkeypatch):
    for number in range(6):
        running.subscribe("*", name=f"Slow{number}")
        running.give_table(f"slow{number}", f"Slow{number}")
    read = Aws._batch_get_item

    def time_out(self, RequestItems):
        if not RequestItems.keys() & {"receipts", "local"}:
            running.clock.now += 7
            raise memory_aws.error("RequestTimeout")
        return read(self, RequestItems)

    monkeypatch.setattr(Aws, "_batch_get_item", time_out)
    running.minutes(1)
    lose(running, "a", wait=850)
    for _ in range(3):
        running.wait(60)
        running.sweep()
    assert [line["delivery_id"] for line in running.audited if line["overdue"]] == ["a"]


def test_rows_of_the_same_millisecond_are_each_audited_once_when_runs_end_early(
    running, monkeypatch
):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 1)
    running.rig.now = running.clock.now
    for name in "abcdef":
        running.rig.receiver(request(name, body_of(REPORT, n=name), int(running.clock.now)))
    running.wait(900)
    running.seconds_a_call = 1.5
    running.minutes(6)
    assert sorted(line["delivery_id"] for line in running.audited[1:]) == list("abcdef")


@pytest.mark.usefixtures("long_lists")
def test_a_done_task_behind_an_older_overdue_task_is_closed_within_the_hour(running):
    for name in "abc":
        lose(running, name)
    running.minutes()
    running.replay("--skip-done", "c")
    running.minutes(60)
    assert open_tasks(running) == {"a", "b"}


@pytest.mark.usefixtures("long_lists")
def test_a_long_list_of_tasks_is_overdue_on_time_and_clears_as_soon_as_the_work_is_done(running):
    for name in "abc":
        lose(running, name, wait=1)
    assert not running.minutes(14)
    assert running.minutes(3)
    follow_the_advice(running)


def test_a_stale_row_in_the_index_doesnt_close_the_task_of_a_replay(hurried):
    table = hurried.rig.table
    table._lag, table._clock = lambda: 10_000, lambda: hurried.clock.now
    ask_in_vain(hurried, "first")
    assert hurried.minutes(3)
    assert not_done(hurried) == ["first"]


def test_a_row_that_the_index_shows_late_gets_its_task_at_the_second_reading(hurried):
    lose(hurried, "late", wait=1)
    hurried.post("prompt")
    catch_up = hide_from_the_index(hurried, "late")
    hurried.minutes(2)
    hurried.post("next")
    assert not hurried.minutes(2)
    catch_up()
    assert hurried.minutes(4)
