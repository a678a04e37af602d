"""Faults that were reported against other webhook receivers. The stack's are in tests/cdk."""

import base64
import hmac
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.session import Session

from tests.support.memory_aws import error
from tests.support.rig import BODY, DAY, SECRET, TIMESTAMP, Rig, body_of, ids, request
from votinova_cli.local.cloud import emulated_aws
from votinova_receiver import aws
from votinova_receiver.functions.request import MAX_BODY_BYTES
from votinova_receiver.ledger.table import Table
from votinova_receiver.settings import RECEIVER_TIMEOUT

ACCEPTED, DUPLICATE, HELD = (200, "accepted"), (200, "duplicate"), (200, "held")


def test_a_base64_body(rig):
    event = request() | {"body": base64.b64encode(BODY).decode(), "isBase64Encoded": True}
    assert rig.answer(event) == ACCEPTED
    assert rig.entries[0]["Detail"].endswith(f'"data":{BODY.decode()}}}')


@pytest.mark.parametrize("case", [str.lower, str.upper, str.title])
def test_header_names_in_any_case(rig, case):
    event = request()
    event["headers"] = {case(name): value for name, value in event["headers"].items()}
    assert rig.answer(event) == ACCEPTED


def test_spaces_key_order_and_non_ascii_text_arrive_intact(rig):
    body = ' { "n": 1.10, "title" : "Été 投票 🎉 \\u00e9",\r\n "event": "report.ready" }\n'
    assert rig.post(body=body.encode()) == ACCEPTED
    assert rig.entries[0]["Detail"].endswith(f'"data":{body}}}')
    assert rig.take_events()[0]["detail"]["data"] == json.loads(body)


def test_a_secret_with_a_trailing_newline():
    with emulated_aws():
        assert Rig(SECRET + "\n").post() == ACCEPTED


@pytest.mark.parametrize(
    "key", [SECRET[6:].encode(), bytes.fromhex(SECRET[6:]), base64.b64decode(SECRET[6:])]
)
def test_a_stripped_or_decoded_key_is_refused(rig, key):
    signature = hmac.new(key, b"%d." % TIMESTAMP + BODY, "sha256").hexdigest()
    assert rig.post(signature=signature) == (401, "bad_signature")


@pytest.mark.parametrize("blank", [" ", "\n", '""', "{}", '{"":""}'])
def test_a_blank_secret_is_no_key(blank):
    with emulated_aws():
        rig = Rig(blank)
        assert rig.post(secret="") == rig.post(secret=blank) == (503, "no_secret")
        assert rig.items() == []


@pytest.mark.parametrize("age", [2913, 3 * DAY])
def test_a_late_first_arrival(rig, age):
    assert rig.post(timestamp=TIMESTAMP - age) == ACCEPTED


def test_a_capture_replayed_twice_under_a_new_id(rig):
    rig.post()
    rig.now += 60
    assert [rig.post("d2", timestamp=TIMESTAMP) for _ in range(2)] == [HELD, HELD]
    assert ids(rig.take_events()) == ["d1"]
    assert [(row.delivery_id, row.reason) for row in rig.rows("held")] == [("d2", "replay")]


def test_the_same_body_with_a_new_timestamp_and_id(rig):
    rig.post()
    rig.now += 60
    assert rig.post("d2") == ACCEPTED
    assert ids(rig.take_events()) == ["d1", "d2"]


def test_the_first_publish_fails_and_the_sender_repeats(rig):
    with rig.failing("PutEvents"):
        assert rig.post() == ACCEPTED
    assert rig.post() == DUPLICATE
    rig.sweep_later()
    rig.sweep_later(600)
    assert ids(rig.take_events()) == ["d1"]


def test_copies_released_at_the_same_instant(rig):
    copies = 8
    receivers = [rig.wiring.receiver() for _ in range(copies)]
    together, one_call = threading.Barrier(copies), threading.Lock()

    def meet_then_take_turns(when, operation):
        # All copies reach the put together. moto's transactions then need to run one at a time.
        if (when, operation) == ("before", "TransactWriteItems"):
            together.wait(30)
        (one_call.acquire if when == "before" else one_call.release)()

    with rig.hooked(meet_then_take_turns), ThreadPoolExecutor(copies) as pool:
        answers = list(pool.map(lambda receiver: receiver(request()), receivers))
    assert [answer["statusCode"] for answer in answers] == [200] * copies
    assert len(rig.rows()) == len(rig.take_events()) == 1


@pytest.mark.parametrize(
    ("operation", "failure"),
    [
        (
            "TransactWriteItems",
            error(
                "TransactionCanceledException",
                CancellationReasons=[{"Code": "TransactionConflict"}, {"Code": "None"}],
            ),
        ),
        ("UpdateItem", error("TransactionConflictException")),
    ],
)
def test_a_write_that_meets_a_copys_transaction_is_tried_again(rig, operation, failure):
    def conflict_twice(*call):
        if call == ("before", operation) and rig.calls.count(operation) < 3:
            raise failure

    with rig.hooked(conflict_twice):
        assert rig.post() == ACCEPTED
    assert [row.state for row in rig.rows()] == ["published"]


def test_the_puts_answer_is_lost_and_the_sdk_retries(rig):
    sent = rig.resend_once("TransactWriteItems")
    assert rig.post() == ACCEPTED
    assert sent == [1, 2]
    rig.sweep_later()
    assert ids(rig.take_events()) == ["d1"]


def test_ttls_are_epoch_seconds_and_outlast_the_accepted_timestamps(rig):
    ahead = TIMESTAMP + 300
    rig.post(timestamp=ahead)
    expiries = [int(item["expires_at"]["N"]) for item in rig.items()]
    assert len(expiries) == 2
    assert all(ahead + 30 * DAY < expiry < ahead + 32 * DAY for expiry in expiries)


def test_a_failed_entry_inside_a_200(rig):
    with rig.refusing_entries("InternalFailure"):
        assert rig.post() == ACCEPTED
    assert [(row.state, row.expires_at) for row in rig.rows()] == [("pending", 0)]
    rig.sweep_later()
    assert [row.state for row in rig.rows()] == ["published"]
    assert ids(rig.take_events()) == ["d1"]


def multibyte_body(size):
    frame = len(body_of("x", text=""))
    body = body_of("x", text="€" * ((size - frame) // 3) + "a" * ((size - frame) % 3))
    assert len(body) == size
    return body


def test_multibyte_bodies_around_the_size_limit(rig):
    fits = multibyte_body(MAX_BODY_BYTES)
    assert rig.post("over", body=multibyte_body(MAX_BODY_BYTES + 1)) == (413, "too_large")
    assert rig.post("alone", body=fits) == ACCEPTED
    with rig.failing("PutEvents"):
        for number in range(6):
            assert rig.post(f"swept{number}", body=fits) == ACCEPTED
    rig.calls.clear()
    rig.sweep_later()
    assert rig.calls.count("PutEvents") == 6  # moto wouldn't refuse a batch that is too large
    events = rig.take_events()
    assert [event["detail"]["data"] for event in events] == [json.loads(fits)] * 7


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
def test_one_corrupt_pending_row_among_good_ones(rig, damage):
    with rig.failing("PutEvents"):
        for name in ("a", "bad", "c"):
            rig.post(name)
    item = rig.ledger.get("bad").encode() | damage
    rig.dynamodb.put_item(TableName="local", Item={k: v for k, v in item.items() if v})
    rig.sweep_later()
    assert sorted(ids(rig.take_events())) == ["a", "c"]
    assert [(row.delivery_id, row.error) for row in rig.rows("held")] == [("bad", "DamagedRow")]


def test_a_warm_function_follows_a_rotation(rig):
    rig.post()
    rig.rotate("whsec_new")
    assert rig.post("new", secret="whsec_new") == ACCEPTED
    rig.now += 3599
    assert rig.post("old") == ACCEPTED
    rig.now += 1
    assert rig.post("too-old") == (401, "bad_signature")


def test_dynamodb_hangs(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        session = Session()
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL_DYNAMODB", url)
            client = aws.client(session, "dynamodb", aws.LEDGER)
        rig.ledger.table = Table(client, "local")
        assert rig.post() == (503, "unavailable")
    assert rig.log[-1]["error"] == "ReadTimeoutError"
    config = client.meta.config
    longest = config.retries["total_max_attempts"] * (config.connect_timeout + config.read_timeout)
    assert longest <= RECEIVER_TIMEOUT / 4


def test_ten_deliveries_of_an_unknown_type(rig):
    for number in range(10):
        assert rig.post(f"d{number}", body=body_of("poll.invented", n=number)) == ACCEPTED
    assert [event["detail-type"] for event in rig.take_events()] == ["poll.invented"] * 10
