"""Finds a receiver's subscriptions from the rules on its bus, whichever stack or tool made them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from votinova_receiver.envelope import REPLAY_SOURCE_PREFIX

from ..advice import Advice
from .deployment import Deployment


class Subscription(NamedTuple):
    name: str
    rule: str
    enabled: bool
    events: list[str]  # selectors, as in event_types


class DeadLetters(NamedTuple):
    url: str
    size: int


def rules(deployment: Deployment) -> list[dict[str, Any]]:
    bus = deployment.manifest.bus
    return list(deployment.each("events", "list_rules", "Rules", EventBusName=bus))


def among(all_rules: list[dict[str, Any]], endpoint: str) -> Iterator[Subscription]:
    for rule in all_rules:
        pattern = json.loads(rule.get("EventPattern") or "{}")
        for source in pattern.get("source", ()):
            if str(source).startswith(REPLAY_SOURCE_PREFIX) and _admits(pattern, endpoint):
                name = source.removeprefix(REPLAY_SOURCE_PREFIX)
                events = [_selector(each) for each in pattern.get("detail-type", ["*"])]
                yield Subscription(name, rule["Name"], rule["State"] != "DISABLED", events)


def _admits(pattern: dict[str, Any], endpoint: str) -> bool:
    return endpoint in pattern.get("detail", {}).get("metadata", {}).get("endpoint", [endpoint])


def _selector(matcher: Any) -> str:
    if isinstance(matcher, str):
        return matcher
    prefix = matcher.get("prefix")
    return f"{prefix}*" if isinstance(prefix, str) else "*"  # the rule itself sorts out the rest


def require(deployment: Deployment, name: str) -> Subscription:
    """An event aimed at a missing or disabled rule would vanish without an error."""
    found = {each.name: each for each in among(rules(deployment), deployment.manifest.endpoint)}
    if name not in found:
        raise Advice(f"No subscription {name}. There is: {', '.join(sorted(found)) or 'none'}.")
    if not found[name].enabled:
        raise Advice(f"The rule of {name}, {found[name].rule}, is disabled. Enable it first.")
    return found[name]


def dead_letters(deployment: Deployment, subscription: Subscription) -> DeadLetters | None:
    where = {"Rule": subscription.rule, "EventBusName": deployment.manifest.bus}
    arns = deployment.each(
        "events", "list_targets_by_rule", "Targets[].DeadLetterConfig.Arn", **where
    )
    if (arn := next(arns, None)) is None:
        return None
    *_, account, name = arn.split(":")
    sqs = deployment.client("sqs")
    url = sqs.get_queue_url(QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
    names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]
    return DeadLetters(url, sum(int(counts[each]) for each in names))
