"""Finds where a subscription's failed events go.

If EventBridge can't deliver an event, it sends the event to the target's dead-letter queue. If a
Lambda function receives the event and then fails, Lambda sends the event to the function's
on-failure destination.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.bus.rules import Rule

from ..errors import UserError
from .deployment import Deployment
from .subscriptions import LetterQueue as LetterQueue
from .subscriptions import NoQueue, look_up_queue

RESTORE_THE_QUEUE = "Restore the queue. Until then, failed events are dropped."
ALLOW_READING = (
    "Your role probably lacks permission to read the queue. Check --profile, and give the role "
    "access with the CDK construct's grant_read (docs/permissions.md). If the role already has "
    "access, check that the queue still exists."
)


class QueueIsGone(UserError):
    """A subscription's dead-letter queue has been deleted."""


class QueueIsUnreadable(UserError):
    """The caller can't read a dead-letter queue that the CDK construct created."""


class _Destination(NamedTuple):
    """The place to which one target's failed events go."""

    target: str
    whose: str  # a label for the target, such as "the function worker"
    arn: str | None  # "" if failed events are dropped; None if the destination is unknown
    is_granted: bool = False  # whether the CDK construct's read permissions cover the queue


@dataclass
class Failures:
    """Where one subscription's failed events go."""

    queues: list[LetterQueue] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # the targets whose failures go nowhere
    # The targets whose failures go somewhere that this command can't read: an unknown destination,
    # a destination other than SQS, or a queue that the user has no access to.
    unread: list[str] = field(default_factory=list)

    @property
    def letters(self) -> int:
        return sum(queue.size for queue in self.queues)


def of(deployment: Deployment, rule: Rule) -> Failures:
    """Find where a subscription's failed events go, and how many are in each queue.

    Raises `QueueIsGone` or `QueueIsUnreadable`, so that a missing or unreadable queue is never
    mistaken for an empty queue.
    """
    failures = Failures()
    seen = set[str]()
    for _target, whose, arn, is_granted in _destinations(deployment, rule):
        if arn == "":
            failures.dropped.append(whose)
        elif arn is None or ":sqs:" not in arn:
            failures.unread.append(whose)
        elif arn not in seen:
            seen.add(arn)
            queue = look_up_queue(deployment, arn)
            subject = f"The dead-letter queue of {rule.name}"
            if isinstance(queue, LetterQueue):
                failures.queues.append(queue)
            elif queue is NoQueue.GONE:
                raise QueueIsGone(f"{subject} is gone. {RESTORE_THE_QUEUE}")
            elif is_granted:
                raise QueueIsUnreadable(f"{subject} can't be read. {ALLOW_READING}")
            else:
                failures.unread.append(whose)
    return failures


def how_to_handle_letters(deployment: Deployment, name: str) -> list[str]:
    """Return advice on a subscription's dead letters, with one sentence for each command."""
    address = deployment.address
    listing = address.command("redrive", name, "--dry-run")
    redrive = address.command("redrive", ids=[name])
    dismissal = address.command("deliveries", "dismiss", "--to", name, "ID")
    return [
        f"To see each dead letter's id, type, time and error, run `{listing}`.",
        f"To send the dead letters again once the cause is fixed, run `{redrive}`.",
        f"To drop a dead letter instead, run `{dismissal}`.",
    ]


def rule_made_at(deployment: Deployment, rule: Rule) -> int:
    """Estimate when the rule was created, in epoch milliseconds. Return 0 if that is unknown.

    EventBridge doesn't report a rule's creation time. So use the creation time of the rule's
    dead-letter queue, which is created before the rule.
    """
    with suppress(ClientError):
        targets = deployment.targets(rule.rule)
        arns = (target.get("DeadLetterConfig", {}).get("Arn") for target in targets)
        creation_times = [_queue_made_at(deployment, arn) if arn else 0 for arn in arns]
        return min(creation_times, default=0)
    return 0


def sharing(deployment: Deployment, rule: Rule, rules: Iterable[Rule]) -> list[Rule]:
    """Return the subscriptions that use `rule`'s dead-letter queue but have different targets."""
    own = _destinations(deployment, rule)
    queues = {destination.arn for destination in own if destination.arn}
    targets = {destination.target for destination in own}
    sharers = []
    for other in rules:
        destinations = own if other == rule else _destinations(deployment, other)
        shares_a_queue = any(destination.arn in queues for destination in destinations)
        if shares_a_queue and {destination.target for destination in destinations} != targets:
            sharers.append(other)
    return sharers


def _destinations(deployment: Deployment, rule: Rule) -> list[_Destination]:
    destinations = []
    for target in deployment.targets(rule.rule):
        arn = target["Arn"]
        queue = target.get("DeadLetterConfig", {}).get("Arn", "")
        destinations.append(
            _Destination(arn, f"the target {arn.split(':', 6)[-1]}", queue, rule.from_cdk)
        )
        # EventBridge counts an event as delivered once Lambda has queued it. If the function then
        # fails, the event goes to the function's on-failure destination, so add that too.
        if ":lambda:" in arn:
            whose = f"the function {arn.split(':')[6]}"
            destinations.append(_Destination(arn, whose, _on_failure(deployment, arn)))
    return destinations


def _on_failure(deployment: Deployment, function: str) -> str | None:
    """Return the ARN to which Lambda sends the events that a function fails on.

    Return "" if Lambda drops those events, and None if the setting can't be read.
    """
    client = deployment.aws.functions
    origin = deployment.origin
    if f":{origin.region}:{origin.account}:" not in function:
        return None
    try:
        config = client.get_function_event_invoke_config(FunctionName=function)
        if arn := config.get("DestinationConfig", {}).get("OnFailure", {}).get("Destination"):
            return arn
    except ClientError as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
    # The function has no on-failure destination, so look for its dead-letter queue.
    try:
        settings = client.get_function_configuration(FunctionName=function)
    except ClientError as error:
        # Many roles may not make this call, because it also reveals the function's environment
        # variables. In that case the destination is unknown.
        if error_code(error) != "AccessDeniedException":
            raise
        return None
    return settings.get("DeadLetterConfig", {}).get("TargetArn", "")


def _queue_made_at(deployment: Deployment, arn: str) -> int:
    queue = look_up_queue(deployment, arn)
    return queue.made_at if isinstance(queue, LetterQueue) else 0
