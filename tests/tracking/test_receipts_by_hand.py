"""Consumers that write their own receipts, or none, and rules that were made by hand."""

import csv
import json
from unittest.mock import patch

import pytest

from tests.support.deployed import checks
from tests.support.handlers import BY_HAND, ONE, WHOLE
from tests.support.memory_aws import error
from tests.support.rig import body_of
from votinova_cli.replay.plans import ToOne


def test_one_item_is_a_receipt_and_a_redo_has_its_own(world):
    world.deploy(BY_HAND)
    world.post("a")
    world.losing = 1
    world.post("lost")
    world.replay("--redo", "a", wait=1000)
    assert [world.outcome(name) for name in ("a", "lost")] == ["no record"] * 2
    assert [(it["delivery_id"], it["overdue"]) for it in world.sweep() if "overdue" in it] == [
        ("a", 1),
        ("lost", 1),
    ]
    world.losing = 0
    world.follow(world.status().advice * 2)
    assert (len(world.done()), world.status().code, world.outcome("a")) == (3, 0, "done")


def test_list_and_show_give_the_key_that_a_backend_gets(cli, deployed, tmp_path):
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


def test_status_reports_what_has_nowhere_to_put_its_failures(cli, by_hand, break_call):
    def check():
        [found] = checks(cli("status", "--json"), "Subscription")
        return found

    assert check() == ("problem", "Work: *; the failures of the function worker are dropped")
    break_call("GetFunctionConfiguration", error("AccessDeniedException"))
    assert (check()[0], "All is well" in cli("status").out) == ("note", False)
    del by_hand["DeadLetterConfig"]
    assert check() == ("problem", "Work: *; the failures of the target worker are dropped")


def test_status_and_redrive_read_a_functions_own_queue(cli, deployed, by_hand, answer_call):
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


def on_failure(arn):
    return lambda **_: {"DestinationConfig": {"OnFailure": {"Destination": arn}}}


def test_failures_that_werent_read_arent_called_none(cli, by_hand, answer_call, break_call):
    answer_call["GetFunctionEventInvokeConfig"] = on_failure("arn:aws:s3:::failures")
    assert checks(cli("status", "--json"), "Subscription") == [
        ("note", "Work: *; the failures of the function worker can't be read")
    ]
    assert "worker can't be read" in cli("redrive", "Work", "--yes").err
    del answer_call["GetFunctionEventInvokeConfig"]
    break_call("GetFunctionEventInvokeConfig", error("TooManyRequestsException"))
    assert cli("redrive", "Work", "--yes").code == 2


def test_redrive_keeps_a_letter_that_may_be_another_targets(cli, deployed):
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


@pytest.mark.parametrize("before", [WHOLE, ONE.replace("once()", "once(subscription='Mine')")])
def test_the_note_of_a_python_handler_doesnt_speak_for_its_successor(world, before):
    world.deploy(before)
    world.post("ended", "session.ended"), world.post("ready", "report.ready")
    world.minutes()
    world.deploy(BY_HAND)
    world.give_table("receipts", written_by="hand")
    world.post("new", "report.ready", "s2")
    world.losing = 1
    world.post("lost", "question.closed", "s2", wait=1000)
    [advice] = world.status().advice
    assert (world.outcome("new"), advice[-2:]) == ("done", ["--skip-done", "lost"])


@pytest.mark.parametrize(
    "extra",
    [{"finished_at": {"N": "1785321600000000"}}, {"steps": {"S": "a,b"}}, {"role": {"S": "web"}}],
)
def test_a_receipt_may_have_attributes_of_its_own(world, extra):
    world.deploy(BY_HAND.replace("Item=receipt", f"Item=receipt | {extra}"))
    world.post("a", wait=1000)
    assert (world.outcome("a"), world.status().code) == ("done", 0)


def test_show_warns_where_only_a_redo_has_a_receipt(world):
    world.deploy(BY_HAND)
    world.losing = 1
    world.post("a")
    world.losing = 0
    with patch.object(
        ToOne, "_why_not", return_value=None
    ):  # as a command of an earlier release would
        world.replay("--redo", "a")
    assert "would act again" in world.shown("a")["advice"][0]


@pytest.mark.parametrize("writer", ["hand", "once"])
def test_what_has_no_receipt_by_hand_isnt_redone_so_a_later_copy_cant_act_again(world, writer):
    world.deploy(BY_HAND)
    world.give_table("receipts", written_by=writer)
    world.post("done")
    world.losing = 1
    world.post("lost")
    world.losing = 0
    assert "--skip-done" in world.replay("--redo", "--all").err
    world.replay("--skip-done", "--all")
    world.follow([["replay", "--all"]])
    assert sorted(name for _, name in world.done()) == ["done", "done", "lost"]


def test_a_function_that_has_run_once_redoes_what_it_lost(world):
    world.deploy(ONE)
    world.post("done")
    world.losing = 1
    world.post("lost")
    world.losing = 0
    world.replay("--redo", "lost")
    assert world.outcome("lost") == "done"
    world.follow([["replay", "--all"]])
    assert sorted(name for _, name in world.done()) == ["done", "lost"]
