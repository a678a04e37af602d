"""Sees a rule's pattern at synth, with all that `add_event_pattern` and `Match` put into it."""

import json
from typing import Any

import jsii
from aws_cdk import Annotations, IAspect, Stack
from aws_cdk import aws_events as events
from constructs import IConstruct

from .filters import check_whole

PATTERN_QUOTA = 2048  # characters


@jsii.implements(IAspect)
class FinalPattern:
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


def _has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None
