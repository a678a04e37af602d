"""What the synth makes of a pattern on the body. tests/bus has the grammar itself."""

import json

import pytest
from aws_cdk import Aws, CfnParameter, JsonNull
from aws_cdk import aws_events as events
from aws_cdk import aws_sqs as sqs

from tests.support.synth import flat, own_stack, rule_of, template, warnings
from votinova_cdk import ConfigurationError
from votinova_receiver.protocol.contract import CATALOGUE


@pytest.fixture(scope="module")
def subscribe():
    stack, receiver = own_stack()
    queue = sqs.Queue(stack, "Queue")

    def add(where, events=("session.*",), **more):
        name = f"S{len(receiver.subscriptions)}"
        return receiver.subscribe(name, events=events, where=where, target=queue, **more)

    return add


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"session_id": [{"startswith": "s"}]}, "where['session_id'][0] has the unknown operator"),
        ({"session_id": [{"startswith": "s"}]}, "Did you mean 'prefix'"),
        ({"a": {"b": [1, {"numeric": [">", "1"]}]}}, "where['a']['b'][1]['numeric'] must be"),
        ({"session_id": {"prefix": ["s"]}}, "{'session_id': [{'prefix': 's'}]}"),
        ({"session_id": {"prefix": "s"}}, "{'session_id': [{'prefix': 's'}]}"),
        ({"n": {"numeric": [">", 1]}}, "{'n': [{'numeric': ['>', 1]}]}"),
        ({"event": ["report.ready"]}, "['session.*']"),
        ({"event": ["session.*"]}, "matches none"),
        ({"event": ["session.endet"]}, "matches none"),
        ({"event": [{"exists": False}]}, "matches none"),
        ({"$or": [{"event": [{"prefix": "report."}]}, {"a": [1]}]}, "matches none"),
        ({"detail": {"data": {"session_id": ["s"]}}}, "on the body alone"),
        ({"data": {"session_id": ["s"]}}, "on the body alone"),
        ({"session_id": {"startswith": ["s"]}}, "goes inside the list"),
        ({"session_id": [{"startswith": Aws.REGION}]}, "unknown operator"),
        ({"n": [2**53 + 1]}, "would round"),
        ({"source": ["votinova"]}, "on the body alone"),
        ({"detail": {"session_id": ["s"]}}, "on the body alone"),
        ({"detail-type": ["session.ended"]}, "on the body alone"),
    ],
)
def test_a_pattern_that_would_fail_the_deploy_or_never_match_is_refused(subscribe, where, message):
    with pytest.raises(ConfigurationError) as caught:
        subscribe(where)
    assert message in str(caught.value)


def test_a_pattern_that_can_match_is_accepted(subscribe):
    assert subscribe({"event": [{"anything-but": "session.paused"}]})
    assert subscribe({"event": [{"anything-but": list(CATALOGUE)}]}, events=["*"])
    assert subscribe({"event": ["poll.made"]}, new_events=["poll.*"])
    assert subscribe({"event": ["poll.made"]}, new_events=["poll.made"])
    assert subscribe({"prefix": ["a"], "phone.prefix": ["+34"]})


def test_a_null_reaches_the_template_inside_a_string_and_tokens_still_work():
    stack, receiver = own_stack()
    queue, text = sqs.Queue(stack, "Queue"), CfnParameter(stack, "Text").value_as_string
    number = CfnParameter(stack, "Number", type="Number").value_as_number
    listed = CfnParameter(stack, "List", type="CommaDelimitedList").value_as_list
    for name, where in {
        "Plain": {"title": [None]},
        "Match": {
            "title": events.Match.any_of(JsonNull.INSTANCE),
            "event": events.Match.prefix("report"),
        },
        "Token": {"title": [None], "ip": [{"cidr": text}], "event": [text]},
        "List": {"$or": [{"a": listed}, {"b": [text]}]},
        "Range": {"n": [{"numeric": [">", 0, "<", number]}]},
    }.items():
        made = receiver.subscribe(name, events=["*"], where=where, target=queue)
        made.rule.add_event_pattern(account=["111111111111"])
    document = template(stack)
    for name in ("Plain", "Match", "Token"):
        pattern = json.loads(flat(rule_of(document, name)[1]["EventPattern"]))
        assert (pattern["detail"]["data"]["title"], pattern["account"]) == ([None], ["1" * 12])
    assert pattern["detail"]["data"]["ip"] == [{"cidr": "<Text>"}]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"session_id": [{"startswith": "s"}]}, "unknown operator 'startswith'"),
        ({"session_id": {"prefix": ["s"]}}, "goes inside the list"),
        ({"event": events.Match.prefix("report.")}, "matches none"),
    ],
)
def test_a_bad_pattern_that_is_added_to_the_rule_fails_the_synth(body, message):
    stack, receiver = own_stack()
    work = receiver.subscribe("Work", events=["session.*"], target=sqs.Queue(stack, "Queue"))
    work.rule.add_event_pattern(account=[Aws.ACCOUNT_ID], detail={"data": body})
    with pytest.raises(Exception, match=message):
        template(stack)


@pytest.mark.parametrize(("sessions", "warned"), [(60, False), (80, True)])
def test_a_pattern_over_the_default_quota_gets_a_warning(sessions, warned):
    stack, receiver = own_stack()
    where = {"session_id": [f"{number:024}" for number in range(sessions)]}
    receiver.subscribe("Work", events=["*"], where=where, target=sqs.Queue(stack, "Queue"))
    assert any("default of 2,048" in each for each in warnings(stack)) == warned
