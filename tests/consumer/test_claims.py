"""What `once` stores at each step, and what that lets a later copy do."""

import os
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from tests.support.consumers import call, call_as_own, log_lines, records
from tests.support.memory_aws import error
from votinova_receiver import VotinovaError, once, once_per_session
from votinova_receiver.consumer.records import Record
from votinova_receiver.consumer.sandbox import Sandbox, inside
from votinova_receiver.consumer.table import TableStore
from votinova_receiver.testing import make_context, make_event


@pytest.fixture
def later(monkeypatch):
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def test_a_usual_event_costs_two_calls_and_a_duplicate_costs_one_call(rig, acted, monkeypatch):
    monkeypatch.setenv("VOTINOVA_SUBSCRIPTIONS", "Work")
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "consumer")
    call(once(client=rig.dynamodb)(acted.append), make_event("the first ever"))
    handler = once(client=rig.dynamodb)(acted.append)  # a new instance
    rig.calls.clear()
    call(handler, event := make_event("x"))
    assert rig.calls == ["PutItem"] * 2
    call(handler, event)
    assert rig.calls == ["PutItem"] * 3


def test_a_claim_holds_until_its_invocation_times_out(rig, acted, later):
    def stall(event):
        later(55)
        with pytest.raises(VotinovaError, match="in progress"):
            call(handler, payload)
        later(65)
        call(handler, payload)

    work, payload = [stall, acted.append], make_event("x")
    handler = once()(lambda event: work.pop(0)(event))
    handler(payload, make_context(timeout=60))
    assert len(acted) == 1


def test_a_failure_after_its_claim_ran_out_leaves_the_next_holders_alone(rig, acted, later):
    def stall_and_fail(event):
        later(65)
        with rig.hooked(fail_the_end):
            call(handler, payload)  # it acts, and its claim stays
        raise ConnectionError

    def fail_the_end(when, operation):
        if acted and (when, operation) == ("before", "PutItem"):
            raise error("InternalFailure")

    work, payload = [stall_and_fail, acted.append, acted.append], make_event("x")
    handler = once(client=rig.dynamodb)(lambda event: work.pop(0)(event))
    with pytest.raises(ConnectionError):
        call(handler, payload)
    with pytest.raises(VotinovaError, match="in progress"):
        call(handler, payload)


def test_if_only_the_write_of_done_fails_once_logs_the_failure_and_returns(rig, acted, capsys):
    def fail_once_acted(when, operation):
        if acted and when == "before":
            raise error("InternalFailure")

    with rig.hooked(fail_once_acted):
        call(once(client=rig.dynamodb)(acted.append), make_event("x"))
    trouble, line = log_lines(capsys)
    assert "couldn't record" in trouble["message"]
    assert line["outcome"] == "done"


def test_a_record_holds_an_errors_type_and_never_its_message(rig, acted):
    with pytest.raises(KeyError):
        call(once()(lambda event: event.data["private words"]), make_event("x"))
    [record] = records(rig)
    assert (record["error"], "private" in str(record)) == ({"S": "KeyError"}, False)


def test_a_redo_and_a_plain_duplicate_never_run_side_by_side(acted):
    def work(event):
        acted.append(event.replay_id)
        with pytest.raises(VotinovaError, match="in progress"):
            call(handler, make_event("x", delivery_id="a", replay_id="r1"))

    handler = once()(work)
    call(handler, make_event("x", delivery_id="a"))
    assert acted == [None]


def test_what_was_too_old_is_done_once_the_limit_is_lifted(acted):
    event = make_event("x", received_at=datetime.now(UTC) - timedelta(hours=1))
    call(once(max_age=timedelta(minutes=1))(acted.append), event)
    call(once()(acted.append), event, event)
    assert len(acted) == 1


def test_a_claim_that_has_been_given_up_isnt_overwritten_as_if_it_ran(rig, acted):
    store = TableStore(rig.dynamodb, "idempotency")
    running = Record("r", holder="h", deadline=5)
    failed = replace(running, deadline=0, error="KeyError")
    store.swap(None, failed)
    assert store.swap(running, replace(running, attempts=2)) == failed


def test_finishing_late_leaves_a_later_redo_open(rig, acted, later):
    def work(event):
        acted.append(event.replay_id)
        if len(acted) == 1:
            later(65)
            with pytest.raises(AssertionError):
                call(handler, make_event("x", delivery_id="a", replay_id="r1"))
        assert event.replay_id is None

    handler = once()(work)
    call(handler, make_event("x", delivery_id="a"))
    [record] = records(rig)
    assert (record["status"], record["redo"]) == ({"S": "COMPLETED"}, {"S": "r1"})


def test_without_a_context_a_claim_outlasts_lambdas_longest_timeout(acted, later):
    def stall(event):
        later(1790)
        with pytest.raises(VotinovaError, match="in progress"):
            call(handler, payload)

    work, payload = [stall, acted.append], make_event("x")
    handler = once()(lambda event: work.pop(0)(event))
    handler(payload, None)


def test_an_item_that_your_own_code_wrote_with_another_status_is_named_and_left_alone(rig, acted):
    event = make_event("x")
    id = f"local#{event['detail']['metadata']['idempotency_key']}"
    item = {"id": {"S": id}, "status": {"S": "completed"}}
    rig.dynamodb.put_item(TableName="idempotency", Item=item)
    with pytest.raises(VotinovaError, match=f"The item {id} in idempotency"):
        call(once()(acted.append), event)
    assert records(rig) == [item]


@pytest.mark.parametrize("decorate", [once(), once_per_session(after=["report.ready"])])
def test_a_write_that_always_loses_its_race_gives_up(decorate):
    class Crowded(Sandbox):
        def swap(self, old, new):
            return Record(new.id, expires_at=0, holder=os.urandom(8).hex())

    with inside(Crowded()), pytest.raises(VotinovaError, match="changed by others"):
        call(decorate(id), make_event("report.ready", session_id="s1"))


def test_an_exit_is_recorded_as_a_failure_so_the_retry_neednt_wait(rig, acted):
    with pytest.raises(SystemExit):
        call(once()(sys.exit), make_event("x"))
    [record] = records(rig)
    assert record["error"] == {"S": "SystemExit"}


def test_a_scan_that_fails_fails_the_event(rig, acted):
    with rig.failing("Scan", "AccessDeniedException"), pytest.raises(ClientError):
        call_as_own(once(client=rig.dynamodb)(acted.append), "idempotency", make_event("x"))
    assert not acted


def test_two_first_events_at_once_do_not_pass_for_an_upgrade(rig, monkeypatch):
    rig.equip_consumer()
    store, scan = TableStore(rig.dynamodb, "idempotency"), rig.dynamodb.scan

    def scan_after_the_other_thread(**request):
        monkeypatch.setattr(rig.dynamodb, "scan", scan)
        store.amend(lambda own: replace(own, name="handler"))
        return scan(**request)

    monkeypatch.setattr(rig.dynamodb, "scan", scan_after_the_other_thread)
    store.amend(lambda own: replace(own, name="handler"))
    assert store.entry_point().upgraded_at == 0
