"""The table of answers in docs/concepts.md, row by row."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.support.rig import (
    ACCEPTED,
    BODY,
    DAY,
    DUPLICATE,
    HELD,
    SIGNATURE,
    TIMESTAMP,
    Rig,
    body_of,
    ids,
    request,
)
from votinova_cli.local import gateway
from votinova_cli.local.cloud import emulated_aws
from votinova_receiver.functions.request import MAX_BODY_BYTES
from votinova_receiver.protocol.signature import sign


def nested(depth):
    return b'{"event":"x","a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def test_votinovas_sample_delivery_becomes_the_expected_event(rig):
    rig.now += 0.12
    assert rig.answer(request(signature=SIGNATURE)) == ACCEPTED
    assert rig.calls == ["GetSecretValue", "TransactWriteItems", "PutEvents", "UpdateItem"]
    assert rig.entries == [
        {
            "EventBusName": "local",
            "Source": "votinova",
            "DetailType": "session.ended",
            "Detail": '{"metadata":{"delivery_id":"d1","endpoint":"local","timestamp":1785321600,'
            '"received_at":"2026-07-29T10:40:00.120Z","idempotency_key":'
            f'"6c24c15c4a17d7d77ed4c8104777085214d7fac0b571b3b0f425639c398d9c49"}},'
            f'"data":{BODY.decode()}}}',
        }
    ]
    assert ids(rig.take_events()) == ["d1"]


@pytest.mark.parametrize(
    ("changes", "answer"),
    [
        ({"body": b"x" * (192 * 1024 + 1), "signature": None}, (413, "too_large")),
        ({"signature": None}, (401, "malformed_signature")),
        ({"timestamp": "soon"}, (401, "malformed_signature")),
        ({"secret": "whsec_other", "timestamp": 1}, (401, "bad_signature")),
        ({"timestamp": TIMESTAMP + 301, "delivery_id": None}, (401, "bad_timestamp")),
        ({"timestamp": TIMESTAMP - 30 * DAY - 1}, (401, "bad_timestamp")),
        ({"timestamp": "9" * 5000}, (401, "bad_timestamp")),
        ({"delivery_id": None}, (400, "bad_delivery_id")),
        ({"delivery_id": "a b"}, (400, "bad_delivery_id")),
        ({"delivery_id": "é"}, (400, "bad_delivery_id")),
        ({"delivery_id": "x" * 257}, (400, "bad_delivery_id")),
    ],
)
def test_a_refused_request_touches_neither_the_ledger_nor_the_bus(rig, changes, answer):
    result = rig.receive(request(**changes))
    body = json.loads(result["body"])
    assert (result["statusCode"], body["error"]) == answer
    assert body["message"]
    assert set(rig.calls) <= {"GetSecretValue"}


def sent_to(method, path, event):
    event["requestContext"]["http"] |= {"method": method, "path": path}
    return event | {"routeKey": "$default", "rawPath": path}


@pytest.mark.parametrize("path", ["/", "/webhooks/votinova/", "/hooks"])
def test_a_signed_post_is_accepted_on_any_path(rig, path):
    assert rig.answer(sent_to("POST", path, request())) == ACCEPTED


@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS", "POST", "PUT"])
@pytest.mark.parametrize("body", [None, "a=1", "x" * (MAX_BODY_BYTES + 1)], ids=range(3))
def test_a_scanners_junk_calls_nothing_and_feeds_no_alarm(rig, method, body):
    junk = {"requestContext": {"http": {}}, "headers": {"user-agent": "scanner"}, "body": body}
    assert rig.receive(sent_to(method, "/.env", junk))["statusCode"] in (401, 413)
    assert rig.calls == []
    [line] = rig.log
    directives = line["_aws"]["CloudWatchMetrics"]
    metrics = {metric["Name"] for directive in directives for metric in directive["Metrics"]}
    assert metrics == {"Requests", "Latency"}  # which only the dashboard reads


@pytest.mark.parametrize("timestamp", [TIMESTAMP + 300, TIMESTAMP - 30 * DAY])
def test_a_timestamp_at_either_edge_of_the_window_is_accepted(rig, timestamp):
    assert rig.post("x" * 256, timestamp=timestamp) == ACCEPTED


def test_a_delivery_gets_503_until_a_secret_is_set():
    with emulated_aws():
        rig = Rig(secret=None)
        assert rig.post() == (503, "no_secret")
        rig.rotate("whsec_first")
        rig.now += 1
        assert rig.post(secret="whsec_first") == ACCEPTED


def test_an_unavailable_ledger_answers_503_and_publishes_nothing(rig):
    with rig.failing("TransactWriteItems"):
        assert rig.post() == (503, "unavailable")
    assert rig.take_events() == []
    assert rig.post() == ACCEPTED


def test_a_duplicate_costs_one_call_or_two_if_signed_again(rig):
    rig.post()
    for wait, calls in ((0, 1), (21, 2)):
        rig.now += wait
        rig.calls.clear()
        assert rig.post() == DUPLICATE
        assert len(rig.calls) == calls
    assert ids(rig.take_events()) == ["d1"]


@pytest.mark.parametrize("other", [body_of("session.paused"), b"not json"])
def test_a_known_id_with_another_body_is_held_apart(rig, other):
    rig.post()
    assert rig.post(body=other) == HELD
    rig.now += 100
    assert rig.post(body=other) == HELD
    assert [(row.reason, row.body) for row in rig.rows("held")] == [("conflict", other)]
    assert rig.post() == DUPLICATE
    assert len(rig.take_events()) == 1


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{}",
        b'{"event":5}',
        b'{"event":""}',
        b'{"event":"\\ud800"}',
        b'{"event":"x","n":NaN}',
        b'{"event":"x"},"more":{}',
        b'{"event":"\xff"}',
        b"\xef\xbb\xbf" + BODY,
        BODY.decode().encode("utf-16"),
        body_of("x" * 129),
        nested(101),
        nested(90_000),
        nested(101)[:-1] + b',"a":1}',
    ],
    ids=range(15),
)
def test_an_unroutable_body_is_held_and_leaves_its_id_free(rig, body):
    event = request(signature=sign("whsec_3f8a1c92d4e5b6a7", str(TIMESTAMP), body))
    event |= {"body": base64.b64encode(body).decode(), "isBase64Encoded": True}
    assert rig.answer(event) == HELD
    [row] = rig.rows()
    assert (row.reason, row.body, row.expires_at) == ("unroutable", body, 0)
    assert rig.post() == ACCEPTED


@pytest.mark.parametrize(
    "body",
    [
        nested(100),
        body_of("é" * 128),
        body_of("x", text='\\"' + "[{" * 200),
        body_of("x", session_id=7),
        body_of("x", session_id=""),
        body_of("x", session_id="s" * 3000),
        b'{"event":"x","session_id":"\\udc00"}',
    ],
    ids=range(7),
)
def test_an_odd_body_is_published_if_it_is_routable(rig, body):
    assert rig.post(body=body) == ACCEPTED
    assert [event["detail"]["data"] for event in rig.take_events()] == [json.loads(body)]


def test_the_signed_body_routes_and_a_differing_header_is_logged(rig):
    assert rig.post(event="session.started") == ACCEPTED
    assert rig.take_events()[0]["detail-type"] == "session.ended"
    assert rig.log[-1]["differing_event_header"] == "session.started"


def test_a_repeated_signature_header_is_malformed(rig):
    with gateway.serve(0, rig.receive) as url, closing(HTTPConnection(urlsplit(url).netloc)) as it:
        it.putrequest("POST", urlsplit(url).path)
        for header in (*request()["headers"].items(), ("X-Votinova-Signature", SIGNATURE)):
            it.putheader(*header)
        it.putheader("Content-Length", str(len(BODY)))
        it.endheaders(BODY)
        assert json.load(it.getresponse())["error"] == "malformed_signature"


def test_a_bug_before_the_put_is_a_logged_500(rig):
    with rig.hooked(lambda *call: 1 / 0):
        assert rig.post() == (500, "internal")
    assert rig.log[-1]["level"] == "ERROR"
    assert "ZeroDivisionError" in rig.log[-1]["error"]


def test_a_bug_after_the_put_still_answers_200(rig):
    with rig.hooked(lambda when, operation: 1 / 0 if operation == "PutEvents" else None):
        assert rig.post() == ACCEPTED
    assert "ZeroDivisionError" in rig.log[-1]["error"]
    rig.sweep_later()
    assert ids(rig.take_events()) == ["d1"]


def test_each_request_gets_one_log_line_without_its_body_or_signature(rig):
    body = body_of("session.ended", answer="private words")
    rig.post(body=body)
    [line] = rig.log
    assert line.items() >= {"delivery_id": "d1", "event_type": "session.ended"}.items()
    assert line.items() >= {"outcome": "accepted", "request_id": "r1", "latency_ms": 0}.items()
    signature = request(body=body)["headers"]["x-votinova-signature"]
    assert "private words" not in str(line)
    assert signature not in str(line) + str(rig.items())
    assert "whsec_" not in str(line) + str(rig.items())


def test_a_base64_body_is_decoded_and_accepted(rig):
    event = request() | {"body": base64.b64encode(BODY).decode(), "isBase64Encoded": True}
    assert rig.answer(event) == ACCEPTED
    assert rig.entries[0]["Detail"].endswith(f'"data":{BODY.decode()}}}')


@pytest.mark.parametrize("case", [str.lower, str.upper, str.title])
def test_header_names_are_accepted_in_any_case(rig, case):
    event = request()
    event["headers"] = {case(name): value for name, value in event["headers"].items()}
    assert rig.answer(event) == ACCEPTED


def test_spaces_key_order_and_non_ascii_text_arrive_intact(rig):
    body = ' { "n": 1.10, "title" : "Été 投票 🎉 \\u00e9",\r\n "event": "report.ready" }\n'
    assert rig.post(body=body.encode()) == ACCEPTED
    assert rig.entries[0]["Detail"].endswith(f'"data":{body}}}')
    assert rig.take_events()[0]["detail"]["data"] == json.loads(body)


@pytest.mark.parametrize("age", [2913, 3 * DAY])
def test_a_delivery_that_first_arrives_late_is_accepted(rig, age):
    assert rig.post(timestamp=TIMESTAMP - age) == ACCEPTED


def multibyte_body(size):
    frame = len(body_of("x", text=""))
    body = body_of("x", text="€" * ((size - frame) // 3) + "a" * ((size - frame) % 3))
    assert len(body) == size
    return body


def test_the_size_limit_counts_bytes_and_the_largest_bodies_are_published_one_to_a_call(rig):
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


def test_ten_deliveries_of_an_unknown_type_are_all_published(rig):
    for number in range(10):
        assert rig.post(f"d{number}", body=body_of("poll.invented", n=number)) == ACCEPTED
    assert [event["detail-type"] for event in rig.take_events()] == ["poll.invented"] * 10
