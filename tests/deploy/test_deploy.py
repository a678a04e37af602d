"""One stack's life, through the real CDK command line. The tests are its steps, in order."""

import json
import time

import pytest

from examples.sessions.consumer import sessions
from tests.support import emulator
from tests.support.rig import BODY, SECRET, body_of, ids, request, wait_for
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import delivery_key
from votinova_receiver.times import millis

pytestmark = pytest.mark.slow
WITH_EXAMPLE = "--app=python -m tests.deploy.app"


class Life:
    def __init__(self, account):
        self.account, self.events = account, []
        self.dynamodb, self.sqs = account.client("dynamodb"), account.client("sqs")
        account.cdk("bootstrap")
        self.deploy()
        self.queue = self.sqs.create_queue(QueueName="watcher")["QueueUrl"]
        self.rule = {"Rule": "watcher", "EventBusName": self.outputs["EventBusName"]}
        bus = account.client("events")
        pattern = json.dumps({"source": ["votinova"]})
        bus.put_rule(Name="watcher", EventBusName=self.rule["EventBusName"], EventPattern=pattern)
        arn = f"arn:aws:sqs:{emulator.REGION}:{emulator.ACCOUNT}:watcher"
        bus.put_targets(**self.rule, Targets=[{"Id": "queue", "Arn": arn}])

    def deploy(self, *arguments):
        stacks = self.account.deploy(*arguments).values()
        self.outputs = {name: value for stack in stacks for name, value in stack.items()}

    def post(self, delivery_id, body=BODY, secret=SECRET):
        event = request(delivery_id, body, int(time.time()), secret)
        return self.account.post(self.outputs["WebhookUrl"], event)

    def arrived(self):
        answer = self.sqs.receive_message(QueueUrl=self.queue, MaxNumberOfMessages=10)
        for message in answer.get("Messages", ()):
            self.events.append(json.loads(message["Body"]))
            self.sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=message["ReceiptHandle"])
        return ids(self.events)

    def state(self, delivery_id):
        key = delivery_key(delivery_id).encode()
        return self.dynamodb.get_item(TableName=self.outputs["TableName"], Key=key)["Item"][
            "state"
        ]["S"]

    def session_state(self):
        rows = self.dynamodb.scan(TableName=self.outputs["SessionsTable"])["Items"]
        return rows and sessions.state(rows[0])

    def command(self, who, *arguments, **more):
        return self.account.command(self.outputs[f"{who}Arn"], *arguments, **more)


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    with emulator.running(tmp_path_factory.mktemp("account")) as account:
        yield Life(account)


def test_the_default_stack_answers_503_until_it_has_a_secret(life):
    assert life.post("early") == (503, "no_secret")
    life.account.client("secretsmanager").put_secret_value(
        SecretId=life.outputs["SecretArn"], SecretString=SECRET
    )
    time.sleep(1)  # the secret is refetched once a second at most


def test_a_signed_post_reaches_a_queue_but_no_duplicate_or_forgery(life):
    assert life.post("first") == (200, "accepted")
    assert life.post("first") == (200, "duplicate")
    assert life.post("forged", secret="whsec_guess") == (401, "bad_signature")
    assert life.post("unroutable", b"?") == (200, "held")
    assert life.post("second") == (200, "accepted")
    wait_for(lambda: "second" in life.arrived())
    assert sorted(life.arrived()) == ["first", "second"]
    assert life.events[0]["detail"]["data"] == json.loads(BODY)


def test_the_scheduled_sweeper_publishes_a_pending_row_under_its_own_role(life):
    now = time.time()
    row = Row(
        delivery_key("left"),
        state="pending",
        event_type="report.ready",
        body=body_of("report.ready"),
        timestamp=int(now),
        received_at=millis(now),
        entered_at=millis(now),
    )
    life.dynamodb.put_item(TableName=life.outputs["TableName"], Item=row.encode())
    wait_for(lambda: life.state("left") == "published", 150)
    wait_for(lambda: "left" in life.arrived())


def test_a_second_deploy_keeps_the_url_the_secret_and_the_ledger(life):
    before = life.outputs
    life.deploy(WITH_EXAMPLE, "--context=votinova:retentionDays=14")
    for name in ("WebhookUrl", "SecretArn", "TableName", "EventBusArn"):
        assert life.outputs[name] == before[name]
    assert life.post("first") == (200, "duplicate")


def test_the_example_tracks_a_session(life):
    assert life.post("pause", body_of("session.paused", session_id="s1")) == (200, "accepted")
    wait_for(lambda: life.session_state() == "paused")


def test_the_reader_can_look_but_not_touch(life):
    listed = life.command("Reader", "deliveries", "list", "--json")
    names = [json.loads(line)["delivery_id"] for line in listed.stdout.splitlines()]
    assert names == ["pause", "left", "second", "unroutable", "first"], listed.stderr

    status = life.command("Reader", "status", "--json")
    assert status.returncode == 1, status.stderr
    report = json.loads(status.stdout)
    findings = {check["name"]: (check["level"], check["finding"]) for check in report["checks"]}
    assert findings["Held"] == ("problem", "1")
    assert findings["Subscription"] == ("ok", "Sessions: session.*; no dead letters")
    assert sorted(report["never_arrived"]) == ["early", "forged"]

    for arguments in (["secret", "set"], ["replay", "first", "--yes"]):
        denied = life.command("Reader", *arguments, stdin="whsec_mine")
        assert denied.returncode == 2
        assert "AWS denied" in denied.stderr.splitlines()[-1]


def test_the_operator_rotates_the_secret(life):
    done = life.command("Operator", "secret", "set", "--revoke-previous", stdin="whsec_new\n")
    assert "Revoked" in done.stdout, done.stderr
    assert life.post("rotated", body_of("report.ready"), "whsec_new") == (200, "accepted")
    assert life.post("stale") == (401, "bad_signature")


def test_the_operator_makes_the_example_redo_its_work(life):
    key = {"session_id": {"S": "s1"}}
    life.dynamodb.delete_item(TableName=life.outputs["SessionsTable"], Key=key)
    done = life.command("Operator", "replay", "--session", "s1", "--to", "Sessions", "--yes")
    assert done.stdout == "Replayed 1 delivery to Sessions.\n", done.stderr
    wait_for(lambda: life.session_state() == "paused")
    assert life.arrived().count("pause") == 1
    assert "Replayed" in life.command("Reader", "deliveries", "show", "pause").stdout
    discarded = life.command("Operator", "deliveries", "discard", "--all", "--yes")
    assert discarded.stdout == "Discarded 1 held row.\n", discarded.stderr


def test_destroy_leaves_the_table_and_the_secret(life):
    bus = life.account.client("events")
    bus.remove_targets(**life.rule, Ids=["queue"])
    bus.delete_rule(Name="watcher", EventBusName=life.rule["EventBusName"])
    life.account.cdk("destroy", "--all", "--force", WITH_EXAMPLE)
    stacks = life.account.client("cloudformation").describe_stacks()["Stacks"]
    assert [each["StackName"] for each in stacks if "DELETE" not in each["StackStatus"]] == [
        "CDKToolkit"
    ]
    assert life.state("first") == "published"


def test_a_new_stack_adopts_them_and_no_name_collides(life):
    left = life.outputs
    life.deploy(
        f"--context=votinova:tableName={left['TableName']}",
        f"--context=votinova:secretArn={left['SecretArn']}",
    )
    assert life.post("first", secret="whsec_new") == (200, "duplicate")
