"""A subscription whose HTTPS backend EventBridge can no longer call."""

import json

import pytest

from tests.support.deployed import checks, problems
from tests.support.memory_aws import error
from votinova_receiver.declaration import CONNECTION


@pytest.fixture
def backend(deployed):
    _, deployed.letters = deployed.add_subscription("Work", "*")
    deployed.post("a")
    [event] = deployed.take_events()
    deployed.sqs.send_message(QueueUrl=deployed.letters, MessageBody=json.dumps(event))
    key = {"ApiKeyAuthParameters": {"ApiKeyName": "X-Api-Key", "ApiKeyValue": "t"}}
    connection = deployed.events.create_connection(
        Name="ours", AuthorizationType="API_KEY", AuthParameters=key
    )
    destination = deployed.events.create_api_destination(
        Name="backend",
        ConnectionArn=connection["ConnectionArn"],
        InvocationEndpoint="https://api.example.com",
        HttpMethod="POST",
    )
    on_rule = {"Rule": "Work", "EventBusName": "local"}
    [target] = deployed.events.list_targets_by_rule(**on_rule)["Targets"]
    target["Arn"] = destination["ApiDestinationArn"]
    deployed.events.put_targets(**on_rule, Targets=[target])
    return deployed


def test_a_deauthorised_connection_is_a_problem_and_nothing_is_sent_to_it(
    cli, backend, answer_call
):
    assert checks(cli("status", "--json"), "Subscription") == [
        ("problem", "Work: *; 1 dead letter")
    ]
    listed = [
        {"Name": name, "ConnectionState": state, "AuthorizationType": "API_KEY"}
        | {"StateReason": "The secret was deleted"}
        for name, state in (("ours-too", "AUTHORIZED"), ("ours", "DEAUTHORIZED"))
    ]
    answer_call["ListConnections"] = lambda **request: {"Connections": listed}
    problem = problems(cli("status", "--json"))["Subscription"]
    assert "DEAUTHORIZED (The secret was deleted)" in problem["finding"]
    assert "401" not in problem["fix"]
    assert "update-connection --region us-east-1 --name ours " in problem["fix"]
    for command in ("redrive Work", "replay --all --to Work --skip-done"):
        done = cli(*command.split(), "--yes")
        assert (done.code, "update-connection" in done.err) == (2, True)
    assert len(backend.take_events(backend.letters)) == 1


def test_a_deleted_destination_is_a_problem_and_an_unreadable_destination_hasnt_passed(
    cli, backend, break_call
):
    backend.events.delete_api_destination(Name="backend")
    assert "backend is gone" in problems(cli("status", "--json"))["Subscription"]["finding"]
    break_call("DescribeApiDestination", error("AccessDeniedException"))
    assert checks(cli("status", "--json"), "Subscription")[0][0] == "skipped"


def test_under_the_grants_the_rule_says_which_connection_to_check(cli, backend, break_call):
    [rule] = backend.events.list_rules(EventBusName="local", NamePrefix="Work")["Rules"]
    description = f"{rule['Description']}{CONNECTION}ours/an-imported-ones-id"
    backend.events.put_rule(
        Name="Work",
        EventBusName="local",
        EventPattern=rule["EventPattern"],
        Description=description,
    )
    backend.events.delete_api_destination(Name="backend")
    assert "backend is gone" in problems(cli("status", "--json"))["Subscription"]["finding"]
    break_call("DescribeApiDestination", error("AccessDeniedException"))
    assert "1 dead letter" in problems(cli("status", "--json"))["Subscription"]["finding"]
    backend.events.delete_connection(Name="ours")
    assert "ours is gone" in problems(cli("status", "--json"))["Subscription"]["finding"]
