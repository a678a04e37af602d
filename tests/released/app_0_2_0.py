"""What users of 0.2.0 could add. Never change it: the frozen ids are this app's."""

from aws_cdk import App, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sqs as sqs

from tests.released import app as first_app
from tests.support.synth import ENV, default_stack, function
from tests.support.targets import AUTHORIZATION, URL, api_destination
from votinova_cdk import HttpsEndpoint, VotinovaReceiver

STATEFUL = first_app.STATEFUL | {
    "AWS::Events::ApiDestination": ["Name"],
    "AWS::Events::Connection": ["Name"],
    "AWS::IAM::ManagedPolicy": ["ManagedPolicyName", "Description", "Path"],
    "AWS::IAM::Role": ["RoleName", "Path"],  # a target in another account admits it by its ARN
    "AWS::Logs::QueryDefinition": ["Name"],
    "AWS::SSM::Parameter": ["Name"],
}


def stacks():
    yield from first_app.stacks()
    yield "https from context", default_stack(httpsUrl=URL, httpsSecretName="token")

    app = App()
    yield "targets", (own := Stack(app, "Shop", env=ENV))
    yield "far targets", (other := Stack(app, "Backends", env=ENV))
    receiver = VotinovaReceiver(own, "Polls")
    receiver.grant_read(iam.Role(other, "Reader", assumed_by=iam.AccountRootPrincipal()))
    for stack in (own, other):
        for name, target in {
            "Https": HttpsEndpoint(URL, authorization=AUTHORIZATION),
            "Destination": api_destination(stack),
            "Queue": targets.SqsQueue(sqs.Queue(stack, "Queue")),
            "Bus": targets.EventBus(events.EventBus(stack, "Bus")),
            "Function": targets.LambdaFunction(function(stack)),
        }.items():
            receiver.subscribe(
                stack.stack_name + name,
                events=["session.*"],
                where={"session_id": ["s1"]},
                target=target,
                consumer_api=name == "Function",
                scope=stack,
            )
