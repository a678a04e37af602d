"""A receiver's subscriptions: their rules, and whether they can deliver."""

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
_WORKING = ("AUTHORIZED", "ACTIVE")  # a connection to a private API is ACTIVE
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
    return sorted(subscriptions_among(rules, deployment.origin), key=lambda it: it.name)


def named(rules: Iterable[Rule], name: str) -> Rule:
    found = {each.name: each for each in rules}
    if name not in found:
        raise UserError(f"No subscription {name}. There is: {', '.join(sorted(found)) or 'none'}.")
    return found[name]


def require(deployment: Deployment, rules: Iterable[Rule], name: str) -> Rule:
    """An event vanishes without an error if its rule is missing, disabled or has no target."""
    found = named(rules, name)
    if not found.enabled:
        raise UserError(f"The rule of {name}, {found.rule}, is disabled. Enable it first.")
    if not deployment.targets(found.rule):
        raise UserError(f"The rule of {name}, {found.rule}, has no target. Restore it first.")
    if fault := connection_fault(deployment, found):
        raise UserError(f"Can't send to {name}: {fault[0]}. {fault[1]}")
    return found


def connection_fault(deployment: Deployment, rule: Rule) -> tuple[str, str] | None:
    """Why EventBridge can't call an HTTPS target, and the fix."""
    events, arns = deployment.aws.events, [each["Arn"] for each in deployment.targets(rule.rule)]
    for name in (arn.split("/")[1] for arn in arns if ":api-destination/" in arn):
        try:
            name = events.describe_api_destination(Name=name)["ConnectionArn"].split("/")[1]
        except ClientError as error:
            if error_code(error) == "ResourceNotFoundException":
                return f"its API destination {name} is gone", "Restore it."
            # The grants leave this call out, since a destination's URL can be a credential.
            if error_code(error) != "AccessDeniedException" or not rule.connection:
                raise
            name = rule.connection.partition("/")[0]
        connections = events.list_connections(NamePrefix=name)["Connections"]
        if not (connection := next((it for it in connections if it["Name"] == name), None)):
            return f"its connection {name} is gone", "Restore it."
        if (state := connection["ConnectionState"]) not in _WORKING:
            why = connection.get("StateReason") or "AWS gives no reason"
            fix = (
                "Wait for that to end."
                if state in _CHANGING
                else _how_to_authorise(deployment, connection)
            )
            return f"its connection is {state} ({why}), so nothing is delivered", fix
    return None


def _how_to_authorise(deployment: Deployment, connection: "ConnectionTypeDef") -> str:
    kind = connection["AuthorizationType"]
    return (
        "A deploy that changes nothing doesn't undo that. Fix the cause, "
        f"save the credential in auth.json as {json.dumps(_CREDENTIALS[kind])}, "
        f"and run `aws events update-connection --region {deployment.region} --name "
        f"{connection['Name']} --authorization-type {kind} --auth-parameters file://auth.json`."
    )


def look_up_queue(deployment: Deployment, arn: str) -> LetterQueue | NoQueue:
    *_, account, name = arn.split(":")
    sqs = deployment.aws.sqs
    try:
        url = sqs.get_queue_url(QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
        found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    except ClientError as error:
        if error_code(error) in _DENIED:
            return NoQueue.UNREADABLE
        if error_code(error) not in _NO_SUCH_QUEUE:
            raise
        # SQS answers a denied GetQueueUrl as if the queue didn't exist. Only the message differs.
        return NoQueue.UNREADABLE if "do not have access" in str(error) else NoQueue.GONE
    visible = int(found["ApproximateNumberOfMessages"])
    hidden = int(found["ApproximateNumberOfMessagesNotVisible"])
    return LetterQueue(url, visible + hidden, millis(float(found["CreatedTimestamp"])))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    left = iter(items)
    while batch := list(islice(left, size)):
        yield batch
