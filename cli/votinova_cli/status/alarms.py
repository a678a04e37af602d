"""The alarms, who hears them, and `status --test-alarm`."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_shared.manifest import DEAD_LETTERS_ALARM, NOT_READY_ALARM, OVERDUE_ALARM, TEST_ALARM

from ..terminal import count
from .check import RESTORE, Level, Line, Survey, note, ok, problem, skipped

if TYPE_CHECKING:
    from types_boto3_cloudwatch.type_defs import MetricAlarmTypeDef

_UNHEARD = "Alarms reach no one."
_REASON = "A test of the alarms, from the command line"


def with_alarm(survey: Survey, kind: str = DEAD_LETTERS_ALARM) -> set[str]:
    """The subscriptions that have an alarm of this kind."""
    return {name.split("/")[1] for name in survey.alarms if name.startswith(f"{kind}/")}


def states(survey: Survey) -> list[Line]:
    found = [each._replace(name="Alarm") for each in _faults(survey)]
    return found or [ok(f"none of {len(survey.alarms)} firing")]


def _faults(survey: Survey) -> Iterator[Line]:
    missing = [name for name in survey.deployment.manifest.alarms if name not in survey.alarms]
    from_cdk = {rule.name for rule in survey.subscriptions if rule.from_cdk}
    missing += (f"{DEAD_LETTERS_ALARM}/{name}" for name in sorted(from_cdk - with_alarm(survey)))
    for name in missing:
        yield problem(f"{name} is missing", RESTORE)
    for name in sorted({*survey.tracked} - with_alarm(survey, OVERDUE_ALARM)):
        fix = f"Deploy its consumer's stack with this version. If you have: {RESTORE}"
        yield problem(f"{OVERDUE_ALARM}/{name} is missing, so undone work raises no alarm", fix)
    for name, alarm in survey.alarms.items():
        is_firing = alarm["StateValue"] == "ALARM" and name != TEST_ALARM
        if is_firing and name == NOT_READY_ALARM and survey.is_recovering:
            yield note(f"{name} is about to clear")
        elif is_firing:
            yield problem(f"{name} is firing", alarm.get("AlarmDescription", ""))
        if not alarm.get("ActionsEnabled") or not alarm.get("AlarmActions"):
            yield problem(f"{name} tells no one", "Restore and enable its actions in CloudWatch.")
        yield from _evaluation_faults(name, alarm)


def _evaluation_faults(name: str, alarm: "MetricAlarmTypeDef") -> Iterator[Line]:
    """An alarm that CloudWatch can't evaluate won't fire, so its silence proves nothing."""
    state = alarm.get("EvaluationState")
    if state == "EVALUATION_ERROR":
        reason = alarm.get("StateReason") or "no reason"
        fix = f"CloudWatch says: {reason}\nCorrect the alarm's settings in CloudWatch."
        yield problem(f"{name} can't be evaluated, so it won't fire", fix)
    elif state == "EVALUATION_FAILURE":
        fix = "That is a temporary fault in CloudWatch. Check again in a few minutes."
        yield skipped(f"{name} isn't being evaluated just now", fix)


def topic(survey: Survey) -> Line:
    sns, arn = survey.deployment.aws.sns, survey.deployment.manifest.alarm_topic_arn
    try:
        pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=arn)
        arns = [each["SubscriptionArn"] for page in pages for each in page["Subscriptions"]]
    except ClientError as error:
        if error_code(error) != "NotFound":
            raise
        return problem("deleted, so alarms reach no one", RESTORE)
    if confirmed := sum(each.startswith("arn:") for each in arns):
        return ok(count(confirmed, "subscriber"))
    if arns:
        return note("not confirmed yet", "Follow the link in AWS's e-mail.", _UNHEARD)
    return note("no one is subscribed", "Deploy with an alarm e-mail: docs/deploying.md.", _UNHEARD)


def send_a_test(survey: Survey) -> Line:
    """Only the alarm that exists for this is touched, so no real one is cleared or hidden."""
    if not (alarm := survey.alarms.get(TEST_ALARM)):
        return skipped("the stack has no alarm for this", "Deploy this version.")
    cloudwatch, name, wait = survey.deployment.aws.cloudwatch, alarm["AlarmName"], survey.wait
    since, deadline = datetime.fromtimestamp(survey.deployment.now(), UTC), time.monotonic() + wait
    if alarm["StateValue"] == "ALARM":  # from the test before; only a change of state notifies
        cloudwatch.set_alarm_state(AlarmName=name, StateValue="OK", StateReason=_REASON)
    cloudwatch.set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason=_REASON)

    history = partial(cloudwatch.describe_alarm_history, AlarmName=name, HistoryItemType="Action")
    while not (actions := history(StartDate=since)["AlarmHistoryItems"]):
        if time.monotonic() >= deadline:
            finding = f"raised, but after {wait} s its history doesn't say whether that worked"
            return skipped(finding, "See whether the notification arrived.")
        time.sleep(1)
    for action in actions:
        if json.loads(action.get("HistoryData") or "{}").get("actionState") != "Succeeded":
            fix = "The topic's policy and its key must admit CloudWatch: see docs/permissions.md."
            return problem(action["HistorySummary"], fix)
    if (heard := topic(survey)).level is not Level.OK:
        return problem("the topic took it, but has no confirmed subscriber", heard.fix)
    return ok(f"the topic took it, for {heard.finding}; see that it arrives")
