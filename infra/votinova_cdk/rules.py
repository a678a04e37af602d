"""Rules on the bus."""

import json
from typing import Any

import jsii
from aws_cdk import ArnFormat, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_logs as logs
from constructs import Construct

from votinova_receiver.envelope import everything_pattern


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
    rule = events.Rule(
        scope,
        id,
        rule_name=name,
        description=description,
        event_bus=bus,
        event_pattern=events.EventPattern(detail=pattern["detail"]),
        targets=[_Target(target)],
    )
    # EventPattern types source and detail-type as strings, which leaves no room for a prefix.
    cfn_rule = rule.node.default_child
    assert isinstance(cfn_rule, events.CfnRule)
    cfn_rule.event_pattern = pattern
    return rule


def make_event_log_rule(
    scope: Construct, name: str, endpoint: str, bus: events.IEventBus, log_group: logs.LogGroup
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
    arn = Stack.of(scope).format_arn(  # a target's ARN has no ":*"
        service="logs",
        resource="log-group",
        resource_name=log_group.log_group_name,
        arn_format=ArnFormat.COLON_RESOURCE_NAME,
    )
    rule = make_rule(
        scope,
        "EventLogRule",
        bus,
        everything_pattern(endpoint),
        events.RuleTargetConfig(arn=arn),
        description=f"Logs all that {endpoint} publishes",
        name=name,
    )
    rule.node.add_dependency(policy)
    return rule
