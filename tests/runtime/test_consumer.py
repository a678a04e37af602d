import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.rig import DAY
from votinova_cli.consumers import LambdaContext
from votinova_receiver import Event, NotAVotinovaEvent, VotinovaError, once
from votinova_receiver.testing import make_event, make_sqs_batch


@pytest.fixture
def acted(rig):
    rig.equip_consumer()
    return []


def call(handler, *payloads):
    for payload in payloads:
        handler(payload, LambdaContext())


def test_a_published_event_parses_from_every_wrapping(rig):
    rig.post()
    [event] = rig.take_events()
    text = json.dumps(event)
    records = [
        event,
        {"body": text},
        {"Body": text},
        {"Sns": {"Message": text}},
        {"body": json.dumps({"Type": "Notification", "Message": text})},
    ]
    parsed = [Event.parse(record) for record in records]
    assert parsed == [
        Event(
            type="session.ended",
            delivery_id="d1",
            endpoint="local",
            timestamp=1785321600,
            received_at=datetime(2026, 7, 29, 10, 40, tzinfo=UTC),
            data={"event": "session.ended", "session_id": "68b2e3d4c5f607182930a5bc"},
        )
    ] * len(records)
    assert parsed[0].session_id == "68b2e3d4c5f607182930a5bc"


@pytest.mark.parametrize("record", [{}, {"body": "hello"}, {"body": "[]"}, {"detail": {}}])
def test_anything_else_is_a_clear_error(record):
    with pytest.raises(NotAVotinovaEvent, match="Not an event from votinova-receiver"):
        Event.parse(record)


def test_once_for_each_subscription_endpoint_delivery_and_replay(acted):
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


def test_its_memory_outlasts_the_retention(rig, acted, monkeypatch):
    monkeypatch.setenv("VOTINOVA_RETENTION_DAYS", "90")
    call(once()(acted.append), make_event("x"))
    [mark] = rig.dynamodb.scan(TableName="idempotency")["Items"]
    assert int(mark["expiration"]["N"]) > time.time() + 96 * DAY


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


def test_an_event_whose_function_died_is_tried_again(acted):
    def die(event):
        raise SystemExit

    event = make_event("x")
    with pytest.raises(SystemExit):
        once()(die)(event, LambdaContext(timeout=-1))
    call(once()(acted.append), event)
    assert len(acted) == 1


def test_old_news_is_dropped(acted):
    late_retry = make_event("x")
    late_retry["detail"]["metadata"]["timestamp"] -= 120
    slow_bus = make_event("x", received_at=datetime.now(UTC) - timedelta(minutes=2))
    call(once(max_age=timedelta(minutes=1))(acted.append), late_retry, slow_bus, make_event("new"))
    assert [event.type for event in acted] == ["new"]


def test_without_its_table_it_fails_rather_than_act_twice():
    acted = []
    with pytest.raises(VotinovaError, match="consumer_api=True"):
        call(once()(acted.append), make_event("x"))
    assert acted == []
