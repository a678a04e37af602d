"""The replay guard, and the stored format."""

import json
from pathlib import Path

import pytest

from tests.support.rig import BODY, DAY, TIMESTAMP, body_of, ids
from votinova_receiver.ledger import operator
from votinova_receiver.ledger.rows import binding_key

ACCEPTED, DUPLICATE, HELD = (200, "accepted"), (200, "duplicate"), (200, "held")


def test_twins_get_in_for_thirty_seconds(rig):
    rig.post("a")
    rig.now += 30
    assert rig.post("b", timestamp=TIMESTAMP) == ACCEPTED
    rig.now += 1
    assert rig.post("c", timestamp=TIMESTAMP) == HELD
    assert rig.post("b", timestamp=TIMESTAMP) == DUPLICATE


def test_late_twins_get_in_together_but_cant_keep_the_window_open(rig):
    rig.now += DAY
    answers = []
    for name in "abc":
        answers.append(rig.post(name, timestamp=TIMESTAMP))
        rig.now += 20
    assert answers == [ACCEPTED, ACCEPTED, HELD]


def test_a_signed_again_duplicate_is_bound_too(rig):
    for publishing_fails in (True, False):
        name = f"d-{publishing_fails}"
        with rig.failing("PutEvents" if publishing_fails else "Nothing"):
            rig.post(name)
        rig.now += 21
        captured = int(rig.now)
        assert rig.post(name) == DUPLICATE
        rig.now += 60
        assert rig.post("stolen" + name, timestamp=captured) == HELD


def test_a_row_lasts_as_long_as_its_newest_timestamp_is_acceptable(rig):
    rig.post()
    rig.now += 29 * DAY
    assert rig.post() == DUPLICATE
    assert rig.ledger.get("d1").expires_at > rig.now + 30 * DAY


def test_a_row_that_expires_between_two_calls_is_stored_afresh(rig):
    rig.post()
    key = rig.ledger.get("d1").key.encode()
    rig.now += 40 * DAY
    rig.calls.clear()

    def expire(*call):
        if call == ("after", "TransactWriteItems") and "DeleteItem" not in rig.calls:
            rig.dynamodb.delete_item(TableName="local", Key=key)

    with rig.hooked(expire):
        assert rig.post() == ACCEPTED
    assert rig.ledger.get("d1").body == BODY


@pytest.mark.parametrize("signed_again", [False, True])
def test_a_held_conflict_cant_get_in_under_a_new_id(rig, signed_again):
    other = body_of("session.paused")
    rig.post()
    assert rig.post(body=other) == HELD
    if signed_again:
        rig.now += 21
        assert rig.post(body=other) == HELD
    captured = int(rig.now)
    rig.now += 300
    assert rig.post("d2", body=other, timestamp=captured) == HELD
    assert ids(rig.take_events()) == ["d1"]


def test_a_release_binds_the_fingerprint(rig):
    """A row can be held for longer than its binding lives, and the retention can be raised."""
    other = body_of("session.paused")
    rig.post()
    rig.post(body=other)
    [held] = rig.rows("held")
    rig.dynamodb.delete_item(TableName="local", Key=binding_key(held.fingerprint).encode())
    operator.release(rig.ledger, held, "someone", rig.now)
    rig.now += 300
    assert rig.post("stolen", body=other, timestamp=TIMESTAMP) == HELD


def test_a_slow_bulk_resend_gives_each_id_a_held_row(rig):
    rig.post()
    rig.now += 100
    names = [f"x{number:02}" for number in range(30)]
    assert {rig.post(name, timestamp=TIMESTAMP) for name in names} == {HELD}
    assert sorted(row.delivery_id for row in rig.rows("held")) == names


def test_a_row_records_where_it_came_from(rig):
    rig.post()
    version = rig.secrets.get_secret_value(SecretId="local")["VersionId"]
    row = rig.ledger.get("d1")
    assert (row.source_ip, row.secret_version) == ("192.0.2.7", version)


def test_rows_of_format_1_still_work(rig):
    """The file is what users have stored. Never regenerate it; add one for a new format."""
    for item in json.loads(
        (Path(__file__).parents[1] / "released/ledger_format_1.json").read_text()
    ):
        if "body" in item:
            item["body"]["B"] = item["body"]["B"].encode()
        rig.dynamodb.put_item(TableName="local", Item=item)
    rig.now += 3600
    assert rig.post("published") == DUPLICATE
    assert rig.post("stolen", timestamp=TIMESTAMP) == HELD
    assert rig.post("held", timestamp=TIMESTAMP) == HELD
    assert sorted(row.delivery_id for row in rig.rows("held")) == ["held", "stolen"]
    assert operator.release(rig.ledger, rig.rows("held")[0], "someone", rig.now)
    rig.sweep_later()
    assert sorted(ids(rig.take_events())) == ["held", "pending"]
