"""Where a subscription's failures go: those of its rule's targets, and those of a function."""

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

RESTORE_THE_QUEUE = "Restore it, or failures are dropped."
ALLOW_READING = (
    "Most likely, your role may not read the queue. Check --profile; the role needs the "
    "receiver's grant_read (docs/permissions.md). If it has that, check that the queue still "
    "exists, because SQS gives the same answer in both cases."
)


class QueueIsGone(UserError):
    """A subscription's dead-letter queue has been deleted."""


class QueueIsUnreadable(UserError):
    """The caller may not read a dead-letter queue that the receiver's grants cover."""


class _Destination(NamedTuple):
    target: str
    whose: str  # such as "the function worker"
    arn: str | None  # "" if the failures are dropped, and None if that is unknown
    is_granted: bool = False  # the grants cover only the queues that `subscribe` made


@dataclass
class Failures:
    queues: list[LetterQueue] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # the targets whose failures go nowhere
    unread: list[str] = field(default_factory=list)  # the targets whose failures we may not read

    @property
    def letters(self) -> int:
        return sum(each.size for each in self.queues)


def of(deployment: Deployment, rule: Rule) -> Failures:
    """Raises `QueueIsGone` or `QueueIsUnreadable`, so that neither passes for an empty queue."""
    found = Failures()
    seen = set[str]()
    for _, whose, arn, is_granted in _destinations(deployment, rule):
        if arn == "":
            found.dropped.append(whose)
        elif arn is None or ":sqs:" not in arn:
            found.unread.append(whose)
        elif arn not in seen:
            seen.add(arn)
            queue = look_up_queue(deployment, arn)
            subject = f"The dead-letter queue of {rule.name}"
            if isinstance(queue, LetterQueue):
                found.queues.append(queue)
            elif queue is NoQueue.GONE:
                raise QueueIsGone(f"{subject} is gone. {RESTORE_THE_QUEUE}")
            elif is_granted:
                raise QueueIsUnreadable(f"{subject} can't be read. {ALLOW_READING}")
            else:
                found.unread.append(whose)
    return found


def how_to_handle_letters(deployment: Deployment, name: str) -> list[str]:
    """The advice for a subscription that has dead letters, one sentence for each command."""
    address = deployment.address
    listing = address.command("redrive", name, "--dry-run")
    redrive = address.command("redrive", ids=[name])
    dismissal = address.command("deliveries", "dismiss", "--to", name, "ID")
    return [
        f"To see each dead letter's id, type, time and error, run `{listing}`.",
        f"To send them again once the cause is fixed, run `{redrive}`.",
        f"To drop one instead, run `{dismissal}`.",
    ]


def rule_made_at(deployment: Deployment, rule: Rule) -> int:
    """A time before which the rule sent nothing, or 0 if none is known.

    EventBridge doesn't say when a rule was made. But it can't be older than its dead-letter queue.
    """
    with suppress(ClientError):
        targets = deployment.targets(rule.rule)
        arns = (target.get("DeadLetterConfig", {}).get("Arn") for target in targets)
        return min((_queue_made_at(deployment, arn) if arn else 0 for arn in arns), default=0)
    return 0


def sharing(deployment: Deployment, rule: Rule, rules: Iterable[Rule]) -> list[Rule]:
    """The subscriptions that have other targets than this one, but the same queue for failures."""
    own = _destinations(deployment, rule)
    queues, targets = {each.arn for each in own if each.arn}, {each.target for each in own}
    found = []
    for other in rules:
        destinations = own if other == rule else _destinations(deployment, other)
        shares_a_queue = any(destination.arn in queues for destination in destinations)
        if shares_a_queue and {destination.target for destination in destinations} != targets:
            found.append(other)
    return found


def _destinations(deployment: Deployment, rule: Rule) -> list[_Destination]:
    destinations = []
    for target in deployment.targets(rule.rule):
        arn, queue = target["Arn"], target.get("DeadLetterConfig", {}).get("Arn", "")
        destinations.append(
            _Destination(arn, f"the target {arn.split(':', 6)[-1]}", queue, rule.from_cdk)
        )
        if ":lambda:" in arn:  # to EventBridge, an event is delivered once Lambda has queued it
            whose = f"the function {arn.split(':')[6]}"
            destinations.append(_Destination(arn, whose, _on_failure(deployment, arn)))
    return destinations


def _on_failure(deployment: Deployment, function: str) -> str | None:
    client, origin = deployment.aws.functions, deployment.origin
    if f":{origin.region}:{origin.account}:" not in function:
        return None
    try:
        config = client.get_function_event_invoke_config(FunctionName=function)
        if arn := config.get("DestinationConfig", {}).get("OnFailure", {}).get("Destination"):
            return arn
    except ClientError as error:
        if error_code(error) != "ResourceNotFoundException":
            raise
    # A function can also have Lambda's older dead-letter setting. The grants don't allow the call
    # that reads it, because that call shows the function's variables too.
    try:
        found = client.get_function_configuration(FunctionName=function)
    except ClientError as error:
        if error_code(error) != "AccessDeniedException":
            raise
        return None
    return found.get("DeadLetterConfig", {}).get("TargetArn", "")


def _queue_made_at(deployment: Deployment, arn: str) -> int:
    queue = look_up_queue(deployment, arn)
    return queue.made_at if isinstance(queue, LetterQueue) else 0
