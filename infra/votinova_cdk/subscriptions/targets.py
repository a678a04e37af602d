"""What EventBridge needs in order to deliver to each kind of target."""

from enum import StrEnum
from typing import Any, NamedTuple

from aws_cdk import Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn

from ..validation import ConfigurationError, differ, is_elsewhere, require
from .https import HttpsEndpoint

Target = (
    lambda_.IFunction
    | sqs.IQueue
    | sns.ITopic
    | sfn.IStateMachine
    | events.IEventBus
    | HttpsEndpoint
    | events.IApiDestination
    | events.IRuleTarget
)


class Kind(StrEnum):
    FUNCTION = "function"
    QUEUE = "queue"
    TOPIC = "topic"
    STATE_MACHINE = "state machine"
    BUS = "bus"
    API_DESTINATION = "API destination"


class Destination(NamedTuple):
    kind: Kind
    arn: str
    action: str
    key: kms.IKey | None = None
    is_fifo: bool = False
    policy_arn: str | None = None  # if IAM knows it by another ARN too


def is_rule_target(target: object) -> bool:
    """Whether it is one of CDK's `IRuleTarget`s, which says itself how to deliver to it."""
    return hasattr(target, "bind") and not hasattr(target, "node")


def describe(target: Any, stack: Stack) -> Destination:
    destination = _describe(target)
    kind = destination.kind
    require(
        kind is Kind.BUS or not differ(target.env.region, stack.region),
        f"The {kind} is in another region, so it can't be a target. Subscribe a bus there.",
    )
    require(
        kind not in (Kind.STATE_MACHINE, Kind.API_DESTINATION) or not is_elsewhere(target, stack),
        f"The {kind} is in another account, so it can't be a target. Subscribe a bus there.",
    )
    require(
        kind is not Kind.TOPIC or not destination.is_fifo,
        "EventBridge can't publish to a FIFO topic.",
    )
    return destination


def _describe(target: Any) -> Destination:
    # An imported resource is no instance of its class, so its attributes have to tell.
    if hasattr(target, "function_arn"):
        return Destination(Kind.FUNCTION, target.function_arn, "lambda:InvokeFunction")
    if hasattr(target, "queue_arn"):
        cfn_queue = target.node.default_child
        require(
            not (target.fifo and isinstance(cfn_queue, sqs.CfnQueue))
            or cfn_queue.content_based_deduplication,
            "A FIFO queue needs content_based_deduplication=True to take events.",
        )
        key = target.encryption_master_key
        return Destination(Kind.QUEUE, target.queue_arn, "sqs:SendMessage", key, target.fifo)
    if hasattr(target, "topic_arn"):
        return Destination(
            Kind.TOPIC, target.topic_arn, "sns:Publish", target.master_key, target.fifo
        )
    if hasattr(target, "state_machine_arn"):
        return Destination(Kind.STATE_MACHINE, target.state_machine_arn, "states:StartExecution")
    if hasattr(target, "event_bus_arn"):
        return Destination(Kind.BUS, target.event_bus_arn, "events:PutEvents")
    if hasattr(target, "api_destination_arn"):
        return Destination(
            Kind.API_DESTINATION,
            target.api_destination_arn,
            "events:InvokeApiDestination",
            policy_arn=target.api_destination_arn_for_policy,
        )
    hint = (
        " For a URL, pass HttpsEndpoint(url, authorization=...)." if isinstance(target, str) else ""
    )
    raise ConfigurationError(
        "target must be a Lambda function, queue, topic, state machine, event bus, HttpsEndpoint, "
        f"API destination or a target from aws_events_targets, not {type(target).__name__}.{hint}"
    )
