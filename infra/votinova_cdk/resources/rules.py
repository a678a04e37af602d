"""Rules on the bus."""

import inspect
from collections.abc import Mapping
from typing import Any

import jsii
from aws_cdk import JsonNull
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
    *,
    description: str,
    name: str | None = None,
) -> events.Rule:
    types = pattern.get("detail-type")
    return events.Rule(
        scope,
        id,
        rule_name=name,
        description=description,
        event_bus=bus,
        event_pattern=events.EventPattern(
            source=events.Match.any_of(*pattern["source"]),
            detail_type=events.Match.any_of(*types) if types else None,
            detail=_keep_nulls(pattern["detail"]),
        ),
    )


def add_target(rule: events.Rule, config: events.RuleTargetConfig, **changes: Any) -> None:
    # Given the resource, CDK would send events for another account by way of its default bus.
    names = inspect.signature(events.RuleTargetConfig).parameters.keys() - {"target_resource"}
    kept = {name: getattr(config, name) for name in names}
    rule.add_target(_Target(events.RuleTargetConfig(**kept | changes)))


def _keep_nulls(value: Any) -> Any:
    """CDK drops a None, where a pattern means JSON's null."""
    if isinstance(value, Mapping):
        return {name: _keep_nulls(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_keep_nulls(each) for each in value]
    return JsonNull.INSTANCE if value is None else value
