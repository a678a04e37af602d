"""Alarms for the consumers whose failures reach the dead letters late, or never."""

from aws_cdk import Duration, Fn
from aws_cdk import aws_events as events
from aws_cdk import aws_lambda as lambda_
from aws_cdk.aws_cloudwatch import TreatMissingData as Missing
from constructs import Construct

from votinova_receiver.names import CONSUMER_ALARM, subscription_alarm

from .alarms import Alarms
from .metrics import math, of_rule


def watch_function(
    subscription: Construct, alarms: Alarms, name: str, function: lambda_.Function
) -> None:
    """Behind a queue or a topic, an event counts as delivered before the function has seen it."""
    suffix = subscription.node.addr[-3:] + function.node.addr[-3:]
    alarms.add(
        function,
        f"VotinovaConsumer-{subscription.node.addr[-8:]}-",
        function.metric_errors(period=Duration.minutes(1)),
        f"The function behind the subscription {name} has failed in the last 5 minutes. "
        "`votinova-receiver status` says what it hasn't done, and how to make up for that.",
        missing=Missing.NOT_BREACHING,
        periods=(1, 5),
        name=subscription_alarm(CONSUMER_ALARM, name, suffix),
    )


def watch_backend(
    subscription: Construct, alarms: Alarms, name: str, bus_name: str, rule: events.Rule
) -> None:
    """EventBridge retries for 24 hours before it writes a dead letter."""
    # A rule's ARN ends in rule/NAME on the default bus, and in rule/BUS/NAME on any other.
    rule_name = Fn.select(1 if bus_name == "default" else 2, Fn.split("/", rule.rule_arn))
    # As for the bus's own alarm: none at all, twice, and a sum in place of FILL.
    failing = math(
        "IF(tried > 0 AND SUM([tried, succeeded]) == tried, 1, 0)",
        "attempts, and no success",
        minutes=5,
        tried=of_rule("InvocationAttempts", bus_name, rule_name),
        succeeded=of_rule("SuccessfulInvocationAttempts", bus_name, rule_name),
    )
    alarms.add(
        subscription,
        CONSUMER_ALARM,
        failing,
        f"The HTTPS backend of the subscription {name} fails every request. EventBridge keeps "
        "trying for 24 hours. Fix the backend, and run `votinova-receiver status`.",
        missing=Missing.NOT_BREACHING,
        periods=(2, 6),
        name=subscription_alarm(CONSUMER_ALARM, name, subscription.node.addr[-6:]),
    )
