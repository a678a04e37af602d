"""Rules on the bus."""

import json
from typing import Any

import jsii
from aws_cdk import aws_events as events
from aws_cdk import aws_logs as logs
from constructs import Construct

from votinova_receiver.bus.envelope import everything_pattern

from ..naming import plain_arn
from .dead_letters import DeadLetters


@jsii.implements(events.IRuleTarget)
class _Target:
    def __init__(self, config: events.RuleTargetConfig) -> None:
        self._config = config

    def bind(self, rule: Any, id: str | None = None) -> events.RuleTargetConfig:
        return self._config


def make_rule(
    scope: Construct,
    id: str,
    bus: events.IEventBus,
    pattern: dict[str, Any],
    target: events.RuleTargetConfig,
    *,
    description: str,
    name: str | None = None,
) -> events.Rule:
    return events.Rule(
        scope,
        id,
        rule_name=name,
        description=description,
        event_bus=bus,
        event_pattern=events.EventPattern(
            source=events.Match.any_of(*pattern["source"]),
            detail_type=events.Match.any_of(*types)
            if (types := pattern.get("detail-type"))
            else None,
            detail=pattern["detail"],
        ),
        targets=[_Target(target)],
    )


def make_event_log_rule(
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
        events.RuleTargetConfig(arn=plain_arn(log_group), dead_letter_config=letters),
        description=f"Logs all that {endpoint} publishes",
        name=name,
    )
    rule.node.add_dependency(policy)
    if dropped:
        dropped.admit(rule.rule_arn)
    return rule
