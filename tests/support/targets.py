"""A target of each kind that isn't a plain resource."""

from aws_cdk import SecretValue
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_kinesis as kinesis
from aws_cdk import aws_kinesisfirehose as firehose
from aws_cdk import aws_sqs as sqs

from votinova_cdk import HttpsEndpoint
from votinova_cdk.policy import acknowledge_nag

URL = "https://api.example.com/votinova"
AUTHORIZATION = events.Authorization.api_key("X-Api-Key", SecretValue.secrets_manager("token"))


def api_destination(stack):
    connection = events.Connection(stack, "Connection", authorization=AUTHORIZATION)
    return events.ApiDestination(stack, "Destination", connection=connection, endpoint=URL)


def delivery_stream(stack):
    arn = stack.format_arn(service="firehose", resource="deliverystream/archive")
    return targets.FirehoseDeliveryStream(
        firehose.DeliveryStream.from_delivery_stream_arn(stack, "Stream", arn)
    )


def data_stream(stack):
    stream = kinesis.Stream(stack, "Stream", encryption=kinesis.StreamEncryption.MANAGED)
    return targets.KinesisStream(stream)


def ecs_task(stack):
    vpc = ec2.Vpc.from_vpc_attributes(
        stack,
        "Vpc",
        vpc_id="vpc-0123456789abcdef0",
        availability_zones=[f"{stack.region}a"],
        private_subnet_ids=["subnet-0123456789abcdef0"],
        private_subnet_route_table_ids=["rtb-0123456789abcdef0"],
    )
    cluster = ecs.Cluster.from_cluster_attributes(stack, "Cluster", cluster_name="work", vpc=vpc)
    task = ecs.FargateTaskDefinition(stack, "Task")
    image, log = (
        ecs.ContainerImage.from_registry("worker"),
        ecs.LogDriver.aws_logs(stream_prefix="w"),
    )
    task.add_container("Worker", image=image, logging=log)
    tasks = f"arn:<AWS::Partition>:ecs:{stack.region}:*:task/work/*"
    acknowledge_nag(task, f"IAM5[Resource::{tasks}]", "CDK's own target lets its role tag tasks.")
    return targets.EcsTask(cluster=cluster, task_definition=task)


def transformed(stack):
    queue = sqs.Queue(stack, "Queue", enforce_ssl=True)
    acknowledge_nag(queue, "SQS3", "The user's own queue.")
    session = events.EventField.from_path("$.detail.data.session_id")
    return targets.SqsQueue(queue, message=events.RuleTargetInput.from_object({"id": session}))


FURTHER_KINDS = {
    "HTTPS endpoint": lambda stack: HttpsEndpoint(URL, authorization=AUTHORIZATION),
    "API destination": api_destination,
    "API destination as a rule target": lambda stack: targets.ApiDestination(
        api_destination(stack), header_parameters={"X-Mine": "1"}
    ),
    "Firehose": delivery_stream,
    "Kinesis": data_stream,
    "ECS": ecs_task,
    "input transformer": transformed,
}
