import json
import os
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ConnectTimeoutError

from benchmarks.stub import Stub
from tests.support.consumers import call, log_lines, records
from tests.support.rig import DAY
from votinova_receiver import Event, NotAVotinovaEvent, VotinovaError, once
from votinova_receiver.consumer.table import default_client
from votinova_receiver.testing import make_event, make_sqs_batch


def test_a_handler_acts_once_for_each_subscription_endpoint_delivery_and_replay(acted):
    events = [
        make_event("x", delivery_id="a"),
        make_event("x", delivery_id="b"),
        make_event("x", delivery_id="a", endpoint="other"),
        make_event("x", delivery_id="a", replay_id="r1"),
        make_event("x", delivery_id="a", replay_id="r2"),
    ]
    for subscription in ("One", "Two", "One"):
        call(once(subscription=subscription)(acted.append), *events, *events)
    assert acted == [Event.parse(event) for event in events] * 2


def test_the_records_of_once_dont_expire(rig, acted):
    call(once()(acted.append), make_event("x"))
    [mark] = records(rig)
    assert int(mark["expiration"]["N"]) > time.time() + 100 * 365 * DAY


def test_a_failure_in_a_batch_retries_only_what_failed(acted):
    broken = {"b"}

    @once()
    def handler(event):
        if event.delivery_id in broken:
            raise RuntimeError("not now")
        acted.append(event.delivery_id)

    batch = make_sqs_batch(*(make_event("x", delivery_id=name) for name in "abc"))
    with pytest.raises(RuntimeError, match="not now"):
        call(handler, batch)
    broken.clear()
    call(handler, batch)
    assert acted == ["a", "c", "b"]


def test_an_event_older_than_max_age_is_dropped(acted):
    late_retry = make_event("x")
    late_retry["detail"]["metadata"]["timestamp"] -= 120
    slow_bus = make_event("x", received_at=datetime.now(UTC) - timedelta(minutes=2))
    call(once(max_age=timedelta(minutes=1))(acted.append), late_retry, slow_bus, make_event("new"))
    assert [event.type for event in acted] == ["new"]


def test_without_its_table_once_fails_rather_than_act_twice():
    acted = []
    with pytest.raises(VotinovaError, match="consumer_api=True"):
        call(once()(acted.append), make_event("x"))
    assert acted == []


def test_two_handlers_of_one_module_work_in_two_lambdas(acted, monkeypatch):
    handlers = {name: once()(lambda event, name=name: acted.append(name)) for name in "AB"}
    event = make_event("x")
    for name, handler in handlers.items():
        monkeypatch.setenv("VOTINOVA_SUBSCRIPTION", name)
        call(handler, event, event)
    assert acted == ["A", "B"]


def test_a_handler_may_take_the_name_of_one_of_the_functions_subscriptions(acted, monkeypatch):
    monkeypatch.setenv("VOTINOVA_SUBSCRIPTIONS", "A,B")
    named, event = once(subscription="B")(lambda event: acted.append("B")), make_event("x")
    call(named, event)
    call(once()(lambda event: acted.append("default")), event)
    assert acted == ["B", "default"]


def test_a_finished_redo_also_counts_as_the_plain_delivery(acted):
    aimed, plain = (make_event("x", delivery_id="a", replay_id=each) for each in ("r1", None))
    with pytest.raises(ZeroDivisionError):
        call(once()(lambda event: 1 / 0), make_event("x", delivery_id="b", replay_id="r1"))
    call(once()(acted.append), aimed, plain, make_event("x", delivery_id="b"))
    assert [(each.delivery_id, each.replay_id) for each in acted] == [("a", "r1"), ("b", None)]


def test_a_message_group_stops_at_its_first_failure(acted):
    broken = {"2"}

    @once()
    def handler(event):
        if event.delivery_id in broken:
            raise RuntimeError("not now")
        acted.append(event.delivery_id)

    batch = make_sqs_batch(
        *(make_event("x", delivery_id=name) for name in ("1", "2", "3", "other"))
    )
    for record, group in zip(batch["Records"], "gggh", strict=True):
        record["attributes"] = {"MessageGroupId": group}
    with pytest.raises(RuntimeError, match="not now"):
        call(handler, batch)
    broken.clear()
    call(handler, batch)
    assert acted == ["1", "other", "2", "3"]


def test_each_event_gets_one_log_line(acted, capsys):
    @once(max_age=timedelta(hours=1))
    def handler(event):
        if event.type == "bad":
            raise ValueError(f"no {event.delivery_id}\n\x1b[2J")

    good = make_event("good", delivery_id="g", session_id="s", answer="private words")
    old = make_event("x", delivery_id="o", received_at=datetime.now(UTC) - timedelta(hours=2))
    bad = [make_event("bad", delivery_id=name) for name in "abc"]
    with pytest.raises(NotAVotinovaEvent):
        call(handler, make_sqs_batch({"junk": 1}, *bad, good, good, old))
    logged = log_lines(capsys)
    assert [(line.get("delivery_id"), line["outcome"]) for line in logged] == [
        *((name, "failed") for name in (None, "a", "b", "c")),
        *(("g", "done"), ("g", "repeat"), ("o", "too_old")),
    ]
    assert {line["subscription"] for line in logged} == {"local"}
    assert [line["error"][:16] for line in logged[1:4]] == [f"ValueError: no {n}" for n in "abc"]
    assert (logged[4]["session_id"], logged[4]["event_type"]) == ("s", "good")
    assert "private words" not in str(logged)


def test_the_handler_acts_once_when_the_sdk_retries_a_claim_whose_answer_was_lost(rig, acted):
    sent = rig.resend_once("PutItem")
    call(once(client=rig.session.create_client("dynamodb"))(acted.append), make_event("x"))
    assert (sent[:2], len(acted)) == ([1, 2], 1)


def test_in_lambda_once_sets_itself_up_on_import_and_elsewhere_calls_nothing(
    rig, acted, monkeypatch
):
    rig.calls.clear()
    once(client=rig.dynamodb)(acted.append)
    assert rig.calls == []
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "consumer")
    once(client=rig.dynamodb)(acted.append)
    assert rig.calls == ["GetItem"]
    with rig.failing("GetItem"):
        handler = once(client=rig.dynamodb)(acted.append)
    call(handler, make_event("x"))
    assert len(acted) == 1


def test_without_a_route_to_dynamodb_the_import_tries_once_and_says_why(monkeypatch, capsys):
    def no_route(**_):
        tries.append(1)
        raise ConnectTimeoutError(endpoint_url="https://dynamodb")

    tries, client = [], default_client()
    client.meta.events.register("before-send", no_route)
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "consumer")
    once(client=client, table="records", subscription="Work")(print)
    [line] = log_lines(capsys)
    assert (len(tries), "NAT gateway" in line["hint"]) == (1, True)


FIRST_EVENT = """
import sys
from votinova_receiver.testing import make_event
from votinova_receiver import once

@once()
async def handler(event): pass

print("powertools" if "aws_lambda_powertools" in sys.modules else "", end="")
after_init = set(sys.modules)
handler(make_event("x"), None)
print(sorted(set(sys.modules) - after_init))
"""


def test_the_first_event_imports_nothing_and_no_version_of_powertools_matters():
    with Stub() as stub:
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        environment = (
            os.environ
            | stub.environment
            | {
                "AWS_LAMBDA_FUNCTION_NAME": "consumer",
                "VOTINOVA_IDEMPOTENCY_TABLE": "marks",
                "VOTINOVA_SUBSCRIPTION": "Reports",
            }
        )
        printed = subprocess.check_output([sys.executable, "-c", FIRST_EVENT], env=environment)
        stub.shutdown()
    line, imported = printed.splitlines()
    assert (json.loads(line)["outcome"], imported) == ("done", b"[]")
    assert [name.partition("#")[0] for name in stub.items] == ["Reports"]


def test_lambdas_json_log_format_keeps_a_failure_and_a_drop_at_the_level_warn(acted, capsys):
    with pytest.raises(KeyError):
        call(once()(lambda event: event.data["missing"]), make_event("x"))
    call(once(max_age=timedelta(seconds=-1))(acted.append), make_event("x"))
    lines = log_lines(capsys)
    assert [line["level"] for line in lines] == ["ERROR", "WARN"]
    assert all(datetime.fromisoformat(line["timestamp"]).tzinfo for line in lines)
