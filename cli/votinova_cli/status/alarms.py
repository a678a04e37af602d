"""Checks the alarms and the SNS topic that they notify, and runs `status --test-alarm`."""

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
    """Return the names of the subscriptions that have an alarm of the given kind."""
    return {name.split("/")[1] for name in survey.alarms if name.startswith(f"{kind}/")}


def states(survey: Survey) -> list[Line]:
    """Report each alarm that is missing, is firing, or wouldn't notify anyone."""
    faults = [fault._replace(name="Alarm") for fault in _faults(survey)]
    return faults or [ok(f"none of {len(survey.alarms)} firing")]


def _faults(survey: Survey) -> Iterator[Line]:
    yield from _missing_alarms(survey)
    for name, alarm in survey.alarms.items():
        yield from _faults_of_alarm(survey, name, alarm)


def _missing_alarms(survey: Survey) -> Iterator[Line]:
    missing = [name for name in survey.deployment.manifest.alarms if name not in survey.alarms]
    from_cdk = {rule.name for rule in survey.subscriptions if rule.from_cdk}
    missing += (f"{DEAD_LETTERS_ALARM}/{name}" for name in sorted(from_cdk - with_alarm(survey)))
    for name in missing:
        yield problem(f"{name} is missing", RESTORE)
    for name in sorted({*survey.tracked} - with_alarm(survey, OVERDUE_ALARM)):
        fix = (
            "Deploy the consumer's stack with this version of votinova-receiver. If the stack "
            f"already has this version, someone deleted the alarm. {RESTORE}"
        )
        yield problem(
            f"{OVERDUE_ALARM}/{name} is missing, so unfinished deliveries raise no alarm", fix
        )


def _faults_of_alarm(survey: Survey, name: str, alarm: "MetricAlarmTypeDef") -> Iterator[Line]:
    is_firing = alarm["StateValue"] == "ALARM" and name != TEST_ALARM
    if is_firing and name == NOT_READY_ALARM and survey.is_recovering:
        yield note(f"{name} is about to clear")
    elif is_firing:
        yield problem(f"{name} is firing", alarm.get("AlarmDescription", ""))
    if not alarm.get("ActionsEnabled") or not alarm.get("AlarmActions"):
        fix = "The alarm's actions are disabled or missing. Restore and enable them in CloudWatch."
        yield problem(f"{name} tells no one", fix)
    yield from _evaluation_faults(name, alarm)


def _evaluation_faults(name: str, alarm: "MetricAlarmTypeDef") -> Iterator[Line]:
    """Report an alarm that CloudWatch can't evaluate, since such an alarm can never fire."""
    state = alarm.get("EvaluationState")
    if state == "EVALUATION_ERROR":
        reason = alarm.get("StateReason") or "no reason"
        fix = f"CloudWatch says: {reason}\nCorrect the alarm's settings in CloudWatch."
        yield problem(f"{name} can't be evaluated, so it won't fire", fix)
    elif state == "EVALUATION_FAILURE":
        fix = "CloudWatch has a temporary fault. Run `status` again in a few minutes."
        yield skipped(f"{name} isn't being evaluated just now", fix)


def topic(survey: Survey) -> Line:
    """Check that the alarms' SNS topic exists and has a confirmed subscriber."""
    sns = survey.deployment.aws.sns
    topic_arn = survey.deployment.manifest.alarm_topic_arn
    try:
        pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic_arn)
        arns = [entry["SubscriptionArn"] for page in pages for entry in page["Subscriptions"]]
    except ClientError as error:
        if error_code(error) != "NotFound":
            raise
        return problem("deleted, so alarms reach no one", RESTORE)
    # Until a subscription is confirmed, SNS gives a placeholder in place of its ARN.
    confirmed = [arn for arn in arns if arn.startswith("arn:")]
    if confirmed:
        return ok(count(len(confirmed), "subscriber"))
    if arns:
        return note("not confirmed yet", "Follow the link in AWS's confirmation e-mail.", _UNHEARD)
    fix = "Deploy with an e-mail address for alarms. See docs/deploying.md."
    return note("no one is subscribed", fix, _UNHEARD)


def send_a_test(survey: Survey) -> Line:
    """Fire the test alarm, and check that CloudWatch could notify the topic.

    The test alarm exists only for this purpose, so the test never clears or hides a real alarm.
    """
    alarm = survey.alarms.get(TEST_ALARM)
    if not alarm:
        fix = "Deploy this version of votinova-receiver, which adds the test alarm."
        return skipped("the stack has no test alarm", fix)
    cloudwatch = survey.deployment.aws.cloudwatch
    name = alarm["AlarmName"]
    since = datetime.fromtimestamp(survey.deployment.now(), UTC)
    deadline = time.monotonic() + survey.wait
    # CloudWatch notifies only on a change of state, so reset an alarm that an earlier test fired.
    if alarm["StateValue"] == "ALARM":
        cloudwatch.set_alarm_state(AlarmName=name, StateValue="OK", StateReason=_REASON)
    cloudwatch.set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason=_REASON)

    history = partial(cloudwatch.describe_alarm_history, AlarmName=name, HistoryItemType="Action")
    while not (actions := history(StartDate=since)["AlarmHistoryItems"]):
        if time.monotonic() >= deadline:
            finding = (
                f"the alarm fired, but after {survey.wait} s its history doesn't say whether the "
                "topic was notified"
            )
            return skipped(finding, "Check whether the notification arrived.")
        time.sleep(1)
    for action in actions:
        details = json.loads(action.get("HistoryData") or "{}")
        if details.get("actionState") != "Succeeded":
            fix = (
                "The policies of the topic and of its KMS key must let CloudWatch publish. "
                "See docs/permissions.md."
            )
            return problem(action["HistorySummary"], fix)
    subscribers = topic(survey)
    if subscribers.level is not Level.OK:
        return problem("the topic was notified, but has no confirmed subscriber", subscribers.fix)
    # `subscribers.finding` is a count, such as "2 subscribers".
    return ok(f"sent to the topic's {subscribers.finding}; check that the notification arrives")
