"""`status --probe` and `--test-alarm`. moto lacks some of their calls, so those are played here."""

import json
import re

import pytest

from tests.support.deployed import checks, problems
from tests.support.memory_aws import error
from votinova_receiver.ledger.deliveries import Decision, Ledger, Status


@pytest.fixture
def aws(deployed, answer_call):
    """An account on which every check passes."""
    deployed.queries = []

    def definitions(queryDefinitionNamePrefix):
        query = {"name": queryDefinitionNamePrefix, "queryString": "filter id = 'PASTE_ID'"}
        return {"queryDefinitions": [query | {"logGroupNames": ["receiver"]}]}

    def start(queryString, **request):
        deployed.queries.append(queryString)
        return {"queryId": "q"}

    answer_call |= {
        "DescribeQueryDefinitions": definitions,
        "StartQuery": start,
        "GetQueryResults": lambda queryId: {"status": "Complete", "results": [[{}]]},
    }
    return answer_call


def probe(cli):
    return cli("status", "--probe", "--wait", "0", "--json")


def test_a_probe_reaches_the_bus_once_and_reaches_no_subscriber_or_listing(cli, deployed, aws):
    queue, _ = deployed.add_subscription("Work", "*")
    done = probe(cli)
    assert done.code == 0
    for name, number in (("Probe", 1), ("Repeat", 1), ("Query", 3)):
        assert [level for level, _ in checks(done, name)] == ["ok"] * number
    [event] = deployed.take_events()
    assert event["source"] == "votinova.probe"
    assert event["detail"]["metadata"]["delivery_id"] in deployed.queries[0]
    assert deployed.take_events(queue) == deployed.rows() == []


def test_a_probe_that_doesnt_reach_the_bus_is_a_problem(cli, deployed, aws):
    with deployed.failing("PutEvents"):
        done = probe(cli)
    assert "not on the bus" in problems(done)["Probe"]["finding"]
    assert checks(done, "Repeat") == [("ok", "answered 200 duplicate")]
    with deployed.failing("TransactWriteItems"):
        assert checks(probe(cli), "Repeat")[0][0] == "skipped"


def test_a_probe_that_only_the_event_log_lacks_says_so(cli, aws):
    aws["FilterLogEvents"] = lambda **request: {"events": []}
    assert re.search(r"published.* not .*event log", problems(probe(cli))["Probe"]["finding"])


def test_a_repeat_that_is_accepted_again_is_a_problem(cli, aws, monkeypatch):
    real = Ledger.record
    monkeypatch.setattr(Ledger, "record", lambda *given: real(*given) and Decision(Status.ACCEPTED))
    assert problems(probe(cli))["Repeat"]["finding"] == "answered 200 accepted, not duplicate"


@pytest.mark.parametrize(
    ("operation", "answer", "finding"),
    [
        ("DescribeQueryDefinitions", {"queryDefinitions": []}, "it is gone"),
        ("GetQueryResults", {"status": "Failed"}, "ended as Failed"),
        ("GetQueryResults", {"status": "Complete", "results": []}, "didn't find the probe"),
    ],
)
def test_what_aws_finds_wrong_is_a_problem(cli, deployed, aws, operation, answer, finding):
    deployed.add_subscription("Work", "session.ended")
    aws[operation] = lambda **request: answer
    [problem] = problems(probe(cli)).values()
    assert finding in problem["finding"]


@pytest.mark.parametrize("operation", ["StartQuery", "GetSecretValue"])
def test_a_check_that_couldnt_run_never_counts_as_passed(cli, deployed, aws, break_call, operation):
    deployed.add_subscription("Work", "*")
    break_call(operation, error("AccessDeniedException"))
    done = cli("status", "--probe", "--wait", "0")
    assert (done.code, "All is well" in done.out) == (2, False)
    assert "couldn't run" in done.out.splitlines()[-1]
    assert probe(cli).json[0]["well"] is False


def states(deployed):
    alarms = deployed.cloudwatch.describe_alarms()["MetricAlarms"]
    return {each["AlarmName"]: (each["StateValue"], each.get("StateReason")) for each in alarms}


@pytest.mark.parametrize(
    ("history", "subscribed", "level", "finding"),
    [
        (["Succeeded"], True, "ok", "1 subscriber"),
        (["Succeeded"], False, "problem", "no confirmed subscriber"),
        (["Failed"], True, "problem", "the summary"),
        ([], True, "skipped", "doesn't say"),
    ],
)
def test_the_test_alarm_reports_from_its_history_and_leaves_a_firing_alarm_alone(
    cli, deployed, answer_call, history, subscribed, level, finding
):
    deployed.add_alarm("Test")
    if subscribed:
        deployed.sns.subscribe(
            TopicArn=deployed.topic,
            Protocol="sqs",
            Endpoint="arn:aws:sqs:us-east-1:123456789012:local",
        )
    deployed.cloudwatch.set_alarm_state(
        AlarmName="local/DeliveriesFailing", StateValue="ALARM", StateReason="real"
    )
    items = [
        {"HistorySummary": "the summary", "HistoryData": json.dumps({"actionState": each})}
        for each in history
    ]
    answer_call["DescribeAlarmHistory"] = lambda **request: {"AlarmHistoryItems": items}
    before = states(deployed)
    assert cli("status", "--test-alarm", stdin=b"n\n").code == 2
    assert states(deployed) == before

    for _ in range(2):
        done = cli("status", "--test-alarm", "--yes", "--wait", "0", "--json")
        [(found_level, found)] = checks(done, "Test alarm")
        assert (found_level, finding in found) == (level, True)
        assert checks(done, "Alarm") == [("problem", "DeliveriesFailing is firing")]
    assert states(deployed)["local/DeliveriesFailing"] == ("ALARM", "real")
    assert states(deployed)["local/Test"][0] == "ALARM"


def test_a_stack_without_a_test_alarm_says_so(cli, deployed):
    done = cli("status", "--test-alarm", "--yes", "--json")
    assert (done.code, checks(done, "Test alarm")[0][0]) == (2, "skipped")
