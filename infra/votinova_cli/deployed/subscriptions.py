"""A receiver's subscriptions: their rules, whether they can deliver, and their consumers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.times import millis
from votinova_receiver.tracking.bookmarks import Bookmark, read_bookmarks
from votinova_receiver.tracking.outcomes import Finding, findings
from votinova_receiver.tracking.subscriptions import (
    Consumer,
    Rule,
    all_rules,
    find_consumers,
    subscriptions_among,
)
from votinova_receiver.tracking.watches import Watch, open_watches

from ..errors import UserError
from .deployment import Deployment

if TYPE_CHECKING:
    from types_boto3_events.type_defs import ConnectionTypeDef

T = TypeVar("T")
_WORKING = ("AUTHORIZED", "ACTIVE")  # a connection to a private API is ACTIVE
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


class Consumers:
    """All that keep receipts for this receiver."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, aws, manifest = deployment, deployment.aws, deployment.manifest
        path, endpoint = manifest.consumers_path, manifest.endpoint
        self.declared = find_consumers(aws.ssm, aws.dynamodb, path, endpoint)

    def of(self, subscription: str) -> list[Consumer]:
        if error := self.declared.malformed.get(subscription):
            raise error
        return [it for it in self.declared.consumers if it.subscription == subscription]

    def rule(self, subscription: str) -> Rule:
        if subscription in self.without_a_rule(find(self._deployment)):
            raise UserError(rule_is_gone(subscription))
        return named(self._deployment, subscription)

    def without_a_rule(self, rules: Iterable[Rule]) -> list[str]:
        """The subscriptions that still have a consumer, which now gets nothing."""
        declared = {consumer.subscription for consumer in self.declared.consumers}
        return sorted(declared - {rule.name for rule in rules})

    def require_tracked(self, subscription: str) -> Rule:
        rule = self.rule(subscription)
        if not self.of(subscription):
            raise UserError(
                f"What {subscription} has done isn't tracked. That takes a function with receipts: "
                "use a ConsumerFunction or consumer_api=True in CDK, or subscription.json."
            )
        return rule

    def tables(self, subscription: str) -> tuple[str, ...]:
        return tuple(consumer.table.name for consumer in self.of(subscription))

    def findings(self, rule: Rule, rows: Iterable[Row]) -> list[Finding]:
        """For each of the rows that a subscription matches, one for each of its consumers."""
        return self._findings(rule, [row for row in rows if rule.matches(row)])

    def all_findings(self, rules: Sequence[Rule], rows: Iterable[Row]) -> Iterator[Finding]:
        """Likewise for several, and also for rows that a rule took before its pattern changed."""
        matching: list[list[Row]] = [[] for _ in rules]
        former: list[list[Row]] = [[] for _ in rules]
        watches = self.watches(rules)
        changed = [[it for it in watches if it.has_had_other_patterns(rule)] for rule in rules]
        for row in rows:  # each is shown to all the rules in turn, so it is parsed only once
            for position, rule in enumerate(rules):
                if rule.matches(row):
                    matching[position].append(row)
                elif any(watch.took(row) for watch in changed[position]):
                    former[position].append(row)
        for rule, taken, once_taken in zip(rules, matching, former, strict=True):
            yield from self._findings(rule, taken)
            # These are no gaps to fill, since a replay can't get past today's pattern.
            yield from (replace(it, is_gap=False) for it in self._findings(rule, once_taken))

    def _findings(self, rule: Rule, rows: list[Row]) -> list[Finding]:
        found = [it for consumer in self.of(rule.name) for it in self._judge(consumer, rows)]
        why = "Its target keeps no receipts."
        return found or [Finding(row, row.request(rule.name), why=why) for row in rows]

    def _judge(self, consumer: Consumer, rows: list[Row]) -> list[Finding]:
        """A row stops waiting if the one that it waits for was dismissed, so fetch those too."""
        now, awaited = self._deployment.now(), tuple(consumer.own.after if rows else ())
        found = findings(consumer, rows, now)
        others = [
            row
            for id in {finding.row.session_id for finding in found if finding.awaited(now)}
            for row in select(self._deployment.ledger, Selection(session_id=id, events=awaited))
            if consumer.request(row).is_dismissal
        ]
        return findings(consumer, rows + others, now)[: len(rows)] if others else found

    def have_settled(self, subscription: str, row: Row) -> bool:
        now = self._deployment.now()
        found = [findings(consumer, [row], now)[0] for consumer in self.of(subscription)]
        return bool(found) and all(finding.is_settled for finding in found)

    def watches(self, rules: Iterable[Rule]) -> list[Watch]:
        now, origin = millis(self._deployment.now()), self._deployment.origin
        return open_watches(self.declared, rules, deepcopy(self._bookmarks), origin, now)

    @cached_property
    def _bookmarks(self) -> dict[tuple[str, str], Bookmark]:
        return read_bookmarks(self._deployment.ledger) if self.declared.consumers else {}


def rule_is_gone(subscription: str) -> str:
    return f"The rule of {subscription} is gone, so its consumer gets nothing. Restore it."


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    left = iter(items)
    while batch := list(islice(left, size)):
        yield batch
