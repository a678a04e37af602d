"""The receiver itself: its secret, heartbeat, ledger and logs, and what it refused."""

from collections.abc import Iterator
from typing import NamedTuple

from botocore.exceptions import ClientError

from votinova_manifest import NOT_READY_ALARM
from votinova_receiver.aws import error_code
from votinova_receiver.ledger.rows import State
from votinova_receiver.protocol.contract import TEST_ID_PREFIX
from votinova_receiver.settings import STUCK_SECONDS
from votinova_receiver.times import millis

from ..deployed import operator
from ..deployed.deployment import Deployment, json_lines
from ..terminal import count, duration
from .check import Check, Level

LATE_SECONDS = 300
_BEAT_SECONDS = 5  # a beat's line is written up to this long after it read the secret

_CAUSES = {
    "no_secret": (
        "the secret holds no key",
        "Store Votinova's with `votinova-receiver secret set`.",
    ),
    "secret_unreadable": (
        "it can't read the secret",
        "Check the receiver's role, the secret's policy and its key.",
    ),
    "ledger_unavailable": (
        "it can't write to the ledger",
        "Check the receiver's role, the table and its key.",
    ),
}
_ABOUT_TO_PASS = "the secret is newer than the last beat; the next checks it within a minute"
MOST_REFUSED_IDS = 1000


def secret(deployment: Deployment) -> Iterator[Check]:
    try:
        found = deployment.aws.secretsmanager.describe_secret(
            SecretId=deployment.manifest.secret_arn
        )
    except ClientError as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
        fix = "Make a new secret, deploy with it as votinova:secretArn, and run `secret set`."
        yield Check("Secret", Level.PROBLEM, "deleted, so every delivery gets 503", fix)
        return
    versions = found.get("VersionIdsToStages", {})
    current = [version for version, stages in versions.items() if "AWSCURRENT" in stages]
    if "DeletedDate" in found:
        yield Check(
            "Secret", Level.PROBLEM, "scheduled for deletion", "Restore it in Secrets Manager."
        )
    elif current:
        yield Check("Secret", Level.OK, f"set, version {current[0]}")
    else:
        fix = "Register the URL with Votinova, then run `votinova-receiver secret set`."
        yield Check("Secret", Level.PROBLEM, "not set, so every delivery gets 503", fix)


def ledger(deployment: Deployment) -> Iterator[Check]:
    now = deployment.now()
    pending, held = deployment.ledger.backlog(State.PENDING), deployment.ledger.backlog(State.HELD)
    age = now - pending.oldest / 1000 if pending.oldest else 0
    finding = f"{pending.size:,}, the oldest for {duration(age)}" if pending.size else "none"
    if age >= STUCK_SECONDS:
        fix = "They are safe. The sweeper's log gives the error; see docs/runbook.md."
        yield Check("Pending", Level.PROBLEM, finding, fix)
    else:
        yield Check("Pending", Level.OK, finding)

    if held.size:
        fix = "Read them with `deliveries list --state held`, then release or discard them."
        yield Check("Held", Level.PROBLEM, f"{held.size:,}", fix)
    else:
        yield Check("Held", Level.OK, "none")

    last = operator.newest(deployment.ledger)
    ago = last and duration(now - last.entered_at / 1000)
    finding = f"{last.event_type or last.reason}, {ago} ago ({last.ref})" if last else "none yet"
    yield Check("Last delivery", Level.OK, finding)


def log_groups(deployment: Deployment) -> Iterator[Check]:
    """Nothing makes a deleted one again, and alarms read the metrics in three of them."""
    manifest, logs = deployment.manifest, deployment.aws.logs
    for name in manifest.log_groups or (manifest.receiver_log_group, manifest.event_log_group):
        try:
            logs.filter_log_events(logGroupName=name, startTime=millis(deployment.now()), limit=1)
        except logs.exceptions.ResourceNotFoundException:
            fix = "See 'Deleted by hand' in docs/runbook.md."
            yield Check("Log group", Level.PROBLEM, f"{name} is gone", fix)


def clears_its_alarm(beat: Check) -> bool:
    return beat.level is Level.OK or beat.finding == _ABOUT_TO_PASS


def heartbeat(deployment: Deployment) -> Check:
    def result(level: Level, finding: str, fix: str = "") -> Check:
        return Check("Heartbeat", level, finding, fix)

    manifest, now = deployment.manifest, deployment.now()
    if NOT_READY_ALARM not in manifest.alarms:
        return result(Level.NOTE, "this stack has none", "Deploy this version to get it.")
    lines = json_lines(
        deployment, manifest.receiver_log_group, "heartbeat", millis(now - LATE_SECONDS)
    )
    beats = [(at / 1000, line) for at, line in lines if line.get("message") == "heartbeat"]
    if not beats and now - deployment.deployed_at < LATE_SECONDS:
        return result(Level.NOTE, "none yet; the first comes a minute or two after a deploy")
    if not beats:
        fix = "Check that the schedule rule is enabled, and read the receiver's log."
        return result(Level.PROBLEM, f"none for {duration(LATE_SECONDS)}", fix)

    at, line = max(beats, key=lambda beat: beat[0])
    ago = f"{duration(now - at)} ago"
    if line["Ready"]:
        return result(Level.OK, f"ready, {ago}")
    if line["cause"] == "no_secret" and _secret_changed_at(deployment) > at - _BEAT_SECONDS:
        return result(Level.NOTE, _ABOUT_TO_PASS)
    cause, fix = _CAUSES.get(line["cause"], ("it failed unexpectedly", "Read the receiver's log."))
    error = f" ({line['error'].splitlines()[-1]})" if line.get("error") else ""
    return result(Level.PROBLEM, f"not ready, {ago}: {cause}{error}", fix)


def _secret_changed_at(deployment: Deployment) -> float:
    try:
        found = deployment.aws.secretsmanager.describe_secret(
            SecretId=deployment.manifest.secret_arn
        )
    except ClientError:  # the check of the secret says why
        return 0
    return found["LastChangedDate"].timestamp() if "LastChangedDate" in found else 0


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
    for at, line in json_lines(deployment, group, "Failed", since):
        name = line.get("delivery_id") or ""
        if "Failed" not in line or name in arrived or name.startswith(TEST_ID_PREFIX):
            continue
        if name and name not in missing and operator.under_id(deployment.ledger, name):
            arrived.add(name)
            continue
        refusal = RefusedId(name, at, line["reason"])
        latest = refusal if not latest or at >= latest.at else latest
        if name:
            missing[name] = refusal
        if len(missing) == MOST_REFUSED_IDS:
            break
    if not latest:
        return Check("Refused", Level.OK, "none that are still missing"), []

    finding = f"{count(len(missing), 'delivery', 'deliveries')} never arrived"
    fix = "Once the cause is fixed, resend the ids below from Votinova's panel."
    if len(missing) == MOST_REFUSED_IDS:  # the log wasn't read to its end, so don't say all is well
        check = Check(
            "Refused", Level.PROBLEM, f"the first {finding}; a later --since shows more", fix
        )
    elif any(
        "Delivered" in line for _, line in json_lines(deployment, group, "Delivered", latest.at + 1)
    ):
        check = Check("Refused", Level.NOTE, finding, fix if missing else "")
    else:
        finding += f", and none got a 200 since the last refusal ({latest.reason})"
        fix = f"See DeliveriesFailing in docs/runbook.md. {fix if missing else ''}".strip()
        check = Check("Refused", Level.PROBLEM, finding, fix)
    return check, list(missing.values())
