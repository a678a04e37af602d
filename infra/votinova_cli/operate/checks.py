"""What `status` looks at. Only the probe reads the secret's value."""

import json
import shlex
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.rows import PROBE_TYPE, TEST_ID_PREFIX, millis
from votinova_receiver.settings import STUCK_SECONDS

from ..advice import Advice
from ..sender import make_delivery
from ..terminal import count, duration
from . import queries, subscriptions
from .deployment import Deployment

MOST_REFUSED_IDS = 1000


class Check(NamedTuple):
    name: str
    level: str  # ok; note, which leaves the exit code alone; or problem
    finding: str
    fix: str = ""


def secret(deployment: Deployment) -> Iterator[Check]:
    found = deployment.client("secretsmanager").describe_secret(
        SecretId=deployment.manifest.secret_arn
    )
    versions = found.get("VersionIdsToStages", {})
    current = [version for version, stages in versions.items() if "AWSCURRENT" in stages]
    if "DeletedDate" in found:
        yield Check("Secret", "problem", "scheduled for deletion", "Restore it in Secrets Manager.")
    elif current:
        yield Check("Secret", "ok", f"set, version {current[0]}")
    else:
        fix = "Register the URL with Votinova, then run `votinova-receiver secret set`."
        yield Check("Secret", "problem", "not set, so every delivery gets 503", fix)


def bus(deployment: Deployment) -> Iterator[Check]:
    manifest = deployment.manifest
    if deployment.bus.is_missing():
        fix = "Create it and its rules again, then `replay --since` the time that it went."
        yield Check("Bus", "problem", f"{manifest.bus} is gone, and events are dropped", fix)
        return
    rules = subscriptions.rules(deployment)
    finding = f"{manifest.bus}, {count(len(rules), 'rule')}"
    if any(
        each["Name"] == manifest.event_log_rule and each["State"] != "DISABLED" for each in rules
    ):
        yield Check("Bus", "ok", finding)
    else:
        fix = f"Enable or restore {manifest.event_log_rule}, which feeds the event log."
        yield Check("Bus", "problem", f"{finding}; the receiver's own is off", fix)

    found = list(subscriptions.among(rules, manifest.endpoint))
    if not found:
        yield Check("Subscription", "note", "none yet", "See docs/subscribing.md.")
    for each in found:
        yield _subscription(deployment, each)


def _subscription(deployment: Deployment, it: subscriptions.Subscription) -> Check:
    def check(level: str, finding: str, fix: str = "") -> Check:
        return Check("Subscription", level, f"{it.name}: {', '.join(it.events)}; {finding}", fix)

    name = shlex.quote(it.name)
    if not it.enabled:
        fix = f"Enable {it.rule}, then `replay --since TIME --to {name}`."
        return check("problem", "its rule is disabled", fix)
    try:
        queue = subscriptions.dead_letters(deployment, it)
    except ClientError as error:  # the grants cover only the queues that `subscribe` made
        fix = "Check that it exists, and allow sqs:GetQueueUrl and sqs:GetQueueAttributes on it."
        return check("note", f"its dead-letter queue can't be read ({error_code(error)})", fix)
    if queue and queue.size:
        fix = f"Fix the consumer, then run `votinova-receiver redrive {name}`."
        return check("problem", count(queue.size, "dead letter"), fix)
    return check("ok", "no dead letters" if queue else "no dead-letter queue")


def ledger(deployment: Deployment) -> Iterator[Check]:
    now = time.time()
    pending, held = deployment.ledger.backlog("pending"), deployment.ledger.backlog("held")
    age = now - pending.oldest / 1000 if pending.oldest else 0
    finding = f"{pending.size:,}, the oldest for {duration(age)}" if pending.size else "none"
    if age >= STUCK_SECONDS:
        fix = "They are safe. The sweeper's log gives the error; see docs/runbook.md."
        yield Check("Pending", "problem", finding, fix)
    else:
        yield Check("Pending", "ok", finding)

    if held.size:
        fix = "Read them with `deliveries list --state held`, then release or discard them."
        yield Check("Held", "problem", f"{held.size:,}", fix)
    else:
        yield Check("Held", "ok", "none")

    last = queries.newest(deployment.ledger)
    ago = last and duration(now - last.entered_at / 1000)
    finding = f"{last.event_type or last.reason}, {ago} ago ({last.ref})" if last else "none yet"
    yield Check("Last delivery", "ok", finding)


def alarms(deployment: Deployment) -> Iterator[Check]:
    prefix, topic = deployment.manifest.alarm_prefix, deployment.manifest.alarm_topic_arn
    found = list(
        deployment.each("cloudwatch", "describe_alarms", "MetricAlarms", AlarmNamePrefix=prefix)
    )
    firing = [alarm for alarm in found if alarm["StateValue"] == "ALARM"]
    for alarm in firing:
        name = alarm["AlarmName"].removeprefix(prefix)
        yield Check("Alarm", "problem", f"{name} is firing", alarm.get("AlarmDescription", ""))
    if not found:
        yield Check("Alarms", "problem", "none exist", "They were deleted. Restore the stack.")
    elif not firing:
        yield Check("Alarms", "ok", f"none of {len(found)} firing")

    listeners = deployment.each(
        "sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic
    )
    confirmed = [each["SubscriptionArn"].startswith("arn:") for each in listeners]
    if any(confirmed):
        yield Check("Alarm topic", "ok", count(sum(confirmed), "subscriber"))
    elif confirmed:
        yield Check("Alarm topic", "note", "not confirmed yet", "Follow the link in AWS's e-mail.")
    else:
        fix = "Deploy with an alarm e-mail; see docs/construct.md."
        yield Check("Alarm topic", "note", "no one is subscribed, so alarms reach no one", fix)


def never_arrived(deployment: Deployment, since: int) -> tuple[Check, list[str]]:
    """The ids that were refused and aren't in the ledger. Anyone can put an id on this list."""
    missing: list[str] = []
    seen: set[str] = set()
    for line in _log(deployment, deployment.manifest.receiver_log_group, "Failed", since):
        name = line.get("delivery_id")
        if "Failed" not in line or not name or name in seen or name.startswith(TEST_ID_PREFIX):
            continue
        seen.add(name)
        if not queries.under_id(deployment.ledger, name):
            missing.append(name)
        if len(missing) == MOST_REFUSED_IDS:
            break
    if not missing:
        return Check("Refused", "ok", "none that are still missing"), missing
    finding = f"{count(len(missing), 'delivery', 'deliveries')} never arrived"
    if len(missing) == MOST_REFUSED_IDS:
        finding = f"the first {finding}; a later --since shows more"
    fix = "Once the cause is fixed, resend the ids below from Votinova's panel."
    return Check("Refused", "note", finding, fix), missing


def probe(deployment: Deployment, wait: int) -> Check:
    delivery, started = make_delivery(PROBE_TYPE, {}), time.time()
    try:
        answer = delivery.send(deployment.manifest.url, deployment.signing_key(), started)
    except Advice as failure:
        return Check("Probe", "problem", "not sent", str(failure))
    if answer.word != "accepted":
        return Check("Probe", "problem", f"answered {answer.status} {answer.word}", answer.message)

    group, since = deployment.manifest.event_log_group, millis(started - 600)
    while not any(delivery.id in str(line) for line in _log(deployment, group, delivery.id, since)):
        if time.time() - started >= wait:
            fix = f"`deliveries show {delivery.id}` says whether it was published."
            return Check("Probe", "problem", f"accepted, but not on the bus after {wait} s", fix)
        time.sleep(1)
    return Check("Probe", "ok", f"accepted, and on the bus within {time.time() - started:.1f} s")


def _log(deployment: Deployment, group: str, term: str, since: int) -> Iterator[dict[str, Any]]:
    request = {"logGroupName": group, "filterPattern": f'"{term}"', "startTime": max(since, 0)}
    for message in deployment.each("logs", "filter_log_events", "events[].message", **request):
        try:
            line = json.loads(message)
        except ValueError:  # Lambda's own lines aren't JSON
            continue
        if isinstance(line, dict):
            yield line
