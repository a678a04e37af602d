"""Repeats, and captured requests that come back under a new id."""

import pytest

from tests.support.rig import (
    ACCEPTED,
    BODY,
    DAY,
    DUPLICATE,
    HELD,
    ROOT,
    TIMESTAMP,
    body_of,
    ids,
)
from votinova_cli.deployed import operator
from votinova_receiver.ledger.schema import binding_key


def test_the_same_signed_body_under_a_new_id_is_accepted_for_thirty_seconds(rig):
    rig.post("a")
    rig.now += 30
    assert rig.post("b", timestamp=TIMESTAMP) == ACCEPTED
    rig.now += 1
    assert rig.post("c", timestamp=TIMESTAMP) == HELD
    assert rig.post("b", timestamp=TIMESTAMP) == DUPLICATE


def test_late_twins_get_in_together_and_cant_keep_the_window_open(rig):
    rig.now += DAY
    answers = []
    for name in "abc":
        answers.append(rig.post(name, timestamp=TIMESTAMP))
        rig.now += 20
    assert answers == [ACCEPTED, ACCEPTED, HELD]


def test_a_capture_of_a_duplicate_that_was_signed_again_is_held_under_a_new_id(rig):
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


def test_a_capture_replayed_twice_under_a_new_id_gives_one_held_row(rig):
    rig.post()
    rig.now += 60
    assert [rig.post("d2", timestamp=TIMESTAMP) for _ in range(2)] == [HELD, HELD]
    assert ids(rig.take_events()) == ["d1"]
    assert [(row.delivery_id, row.reason) for row in rig.rows("held")] == [("d2", "replay")]


def test_the_same_body_with_a_new_timestamp_and_id_is_a_new_delivery(rig):
    rig.post()
    rig.now += 60
    assert rig.post("d2") == ACCEPTED
    assert ids(rig.take_events()) == ["d1", "d2"]


def test_ttls_are_epoch_seconds_and_outlast_the_accepted_timestamps(rig):
    ahead = TIMESTAMP + 300
    rig.post(timestamp=ahead)
    expiries = [int(item["expires_at"]["N"]) for item in rig.items()]
    assert len(expiries) == 2
    assert all(ahead + 30 * DAY < expiry < ahead + 32 * DAY for expiry in expiries)


def test_only_the_ledger_the_audit_and_the_operator_read_and_write_its_table():
    sources = (
        path for top in ("lambda_src", "infra", "cli") for path in (ROOT / top).rglob("*.py")
    )
    users = [path for path in sources if "ledger.table." in path.read_text()]
    outside = [path for path in users if path.parent.name not in ("ledger", "tracking")]
    assert [path.name for path in outside] == ["operator.py"]
