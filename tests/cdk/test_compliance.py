"""cfn-lint, and cdk-nag's AwsSolutions pack with only the exceptions that the construct brings."""

import functools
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

from examples.archive.app import ArchiveStack
from examples.https_backend.app import BackendStack
from tests.support.synth import (
    ENV,
    EVERY_SETTING,
    EXISTING,
    default_stack,
    function,
    only,
    template,
    templates_in,
)
from tests.support.targets import FURTHER_KINDS, URL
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


def targets_app():
    stack = Stack(App(), "Shop", env=ENV)
    receiver = VotinovaReceiver(stack, "Polls")
    for number, make in enumerate(FURTHER_KINDS.values()):
        other = Stack(stack.node.root, f"Consumer{number}", env=ENV)
        where = {"session_id": ["s1", None]}
        receiver.subscribe(f"S{number}", events=["*"], where=where, target=make(other), scope=other)
    return stack.node.root


def example_app(add_to):
    stack = default_stack()
    example = add_to(stack.node.root, "Example", stack.receiver)
    if bucket := example.node.try_find_child("Archive"):  # what CDK's own constructs bring
        acknowledge_nag(bucket, "S1", "The user's own bucket.")
        actions = ("Abort*", "DeleteObject*", "GetBucket*", "GetObject*", "List*")
        objects = f"Resource::<{example.get_logical_id(bucket.node.default_child)}.Arn>/*"
        for finding in (objects, *(f"Action::s3:{each}" for each in actions)):
            acknowledge_nag(example.node.find_child("Stream"), f"IAM5[{finding}]", "CDK's grant.")
    return stack.node.root


APPS = {
    "every further kind of target": targets_app,
    "HTTPS from context": lambda: default_stack(httpsUrl=URL, httpsSecretName="token").node.root,
    "the HTTPS example": lambda: example_app(BackendStack),
    "the archive example": lambda: example_app(ArchiveStack),
    "nested, in no set account": nested_app,
    "default": lambda: default_stack().node.root,
    "every setting": lambda: default_stack(**EVERY_SETTING).node.root,
    "existing resources": lambda: default_stack(**EXISTING).node.root,
    "someone else's app": full_app,
}


def with_nag(app):
    Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    return app


@pytest.fixture(scope="module")
def templates_of():
    return functools.cache(lambda name: templates_in(with_nag(APPS[name]()).synth().directory))


@pytest.mark.parametrize("name", APPS)
def test_every_app_passes_cdk_nag(templates_of, name):
    assert templates_of(name)


def test_every_apps_templates_pass_cfn_lint(templates_of):
    paths = [path for name in APPS for path in templates_of(name)]
    # W3005: CDK writes some DependsOn that a reference already implies.
    options = ["-r", ENV["region"], "-i", "W3005", "-f", "json", "--"]
    command = [Path(sys.executable).with_name("cfn-lint"), *options, *paths]
    found = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    # W7001: CDK's Firehose stream brings a mapping that nothing uses.
    allowed = {("W7001", str(path)) for path in templates_of("the archive example")}
    assert [it for it in found if (it["Rule"]["Id"], it["Filename"]) not in allowed] == []


def test_the_constructs_cdk_nag_exceptions_dont_cover_the_users_own_findings():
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
