import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.memory_rig import MemoryRig
from tests.support.rig import SECRET, TIMESTAMP, request
from votinova_cli.local.gateway import to_event
from votinova_receiver.protocol.signature import sign

pytestmark = pytest.mark.slow

thorough = settings(
    max_examples=300, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
any_text = st.text(st.characters(), max_size=80)  # lone surrogates included
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)
header_values = any_text | st.from_regex(r"[0-9a-f]{64}|[0-9]{1,30}", fullmatch=True)
header_names = st.sampled_from(list(request()["headers"])) | any_text


def signed(body, delivery_id="d1"):
    headers = request(delivery_id, signature=sign(SECRET, str(TIMESTAMP), body))["headers"]
    return to_event(headers.items(), body, "192.0.2.1")


@thorough
@given(st.dictionaries(header_names, header_values), any_text)
def test_nothing_unsigned_reaches_dynamodb(headers, body):
    rig, event = MemoryRig(), request()
    event = event | {"headers": event["headers"] | headers, "body": body}
    assert rig.receiver(event)["statusCode"] == 401
    assert not rig.table.calls


@thorough
@given(st.binary(max_size=200) | values.map(lambda value: json.dumps(value).encode()))
def test_any_signed_body_gets_a_200_and_is_kept(body):
    rig = MemoryRig()
    assert rig.receiver(signed(body))["statusCode"] == 200
    [row] = [item for item in rig.table.items.values() if "state" in item]
    assert row.get("body", {"B": b""}) == {"B": body}


@thorough
@given(
    st.text(min_size=1, max_size=128),
    st.dictionaries(any_text | st.just("session_id"), values, max_size=4),
    st.from_regex(r"[!-~]{1,256}", fullmatch=True),
    st.booleans(),
    st.sampled_from([None, 1]),
)
def test_what_is_published_parses_to_what_was_sent(event_type, fields, name, escape, indent):
    text = json.dumps(fields | {"event": event_type}, ensure_ascii=escape, indent=indent)
    body = text.encode(errors="backslashreplace")
    rig = MemoryRig()
    assert json.loads(rig.receiver(signed(body, name))["body"]) == {"status": "accepted"}
    [entry] = rig.entries
    detail = json.loads(entry["Detail"])
    assert (entry["DetailType"], detail["data"]) == (event_type, json.loads(body))
    assert detail["metadata"]["delivery_id"] == name


@thorough
@given(st.dictionaries(st.sampled_from([*request(), "x"]), values))
def test_no_exception_escapes_whatever_the_event(event):
    rig = MemoryRig()
    assert rig.receiver(event)["statusCode"] in (401, 500)
    assert not rig.table.items


def test_a_six_megabyte_body_isnt_even_decoded():
    event = request() | {"body": "!" * 6_000_001, "isBase64Encoded": True}
    assert MemoryRig().receiver(event)["statusCode"] == 413
