"""cfn-lint, and cdk-nag's AwsSolutions pack with only the exceptions that the construct brings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from aws_cdk import App, NestedStack, Stack, Validations
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from cdk_nag import AwsSolutionsChecks

from tests.support.synth import (
    ENV,
    EVERY_SETTING,
    EXISTING,
    default_stack,
    function,
    only,
    template,
)
from votinova_cdk import VotinovaReceiver
from votinova_cdk.policy import acknowledge_nag

pytestmark = pytest.mark.slow


def full_app():
    """Every feature at once, around targets that are themselves compliant."""
    app = App()
    stack, other = Stack(app, "Shop", env=ENV), Stack(app, "Consumers", env=ENV)
    key = kms.Key(stack, "Key", enable_key_rotation=True)
    receiver = VotinovaReceiver(stack, "Polls", encryption_key=key, silence_hours=3)
    role = iam.Role(other, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    consumer = function(other, role=role, runtime=lambda_.Runtime.PYTHON_3_13)
    acknowledge_nag(consumer, "L1", "The user's own function.")
    receiver.subscribe("Function", events=["*"], target=consumer, consumer_api=True)
    receiver.subscribe("Bus", events=["session.*"], target=events.EventBus(stack, "Onward"))
    receiver.grant_read(iam.Role(other, "Reader", assumed_by=iam.AccountRootPrincipal()))
    receiver.grant_operate(iam.Role(stack, "Operator", assumed_by=iam.AccountRootPrincipal()))
    return app


def nested_app():
    stack = Stack(App(), "Shop")
    receiver = VotinovaReceiver(NestedStack(stack, "Inner"), "Polls")
    receiver.grant_operate(iam.Role(stack, "Operator", assumed_by=iam.AccountRootPrincipal()))
    return stack.node.root


APPS = {
    "nested, in no set account": nested_app,
    "default": lambda: default_stack().node.root,
    "every setting": lambda: default_stack(**EVERY_SETTING).node.root,
    "existing resources": lambda: default_stack(**EXISTING).node.root,
    "someone else's app": full_app,
}


def with_nag(app):
    Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    return app


@pytest.mark.parametrize("name", APPS)
def test_cdk_nag_and_cfn_lint_pass(name):
    templates = list(Path(with_nag(APPS[name]()).synth().directory).glob("*.template.json"))
    assert templates
    # W3005: CDK writes some DependsOn that a reference already implies.
    command = [Path(sys.executable).with_name("cfn-lint"), "-r", ENV["region"], "-i", "W3005", "--"]
    done = subprocess.run([*command, *templates], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_exceptions_dont_cover_the_users_own_findings():
    app = full_app()
    reader = app.node.find_child("Consumers").node.find_child("Reader")
    reader.add_to_policy(iam.PolicyStatement(actions=["s3:GetObject"], resources=["*"]))
    sqs.Queue(app.node.find_child("Shop"), "Bare")
    with pytest.raises(RuntimeError, match=r"(?s)(?=.*IAM5)(?=.*SQS3)"):
        with_nag(app).synth()


def test_a_customer_key_admits_the_services_that_write():
    policy = only(template(full_app().node.find_child("Shop")), "KMS::Key")["KeyPolicy"]
    for service in ("cloudwatch", "events", "logs.eu-central-1"):
        assert f"{service}.amazonaws.com" in json.dumps(policy)
