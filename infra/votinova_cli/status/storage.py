"""The secret, the ledger and the log groups."""

from collections.abc import Iterator

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.ledger import search
from votinova_receiver.ledger.rows import State
from votinova_receiver.settings import STUCK_SECONDS
from votinova_receiver.times import millis

from ..deployed.deployment import Deployment
from ..terminal import duration
from .check import Check, Level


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

    last = search.newest(deployment.ledger)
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
