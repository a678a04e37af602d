"""On moto: untracked targets, and rules that were created without the construct."""

import csv
import json

import pytest

from tests.support.deployed import checks
from tests.support.memory_aws import error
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


def on_failure(arn):
    return lambda **_: {"DestinationConfig": {"OnFailure": {"Destination": arn}}}


def test_list_and_show_give_the_idempotency_key_that_a_backend_gets(cli, deployed, tmp_path):
    queue, _ = deployed.add_subscription("Work", "*")
    deployed.post("a")
    cli("replay", "a", "--to", "Work", "--redo", "--yes")
    first, redo = (
        it["detail"]["metadata"]["idempotency_key"] for it in deployed.take_events(queue)
    )
    cli("deliveries", "list", "--csv", str(tmp_path / "rows.csv"))
    [row] = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    [listed], [shown] = (cli("deliveries", *it, "--json").json for it in (["list"], ["show", "a"]))
    assert row["idempotency_key"] == listed["idempotency_key"] == shown["idempotency_key"] == first
    assert shown["subscriptions"][0]["idempotency_key"] == redo


def test_status_reports_a_target_whose_failures_are_dropped(cli, by_hand, break_call):
    def check():
        [found] = checks(cli("status", "--json"), "Subscription")
        return found

    assert check() == ("problem", "Work: *; the failures of the function worker are dropped")
    break_call("GetFunctionConfiguration", error("AccessDeniedException"))
    assert (check()[0], "All is well" in cli("status").out) == ("note", False)
    del by_hand["DeadLetterConfig"]
    assert check() == ("problem", "Work: *; the failures of the target worker are dropped")


def test_status_and_redrive_read_a_functions_on_failure_queue(cli, deployed, by_hand, answer_call):
    deployed.post("a")
    queue = deployed.sqs.create_queue(QueueName="failures")["QueueUrl"]
    letter = json.dumps({"requestPayload": deployed.take_events()[0]})
    deployed.sqs.send_message(QueueUrl=queue, MessageBody=letter)
    destination = {"OnFailure": {"Destination": "arn:aws:sqs:us-east-1:123456789012:failures"}}
    answer_call["GetFunctionEventInvokeConfig"] = lambda **_: {"DestinationConfig": destination}
    assert checks(cli("status", "--json"), "Subscription") == [
        ("problem", "Work: *; 1 dead letter")
    ]
    assert cli("redrive", "Work", "--yes").out == "Redriven 1 dead letter to Work.\n"


def test_advice_to_track_a_target_names_the_template_too(cli, by_hand):
    assert "subscription.json" in cli("deliveries", "list", "--not-done-by", "Work").err


def test_unreadable_failures_arent_reported_as_no_failures(cli, by_hand, answer_call, break_call):
    answer_call["GetFunctionEventInvokeConfig"] = on_failure("arn:aws:s3:::failures")
    assert checks(cli("status", "--json"), "Subscription") == [
        ("note", "Work: *; the failures of the function worker can't be read")
    ]
    assert "worker can't be read" in cli("redrive", "Work", "--yes").err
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
    assert [it["detail-type"] for it in deployed.take_events(mail)] == ["session.ended"]
    assert [it["detail-type"] for it in deployed.take_events(letters)] == ["report.ready"]
