"""On moto: untracked targets, and rules that were created without the construct."""

import csv
import json

import pytest

from tests.support.deployed import checks
from tests.support.memory_aws import error
from tests.support.moves import says
from tests.support.rig import body_of


@pytest.fixture
def by_hand(deployed, answer_call):
    """A rule to a function. Its dead-letter queue gets none of the function's failures."""
    deployed.add_subscription("Work", "*", by_hand=True)
    on_rule = {"Rule": "Work", "EventBusName": "local"}
    [target] = deployed.events.list_targets_by_rule(**on_rule)["Targets"]
    target["Arn"] = "arn:aws:lambda:us-east-1:123456789012:function:worker"
    answer_call["ListTargetsByRule"] = lambda **_: {"Targets": [target]}
    answer_call["GetFunctionEventInvokeConfig"] = answer_call["GetFunctionConfiguration"] = (
        lambda **_: {}
    )
    return target


def subscription_level(cli, *facts):
    """The level that `status` gives Work, whose finding must state these facts."""
    [(level, finding)] = checks(cli("status", "--json"), "Subscription")
    assert says(finding, "Work", *facts), finding
    return level


def on_failure(arn):
    return lambda **_: {"DestinationConfig": {"OnFailure": {"Destination": arn}}}


def test_list_and_show_give_the_idempotency_key_that_a_backend_gets(cli, deployed, tmp_path):
    queue, _ = deployed.add_subscription("Work", "*")
    deployed.post("a")
    cli("replay", "a", "--to", "Work", "--redo", "--yes")
    first, redo = (
        event["detail"]["metadata"]["idempotency_key"] for event in deployed.take_events(queue)
    )
    cli("deliveries", "list", "--csv", str(tmp_path / "rows.csv"))
    [row] = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    [listed], [shown] = (
        cli("deliveries", *words, "--json").json for words in (["list"], ["show", "a"])
    )
    assert row["idempotency_key"] == listed["idempotency_key"] == shown["idempotency_key"] == first
    assert shown["subscriptions"][0]["idempotency_key"] == redo


def test_status_reports_a_target_whose_failures_are_dropped(cli, by_hand, break_call):
    assert subscription_level(cli, "function worker", "dropped") == "problem"
    break_call("GetFunctionConfiguration", error("AccessDeniedException"))
    assert (subscription_level(cli), "All is well" in cli("status").out) == ("note", False)
    del by_hand["DeadLetterConfig"]
    assert subscription_level(cli, "target worker", "dropped") == "problem"


def test_status_and_redrive_read_a_functions_on_failure_queue(cli, deployed, by_hand, answer_call):
    deployed.post("a")
    queue = deployed.sqs.create_queue(QueueName="failures")["QueueUrl"]
    letter = json.dumps({"requestPayload": deployed.take_events()[0]})
    deployed.sqs.send_message(QueueUrl=queue, MessageBody=letter)
    destination = {"OnFailure": {"Destination": "arn:aws:sqs:us-east-1:123456789012:failures"}}
    answer_call["GetFunctionEventInvokeConfig"] = lambda **_: {"DestinationConfig": destination}
    assert subscription_level(cli, "1 dead letter") == "problem"
    assert says(cli("redrive", "Work", "--yes").out, "Redriven", "1 dead letter", "Work")


def test_advice_to_track_a_target_names_the_template_too(cli, by_hand):
    assert "subscription.json" in cli("deliveries", "list", "--not-done-by", "Work").err


def test_unreadable_failures_arent_reported_as_no_failures(cli, by_hand, answer_call, break_call):
    answer_call["GetFunctionEventInvokeConfig"] = on_failure("arn:aws:s3:::failures")
    assert subscription_level(cli, "function worker", "can't", "read") == "note"
    assert says(cli("redrive", "Work", "--yes").err, "worker", "can't", "read")
    del answer_call["GetFunctionEventInvokeConfig"]
    break_call("GetFunctionEventInvokeConfig", error("TooManyRequestsException"))
    assert cli("redrive", "Work", "--yes").code == 2


def test_redrive_keeps_a_dead_letter_that_may_belong_to_another_target(cli, deployed):
    mail, letters = deployed.add_subscription("Mail", "*", by_hand=True)
    deployed.add_subscription("Bill", "report.ready", by_hand=True)
    arn = "arn:aws:sqs:us-east-1:123456789012:"
    target = {"Id": "Bill", "Arn": f"{arn}Bill", "DeadLetterConfig": {"Arn": f"{arn}Mail-letters"}}
    deployed.events.put_targets(Rule="Bill", EventBusName="local", Targets=[target])
    deployed.post("both", body_of("report.ready"))
    deployed.post("mail", body_of("session.ended"))
    for event in deployed.take_events(mail):
        deployed.sqs.send_message(QueueUrl=letters, MessageBody=json.dumps(event))
    assert cli("redrive", "Mail", "--yes").code == 1
    assert [event["detail-type"] for event in deployed.take_events(mail)] == ["session.ended"]
    assert [event["detail-type"] for event in deployed.take_events(letters)] == ["report.ready"]
