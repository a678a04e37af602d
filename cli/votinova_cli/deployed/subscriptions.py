"""Finds a receiver's subscriptions, and checks that their rules can deliver events."""

import json
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.bus.rules import Rule, all_rules, subscriptions_among
from votinova_receiver.times import millis

from ..errors import UserError
from .deployment import Deployment

if TYPE_CHECKING:
    from types_boto3_events.type_defs import ConnectionTypeDef

T = TypeVar("T")
_WORKING = ("AUTHORIZED", "ACTIVE")  # the states of a healthy EventBridge connection
_CHANGING = ("CREATING", "UPDATING", "AUTHORIZING")
_NO_SUCH_QUEUE = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
_DENIED = ("AccessDenied", "AccessDeniedException")
_CREDENTIALS = {
    "API_KEY": {"ApiKeyAuthParameters": {"ApiKeyName": "HEADER", "ApiKeyValue": "VALUE"}},
    "BASIC": {"BasicAuthParameters": {"Username": "USER", "Password": "PASSWORD"}},
    "OAUTH_CLIENT_CREDENTIALS": {
        "OAuthParameters": {
            "AuthorizationEndpoint": "URL",
            "HttpMethod": "POST",
            "ClientParameters": {"ClientID": "ID", "ClientSecret": "SECRET"},
        }
    },
}


class LetterQueue(NamedTuple):
    url: str
    size: int
    made_at: int


class NoQueue(Enum):
    GONE = auto()
    UNREADABLE = auto()


def find(deployment: Deployment) -> list[Rule]:
    rules = all_rules(deployment.aws.events, deployment.manifest.bus)
    return sorted(subscriptions_among(rules, deployment.origin), key=lambda rule: rule.name)


def named(rules: Iterable[Rule], name: str) -> Rule:
    by_name = {rule.name: rule for rule in rules}
    if name not in by_name:
        raise UserError(
            f"No subscription {name}. Give the name of an existing subscription. "
            f"There is: {', '.join(sorted(by_name)) or 'none'}."
        )
    return by_name[name]


def require(deployment: Deployment, rules: Iterable[Rule], name: str) -> Rule:
    """Return the named subscription's rule, or raise `UserError` if the rule can't deliver.

    Call this before sending. EventBridge drops an event without an error if the event's rule is
    missing, is disabled or has no target.
    """
    rule = named(rules, name)
    if not rule.enabled:
        raise UserError(f"The rule of {name}, {rule.rule}, is disabled. Enable the rule first.")
    if not deployment.targets(rule.rule):
        raise UserError(
            f"The rule of {name}, {rule.rule}, has no target. Restore the target first."
        )
    if fault := connection_fault(deployment, rule):
        cause, fix = fault
        raise UserError(f"Can't send to {name}: {cause}. {fix}")
    return rule


def connection_fault(deployment: Deployment, rule: Rule) -> tuple[str, str] | None:
    """Return why EventBridge can't call the rule's HTTPS target, and the fix, or else None."""
    events = deployment.aws.events
    arns = [target["Arn"] for target in deployment.targets(rule.rule)]
    destination_names = [arn.split("/")[1] for arn in arns if ":api-destination/" in arn]
    for destination_name in destination_names:
        try:
            destination = events.describe_api_destination(Name=destination_name)
            connection_name = destination["ConnectionArn"].split("/")[1]
        except ClientError as error:
            if error_code(error) == "ResourceNotFoundException":
                return f"its API destination {destination_name} is gone", "Restore it."
            # Many roles are denied DescribeApiDestination, because the URL can contain a secret. If
            # the call is denied, take the connection's name from `rule`.
            if error_code(error) != "AccessDeniedException" or not rule.connection:
                raise
            connection_name = rule.connection.partition("/")[0]
        if fault := _fault_of_connection(deployment, connection_name):
            return fault
    return None


def _fault_of_connection(deployment: Deployment, name: str) -> tuple[str, str] | None:
    candidates = deployment.aws.events.list_connections(NamePrefix=name)["Connections"]
    connection = next((candidate for candidate in candidates if candidate["Name"] == name), None)
    if not connection:
        return f"its connection {name} is gone", "Restore it."
    state = connection["ConnectionState"]
    if state in _WORKING:
        return None
    why = connection.get("StateReason") or "AWS gives no reason"
    if state in _CHANGING:
        fix = "Wait until the connection has finished changing."
    else:
        fix = _how_to_authorise(deployment, connection)
    return f"its connection is {state} ({why}), so nothing is delivered", fix


def _how_to_authorise(deployment: Deployment, connection: "ConnectionTypeDef") -> str:
    kind = connection["AuthorizationType"]
    return (
        "Deploying again without a change doesn't re-authorise the connection. Fix the "
        f"cause, save the credential in auth.json as {json.dumps(_CREDENTIALS[kind])}, "
        f"and run `aws events update-connection --region {deployment.region} --name "
        f"{connection['Name']} --authorization-type {kind} --auth-parameters file://auth.json`."
    )


def look_up_queue(deployment: Deployment, arn: str) -> LetterQueue | NoQueue:
    *_, account, name = arn.split(":")
    sqs = deployment.aws.sqs
    try:
        url = sqs.get_queue_url(QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
        attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    except ClientError as error:
        if error_code(error) in _DENIED:
            return NoQueue.UNREADABLE
        if error_code(error) not in _NO_SUCH_QUEUE:
            raise
        # SQS answers a denied GetQueueUrl as if the queue didn't exist. Only the message differs.
        return NoQueue.UNREADABLE if "do not have access" in str(error) else NoQueue.GONE
    visible = int(attributes["ApproximateNumberOfMessages"])
    hidden = int(attributes["ApproximateNumberOfMessagesNotVisible"])
    return LetterQueue(url, visible + hidden, millis(float(attributes["CreatedTimestamp"])))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
