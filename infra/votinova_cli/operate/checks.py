"""What `status` looks at. Only the probe reads the secret's value."""

import json
import shlex
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.ledger import search
from votinova_receiver.ledger.rows import PROBE_TYPE, TEST_ID_PREFIX, millis
from votinova_receiver.settings import STUCK_SECONDS

from ..errors import UserError
from ..sending.votinova import make_delivery
from ..terminal import count, duration
from . import subscriptions
from .deployment import Deployment

MOST_REFUSED_IDS = 1000
_CATCH_UP = "`replay --since` the time that it stopped"


class Check(NamedTuple):
    name: str
    level: str  # ok; note, which leaves the exit code alone; or problem
    finding: str
    fix: str = ""


def secret(deployment: Deployment) -> Iterator[Check]:
    try:
        found = deployment.client("secretsmanager").describe_secret(
            SecretId=deployment.manifest.secret_arn
        )
    except ClientError as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
        fix = "Make a new secret, deploy with it as votinova:secretArn, and run `secret set`."
        yield Check("Secret", "problem", "deleted, so every delivery gets 503", fix)
        return
    versions = found.get("VersionIdsToStages", {})
    current = [version for version, stages in versions.items() if "AWSCURRENT" in stages]
    if "DeletedDate" in found:
        yield Check("Secret", "problem", "scheduled for deletion", "Restore it in Secrets Manager.")
    elif current:
        yield Check("Secret", "ok", f"set, version {current[0]}")
    else:
        fix = "Register the URL with Votinova, then run `votinova-receiver secret set`."
        yield Check("Secret", "problem", "not set, so every delivery gets 503", fix)


def wiring(deployment: Deployment) -> Iterator[Check]:
    """The bus, its subscriptions and the alarms, each of which can show that another is gone."""
    manifest = deployment.manifest
    prefix = manifest.alarm_prefix
    pages = deployment.each("cloudwatch", "describe_alarms", "MetricAlarms", AlarmNamePrefix=prefix)
    alarms = {alarm["AlarmName"].removeprefix(prefix): alarm for alarm in pages}
    watched = {name.split("/")[1] for name in alarms if name.startswith("DeadLetters/")}
    found = []
    if deployment.bus.is_missing():
        fix = "Create it and its rules again, then `replay --since` the time that it went."
        yield Check("Bus", "problem", f"{manifest.bus} is gone, and events are dropped", fix)
    else:
        rules = subscriptions.rules(deployment)
        found = list(subscriptions.among(rules, manifest.endpoint))
        yield _bus(deployment, rules)
        yield from (_subscription(deployment, each) for each in found)
        for name in sorted(watched - {each.name for each in found}):
            fix = f"Restore it, then {_CATCH_UP}."
            yield Check("Subscription", "problem", f"{name}: its rule is gone", fix)
        if not found and not watched:
            yield Check("Subscription", "note", "none yet", "See docs/subscribing.md.")

    missing = [name for name in manifest.alarms if name not in alarms]
    missing += [f"DeadLetters/{it.name}" for it in found if it.from_cdk and it.name not in watched]
    yield from _alarms(alarms, missing)
    yield _topic(deployment)


def _bus(deployment: Deployment, rules: list[dict[str, Any]]) -> Check:
    own = deployment.manifest.event_log_rule
    finding = f"{deployment.manifest.bus}, {count(len(rules), 'rule')}"
    fix = f"Enable or restore {own}, which feeds the event log."
    if not any(each["Name"] == own and each["State"] != "DISABLED" for each in rules):
        return Check("Bus", "problem", f"{finding}; the receiver's own is off", fix)
    if not subscriptions.targets(deployment, own):
        return Check("Bus", "problem", f"{finding}; the receiver's own has no target", fix)
    return Check("Bus", "ok", finding)


def _subscription(deployment: Deployment, it: subscriptions.Subscription) -> Check:
    def check(level: str, finding: str, fix: str = "") -> Check:
        return Check("Subscription", level, f"{it.name}: {', '.join(it.events)}; {finding}", fix)

    name = shlex.quote(it.name)
    if not it.enabled:
        return check("problem", "its rule is disabled", f"Enable {it.rule}, then {_CATCH_UP}.")
    if not subscriptions.targets(deployment, it.rule):
        fix = f"Restore the target of {it.rule}, then {_CATCH_UP}."
        return check("problem", "its rule has no target", fix)
    restore = "Restore it. Until then, what the target refuses is dropped."
    try:
        queue = subscriptions.dead_letters(deployment, it)
    except ClientError as error:
        if error_code(error) in ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"):
            return check("problem", "its dead-letter queue is gone", restore)
        # The grants cover only the queues that `subscribe` made.
        fix = "Allow sqs:GetQueueUrl and sqs:GetQueueAttributes on it."
        return check("note", f"its dead-letter queue can't be read ({error_code(error)})", fix)
    if queue is None:
        if it.from_cdk:
            return check("problem", "its target has no dead-letter queue", restore)
        return check("ok", "no dead-letter queue")
    if queue.size:
        fix = f"Fix the consumer, then run `votinova-receiver redrive {name}`."
        return check("problem", count(queue.size, "dead letter"), fix)
    return check("ok", "no dead letters")


def _alarms(alarms: dict[str, Any], missing: list[str]) -> list[Check]:
    fix = "It was deleted. Make it again: see 'Deleted by hand' in docs/runbook.md."
    problems = [Check("Alarm", "problem", f"{name} is missing", fix) for name in missing]
    for name, alarm in alarms.items():
        if alarm["StateValue"] == "ALARM":
            fix = alarm.get("AlarmDescription", "")
            problems.append(Check("Alarm", "problem", f"{name} is firing", fix))
        if not alarm.get("ActionsEnabled") or not alarm.get("AlarmActions"):
            fix = "Its actions are off or were removed. Restore them in CloudWatch."
            problems.append(Check("Alarm", "problem", f"{name} tells no one", fix))
    return problems or [Check("Alarms", "ok", f"none of {len(alarms)} firing")]


def _topic(deployment: Deployment) -> Check:
    topic = deployment.manifest.alarm_topic_arn
    listeners = deployment.each(
        "sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic
    )
    try:
        confirmed = [each["SubscriptionArn"].startswith("arn:") for each in listeners]
    except ClientError as error:
        if error_code(error) != "NotFound":
            raise
        return Check("Alarm topic", "problem", "deleted, so alarms reach no one", "Restore it.")
    if any(confirmed):
        return Check("Alarm topic", "ok", count(sum(confirmed), "subscriber"))
    if confirmed:
        return Check("Alarm topic", "note", "not confirmed yet", "Follow the link in AWS's e-mail.")
    fix = "Deploy with an alarm e-mail; see docs/construct.md."
    return Check("Alarm topic", "note", "no one is subscribed, so alarms reach no one", fix)


def ledger(deployment: Deployment) -> Iterator[Check]:
    now = deployment.now()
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

    last = search.newest(deployment.ledger)
    ago = last and duration(now - last.entered_at / 1000)
    finding = f"{last.event_type or last.reason}, {ago} ago ({last.ref})" if last else "none yet"
    yield Check("Last delivery", "ok", finding)


class RefusedId(NamedTuple):
    id: str
    at: int
    reason: str


def never_arrived(deployment: Deployment, since: int) -> tuple[Check, list[RefusedId]]:
    """The ids that were refused and aren't in the ledger. Anyone can put an id on this list."""
    group = deployment.manifest.receiver_log_group
    missing: dict[str, RefusedId] = {}
    arrived: set[str] = set()
    latest = None
    for at, line in _log(deployment, group, "Failed", since):
        name = line.get("delivery_id") or ""
        if "Failed" not in line or name in arrived or name.startswith(TEST_ID_PREFIX):
            continue
        if name and name not in missing and search.under_id(deployment.ledger, name):
            arrived.add(name)
            continue
        refusal = RefusedId(name, at, line["reason"])
        latest = refusal if not latest or at >= latest.at else latest
        if name:
            missing[name] = refusal
        if len(missing) == MOST_REFUSED_IDS:
            break
    if not latest:
        return Check("Refused", "ok", "none that are still missing"), []

    finding = f"{count(len(missing), 'delivery', 'deliveries')} never arrived"
    fix = "Once the cause is fixed, resend the ids below from Votinova's panel."
    if len(missing) == MOST_REFUSED_IDS:  # the log wasn't read to its end, so don't say all is well
        check = Check("Refused", "problem", f"the first {finding}; a later --since shows more", fix)
    elif any(
        "Delivered" in line for _, line in _log(deployment, group, "Delivered", latest.at + 1)
    ):
        check = Check("Refused", "note", finding, fix if missing else "")
    else:
        finding += f", and none got a 200 since the last refusal ({latest.reason})"
        fix = f"See DeliveriesFailing in docs/runbook.md. {fix if missing else ''}".strip()
        check = Check("Refused", "problem", finding, fix)
    return check, list(missing.values())


def probe(deployment: Deployment, wait: int) -> Check:
    delivery, started = make_delivery(PROBE_TYPE, {}), time.monotonic()
    try:
        answer = delivery.send(deployment.manifest.url, deployment.signing_key(), deployment.now())
    except UserError as failure:
        return Check("Probe", "problem", "not sent", str(failure))
    if answer.word != "accepted":
        return Check("Probe", "problem", f"answered {answer.status} {answer.word}", answer.message)

    group, since = deployment.manifest.event_log_group, millis(deployment.now() - 600)
    while not any(delivery.id in str(line) for line in _log(deployment, group, delivery.id, since)):
        if time.monotonic() - started >= wait:
            fix = f"`deliveries show {delivery.id}` says whether it was published."
            return Check("Probe", "problem", f"accepted, but not on the bus after {wait} s", fix)
        time.sleep(1)
    return Check(
        "Probe", "ok", f"accepted, and on the bus within {time.monotonic() - started:.1f} s"
    )


def _log(
    deployment: Deployment, group: str, term: str, since: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    """The JSON lines that hold a term, each with its time."""
    request = {"logGroupName": group, "filterPattern": f'"{term}"', "startTime": max(since, 0)}
    for entry in deployment.each("logs", "filter_log_events", "events", **request):
        try:
            line = json.loads(entry["message"])
        except ValueError:  # Lambda's own lines aren't JSON
            continue
        if isinstance(line, dict):
            yield entry["timestamp"], line
