"""The alarms, and who hears them."""

from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.names import NOT_READY_ALARM, TEST_ALARM

from ..deployed.deployment import Deployment
from ..terminal import count
from .check import Check, Level

if TYPE_CHECKING:
    from types_boto3_cloudwatch.type_defs import MetricAlarmTypeDef


_UNHEARD = "alarms reach no one"


def find_alarms(deployment: Deployment) -> "dict[str, MetricAlarmTypeDef]":
    """The receiver's alarms, by their names without its prefix."""
    prefix = deployment.manifest.alarm_prefix
    pages = deployment.aws.cloudwatch.get_paginator("describe_alarms").paginate(
        AlarmNamePrefix=prefix
    )
    return {
        alarm["AlarmName"].removeprefix(prefix): alarm
        for page in pages
        for alarm in page["MetricAlarms"]
    }


def check_alarms(
    alarms: "dict[str, MetricAlarmTypeDef]", missing: list[str], recovering: bool
) -> list[Check]:
    fix = "It was deleted. Make it again: see 'Deleted by hand' in docs/runbook.md."
    found = [Check("Alarm", Level.PROBLEM, f"{name} is missing", fix) for name in missing]
    for name, alarm in alarms.items():
        firing = alarm["StateValue"] == "ALARM" and name != TEST_ALARM
        if firing and name == NOT_READY_ALARM and recovering:
            found.append(Check("Alarm", Level.NOTE, f"{name} is about to clear"))
        elif firing:
            fix = alarm.get("AlarmDescription", "")
            found.append(Check("Alarm", Level.PROBLEM, f"{name} is firing", fix))
        if not alarm.get("ActionsEnabled") or not alarm.get("AlarmActions"):
            fix = "Its actions are off or were removed. Restore them in CloudWatch."
            found.append(Check("Alarm", Level.PROBLEM, f"{name} tells no one", fix))
    return found or [Check("Alarms", Level.OK, f"none of {len(alarms)} firing")]


def check_topic(deployment: Deployment) -> Check:
    topic = deployment.manifest.alarm_topic_arn
    pages = deployment.aws.sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
    try:
        confirmed = [
            each["SubscriptionArn"].startswith("arn:")
            for page in pages
            for each in page["Subscriptions"]
        ]
    except ClientError as error:
        if error_code(error) != "NotFound":
            raise
        return Check("Alarm topic", Level.PROBLEM, "deleted, so alarms reach no one", "Restore it.")
    if any(confirmed):
        return Check("Alarm topic", Level.OK, count(sum(confirmed), "subscriber"))
    if confirmed:
        return Check(
            "Alarm topic",
            Level.NOTE,
            "not confirmed yet",
            "Follow the link in AWS's e-mail.",
            _UNHEARD,
        )
    fix = "Deploy with an alarm e-mail; see docs/deploying.md."
    return Check(
        "Alarm topic", Level.NOTE, "no one is subscribed, so alarms reach no one", fix, _UNHEARD
    )
