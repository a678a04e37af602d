"""Rules on the bus."""

from typing import Any

import jsii
from aws_cdk import aws_events as events
from constructs import Construct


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
