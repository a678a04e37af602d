"""The alarms, who hears them, and `status --test-alarm`."""

import json
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from votinova_manifest import NOT_READY_ALARM, TEST_ALARM
from votinova_receiver.aws import error_code

from ..deployed.deployment import Deployment
from ..terminal import count
from .check import Check, Level

if TYPE_CHECKING:
    from types_boto3_cloudwatch.type_defs import MetricAlarmTypeDef

_UNHEARD = "alarms reach no one"
TEST_NAME = "Test alarm"
_REASON = "A test, from votinova-receiver status --test-alarm"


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


def ring(deployment: Deployment, wait: int) -> Check:
    """Only the alarm that exists for this is touched, so no real one is cleared or hidden."""
    if not (alarm := find_alarms(deployment).get(TEST_ALARM)):
        return Check(
            TEST_NAME, Level.SKIPPED, "the stack has no alarm for this", "Deploy this version."
        )
    cloudwatch, name = deployment.aws.cloudwatch, alarm["AlarmName"]
    since, deadline = datetime.fromtimestamp(deployment.now(), UTC), time.monotonic() + wait
    if alarm["StateValue"] == "ALARM":  # from the test before; only a change of state notifies
        cloudwatch.set_alarm_state(AlarmName=name, StateValue="OK", StateReason=_REASON)
    cloudwatch.set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason=_REASON)

    while not (
        actions := cloudwatch.describe_alarm_history(
            AlarmName=name, HistoryItemType="Action", StartDate=since
        )["AlarmHistoryItems"]
    ):
        if time.monotonic() >= deadline:
            finding = f"raised, but after {wait} s its history doesn't say whether that worked"
            return Check(TEST_NAME, Level.SKIPPED, finding, "See whether the notification arrived.")
        time.sleep(1)

    for action in actions:
        if json.loads(action.get("HistoryData") or "{}").get("actionState") != "Succeeded":
            fix = "The topic's policy and its key must admit CloudWatch: see docs/permissions.md."
            return Check(TEST_NAME, Level.PROBLEM, action["HistorySummary"], fix)
    topic = check_topic(deployment)
    if topic.level is not Level.OK:
        return Check(
            TEST_NAME,
            Level.PROBLEM,
            "the topic took it, but has no confirmed subscriber",
            topic.fix,
        )
    return Check(
        TEST_NAME, Level.OK, f"the topic took it, for {topic.finding}; see that it arrives"
    )
