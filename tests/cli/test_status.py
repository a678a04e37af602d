import json
import re
import time

import pytest

from tests.support.deployed import problems
from tests.support.memory_aws import error
from tests.support.rig import body_of


def test_status_finds_a_healthy_stack_well_without_reading_the_secret(cli, deployed, break_call):
    deployed.add_subscription("Work", "session.*")
    deployed.now -= 3 * 3600  # far from the next whole unit, however slow the test is
    deployed.post()
    break_call("GetSecretValue", error("AccessDeniedException"))
    done = cli("status")
    assert done.code == 0
    for fact in (
        deployed.url,
        "Work: session.*",
        "session.ended, 3 hours ago",
        "no one is subscribed",
    ):
        assert fact in done.out
    assert max(map(len, done.out.splitlines())) <= 80


def test_each_problem_comes_with_its_fix(cli, deployed):
    _, letters = deployed.add_subscription("Work", "*")
    deployed.sqs.send_message(QueueUrl=letters, MessageBody="{}")
    deployed.post("held", b"?")
    with deployed.failing("PutEvents"):
        deployed.post("stuck")
    deployed.cloudwatch.set_alarm_state(
        AlarmName="local/DeliveriesFailing", StateValue="ALARM", StateReason="test"
    )
    deployed.events.disable_rule(Name="local", EventBusName="local")
    deployed.secrets.delete_secret(SecretId="local")
    done = cli("status", "--json")
    found = problems(done)
    assert (done.code, done.json[0]["well"]) == (1, False)
    assert found.keys() == {"Secret", "Bus", "Subscription", "Pending", "Held", "Alarm"}
    assert all(each["fix"] for each in found.values())
    assert "redrive Work" in found["Subscription"]["fix"]


def test_a_missing_bus_is_a_problem(cli, deployed, break_call):
    break_call("DescribeEventBus", error("ResourceNotFoundException"))
    assert "is gone" in problems(cli("status", "--json"))["Bus"]["finding"]


def test_a_dead_letter_queue_outside_the_grant_is_only_a_note(cli, deployed, break_call):
    deployed.add_subscription("ByHand", "*", by_hand=True)
    break_call("GetQueueUrl", error("AccessDenied"))
    done = cli("status")
    assert done.code == 0
    assert "can't be read" in " ".join(done.out.split())


def test_status_lists_the_refused_ids_that_never_arrived(cli, deployed):
    for name in ("lost", "lost", "retried", "test-mine", "[red]also-lost"):
        deployed.post(name, secret="whsec_rotated")
    deployed.post("junk", signature=None)
    deployed.now += 1
    deployed.post("retried", body_of("report.ready"))
    deployed.ship_logs()
    assert [it["id"] for it in cli("status", "--json").json[0]["refusals"]] == [
        "lost",
        "[red]also-lost",
    ]
    assert cli("status").code == 0


def test_status_reports_a_problem_when_votinovas_latest_deliveries_were_refused(cli, deployed):
    deployed.post("fine")
    deployed.post("[red]lost", secret="whsec_rotated")
    deployed.post("test-mine")
    deployed.ship_logs()
    assert problems(cli("status", "--json")).keys() == {"Refused"}
    shown = cli("status").out
    assert re.search(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ +bad_signature +\[red\]lost\n", shown)


def test_a_refusal_without_an_id_is_a_problem(cli, deployed):
    deployed.post(None)
    deployed.ship_logs()
    assert "bad_delivery_id" in problems(cli("status", "--json"))["Refused"]["finding"]


ON_BUS = {"EventBusName": "local"}


def delete_the_rule(it):
    it.events.remove_targets(Rule="Work", Ids=["Work"], **ON_BUS)
    it.events.delete_rule(Name="Work", **ON_BUS)


DAMAGE = {
    "Work: *; its rule has no target": lambda it: it.events.remove_targets(
        Rule="Work", Ids=["Work"], **ON_BUS
    ),
    "own rule has no target": lambda it: it.events.remove_targets(
        Rule="local", Ids=["local", "log"], **ON_BUS
    ),
    "Work: its rule is gone": delete_the_rule,
    "DeliveriesFailing is missing": lambda it: it.cloudwatch.delete_alarms(
        AlarmNames=["local/DeliveriesFailing"]
    ),
    "DeadLetters/Work is missing": lambda it: it.cloudwatch.delete_alarms(
        AlarmNames=["local/DeadLetters/Work/abc123"]
    ),
    "DeliveriesFailing tells no one": lambda it: it.add_alarm(
        "DeliveriesFailing", ActionsEnabled=False
    ),
    "abc123 tells no one": lambda it: it.add_alarm("DeadLetters/Work/abc123", AlarmActions=[]),
    "dead-letter queue is gone": lambda it: it.sqs.delete_queue(QueueUrl=it.letters),
    "are dropped": lambda it: it.events.put_targets(
        Rule="Work",
        Targets=[{"Id": "Work", "Arn": "arn:aws:sqs:us-east-1:123456789012:Work"}],
        **ON_BUS,
    ),
    "deleted, so every delivery": lambda it: it.secrets.delete_secret(
        SecretId="local", ForceDeleteWithoutRecovery=True
    ),
}


@pytest.mark.parametrize("finding", DAMAGE)
def test_what_was_removed_by_hand_is_a_problem(cli, deployed, finding):
    _, deployed.letters = deployed.add_subscription("Work", "*")
    DAMAGE[finding](deployed)
    done = cli("status", "--json")
    [problem] = problems(done).values()
    assert (done.code, finding in problem["finding"], bool(problem["fix"])) == (1, True, True)


def test_a_deleted_alarm_topic_is_a_problem(cli, deployed, break_call):
    break_call("ListSubscriptionsByTopic", error("NotFound"))
    assert problems(cli("status", "--json")).keys() == {"Alarm topic"}


def test_a_slow_clock_here_doesnt_hide_a_stuck_row(cli, deployed, skew_clock):
    with deployed.failing("PutEvents"):
        deployed.post("stuck")
    skew_clock(-3600)
    assert "Pending" in problems(cli("status", "--json"))


def test_a_queue_that_the_grant_should_cover_and_cant_be_read_isnt_all_well(
    cli, deployed, break_call
):
    deployed.add_subscription("Work", "*")
    break_call("GetQueueUrl", error("AccessDenied"))
    done = cli("status")
    assert (done.code, "All is well" in done.out) == (2, False)


@pytest.mark.parametrize("code", ["InternalServerError", "ResourceNotFoundException"])
def test_a_failing_ledger_is_a_problem_and_every_other_check_still_shows(
    cli, deployed, break_call, code
):
    usual = {each["name"] for each in cli("status", "--json").json[0]["checks"]}
    break_call("Query", error(code))
    done = cli("status", "--json")
    assert (done.code, problems(done).keys()) == (1, {"Ledger", "Consumer"})  # for its marks
    shown = {each["name"] for each in done.json[0]["checks"]}
    assert usual - shown == {"Pending", "Held", "Last delivery"}


@pytest.mark.parametrize("group", ["receiver", "events"])
def test_a_deleted_log_group_is_a_problem(cli, deployed, group):
    deployed.logs.delete_log_group(logGroupName=group)
    assert problems(cli("status", "--json"))["Log group"]["finding"] == f"{group} is gone"


def test_a_deleted_table_of_a_consumer_is_a_problem(cli, deployed):
    deployed.add_subscription("Work", "*")
    deployed.add_consumer("Work")
    assert "table idempotency" in problems(cli("status", "--json"))["Consumer"]["fix"]


def last_line(done):
    return done.out.splitlines()[-1]


def test_the_last_line_says_if_alarms_reach_no_one(cli, deployed):
    assert re.search(r"No problem.*reach no one.* 3 days", last_line(cli("status")))
    queue = "arn:aws:sqs:us-east-1:123456789012:local"
    deployed.sns.subscribe(TopicArn=deployed.topic, Protocol="sqs", Endpoint=queue)
    assert re.search(r"All is well.* 3 days", last_line(cli("status")))
    assert "no one" not in last_line(cli("status"))


def test_the_last_line_says_if_a_delivery_never_arrived(cli, deployed):
    deployed.post("lost", secret="whsec_rotated")
    deployed.now += 1
    deployed.post("later")
    deployed.ship_logs()
    done = cli("status")
    assert done.code == 0
    assert re.search(r" 1 delivery never.* 3 days", last_line(done))


def test_status_reports_the_gateways_own_errors(cli, deployed, break_call):
    def log(status, ago):
        line = {
            "timestamp": int(time.time() - ago) * 1000,
            "message": json.dumps({"status": status}),
        }
        deployed.logs.put_log_events(logGroupName="x/access", logStreamName="all", logEvents=[line])

    def gateway():
        checks = cli("status", "--stack", "Logged", "--json").json[0]["checks"]
        return next(check for check in checks if check["name"] == "Gateway")

    deployed.logs.create_log_group(logGroupName="x/access")
    deployed.logs.create_log_stream(logGroupName="x/access", logStreamName="all")
    deployed.make_stack("Logged", "local", log_groups=["receiver", "x/access"])
    assert gateway()["level"] == "ok"
    deployed.now = time.time() - 70  # it began before the burst, though it is logged after it
    deployed.post("under-way")
    for status, ago in (("200", 65), ("429", 60), ("429", 59), ("500", 50)):
        log(status, ago)
    deployed.ship_logs()
    assert gateway()["level"] == "problem"
    assert re.search(r"429\D+2 \D+500\D+1 \D+20", gateway()["finding"])
    deployed.now = time.time()
    deployed.post("later")
    deployed.ship_logs()
    assert (gateway()["level"], "panel" in gateway()["fix"]) == ("note", True)
    break_call("FilterLogEvents", error("AccessDeniedException"))
    assert gateway()["level"] == "skipped"
