"""What a subscription or a grant needs to know of its receiver, in any stack."""

from contextlib import suppress
from dataclasses import dataclass

import jsii
from aws_cdk import IAspect, RemovalPolicy, Stack, Stage, Token
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import IConstruct

from .keys import key_of
from .monitoring.alarms import Alarms
from .naming import top_stack
from .policy import behind_alias
from .resources.storage import LogGroups


@dataclass(frozen=True, kw_only=True)
class BusParts:
    """All that a rule and its dead letters need of a receiver."""

    endpoint: str
    bus: events.IEventBus
    key: kms.IKey | None
    alarms: Alarms


@dataclass(frozen=True, kw_only=True)
class Parts(BusParts):
    stack: Stack
    name: str
    retention_days: int
    removal_policy: RemovalPolicy
    tracing: bool
    table: dynamodb.ITable
    secret: secretsmanager.ISecret
    logs: LogGroups


@jsii.implements(IAspect)
class KeepExported:
    """Exports what a subscription or a grant in another stack would import, if there is another.

    CDK drops an export along with its last use. It deploys this stack first, while the other one
    still imports the value, and CloudFormation then refuses the update.
    """

    def __init__(self, parts: Parts, *more: str) -> None:
        self._parts, self._more = parts, more

    def visit(self, node: IConstruct) -> None:
        parts, top = self._parts, top_stack(self._parts.stack)
        everything = (Stage.of(top) or top).node.find_all()
        if all(top_stack(it) is top for it in everything if isinstance(it, Stack)):
            return
        keys = (parts.key, parts.table.encryption_key, parts.secret.encryption_key)
        bus_key = key_of(parts.bus)
        nested = parts.stack.nested_stack_resource  # the alarms' commands need its name
        for value in (
            parts.endpoint,
            parts.bus.event_bus_name,
            parts.bus.event_bus_arn,
            parts.alarms.topic.topic_arn,
            parts.table.table_arn,
            parts.secret.secret_arn,
            *(group.log_group_arn for group in parts.logs),
            *(group.log_group_name for group in parts.logs),
            *self._more,
            *(key.key_arn for key in keys if key),
            *(behind_alias(key).key_arn for key in keys if key),
            *([bus_key.arn] if bus_key else []),
            *([nested.ref] if nested else []),
        ):
            if Token.is_unresolved(value):
                with suppress(RuntimeError):  # an imported resource's, or another stack's to export
                    top.export_value(value)
