"""The receiver's latest check of itself, from its log: a broken ledger couldn't hold it."""

from botocore.exceptions import ClientError

from votinova_receiver.names import NOT_READY_ALARM
from votinova_receiver.times import millis

from ..deployed.deployment import Deployment
from ..deployed.logs import json_lines
from ..terminal import duration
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
