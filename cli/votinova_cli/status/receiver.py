"""Checks the receiver itself: its secret, heartbeat, ledger, log groups and failed requests."""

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
# The longest time between a heartbeat's read of the secret and its log line. If the user stores the
# secret in that time, the line still says "no_secret", and `status` must not believe it.
_BEAT_SECONDS = 5
_OTHER_PATHS = (
    "These requests most likely came from a scanner. But if the URL in Votinova's panel lacks the "
    f"path {ROUTE_PATH}, correct the URL, and resend the failed deliveries from the panel."
)
# Maps the cause of a failed heartbeat to the finding and the fix that `status` prints.
_CAUSES = {
    "no_secret": ("the secret holds no key", ""),
    "secret_unreadable": (
        "the receiver can't read the secret",
        "Check the receiver's IAM role, and the secret's KMS key.",
    ),
    "ledger_unavailable": (
        "the receiver can't write to the ledger",
        "Check the receiver's IAM role, and the table's KMS key if it has one.",
    ),
}
_UNKNOWN_CAUSE = ("the heartbeat failed unexpectedly", "Read the receiver's log.")


def secret(survey: Survey) -> Line:
    """Check that the signing secret exists and has a value, without reading the value."""
    secrets = survey.deployment.aws.secretsmanager
    arn = survey.deployment.manifest.secret_arn
    try:
        description = secrets.describe_secret(SecretId=arn)
    except ClientError as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
        fix = (
            "Create a new secret, put its ARN in the CDK context value votinova:secretArn (in "
            "cdk.json), and deploy. "
            f"{_how_to_set_the_secret(survey)}"
        )
        return problem("deleted, so every delivery gets 503", fix)
    if "LastChangedDate" in description:
        survey.secret_changed_at = description["LastChangedDate"].timestamp()
    if "DeletedDate" in description:
        return problem("scheduled for deletion", "Restore it in Secrets Manager.")
    for version, stages in description.get("VersionIdsToStages", {}).items():
        if "AWSCURRENT" in stages:
            return ok(f"set, version {version}")
    return problem("not set, so every delivery gets 503", _how_to_set_the_secret(survey))


def _how_to_set_the_secret(survey: Survey) -> str:
    command = survey.deployment.address.quoted("secret set")
    return f"Register the URL with Votinova, and then run {command} to store the signing key."


def heartbeat(survey: Survey) -> Line:
    """Report the receiver's latest heartbeat, a scheduled test of its secret and its ledger."""
    deployment = survey.deployment
    now = deployment.now()
    if NOT_READY_ALARM not in deployment.manifest.alarms:
        return note(
            "this stack has no heartbeat",
            "An older release, which had no heartbeat, deployed this stack. Deploy it again, "
            "with the release that you have installed.",
        )
    group = deployment.manifest.receiver_log_group
    lines = deployment.log_lines(group, "heartbeat", millis(now - LATE_SECONDS))
    beats = [(at / 1000, line) for at, line in lines if line.get("message") == "heartbeat"]
    if not beats and now - deployment.deployed_at < LATE_SECONDS:
        return note("none yet; the first comes a minute or two after a deploy")
    if not beats:
        fix = "Check that the heartbeat's schedule rule is enabled, and read the receiver's log."
        return problem(f"none for {duration(LATE_SECONDS)}", fix)

    at, line = max(beats, key=lambda beat: beat[0])
    return _describe_heartbeat(survey, line, at, now)


def _describe_heartbeat(survey: Survey, line: dict[str, Any], at: float, now: float) -> Line:
    """Turn a heartbeat's log line, written at the time `at`, into a line of the report."""
    is_outdated = line.get("cause") == "no_secret" and survey.secret_changed_at > at - _BEAT_SECONDS
    survey.is_recovering = bool(line["Ready"]) or is_outdated
    if line["Ready"]:
        return ok(f"ready, {duration(now - at)} ago")
    if is_outdated:
        return note(
            "the last heartbeat found no secret, but the secret has changed since; the next "
            "heartbeat is due within a minute"
        )
    cause, fix = _CAUSES.get(line["cause"], _UNKNOWN_CAUSE)
    error = f" ({line['error'].splitlines()[-1]})" if line.get("error") else ""
    return problem(
        f"not ready, {duration(now - at)} ago: {cause}{error}",
        fix or _how_to_set_the_secret(survey),
    )


def ledger(survey: Survey) -> Iterator[Line]:
    """Report the latest delivery, and the deliveries that are stored but not published.

    A pending delivery will be published automatically. A held delivery waits until an operator
    releases or discards it.
    """
    now = survey.deployment.now()
    pending = survey.deployment.ledger.backlog(State.PENDING)
    held = survey.deployment.ledger.backlog(State.HELD)

    age = now - pending.oldest / 1000 if pending.oldest else 0
    finding = f"{pending.size:,}, the oldest for {duration(age)}" if pending.size else "none"
    if age >= STUCK_SECONDS:
        fix = (
            "These deliveries are stored safely, but aren't on the bus yet. The sweeper function "
            "keeps trying to publish them, and its log gives the error. See docs/runbook.md."
        )
        yield problem(finding, fix, name="Pending")
    else:
        yield ok(finding, name="Pending")

    if held.size:
        command = survey.deployment.address.quoted("deliveries list --state held")
        fix = (
            "The receiver stored these deliveries, but won't publish them until you decide. "
            f"List them with {command}, then release or discard each one."
        )
        yield problem(f"{held.size:,}", fix, name="Held")
    else:
        yield ok("none", name="Held")

    last = operator.newest(survey.deployment.ledger)
    if last:
        ago = duration(now - last.entered_at / 1000)
        yield ok(f"{last.event_type or last.reason}, {ago} ago ({last.ref})", name="Last delivery")
    else:
        yield ok("none yet", name="Last delivery")


def log_groups(survey: Survey) -> Iterator[Line]:
    """Report each log group that was deleted.

    The alarms get their metrics from these log groups, and nothing recreates a deleted group.
    """
    manifest = survey.deployment.manifest
    logs = survey.deployment.aws.logs
    now = millis(survey.deployment.now())
    for name in manifest.log_groups or (manifest.receiver_log_group, manifest.event_log_group):
        try:
            logs.filter_log_events(logGroupName=name, startTime=now, limit=1)
        except logs.exceptions.ResourceNotFoundException:
            yield problem(f"{name} is gone", RESTORE)


def gateway(survey: Survey) -> Iterator[Line]:
    """Report the requests that API Gateway itself answered with 429 or 5xx.

    The access log has no delivery ids, so the report can give only counts and times.
    """
    deployment = survey.deployment
    groups = [name for name in deployment.manifest.log_groups if name.endswith("/access")]
    if not groups:
        yield note(
            "this stack is too old to say where its access log is",
            "Deploy this version of votinova-receiver.",
        )
        return
    on_the_path: list[tuple[int, str]] = []
    elsewhere = 0
    pattern = f"{{ ({THROTTLED}) || ({BROKEN}) }}"
    for at, line in deployment.log_lines(groups[0], pattern, survey.since):
        if not line["status"].startswith(("429", "5")):
            continue
        if _is_on_another_path(line):
            elsewhere += 1
        else:
            on_the_path.append((at, line["status"]))
    if on_the_path:
        yield _failed_requests(survey, on_the_path)
    if elsewhere:
        finding = (
            f"API Gateway answered 429 or 5xx to {count(elsewhere, 'request')} on other paths "
            "than the webhook's"
        )
        yield note(finding, _OTHER_PATHS)
    if not on_the_path and not elsewhere:
        yield ok("no request got a 429 or 5xx from API Gateway")


def _is_on_another_path(line: dict[str, Any]) -> bool:
    """Whether the access log shows a path other than the webhook's.

    Some log lines have no path. Those requests are assumed to be deliveries.
    """
    path = line.get("path", "-")
    return path != "-" and not path.startswith(ROUTE_PATH)


def _failed_requests(survey: Survey, requests: list[tuple[int, str]]) -> Line:
    """Summarise API Gateway's error answers. Each item of `requests` is (time, status)."""
    counts = Counter(status for _, status in requests)
    first = min(at for at, _ in requests)
    last = max(at for at, _ in requests)
    answers = (f"{status} to {count(number, 'request')}" for status, number in counts.items())
    finding = f"it answered {' and '.join(answers)}, from {iso(first)[:19]}Z to {iso(last)[:19]}Z"
    fix = (
        "In Votinova's panel, resend the deliveries that failed in that period. "
        "See RequestsFailed in docs/runbook.md."
    )
    if _has_delivered_since(survey, last):
        return note(finding, fix, f"The gateway failed {count(len(requests), 'request')}.")
    return problem(
        f"{finding}, and none got a 200 since", f"Votinova may have paused the endpoint. {fix}"
    )


def _has_delivered_since(survey: Survey, at: int) -> bool:
    """Whether a request that began after the time `at` was answered with 200."""
    group = survey.deployment.manifest.receiver_log_group
    lines = (line for _, line in survey.deployment.log_lines(group, "Delivered", at + 1))
    # For a successful request, the field "Failing" holds the negated start time. See
    # functions/telemetry.py.
    return any("Delivered" in line and -line.get("Failing", -LAST_DATE) >= at for line in lines)


def refusals(survey: Survey) -> Line:
    """Report the deliveries that the receiver refused, and hasn't stored since.

    A real delivery can be refused, say because our secret is wrong, and be stored on a later retry.
    A healthy receiver refuses forged requests, so a refusal alone isn't a problem. It becomes a
    problem if no later request has succeeded.
    """
    missing: dict[str, RefusedId] = {}
    latest = None
    for refusal in _refusals_not_in_the_ledger(survey):
        if not latest or refusal.at >= latest.at:
            latest = refusal
        if refusal.id:
            missing[refusal.id] = refusal
        if len(missing) == MOST_REFUSED_IDS:
            break
    if not latest:
        return ok("none that are still missing")

    survey.never_arrived += missing.values()
    finding = f"{count(len(missing), 'delivery', 'deliveries')} never arrived"
    fix = "Once the cause is fixed, resend the ids below from Votinova's panel." if missing else ""
    if len(missing) == MOST_REFUSED_IDS:  # the loop stopped early, so later refusals are unknown
        return problem(
            f"at least {finding}; only the oldest are listed. For newer ones, pass a later --since",
            fix,
        )
    if _has_delivered_since(survey, latest.at):
        return note(finding, fix, f"{finding}." if missing else "")
    finding += f"; the receiver has accepted nothing since its last refusal ({latest.reason})"
    return problem(finding, f"See DeliveriesFailing in docs/runbook.md. {fix}".strip())


def _refusals_not_in_the_ledger(survey: Survey) -> Iterator[RefusedId]:
    """Yield the logged refusals. Skip test deliveries, and deliveries that were stored later."""
    deployment = survey.deployment
    group = deployment.manifest.receiver_log_group
    is_in_ledger: dict[str, bool] = {}
    for at, line in deployment.log_lines(group, "Failed", survey.since):
        id = line.get("delivery_id") or ""
        if "Failed" not in line or id.startswith(TEST_ID_PREFIX):
            continue
        if id and id not in is_in_ledger:
            is_in_ledger[id] = bool(operator.under_id(deployment.ledger, id))
        if not is_in_ledger.get(id):
            yield RefusedId(id, line.get("Failing", at), line["reason"])
