"""Where the events go that a target refuses, or that a function keeps failing on."""

from aws_cdk import Duration, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from ..naming import path_name, place_beside
from ..policy import acknowledge_nag, allow, allow_keys
from ..validation import is_elsewhere, require

_OPT_OUT = "Pass catch_function_errors=False to leave its own failures to you."


class DeadLetters(Construct):
    def __init__(self, scope: Construct, id: str, key: kms.IKey | None) -> None:
        super().__init__(scope, id)
        # A plain name lets the dashboard and the grants name it from other stacks.
        self.name = path_name(self, longest=80)
        self.queue = sqs.Queue(
            self,
            "Queue",
            queue_name=self.name,
            retention_period=Duration.days(14),
            enforce_ssl=True,
            encryption=sqs.QueueEncryption.KMS if key else sqs.QueueEncryption.SQS_MANAGED,
            encryption_master_key=key,
        )
        acknowledge_nag(self.queue, "SQS3", "This is the dead-letter queue.")

    def admit(self, source_arn: str) -> None:
        self.queue.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("events.amazonaws.com")],
                actions=["sqs:SendMessage"],
                resources=[self.queue.queue_arn],
                conditions={"ArnEquals": {"aws:SourceArn": source_arn}},
            )
        )


def of_function(function: lambda_.IFunction, home: Stack, key: kms.IKey | None) -> DeadLetters:
    """A function has one failure destination, so all its subscriptions share one queue.

    The rule's own dead-letter setting isn't enough: to EventBridge, an event is delivered as soon
    as Lambda has queued it.
    """
    scope, id = place_beside(function, "VotinovaDeadLetters")
    shared = scope.node.try_find_child(id)
    if isinstance(shared, DeadLetters):
        return shared
    require(not is_elsewhere(function, home), f"The function is in another account. {_OPT_OUT}")
    require(function.role, f"An imported function needs its role to be given too. {_OPT_OUT}")
    if not function.node.try_find_child("EventInvokeConfig"):
        function.configure_async_invoke(retry_attempts=2)
    config = function.node.find_child("EventInvokeConfig").node.default_child
    assert isinstance(config, lambda_.CfnEventInvokeConfig)
    destinations = Stack.of(function).resolve(config.destination_config) or {}
    require("onFailure" not in destinations, f"The function has its own on_failure. {_OPT_OUT}")

    letters = DeadLetters(scope, id, key)
    config.add_property_override("DestinationConfig.OnFailure.Destination", letters.queue.queue_arn)
    # Lambda checks the permission when the destination is set.
    assert function.role
    policy = iam.Policy(letters, "Policy", policy_name=letters.name, roles=[function.role])
    allow(policy, ["sqs:SendMessage"], letters.queue.queue_arn)
    allow_keys(policy, key)
    config.node.add_dependency(policy)
    return letters
