"""The plain template. tests/deploy deploys it."""

import json
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.pages import read
from tests.support.plain import evaluate
from tests.support.rig import ROOT
from tests.support.synth import EXISTING, flat, has_null, only, resources
from votinova_cdk.plain_templates import build


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    build.write(folder := tmp_path_factory.mktemp("dist"))
    return folder


@pytest.fixture(scope="module")
def plain(dist):
    return json.loads((dist / "template.json").read_text())


def test_the_plain_template_has_the_stacks_resources_and_outputs(plain, default):
    assert evaluate(plain)["Resources"].keys() == default["Resources"].keys()
    assert plain["Outputs"].keys() == default["Outputs"].keys()


def test_the_plain_template_fits_a_direct_upload_and_needs_no_bootstrap(dist, plain):
    text = (dist / "template.json").read_text()
    assert len(text) < 51_200 - 1_000  # the limit, and room for a tool that adds to the template
    assert not has_null(plain)
    assert not re.search(
        r"NameOfThisStack|StandIn|VotinovaReceiver-|cdk-|Bootstrap|Token\[|e\+289", text
    )


def test_the_plain_templates_parameters_reach_their_resources_and_check_themselves(plain):
    optional = {name for name, each in plain["Parameters"].items() if "Default" in each}
    assert plain["Parameters"].keys() - optional == {"CodeBucket", "CodeKey"}
    assert optional == {
        "AlarmEmail",
        "RetentionDays",
        "PermissionsBoundary",
        "Name",
        "SilenceHours",
        "TableName",
        "SecretArn",
    }
    given = evaluate(plain, AlarmEmail="a@example.com", SilenceHours="12")
    assert only(given, "SNS::Subscription")["Endpoint"] == "a@example.com"
    assert only(given, "CloudWatch::Alarm", "WebhooksSilence")["EvaluationPeriods"] == "12"
    roles = resources(plain, "IAM::Role").values()
    assert [it["PermissionsBoundary"]["Fn::If"][1] for it in roles] == [
        {"Ref": "PermissionsBoundary"}
    ] * 2
    pattern = plain["Parameters"]["RetentionDays"]["AllowedPattern"]
    days = [it for it in (*range(5000), "7.5", "030", "") if re.fullmatch(pattern, str(it))]
    assert days == list(range(7, 3651))


def test_the_name_parameter_replaces_the_stacks_name_and_its_length_is_checked(plain):
    stack, longest = {"AWS::StackName": "StackSet-" + "x" * 60}, "L" * 46
    named = evaluate(plain, Name=longest, **stack)
    assert len(only(named, "Events::Rule", "WebhooksEventLog")["Name"]) == 64
    for name in resources(named, "SSM::Parameter"):  # their values say which stack holds them
        assert named["Resources"][name]["Properties"].pop("Value").startswith("StackSet")
    assert not re.search("(?<!--stack )StackSet", json.dumps(named["Resources"]))
    pattern = plain["Parameters"]["Name"]["AllowedPattern"]
    assert [bool(re.fullmatch(pattern, it)) for it in (longest, f"{longest}L")] == [True, False]
    assert "can have 46 characters" in " ".join(read("docs/cloudformation.md").split())


def test_the_plain_template_adopts_the_ledger_and_the_secret_that_a_deleted_stack_left(plain):
    adopted = evaluate(plain, TableName="kept-ledger", SecretArn=EXISTING["secretArn"])
    assert not re.search("WebhooksLedger|WebhooksSecret", json.dumps(adopted["Resources"]))
    variables = only(adopted, "Lambda::Function", "WebhooksReceiver")["Environment"]["Variables"]
    assert (variables["VOTINOVA_TABLE"], variables["VOTINOVA_SECRET_ARN"]) == (
        "kept-ledger",
        EXISTING["secretArn"],
    )


def test_the_subscription_has_one_queue_for_both_kinds_of_failure_and_can_adopt_its_table(dist):
    subscription = json.loads((dist / "subscription.json").read_text())
    made = evaluate(subscription, Receiver="Shop", Name="Work")
    [target] = only(made, "Events::Rule")["Targets"]
    on_failure = only(made, "Lambda::EventInvokeConfig")["DestinationConfig"]["OnFailure"]
    assert on_failure["Destination"] == target["DeadLetterConfig"]["Arn"]
    assert only(made, "DynamoDB::Table")["TableName"] == "Shop-Work-VotinovaIdempotency"
    assert resources(evaluate(subscription, TableName="kept"), "DynamoDB::Table") == {}
    names = {it["PolicyName"] for it in resources(made, "IAM::Policy").values()}
    assert names > {"Shop-Work", "Shop-Work-Letters"}  # another receiver may use the same role
    types = subscription["Parameters"]["Events"]["AllowedPattern"]
    assert [bool(re.fullmatch(types, it)) for it in ("report.ready", "report.redy")] == [
        True,
        False,
    ]
    pattern = subscription["Parameters"]["DeadlineSeconds"]["AllowedPattern"]
    assert [it for it in range(90_000) if re.fullmatch(pattern, str(it))] == [0, *range(60, 86_401)]


def test_the_subscription_has_the_saved_query_that_the_runbook_names(dist):
    subscription = json.loads((dist / "subscription.json").read_text())
    made = evaluate(subscription, Receiver="Shop", Name="Work", Function="worker")
    query = only(made, "Logs::QueryDefinition")
    assert flat(query["Name"]) == "Shop/Story of a delivery to Work in worker"
    assert [flat(it) for it in query["LogGroupNames"]] == ["/aws/events/Shop", "/aws/lambda/worker"]


def test_the_recipes_keep_the_old_code_for_a_rollback_and_expire_no_receipt():
    assert "create_before_destroy = true" in read("docs/cloudformation.md")
    assert not re.search("(?i)retention|expir", read("examples/sam/src/index.mjs"))


@pytest.mark.slow
def test_a_strict_typescript_handler_can_use_the_types(dist):
    (dist / "handler.ts").write_text("""
import type { VotinovaEvent } from "./event";
export function handler(event: VotinovaEvent): string {
  const key: string = event.detail.metadata.idempotency_key;
  const session: string | undefined = event.detail.data.session_id;
  // @ts-expect-error: it may be missing
  event.detail.data.session_id.length;
  // @ts-expect-error: no such field
  event.detail.metadata.delivery;
  const isNew = event["detail-type"] === "poll.created" && event.detail.data.poll_id;
  return `${key} ${session} ${isNew}`;
}
""")
    command = [ROOT / "node_modules/.bin/tsc", "--strict", "--noEmit", "handler.ts"]
    done = subprocess.run(command, cwd=dist, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_zip_has_the_handlers_and_has_bytecode_if_built_on_lambdas_python(dist):
    with ZipFile(dist / "code.zip") as archive:
        assert "votinova_receiver/receiver_function.py" in archive.namelist()
        assert all(each.external_attr >> 16 & 0o004 for each in archive.infolist())
        has_bytecode = any(each.endswith(".cpython-313.pyc") for each in archive.namelist())
    assert has_bytecode == (sys.version_info[:2] == (3, 13))


@pytest.mark.slow
def test_the_plain_templates_and_the_sam_example_pass_cfn_lint(dist):
    command = [
        Path(sys.executable).with_name("cfn-lint"),
        "-i",
        "W3005",
        "--",
        dist / "template.json",
        dist / "subscription.json",
        ROOT / "examples" / "sam" / "template.yaml",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
