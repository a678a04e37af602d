"""One stack's life, through the real CDK command line. The tests are its steps, in order."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from examples.sessions.consumer import sessions
from tests.support import emulator
from tests.support.consumers import commands
from tests.support.pages import blocks, section
from tests.support.rig import BODY, SECRET, body_of, ids, request, wait_for
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import delivery_key
from votinova_receiver.times import iso, millis

pytestmark = pytest.mark.slow
WITH_EXAMPLE = "--app=python -m tests.deploy.app"


class Life:
    def __init__(self, account, backend):
        self.account, self.backend, self.events = account, backend, []
        self.dynamodb, self.sqs = account.client("dynamodb"), account.client("sqs")
        account.bootstrap()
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
        key = {"session_id": {"S": "s1"}}
        row = self.dynamodb.get_item(TableName=self.outputs["SessionsTable"], Key=key).get("Item")
        return row and sessions.state(row)

    def log_lines(self, group_name):
        logs = self.account.client("logs")
        groups = [each["logGroupName"] for each in logs.describe_log_groups()["logGroups"]]
        entries = [
            entry["message"]
            for group in groups
            if group_name in group
            for entry in logs.filter_log_events(logGroupName=group)["events"]
        ]
        return [json.loads(each) for each in entries if each.startswith('{"level"')]

    def consumer_log(self, outcome):
        """The ids that the example's own log gives this outcome."""
        return [it["delivery_id"] for it in self.log_lines("Tracker") if it["outcome"] == outcome]

    def latest_beat(self):
        beats = [it for it in self.log_lines("ReceiverLog") if it["message"] == "heartbeat"]
        return beats and beats[-1]

    def command(self, who, *arguments, **more):
        return self.account.command(self.outputs[f"{who}Arn"], *arguments, **more)


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    work = tmp_path_factory.mktemp("account")
    with emulator.running(work) as account, emulator.https_server(account) as backend:
        yield Life(account, backend)


def test_the_default_stack_answers_503_until_it_has_a_secret(life):
    assert life.post("early") == (503, "no_secret")
    beat = wait_for(life.latest_beat, 150)
    assert (beat["Ready"], beat["cause"]) == (0, "no_secret")
    life.account.client("secretsmanager").put_secret_value(
        SecretId=life.outputs["SecretArn"], SecretString=SECRET
    )
    time.sleep(1)  # the secret is refetched once a second at most


def test_the_stacks_functions_have_a_size_that_every_account_allows(life):
    functions = life.account.client("lambda").list_functions()["Functions"]
    assert [each["MemorySize"] for each in functions] == [512, 512]


def test_a_signed_post_reaches_a_queue_without_its_duplicate_or_a_forgery(life):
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


def test_a_heartbeat_reports_ready_once_there_is_a_secret(life):
    wait_for(lambda: life.latest_beat()["Ready"] == 1, 150)


def test_a_second_deploy_keeps_the_url_the_secret_and_the_ledger(life):
    before = life.outputs
    life.account.client("secretsmanager").create_secret(Name="backend-token", SecretString="t0ken")
    backend = f"--context=backendUrl={life.backend.url}"
    life.deploy(WITH_EXAMPLE, "--context=votinova:retentionDays=14", backend)
    for name in ("WebhookUrl", "SecretArn", "TableName", "EventBusArn"):
        assert life.outputs[name] == before[name]
    assert life.post("first") == (200, "duplicate")


def test_the_example_tracks_a_session(life):
    assert life.post("pause", body_of("session.paused", session_id="s1")) == (200, "accepted")
    wait_for(lambda: life.session_state() == "paused")


def test_the_reader_role_can_read_and_cannot_change_anything(life):
    listed = life.command("Reader", "deliveries", "list", "--json")
    names = [json.loads(line)["delivery_id"] for line in listed.stdout.splitlines()]
    assert names == ["pause", "left", "second", "unroutable", "first"], listed.stderr

    status = life.command("Reader", "status", "--json")
    assert status.returncode == 1, status.stderr
    report = json.loads(status.stdout)
    findings = {check["name"]: (check["level"], check["finding"]) for check in report["checks"]}
    assert findings["Heartbeat"][0] == "ok"
    assert findings["Held"] == ("problem", "1")
    assert {each["finding"] for each in report["checks"] if each["name"] == "Subscription"} == {
        "Sessions: session.*; no dead letters",
        'Backend: question.* where {"session_id": ["wanted", null]}; no dead letters',
    }
    assert sorted(it["id"] for it in report["refusals"]) == ["early", "forged"]

    for arguments in (["secret", "set"], ["replay", "first", "--yes"]):
        denied = life.command("Reader", *arguments, stdin="whsec_mine")
        assert denied.returncode == 2
        assert "AWS denied" in denied.stderr.splitlines()[-1]


def test_an_https_backend_gets_each_delivery_with_its_credential_and_key(life):
    wanted, other = (body_of("question.closed", session_id=name) for name in ("wanted", "other"))
    assert life.post("q-other", other) == life.post("q1", wanted) == (200, "accepted")
    assert life.post("q1", wanted) == (200, "duplicate")
    wait_for(lambda: life.backend.requests)
    done = life.command("Operator", "replay", "--since", "1h", "--to", "Backend", "--redo", "--yes")
    assert done.stdout == "Replayed 1 delivery to Backend.\n", done.stderr
    wait_for(lambda: "replay_id" in life.backend.requests[-1][1]["detail"]["metadata"])

    (headers, event), (again, _) = life.backend.requests
    assert (event["detail-type"], event["detail"]["data"]) == (
        "question.closed",
        json.loads(wanted),
    )
    assert headers["X-Api-Key"] == again["X-Api-Key"] == "t0ken"
    assert headers["Idempotency-Key"] == event["detail"]["metadata"]["idempotency_key"]
    assert re.fullmatch("[0-9a-f]{64}", again["Idempotency-Key"])
    assert again["Idempotency-Key"] != headers["Idempotency-Key"]
    assert "t0ken" not in "".join(map(Path.read_text, life.account.work.glob("cdk.out/*.json")))


def test_a_deauthorised_connection_shows_and_the_printed_fix_works(life):
    def backend_check():
        report = json.loads(life.command("Reader", "status", "--json").stdout)
        return next(each for each in report["checks"] if each["finding"].startswith("Backend"))

    bus = life.account.client("events")
    [connection] = bus.list_connections()["Connections"]
    bus.deauthorize_connection(Name=connection["Name"])
    fix = backend_check()["fix"]
    assert life.command("Operator", "redrive", "Backend", "--yes").returncode == 2
    name, kind = re.search(r"--name (\S+) --authorization-type (\S+)", fix).groups()
    credential = re.search(r"{.*}", fix)[0].replace("HEADER", "X-Api-Key").replace("VALUE", "t0ken")
    bus.update_connection(Name=name, AuthorizationType=kind, AuthParameters=json.loads(credential))
    assert backend_check()["level"] == "ok"


def test_the_one_delivery_that_a_consumer_failed_on_is_found_and_made_up_for(life):
    def not_done():
        listed = life.command(
            "Reader", "deliveries", "list", "--not-done-by", "Sessions", "--json", "--since", since
        )
        assert listed.returncode == 0, listed.stderr
        return [json.loads(line)["id"] for line in listed.stdout.splitlines()]

    def progress(name):
        shown = json.loads(life.command("Reader", "deliveries", "show", name, "--json").stdout)
        return [(each["subscription"], each["progress"]) for each in shown["subscriptions"]]

    # The consumer adds to a set, which DynamoDB refuses on a number.
    since, broken = iso(millis(time.time())), {"session_id": {"S": "broken"}}
    table = {"TableName": life.outputs["SessionsTable"]}
    life.dynamodb.put_item(**table, Item=broken | {"pauses": {"N": "1"}})
    for name in ("fine", "broken", "also-fine"):
        life.post(name, body_of("session.paused", session_id=name))
    wait_for(
        lambda: (
            life.consumer_log("failed") and {"fine", "also-fine"} <= {*life.consumer_log("done")}
        )
    )
    assert not_done() == ["broken"]
    assert (progress("fine"), progress("broken")) == (
        [("Sessions", "done")],
        [("Sessions", "failed")],
    )

    life.dynamodb.delete_item(**table, Key=broken)
    report = life.command("Reader", "status").stdout
    # The report also has a note on earlier tests' deliveries, which came just before the consumer.
    [advice] = [command for command in commands(report) if "broken" in command]
    assert life.command("Operator", *advice, "--yes").returncode == 0
    wait_for(lambda: "broken" in life.consumer_log("done"))
    life.command("Operator", "replay", "--since", since, "--yes")
    wait_for(lambda: {"fine", "also-fine"} <= {*life.consumer_log("repeat")})
    assert not_done() == []
    assert sorted(life.consumer_log("done")) == ["also-fine", "broken", "fine", "pause"]


def test_the_test_alarm_reaches_a_subscriber(life):
    queue = life.sqs.create_queue(QueueName="pager")["QueueUrl"]
    arn = f"arn:aws:sqs:{emulator.REGION}:{emulator.ACCOUNT}:pager"
    statement = {
        "Effect": "Allow",
        "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": arn,
    }
    life.sqs.set_queue_attributes(
        QueueUrl=queue, Attributes={"Policy": json.dumps({"Statement": [statement]})}
    )
    life.account.client("sns").subscribe(
        TopicArn=life.outputs["AlarmTopicArn"], Protocol="sqs", Endpoint=arn
    )

    def result(who):
        done = life.command(who, "status", "--test-alarm", "--yes", "--wait", "2", "--json")
        return json.loads(done.stdout)["checks"][-1]

    assert "AWS denied" in result("Reader")["fix"]
    # ministack keeps no history of an alarm's actions, so the command must not claim success.
    assert "history doesn't say" in result("Operator")["finding"]
    [message] = wait_for(lambda: life.sqs.receive_message(QueueUrl=queue).get("Messages"))
    assert json.loads(json.loads(message["Body"])["Message"])["AlarmName"].endswith("/Test")


def test_the_operator_rotates_the_secret(life):
    done = life.command("Operator", "secret", "set", "--revoke-previous", stdin="whsec_new\n")
    assert "Revoked" in done.stdout, done.stderr
    assert life.post("rotated", body_of("report.ready"), "whsec_new") == (200, "accepted")
    assert life.post("stale") == (401, "bad_signature")


def test_the_operator_makes_the_example_redo_its_work(life):
    key = {"session_id": {"S": "s1"}}
    life.dynamodb.delete_item(TableName=life.outputs["SessionsTable"], Key=key)
    done = life.command(
        "Operator", "replay", "--session", "s1", "--to", "Sessions", "--redo", "--yes"
    )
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
    life.account.cdk("destroy", "--all", "--force", f"--app={life.account.work}/cdk.out")
    stacks = life.account.client("cloudformation").describe_stacks()["Stacks"]
    assert [each["StackName"] for each in stacks if "DELETE" not in each["StackStatus"]] == [
        "CDKToolkit"
    ]
    assert life.state("first") == "published"


def test_a_new_stack_adopts_the_retained_table_and_secret_and_no_name_collides(life):
    left = life.outputs
    life.deploy(
        f"--context=votinova:tableName={left['TableName']}",
        f"--context=votinova:secretArn={left['SecretArn']}",
    )
    assert life.post("first", secret="whsec_new") == (200, "duplicate")


def test_the_documented_smoke_test_passes_on_a_staging_stack(life):
    text = section("docs/tracking.md", "A smoke test")
    [stack], [script] = (re.findall(rf"(?s)```{it}\n(.*?)```", text) for it in ("python", "sh"))
    (source := life.account.work / "src").mkdir()
    [handler] = (
        each for each in blocks("docs/consumers.md", "python") if "@once_per_session" in each
    )
    (source / "summary.py").write_text(handler)
    app = f"from aws_cdk import App\napp = App()\n{stack}\napp.synth()"
    (life.account.work / "app.py").write_text(app.replace('"src/', f'"{source}/'))
    life.deploy(f"--app=python {life.account.work / 'app.py'}")

    def smoke(script):
        with emulator.api_proxy(life.account) as proxy:
            return subprocess.run(
                ["sh", "-e", "-c", script.replace("npx cdk deploy", "true")],
                env=life.account.environment | proxy | {"BUILD_ID": "7"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )

    done = smoke(script)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"(?s)report.ready +done *\n.*Nothing is outstanding.\n$", done.stdout)
    assert [it["outcome"] for it in life.log_lines("Summary")].count("done") == 1

    functions = life.account.client("lambda")
    names = [each["FunctionName"] for each in functions.list_functions()["Functions"]]
    [name] = (each for each in names if "Summary" in each)
    functions.update_function_configuration(FunctionName=name, Handler="broken.handler")
    again = smoke(script.replace("--wait 120", "--wait 3"))
    assert (again.returncode, "no record" in again.stdout) == (1, True), again.stdout + again.stderr
