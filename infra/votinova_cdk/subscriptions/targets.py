"""What EventBridge needs in order to deliver to each kind of target."""

from typing import Any, NamedTuple

from aws_cdk import Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn

from ..validation import ConfigurationError, differ, is_elsewhere, require

Target = lambda_.IFunction | sqs.IQueue | sns.ITopic | sfn.IStateMachine | events.IEventBus


class Destination(NamedTuple):
    kind: str
    arn: str
    action: str
    key: kms.IKey | None = None
    is_fifo: bool = False


def describe(target: Any, stack: Stack) -> Destination:
    destination = _describe(target)
    require(
        destination.kind == "bus" or not differ(target.env.region, stack.region),
        f"A {destination.kind} in another region can't be a target. Subscribe a bus there.",
    )
    require(
        destination.kind != "state machine" or not is_elsewhere(target, stack),
        "A state machine in another account can't be a target. Subscribe a bus there.",
    )
    require(
        destination.kind != "topic" or not destination.is_fifo,
        "EventBridge can't publish to a FIFO topic.",
    )
    return destination


def _describe(target: Any) -> Destination:
    # An imported resource is no instance of its class, so its attributes have to tell.
    if hasattr(target, "function_arn"):
        return Destination("function", target.function_arn, "lambda:InvokeFunction")
    if hasattr(target, "queue_arn"):
        cfn_queue = target.node.default_child
        require(
            not (target.fifo and isinstance(cfn_queue, sqs.CfnQueue))
            or cfn_queue.content_based_deduplication,
            "A FIFO queue needs content_based_deduplication=True to take events.",
        )
        key = target.encryption_master_key
        return Destination("queue", target.queue_arn, "sqs:SendMessage", key, target.fifo)
    if hasattr(target, "topic_arn"):
        return Destination("topic", target.topic_arn, "sns:Publish", target.master_key, target.fifo)
    if hasattr(target, "state_machine_arn"):
        return Destination("state machine", target.state_machine_arn, "states:StartExecution")
    if hasattr(target, "event_bus_arn"):
        return Destination("bus", target.event_bus_arn, "events:PutEvents")
    raise ConfigurationError(
        "target must be a Lambda function, queue, topic, state machine or event bus, "
        f"not {type(target).__name__}."
    )
