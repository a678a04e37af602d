"""Both plain templates, and the SAM example's Node function, which writes its own receipts."""

import json
import os
import subprocess
import sys
import time
from zipfile import ZipFile

import pytest

from tests.support import emulator
from tests.support.consumers import commands
from tests.support.rig import COMMAND, ROOT, SECRET, UNVALIDATED, body_of, request, wait_for

pytestmark = pytest.mark.slow
TRUST = {
    "Effect": "Allow",
    "Principal": {"Service": "lambda.amazonaws.com"},
    "Action": "sts:AssumeRole",
}


def create(account, name, path, **given):
    stacks = account.client("cloudformation")
    stacks.create_stack(
        StackName=name,
        TemplateBody=path.read_text(),
        Capabilities=["CAPABILITY_IAM"],
        Parameters=[{"ParameterKey": it, "ParameterValue": given[it]} for it in given],
    )
    stacks.get_waiter("stack_create_complete").wait(StackName=name, WaiterConfig={"Delay": 1})
    [stack] = stacks.describe_stacks(StackName=name)["Stacks"]
    return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}


def make_function(account, folder, variables):
    with ZipFile(folder / "reports.zip", "w") as archive:  # Lambda's runtime has the SDK
        archive.write(ROOT / "examples/sam/src/index.mjs", "index.mjs")
        for top in ("@aws-sdk", "@smithy", "@aws", "tslib", "mnemonist", "obliterator"):
            for path in (ROOT / "node_modules" / top).rglob("*.js*"):
                archive.write(path, path.relative_to(ROOT))
    iam, statement = account.client("iam"), {"Effect": "Allow", "Action": "dynamodb:UpdateItem"}
    role = iam.create_role(
        RoleName="reports", AssumeRolePolicyDocument=json.dumps({"Statement": [TRUST]})
    )
    own = json.dumps({"Statement": [statement | {"Resource": "arn:aws:dynamodb:*:*:table/counts"}]})
    iam.put_role_policy(RoleName="reports", PolicyName="own", PolicyDocument=own)
    account.client("lambda").create_function(
        FunctionName="reports",
        Runtime="nodejs24.x",
        Handler="index.handler",
        Timeout=30,
        Role=role["Role"]["Arn"],
        Code={"ZipFile": (folder / "reports.zip").read_bytes()},
        Environment={"Variables": variables},
    )


def test_a_node_function_acts_once_is_tracked_and_can_be_made_good(tmp_path):
    def cli(*words):
        command = [COMMAND, *words, *(() if "--stack" in words else ("--stack", "Polls"))]
        return subprocess.run(command, env=account.environment, capture_output=True, text=True)

    def post(name, kind="report.ready"):
        event = request(name, body_of(kind, session_id="s1"), int(time.time()))
        assert account.post(outputs["WebhookUrl"], event) == (200, "accepted")

    def reports():
        item = dynamodb.get_item(TableName="counts", Key={"id": {"S": "s1"}}).get("Item")
        return item and int(item["reports"]["N"])

    def set_table(name):
        changed = {"Variables": variables | {"COUNTS_TABLE": name}}
        account.client("lambda").update_function_configuration(
            FunctionName="reports", Environment=changed
        )

    make = [
        sys.executable,
        "-m",
        "votinova_cdk.plain_templates.build",
        tmp_path,
    ]  # as `make template` does
    subprocess.run(make, env=os.environ | UNVALIDATED, check=True)
    with emulator.running(tmp_path) as account:
        dynamodb = account.client("dynamodb")
        account.client("s3").create_bucket(Bucket="code")
        account.client("s3").upload_file(tmp_path / "code.zip", "code", "code.zip")
        code = {"CodeBucket": "code", "CodeKey": "code.zip"}
        outputs = create(account, "Polls", tmp_path / "template.json", Name="Shop", **code)
        secrets = account.client("secretsmanager")
        secrets.put_secret_value(SecretId=outputs["SecretArn"], SecretString=SECRET)
        dynamodb.create_table(
            TableName="counts",
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        )
        receipts = f"{outputs['ReceiverName']}-Reports-VotinovaIdempotency"
        variables = {"COUNTS_TABLE": "counts", "VOTINOVA_IDEMPOTENCY_TABLE": receipts}
        make_function(account, tmp_path, variables)
        create(
            account,
            "Reports",
            tmp_path / "subscription.json",
            Receiver=outputs["ReceiverName"],
            AlarmTopicArn=outputs["AlarmTopicArn"],
            Name="Reports",
            Events="report.ready,question.closed",
            Function="reports",
            FunctionRole="reports",
            DeadlineSeconds="60",
        )

        post("started", "session.started"), post("ended", "session.ended"), post("first")
        for _ in range(2):
            cli("replay", "first", "--yes")
        shown = cli("sessions", "show", "s1", "--wait", "60", "--require", "Reports")
        assert (shown.returncode, "done" in shown.stdout) == (0, True), shown.stdout + shown.stderr
        assert "Reports: report.ready, question.closed; no dead letters" in cli("status").stdout

        set_table("missing")
        post("second")
        time.sleep(60)  # the shortest deadline. Asking all that time would slow the other tests.
        [advice] = wait_for(
            lambda: commands(cli("status").stdout), 120, lambda: cli("status").stdout
        )
        assert "second" in advice
        assert reports() == 1  # by now, all three copies have come
        set_table("counts")
        for _ in range(2):
            cli(*advice, "--yes")
        assert cli("sessions", "show", "s1", "--wait", "60").returncode == 0

        cli("replay", "first", "--to", "Reports", "--redo", "--yes")
        assert cli("sessions", "show", "s1", "--wait", "60").returncode == 0
        assert (reports(), len(dynamodb.scan(TableName=receipts)["Items"])) == (3, 3)
