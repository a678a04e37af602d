import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.consumers import call
from votinova_receiver import Event, NotAVotinovaEvent, once
from votinova_receiver.testing import make_event, make_sqs_batch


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
def test_parsing_anything_other_than_a_votinova_event_raises_a_clear_error(record):
    with pytest.raises(NotAVotinovaEvent, match="Not an event from votinova-receiver"):
        Event.parse(record)


def changed(**metadata):
    event = make_event("x")
    event["detail"]["metadata"] |= metadata
    return event


@pytest.mark.parametrize(
    "payload",
    [
        *(None, "text", 7, [None], {"Records": None}, {"Records": "abc"}, {"Records": [[]]}),
        {"Records": [{"body": "{}", "attributes": 5, "messageId": []}]},
        {"Records": [{"kinesis": {"data": "e30="}}]},
        {"body": "[" * 100_000},
        make_event("x") | {"detail-type": None},
        make_event("x") | {"detail": make_event("x")["detail"] | {"data": "text"}},
        changed(delivery_id=None),
        changed(replay_id=[]),
        changed(timestamp=1e30),
        changed(received_at="2026-07-29T10:40"),
    ],
    ids=range(16),
)
def test_a_payload_of_another_shape_is_not_a_votinova_event(acted, payload):
    with pytest.raises(NotAVotinovaEvent):
        call(once(max_age=timedelta(hours=1))(acted.append), payload)
    assert acted == []


def test_a_bare_list_of_records_is_a_batch(acted):
    """That is how EventBridge Pipes invokes a function."""
    call(once()(acted.append), make_sqs_batch(make_event("a"), make_event("b"))["Records"])
    assert [event.type for event in acted] == ["a", "b"]


def test_an_event_without_an_idempotency_key_parses_and_derives_the_same_key():
    event = make_event("x", delivery_id="a")
    key = event["detail"]["metadata"].pop("idempotency_key")
    assert Event.parse(event).idempotency_key == key
    others = [
        {"delivery_id": "b"},
        {"delivery_id": "a", "endpoint": "other"},
        {"delivery_id": "a", "replay_id": "r1"},
    ]
    events = [make_event("x", **each) for each in others]
    keys = [each["detail"]["metadata"]["idempotency_key"] for each in events]
    assert keys == [Event.parse(each).idempotency_key for each in events]
    assert len({key, *keys}) == 4
