import pytest

from tests.support.memory_aws import error
from tests.support.rig import ACCEPTED, DUPLICATE, ids
from votinova_receiver import aws, settings


def leave_pending(rig, *names):
    with rig.failing("PutEvents"):
        for name in names:
            rig.post(name)
            rig.now += 0.01


def test_the_sweeper_waits_for_the_receivers_lease(rig):
    leave_pending(rig, "a")
    rig.sweep_later(settings.RECEIVER_TIMEOUT)
    assert rig.take_events() == []
    rig.sweep_later(10)
    assert ids(rig.take_events()) == ["a"]


def test_a_row_from_a_stale_index_cant_be_claimed(rig):
    leave_pending(rig, "a")
    [stale] = rig.ledger.due(rig.now + 60)
    assert rig.ledger.lease(stale, rig.now + 60, 55)
    assert rig.ledger.lease(stale, rig.now + 61, 55) is None
    rig.sweep_later(200)
    assert rig.ledger.lease(stale, rig.now + 600, 55) is None


def test_the_sweeper_tries_without_end_and_at_most_five_minutes_apart(rig):
    leave_pending(rig, "a")
    tried = []
    with rig.failing("PutEvents", "AccessDeniedException"):
        for minute in range(25):
            rig.calls.clear()
            rig.sweep_later()
            tried += [minute] * rig.calls.count("PutEvents")
    assert tried == [0, 1, 3, 7, 11, 15, 19, 23]
    assert (rig.log[-1]["Pending"], rig.log[-1]["OldestPending"]) == (1, 1500)


@pytest.mark.parametrize("code", ["MalformedDetail", "InvalidArgument"])
def test_a_malformed_entry_is_held_and_keeps_its_id(rig, code):
    with rig.refusing_entries(code):
        assert rig.post() == (200, "accepted")
    [row] = rig.rows("held")
    assert (row.reason, row.error, row.expires_at) == ("rejected", code, 0)
    assert rig.post() == (200, "duplicate")
    rig.sweep_later()
    assert (rig.take_events(), rig.log[-1]["Held"]) == ([], 1)


def test_an_entry_that_gets_its_whole_batch_refused_blocks_no_other(rig):
    leave_pending(rig, "a", "bad", "c")
    rig.entries.clear()

    def refuse(*call):
        if call == ("before", "PutEvents"):
            batch, rig.entries[:] = str(rig.entries), []
            if '"bad"' in batch:
                raise error("ValidationException")

    with rig.hooked(refuse):
        rig.sweep_later()
    assert ids(rig.take_events()) == ["a", "c"]
    [row] = rig.rows("held")
    assert (row.delivery_id, row.reason, row.error) == ("bad", "rejected", "ValidationException")


def test_a_pending_row_shows_its_last_error_until_it_is_published(rig):
    leave_pending(rig, "a")
    assert rig.ledger.get("a").error == "InternalFailure"
    with rig.failing("PutEvents", "AccessDeniedException"):
        rig.sweep_later()
    assert rig.ledger.get("a").error == "AccessDeniedException"
    rig.sweep_later()
    assert (rig.ledger.get("a").state, rig.ledger.get("a").error) == ("published", "")


def test_a_row_is_published_once_when_the_sdk_retries_a_claim_whose_answer_was_lost(rig):
    leave_pending(rig, "a")
    sent = rig.resend_once("UpdateItem")
    rig.sweep_later()
    assert sent[:2] == [1, 2]
    assert ids(rig.take_events()) == ["a"]


def test_rows_stay_pending_while_the_bus_is_missing(rig):
    leave_pending(rig, "a")
    rig.calls.clear()
    with rig.failing("DescribeEventBus", "ResourceNotFoundException"):
        rig.sweep_later()
    assert "PutEvents" not in rig.calls
    assert rig.log[-1]["BusMissing"] == 1


def test_time_limits_fit_together():
    def longest(timeouts):  # a throttled retry waits up to a second
        return timeouts.attempts * (timeouts.connect + timeouts.read) + timeouts.attempts - 1

    assert longest(aws.PUBLISH_AT_ONCE) <= 1
    reconnected = 2 * (2 * longest(aws.SECRET) + longest(aws.PUBLISH_AT_ONCE))
    new_delivery = reconnected + 2 * longest(aws.LEDGER)
    assert new_delivery < settings.RECEIVER_TIMEOUT < settings.RECEIVER_LEASE
    assert settings.SWEEPER_TIMEOUT < settings.SWEEPER_LEASE < settings.SWEEP_INTERVAL


def test_a_delivery_that_is_repeated_after_a_failed_publish_is_published_once(rig):
    with rig.failing("PutEvents"):
        assert rig.post() == ACCEPTED
    assert rig.post() == DUPLICATE
    rig.sweep_later()
    rig.sweep_later(600)
    assert ids(rig.take_events()) == ["d1"]


def test_an_entry_that_fails_inside_a_200_stays_pending_until_the_sweeper_publishes_it(rig):
    with rig.refusing_entries("InternalFailure"):
        assert rig.post() == ACCEPTED
    assert [(row.state, row.expires_at) for row in rig.rows()] == [("pending", 0)]
    rig.sweep_later()
    assert [row.state for row in rig.rows()] == ["published"]
    assert ids(rig.take_events()) == ["d1"]


@pytest.mark.parametrize(
    "damage",
    [
        {"body": None},
        {"body": {"S": "text, not bytes"}},
        {"body": {"B": b"\xff{"}},
        {"timestamp": {"S": "noon"}},
        {"received_at": {"N": "1e30"}},
        {"event_type": None, "lease_until": None, "attempts": {"BOOL": True}},
    ],
)
def test_a_corrupt_pending_row_is_held_and_the_good_rows_are_published(rig, damage):
    with rig.failing("PutEvents"):
        for name in ("a", "bad", "c"):
            rig.post(name)
    item = rig.ledger.get("bad").encode() | damage
    rig.dynamodb.put_item(TableName="local", Item={k: v for k, v in item.items() if v})
    rig.sweep_later()
    assert sorted(ids(rig.take_events())) == ["a", "c"]
    assert [(row.delivery_id, row.error) for row in rig.rows("held")] == [("bad", "DamagedRow")]
