"""The receiver itself: its secret, heartbeat, ledger and logs, and what it refused."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.ledger.rows import State
from votinova_receiver.protocol.contract import TEST_ID_PREFIX
from votinova_receiver.settings import ROUTE_PATH, STUCK_SECONDS
from votinova_receiver.times import LAST_DATE, iso, millis
from votinova_shared.manifest import BROKEN, NOT_READY_ALARM, THROTTLED

from ..deployed import operator
from ..terminal import count, duration
from .check import RESTORE, Line, RefusedId, Survey, note, ok, problem

LATE_SECONDS = 300
MOST_REFUSED_IDS = 1000
_BEAT_SECONDS = 5  # a beat's line is written up to this long after it read the secret
_OTHER_PATHS = (
    "They are most likely a scanner's. But if the URL in Votinova's panel lacks the path "
    f"{ROUTE_PATH}, correct the URL, and resend what failed from the panel."
)
_CAUSES = {
    "no_secret": ("the secret holds no key", ""),
    "secret_unreadable": ("it can't read the secret", "Check its role, and the secret's key."),
    "ledger_unavailable": ("it can't write to the ledger", "Check its role, and any key."),
}


def secret(survey: Survey) -> Line:
    secrets, arn = survey.deployment.aws.secretsmanager, survey.deployment.manifest.secret_arn
    try:
        found = secrets.describe_secret(SecretId=arn)
    except ClientError as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
        fix = f"Make a new secret, and deploy with it as votinova:secretArn. {_set_it(survey)}"
        return problem("deleted, so every delivery gets 503", fix)
    if "LastChangedDate" in found:
        survey.secret_changed_at = found["LastChangedDate"].timestamp()
    if "DeletedDate" in found:
        return problem("scheduled for deletion", "Restore it in Secrets Manager.")
    for version, stages in found.get("VersionIdsToStages", {}).items():
        if "AWSCURRENT" in stages:
            return ok(f"set, version {version}")
    return problem("not set, so every delivery gets 503", _set_it(survey))


def _set_it(survey: Survey) -> str:
    command = survey.deployment.address.quoted("secret set")
    return f"Register the URL with Votinova, and store its key with {command}."


def heartbeat(survey: Survey) -> Line:
    deployment, now = survey.deployment, survey.deployment.now()
    if NOT_READY_ALARM not in deployment.manifest.alarms:
        return note("this stack has none", "Deploy this version to get it.")
    group = deployment.manifest.receiver_log_group
    lines = deployment.log_lines(group, "heartbeat", millis(now - LATE_SECONDS))
    beats = [(at / 1000, line) for at, line in lines if line.get("message") == "heartbeat"]
    if not beats and now - deployment.deployed_at < LATE_SECONDS:
        return note("none yet; the first comes a minute or two after a deploy")
    if not beats:
        fix = "Check that the schedule rule is enabled, and read the receiver's log."
        return problem(f"none for {duration(LATE_SECONDS)}", fix)

    at, line = max(beats, key=lambda beat: beat[0])
    is_outdated = line.get("cause") == "no_secret" and survey.secret_changed_at > at - _BEAT_SECONDS
    survey.is_recovering = bool(line["Ready"]) or is_outdated
    if line["Ready"]:
        return ok(f"ready, {duration(now - at)} ago")
    if is_outdated:
        return note("the secret is newer than the last beat; the next checks it within a minute")
    cause, fix = _CAUSES.get(line["cause"], ("it failed unexpectedly", "Read the receiver's log."))
    error = f" ({line['error'].splitlines()[-1]})" if line.get("error") else ""
    return problem(f"not ready, {duration(now - at)} ago: {cause}{error}", fix or _set_it(survey))


def ledger(survey: Survey) -> Iterator[Line]:
    ledger, now = survey.deployment.ledger, survey.deployment.now()
    pending, held = ledger.backlog(State.PENDING), ledger.backlog(State.HELD).size
    age = now - pending.oldest / 1000 if pending.oldest else 0
    finding = f"{pending.size:,}, the oldest for {duration(age)}" if pending.size else "none"
    fix = "They are safe. The sweeper's log gives the error; see docs/runbook.md."
    yield (problem(finding, fix) if age >= STUCK_SECONDS else ok(finding))._replace(name="Pending")

    command = survey.deployment.address.quoted("deliveries list --state held")
    fix = f"Read them with {command}, then release or discard them."
    yield (problem(f"{held:,}", fix) if held else ok("none"))._replace(name="Held")

    last = operator.newest(ledger)
    ago = last and duration(now - last.entered_at / 1000)
    finding = f"{last.event_type or last.reason}, {ago} ago ({last.ref})" if last else "none yet"
    yield ok(finding, name="Last delivery")


def log_groups(survey: Survey) -> Iterator[Line]:
    """The alarms get their metrics from these, and a deleted one isn't made again by itself."""
    manifest, logs = survey.deployment.manifest, survey.deployment.aws.logs
    now = millis(survey.deployment.now())
    for name in manifest.log_groups or (manifest.receiver_log_group, manifest.event_log_group):
        try:
            logs.filter_log_events(logGroupName=name, startTime=now, limit=1)
        except logs.exceptions.ResourceNotFoundException:
            yield problem(f"{name} is gone", RESTORE)


def gateway(survey: Survey) -> Iterator[Line]:
    """The requests that API Gateway failed itself. Its log doesn't have their deliveries' ids."""
    deployment = survey.deployment
    groups = [name for name in deployment.manifest.log_groups if name.endswith("/access")]
    if not groups:
        yield note("this stack doesn't name its access log", "Deploy this version.")
        return
    on_the_path: list[tuple[int, str]] = []
    elsewhere = 0
    for at, line in deployment.log_lines(
        groups[0], f"{{ ({THROTTLED}) || ({BROKEN}) }}", survey.since
    ):
        if not line["status"].startswith(("429", "5")):
            continue
        if _is_on_another_path(line):
            elsewhere += 1
        else:
            on_the_path.append((at, line["status"]))
    if on_the_path:
        yield _failed_requests(survey, on_the_path)
    if elsewhere:
        finding = f"it answered 429 or 5xx to {count(elsewhere, 'request')} on other paths"
        yield note(finding, _OTHER_PATHS)
    if not on_the_path and not elsewhere:
        yield ok("no 429 or 5xx of its own")


def _is_on_another_path(line: dict[str, Any]) -> bool:
    """A request whose path is unknown may have been a delivery, so it counts as one.

    Earlier versions didn't log the path, and API Gateway writes "-" for a value that it lacks.
    """
    path = line.get("path", "-")
    return path != "-" and not path.startswith(ROUTE_PATH)


def _failed_requests(survey: Survey, found: list[tuple[int, str]]) -> Line:
    """`found` has each request's time and status."""
    counts = Counter(status for _, status in found)
    first = min(at for at, _ in found)
    last = max(at for at, _ in found)
    answers = (f"{status} to {count(number, 'request')}" for status, number in counts.items())
    finding = f"it answered {' and '.join(answers)}, from {iso(first)[:19]}Z to {iso(last)[:19]}Z"
    fix = "Resend what failed then from Votinova's panel. See RequestsFailed in docs/runbook.md."
    if _has_delivered_since(survey, last):
        return note(finding, fix, f"The gateway failed {count(len(found), 'request')}.")
    return problem(f"{finding}, and none got a 200 since", f"The endpoint may be paused. {fix}")


def _has_delivered_since(survey: Survey, at: int) -> bool:
    """By when each request started, since those that were under way prove nothing."""
    group = survey.deployment.manifest.receiver_log_group
    lines = (line for _, line in survey.deployment.log_lines(group, "Delivered", at + 1))
    return any("Delivered" in line and -line.get("Failing", -LAST_DATE) >= at for line in lines)


def refusals(survey: Survey) -> Line:
    """Finds the ids that were refused and aren't in the ledger.

    A forger's request is refused too, so these are a problem only while no 200 has followed.
    """
    deployment, group = survey.deployment, survey.deployment.manifest.receiver_log_group
    missing: dict[str, RefusedId] = {}
    arrived: set[str] = set()
    latest = None
    for at, line in deployment.log_lines(group, "Failed", survey.since):
        name = line.get("delivery_id") or ""
        if "Failed" not in line or name in arrived or name.startswith(TEST_ID_PREFIX):
            continue
        if name and name not in missing and operator.under_id(deployment.ledger, name):
            arrived.add(name)
            continue
        refusal = RefusedId(name, line.get("Failing", at), line["reason"])
        latest = refusal if not latest or at >= latest.at else latest
        if name:
            missing[name] = refusal
        if len(missing) == MOST_REFUSED_IDS:
            break
    if not latest:
        return ok("none that are still missing")

    survey.never_arrived += missing.values()
    finding = f"{count(len(missing), 'delivery', 'deliveries')} never arrived"
    fix = "Once the cause is fixed, resend the ids below from Votinova's panel." if missing else ""
    if len(missing) == MOST_REFUSED_IDS:  # the log wasn't read to its end, so don't say all is well
        return problem(f"the first {finding}; a later --since shows more", fix)
    if _has_delivered_since(survey, latest.at):
        return note(finding, fix, f"{finding}." if missing else "")
    finding += f", and none got a 200 since the last refusal ({latest.reason})"
    return problem(finding, f"See DeliveriesFailing in docs/runbook.md. {fix}".strip())
