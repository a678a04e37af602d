"""The bus, and the rule that logs all that reaches it."""

import json
from typing import NamedTuple

from aws_cdk import Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from constructs import Construct

from votinova_receiver.bus.patterns import everything_pattern

from ..naming import plain_arn, shorten
from .dead_letters import DeadLetters
from .rules import add_target, make_rule


class LoggedBus(NamedTuple):
    bus: events.IEventBus
    log_rule: events.Rule
    log_rule_name: str  # a plain name: on a custom bus, a rule's Ref is "bus|rule"
    dropped_queue_name: str | None


def make_bus(
    scope: Construct,
    name: str,
    endpoint: str,
    existing: events.IEventBus | None,
    log_group: logs.LogGroup,
    key: kms.IKey | None,
) -> LoggedBus:
    # A key can fail after PutEvents has succeeded, so this queue must not depend on it.
    dropped = DeadLetters(scope, "Dropped", key=None) if key else None
    bus = existing or events.EventBus(
        scope,
        "Bus",
        event_bus_name=name,
        kms_key=key,
        dead_letter_queue=dropped.queue if dropped else None,
    )
    if dropped and not existing:
        dropped.admit(Stack.of(scope).format_arn(service="events", resource=f"event-bus/{name}"))
    rule_name = shorten(f"{name}-EventLog", 64)
    rule = _make_event_log_rule(scope, rule_name, endpoint, bus, log_group, dropped)
    return LoggedBus(bus, rule, rule_name, dropped.name if dropped else None)


def _make_event_log_rule(
    scope: Construct,
    name: str,
    endpoint: str,
    bus: events.IEventBus,
    log_group: logs.LogGroup,
    dropped: DeadLetters | None,
) -> events.Rule:
    """CDK's log-group target would add a custom resource, and a policy for each use."""
    services = ["events.amazonaws.com", "delivery.logs.amazonaws.com"]
    statement = {
        "Effect": "Allow",
        "Principal": {"Service": services},
        "Action": ["logs:CreateLogStream", "logs:PutLogEvents"],
        "Resource": log_group.log_group_arn,
    }
    policy = logs.CfnResourcePolicy(
        scope,
        "EventLogPolicy",
        policy_name=name,
        policy_document=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )
    letters = {"arn": dropped.queue.queue_arn} if dropped else None
    rule = make_rule(
        scope,
        "EventLogRule",
        bus,
        everything_pattern(endpoint),
        description=f"Logs all that {endpoint} publishes",
        name=name,
    )
    add_target(rule, events.RuleTargetConfig(arn=plain_arn(log_group), dead_letter_config=letters))
    rule.node.add_dependency(policy)
    if dropped:
        dropped.admit(rule.rule_arn)
    return rule
