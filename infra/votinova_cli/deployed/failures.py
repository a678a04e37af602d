"""Where a subscription's failures go: those of its rule's targets, and those of a function."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.times import millis
from votinova_receiver.tracking.rules import Rule

from .deployment import Deployment

QUEUE_IS_GONE = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")


class LetterQueue(NamedTuple):
    url: str
    size: int
    made_at: int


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
    found, seen = Failures(), set[str]()
    for _, whose, arn, is_granted in _destinations(deployment, rule):
        if arn == "":
            found.dropped.append(whose)
        elif arn is None or ":sqs:" not in arn:
            found.unread.append(whose)
        elif arn not in seen:
            seen.add(arn)
            try:
                found.queues.append(_queue(deployment, arn))
            except ClientError as error:
                if is_granted or error_code(error) in QUEUE_IS_GONE:
                    raise
                found.unread.append(whose)
    return found


def rule_made_at(deployment: Deployment, rule: Rule) -> int:
    """A time before which the rule sent nothing, or 0 if none is known.

    EventBridge doesn't say when a rule was made. But it can't be older than its dead-letter queue.
    """
    with suppress(ClientError):
        arns = (it.get("DeadLetterConfig", {}).get("Arn") for it in deployment.targets(rule.rule))
        return min((_queue(deployment, arn).made_at if arn else 0 for arn in arns), default=0)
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


def _queue(deployment: Deployment, arn: str) -> LetterQueue:
    *_, account, name = arn.split(":")
    sqs = deployment.aws.sqs
    url = sqs.get_queue_url(QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
    found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    counts = found["ApproximateNumberOfMessages"], found["ApproximateNumberOfMessagesNotVisible"]
    return LetterQueue(url, sum(map(int, counts)), millis(float(found["CreatedTimestamp"])))
