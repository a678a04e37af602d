"""What users of 0.4.0 could add. Never change it: the frozen ids are this app's."""

from aws_cdk import App, Duration, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_

from tests.released import app_0_2_0
from tests.support.synth import ENV, function
from tests.support.targets import AUTHORIZATION, URL
from votinova_cdk import HttpsEndpoint, VotinovaReceiver

STATEFUL = app_0_2_0.STATEFUL


def stacks():
    app = App()
    yield "receiver", (own := Stack(app, "Shop", env=ENV))
    yield "consumers", (other := Stack(app, "Consumers", env=ENV))
    receiver = VotinovaReceiver(own, "Polls")
    image = lambda_.DockerImageCode.from_ecr(ecr.Repository.from_repository_name(other, "R", "r"))
    for name, target, table in (
        ("Python", function(other, "Python"), True),
        ("Node", function(other, "Node", runtime=lambda_.Runtime.NODEJS_22_X), True),
        ("Image", lambda_.DockerImageFunction(other, "Image", code=image), True),
        ("Moved", function(other, "Moved"), dynamodb.Table.from_table_name(other, "Old", "old")),
    ):
        deadline = Duration.minutes(30) if name == "Python" else None
        receiver.subscribe(
            name, events=["session.*"], target=target, consumer_api=table, deadline=deadline
        )
    by_hand = {"target": function(other, "ByHand"), "consumer_api": True, "written_by": "hand"}
    receiver.subscribe("ByHand", events=["*"], **by_hand)
    backend = HttpsEndpoint(URL, authorization=AUTHORIZATION)
    role = iam.Role(other, "Task", assumed_by=iam.ServicePrincipal("ecs-tasks.amazonaws.com"))
    receiver.subscribe("Backend", events=["*"], target=backend).add_consumer_api(role)
