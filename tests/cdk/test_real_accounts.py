"""What AWS would refuse or allow, and no emulator shows."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aws_cdk import Duration
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_

from tests.support.rig import ROOT, UNVALIDATED
from tests.support.synth import (
    flat,
    function,
    granted,
    only,
    own_stack,
    resources,
    rule_of,
    template,
)
from tests.support.targets import FURTHER_KINDS
from votinova_cdk import ConfigurationError


def test_a_durable_function_is_a_target_only_in_the_way_that_works():
    stack, receiver = own_stack()
    durable = function(stack, durable_config={"execution_timeout": Duration.hours(1)})
    alias = durable.add_alias("live")
    for name, target, catches in (("A", durable, True), ("B", durable, False), ("C", alias, True)):
        with pytest.raises(ConfigurationError, match="an alias of it"):
            receiver.subscribe(name, events=["*"], target=target, catch_function_errors=catches)
    works = receiver.subscribe("D", events=["*"], target=alias, catch_function_errors=False)
    works.add_consumer_api(durable)
    with pytest.raises(Exception, match=r"attempt .*ended"):
        template(stack)


def test_the_consumer_api_is_refused_on_managed_instances():
    stack, receiver = own_stack()
    receiver.subscribe("Work", events=["*"], target=(worker := function(stack)), consumer_api=True)
    vpc = ec2.Vpc(stack, "Vpc", max_azs=1)
    groups = [ec2.SecurityGroup(stack, "Group", vpc=vpc)]
    provider = lambda_.CapacityProvider(
        stack, "P", subnets=vpc.private_subnets, security_groups=groups
    )
    provider.add_function(worker)
    with pytest.raises(Exception, match="Managed Instances"):
        template(stack)


def test_a_reader_sees_no_destination_and_only_the_targets_on_this_bus():
    stack, receiver = own_stack()
    receiver.grant_read(iam.User(stack, "Reader"))
    allowed = granted(template(stack), "Reader")
    assert [action for action in allowed if "Destination" in action] == []
    [rules] = allowed["events:ListTargetsByRule"]
    assert rules.endswith(":rule/Shop-Polls/*")


@pytest.mark.parametrize("kind", list(FURTHER_KINDS)[:3])
def test_the_description_of_an_https_rule_names_its_connection(kind):
    stack, receiver = own_stack()
    receiver.subscribe("Work", events=["*"], target=FURTHER_KINDS[kind](stack))
    document = template(stack)
    [connection] = resources(document, "Events::Connection")
    assert flat(rule_of(document, "Work")[1]["Description"]).endswith(f"connection <{connection}>")


def test_the_event_log_uses_none_of_a_regions_ten_policies():
    document = template(own_stack()[0])
    group = only(document, "Logs::LogGroup", "PollsEventLog")
    [statement] = group["ResourcePolicyDocument"]["Statement"]
    assert flat(statement["Resource"]).endswith(f":log-group:{group['LogGroupName']}:*")
    assert "events.amazonaws.com" in statement["Principal"]["Service"]
    assert resources(document, "Logs::ResourcePolicy") == {}


@pytest.mark.slow
def test_without_staging_the_code_outlasts_the_synth(tmp_path):
    context = json.dumps({"aws:cdk:disable-asset-staging": True})
    environment = os.environ | {"CDK_OUTDIR": str(tmp_path), "CDK_CONTEXT_JSON": context}
    subprocess.run([sys.executable, "app.py"], cwd=ROOT, env=environment | UNVALIDATED, check=True)
    files = json.loads((tmp_path / "VotinovaReceiver.assets.json").read_text())["files"].values()
    [code] = (it["source"]["path"] for it in files if it["source"]["packaging"] == "zip")
    assert Path(tmp_path, code, "votinova_receiver", "receiver_function.py").is_file()


def test_the_workflow_uses_no_action_that_runs_on_node_20():
    text = (ROOT / ".github" / "workflows" / "ci.yml").read_text()
    versions = [int(it.split("@v")[1]) for it in text.split() if it.startswith("actions/")]
    assert min(versions) >= 6
