"""Two copies of the plain template in one account, deployed with boto3 alone."""

import json
import subprocess
import time

import pytest
from botocore.exceptions import WaiterError

from tests.support import emulator
from tests.support.rig import COMMAND, SECRET, request
from votinova_cdk.plain_templates import build

pytestmark = pytest.mark.slow
LONGEST = "L" * 46


def test_two_plain_stacks_keep_their_deliveries_on_an_update_and_share_with_no_third_stack(
    tmp_path,
):
    def deploy(verb, name, key="first.zip", **more):
        account.client("s3").upload_file(tmp_path / "code.zip", "code", key)
        given = {"CodeBucket": "code", "CodeKey": key} | more
        getattr(stacks := account.client("cloudformation"), f"{verb}_stack")(
            StackName=name,
            TemplateBody=(tmp_path / "template.json").read_text(),
            Capabilities=["CAPABILITY_IAM"],
            Parameters=[{"ParameterKey": it, "ParameterValue": given[it]} for it in given],
        )
        stacks.get_waiter(f"stack_{verb}_complete").wait(StackName=name, WaiterConfig={"Delay": 1})
        [stack] = stacks.describe_stacks(StackName=name)["Stacks"]
        return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}

    def post(outputs, secret=SECRET):
        event = request("d1", timestamp=int(time.time()), secret=secret)
        return account.post(outputs["WebhookUrl"], event)

    def command(*words):
        done = subprocess.run(
            [COMMAND, *words, "--stack", "Polls"],
            env=account.environment,
            capture_output=True,
            text=True,
        )
        assert done.stdout, done.stderr
        return done.stdout

    build.write(tmp_path)
    with emulator.running(tmp_path) as account:
        account.client("s3").create_bucket(Bucket="code")
        copies = [deploy("create", "Polls"), deploy("create", LONGEST, AlarmEmail="a@example.com")]
        for each in copies:
            secrets = account.client("secretsmanager")
            secrets.put_secret_value(SecretId=each["SecretArn"], SecretString=SECRET)
            assert [post(each), post(each), post(each, "whsec_guess")] == [
                (200, "accepted"),
                (200, "duplicate"),
                (401, "bad_signature"),
            ]
        assert [each["EventBusName"] for each in copies] == [
            "Polls-Webhooks",
            f"{LONGEST}-Webhooks",
        ]

        updated = deploy("update", "Polls", "second.zip", RetentionDays="60")
        [manifest] = (value for name, value in updated.items() if "Manifest" in name)
        assert json.loads(manifest)["retention_days"] == 60
        assert (updated["WebhookUrl"], post(updated)) == (
            copies[0]["WebhookUrl"],
            (200, "duplicate"),
        )

        assert json.loads(command("deliveries", "list", "--json"))["state"] == "published"
        assert json.loads(command("sessions", "list", "--json"))["state"] == "ended"
        assert command("replay", "d1", "--yes") == "Replayed 1 delivery to all rules.\n"
        checks = json.loads(command("status", "--json"))["checks"]
        troubled = {it["name"] for it in checks if it["level"] in ("problem", "skipped")}
        assert troubled <= {"Refused"}  # the forgery

        for name, taken in (
            ("ledger", {"TableName": updated["TableName"]}),
            ("secret", {"SecretArn": updated["SecretArn"]}),
        ):
            with pytest.raises(WaiterError):
                deploy("create", f"Staging-{name}", **taken)
            history = account.client("cloudformation").describe_stack_events(
                StackName=f"Staging-{name}"
            )
            failed = [
                event["LogicalResourceId"]
                for event in history["StackEvents"]
                if event["ResourceStatus"] == "CREATE_FAILED"
            ]
            assert f"OneReceiverPer{name.title()}" in str(failed)
        reservations = account.client("ssm").get_parameters_by_path(
            Path="/votinova", Recursive=True
        )
        owners = sorted(parameter["Value"] for parameter in reservations["Parameters"])
        assert owners == [LONGEST] * 3 + ["Polls"] * 3

        root = updated["WebhookUrl"].removesuffix("webhooks/votinova")
        for url in (updated["WebhookUrl"] + "/", root):
            assert post({"WebhookUrl": url}) == (200, "duplicate")
