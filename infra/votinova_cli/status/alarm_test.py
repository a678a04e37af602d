"""`status --test-alarm`: a real notification, from CloudWatch through the topic."""

import json
import time
from datetime import UTC, datetime

from votinova_receiver.names import TEST_ALARM

from ..deployed.deployment import Deployment
from .alarms import check_topic, find_alarms
from .check import Check, Level

NAME = "Test alarm"
_REASON = "A test, from votinova-receiver status --test-alarm"


def ring(deployment: Deployment, wait: int) -> Check:
    """Only the alarm that exists for this is touched, so no real one is cleared or hidden."""
    if not (alarm := find_alarms(deployment).get(TEST_ALARM)):
        return Check(NAME, Level.SKIPPED, "the stack has no alarm for this", "Deploy this version.")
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
            return Check(NAME, Level.SKIPPED, finding, "See whether the notification arrived.")
        time.sleep(1)

    for action in actions:
        if json.loads(action.get("HistoryData") or "{}").get("actionState") != "Succeeded":
            fix = "The topic's policy and its key must admit CloudWatch: see docs/permissions.md."
            return Check(NAME, Level.PROBLEM, action["HistorySummary"], fix)
    topic = check_topic(deployment)
    if topic.level is not Level.OK:
        return Check(
            NAME, Level.PROBLEM, "the topic took it, but has no confirmed subscriber", topic.fix
        )
    return Check(NAME, Level.OK, f"the topic took it, for {topic.finding}; see that it arrives")
