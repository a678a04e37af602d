"""A receiver's subscriptions: their rules, whether they can deliver, and their consumers."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking.outcomes import Finding, findings
from votinova_receiver.tracking.subscriptions import (
    Consumer,
    Rule,
    all_rules,
    find_consumers,
    subscriptions_among,
)

from ..errors import UserError
from .deployment import Deployment

if TYPE_CHECKING:
    from types_boto3_events.type_defs import ConnectionTypeDef, TargetOutputTypeDef

_WORKING = ("AUTHORIZED", "ACTIVE")  # the second is a private API's
_CHANGING = ("CREATING", "UPDATING", "AUTHORIZING")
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


def targets(deployment: Deployment, rule: str) -> "list[TargetOutputTypeDef]":
    # A rule has five at most, so there is one page.
    bus = deployment.manifest.bus
    return deployment.aws.events.list_targets_by_rule(Rule=rule, EventBusName=bus)["Targets"]


def find(deployment: Deployment) -> list[Rule]:
    rules = all_rules(deployment.aws.events, deployment.manifest.bus)
    return sorted(subscriptions_among(rules, deployment.origin), key=lambda it: it.name)


def named(deployment: Deployment, name: str) -> Rule:
    found = {each.name: each for each in find(deployment)}
    if name not in found:
        raise UserError(f"No subscription {name}. There is: {', '.join(sorted(found)) or 'none'}.")
    return found[name]


def require(deployment: Deployment, name: str) -> Rule:
    """An event vanishes without an error if its rule is missing, disabled or has no target."""
    found = named(deployment, name)
    if not found.enabled:
        raise UserError(f"The rule of {name}, {found.rule}, is disabled. Enable it first.")
    if not (its_targets := targets(deployment, found.rule)):
        raise UserError(f"The rule of {name}, {found.rule}, has no target. Restore it first.")
    if fault := connection_fault(deployment, found, its_targets):
        raise UserError(f"Can't send to {name}: {fault.finding}. {fault.fix}")
    return found


class Fault(NamedTuple):
    finding: str
    fix: str


def connection_fault(
    deployment: Deployment, rule: Rule, its_targets: "list[TargetOutputTypeDef]"
) -> Fault | None:
    events = deployment.aws.events
    for arn in (each["Arn"] for each in its_targets if ":api-destination/" in each["Arn"]):
        name = arn.split("/")[1]
        try:
            destination = events.describe_api_destination(Name=name)
        except ClientError as error:
            if error_code(error) == "ResourceNotFoundException":
                return Fault(f"its API destination {name} is gone", "Restore it.")
            # The grants leave this call out, since a destination's URL can be a credential.
            if error_code(error) != "AccessDeniedException" or not rule.connection:
                raise
            name = rule.connection.partition("/")[0]
        else:
            name = destination["ConnectionArn"].split("/")[1]
        connections = events.list_connections(NamePrefix=name)["Connections"]
        if not (connection := next((it for it in connections if it["Name"] == name), None)):
            return Fault(f"its connection {name} is gone", "Restore it.")
        if (state := connection["ConnectionState"]) not in _WORKING:
            why = connection.get("StateReason") or "AWS gives no reason"
            fix = (
                "Wait until that is over." if state in _CHANGING else _cure(deployment, connection)
            )
            return Fault(f"its connection is {state} ({why}), so nothing is delivered", fix)
    return None


def _cure(deployment: Deployment, connection: "ConnectionTypeDef") -> str:
    kind = connection["AuthorizationType"]
    return (
        "A deploy that changes nothing doesn't undo that. Fix the cause, "
        f"save the credential in auth.json as {json.dumps(_CREDENTIALS[kind])}, "
        f"and run `aws events update-connection --region {deployment.region} --name "
        f"{connection['Name']} --authorization-type {kind} --auth-parameters file://auth.json`."
    )


UNTRACKED = "Its target keeps no receipts."


class Consumers:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, aws, manifest = deployment, deployment.aws, deployment.manifest
        self._known = find_consumers(
            aws.ssm, aws.dynamodb, manifest.consumers_path, manifest.endpoint
        )

    def of(self, rule: Rule) -> list[Consumer]:
        return [each for each in self._known if each.subscription == rule.name]

    def findings(self, rule: Rule, rows: Iterable[Row]) -> list[Finding]:
        """For each of the rows that a subscription matches, one for each of its consumers."""
        matching = [row for row in rows if rule.matches(row)]
        now = self._deployment.now()
        found = [it for each in self.of(rule) for it in findings(each, matching, now)]
        return found or [Finding(row, row.request(rule.name), why=UNTRACKED) for row in matching]


def batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    left = iter(rows)
    while batch := list(islice(left, size)):
        yield batch
