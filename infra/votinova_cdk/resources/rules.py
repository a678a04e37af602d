"""Rules on the bus."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import jsii
from aws_cdk import Annotations, Aspects, IAspect, JsonNull, Stack
from aws_cdk import aws_events as events
from constructs import Construct, IConstruct

from ..subscriptions.filters import check_whole

PATTERN_QUOTA = 2048  # characters


@jsii.implements(events.IRuleTarget)
class _Target:
    def __init__(self, config: events.RuleTargetConfig) -> None:
        self._config = config

    def bind(self, rule: Any, id: str | None = None) -> events.RuleTargetConfig:
        return self._config


@jsii.implements(IAspect)
class _FinalPattern:
    """Sees a pattern at synth, with all that `add_event_pattern` and `events.Match` put into it."""

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, events.CfnRule):
            return
        stack = Stack.of(node)
        pattern = stack.resolve(node.event_pattern)
        text = json.dumps(pattern, separators=(",", ":"), ensure_ascii=False)
        check_whole(pattern, f"The pattern of {node.node.path}")
        if len(text) > PATTERN_QUOTA:
            Annotations.of(node).add_warning_v2(
                "votinova:longPattern",
                f"The rule's pattern has {len(text):,} characters. The deploy fails unless your "
                f"quota is above the default of {PATTERN_QUOTA:,}. Shorten where=, or split it "
                "over several subscriptions.",
            )
        if _has_null(pattern):  # CloudFormation refuses one in a template, but not in a string
            node.add_property_override("EventPattern", stack.to_json_string(node.event_pattern))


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
    rule = events.Rule(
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
    Aspects.of(rule).add(_FinalPattern())
    return rule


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


def _has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None
