"""The stored format."""

from dataclasses import MISSING, fields, replace

import pytest

from tests.support.rig import BODY, body_of, ids
from votinova_cli.deployed import operator
from votinova_receiver.errors import NewerFormat
from votinova_receiver.ledger.rows import FORMAT, HoldReason, Row, State
from votinova_receiver.ledger.schema import delivery_key, held_key

FULL = Row(
    held_key("d1", BODY),
    state=State.HELD,
    reason=HoldReason.CONFLICT,
    event_type="session.ended",
    session_id="s1",
    timestamp=1,
    body=b"\xff",
    fingerprint="f",
    received_at=2,
    entered_at=3,
    source_ip="192.0.2.7",
    secret_version="v1",
    holder="h",
    lease_until=4,
    attempts=5,
    error="e",
    published_at=6,
    expires_at=253_402_300_799_001,
    history=("{}", "[]"),
    late_tables=("receipts",),
)


def test_every_field_survives_the_table(rig):
    unset = [it.name for it in fields(Row) if getattr(FULL, it.name) == it.default is not MISSING]
    assert unset == [], "give each new field a value in FULL"
    variants = [replace(FULL, state=each) for each in State]
    variants += [replace(FULL, reason=each) for each in HoldReason]
    for row in (Row(FULL.key), *variants):
        rig.dynamodb.put_item(TableName="local", Item=row.encode())
        assert Row.decode(rig.ledger.table.get(row.key)) == row


def from_a_later_release(rig, delivery_id):
    item = rig.ledger.get(delivery_id).encode() | {"format": {"N": str(FORMAT + 1)}}
    rig.dynamodb.put_item(TableName="local", Item=item)
    return item


def test_a_row_of_a_newer_format_is_neither_read_nor_changed(rig):
    with rig.failing("PutEvents"):
        rig.post("newer"), rig.post("ours")
    item = from_a_later_release(rig, "newer")

    assert rig.post("newer") == rig.post("newer", body_of("other")) == (503, "unavailable")
    assert "Upgrade it" in rig.log[-1]["error"]
    rig.sweep_later()
    assert ids(rig.take_events()) == ["ours"]
    assert any("has format 2" in line.get("error", "") for line in rig.log[-3:])
    with pytest.raises(NewerFormat):
        rig.rows()
    with pytest.raises(NewerFormat):
        operator.add_to_history(
            rig.ledger, Row(delivery_key("newer")), operator.Action.REDRIVEN, "someone", rig.now
        )
    assert item in rig.items()


def test_a_held_row_that_a_later_release_rewrote_meanwhile_stays_as_it_is(rig):
    with rig.refusing_entries("MalformedDetail"):
        rig.post()
    [row] = rig.rows("held")
    item = from_a_later_release(rig, "d1")
    for act in (operator.release, operator.discard):
        with pytest.raises(NewerFormat):
            act(rig.ledger, row, "someone", rig.now)
    assert item in rig.items()
