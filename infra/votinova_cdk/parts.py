"""Groups the receiver's resources, for subscriptions and IAM grants in any stack to use."""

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
    """The parts of a receiver that a subscription's rule and dead-letter queue need."""

    endpoint: str
    bus: events.IEventBus
    key: kms.IKey | None
    alarms: Alarms


@dataclass(frozen=True, kw_only=True)
class Parts(BusParts):
    """All the resources and settings that a receiver shares with its functions and consumers."""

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
    """Keeps the receiver's CloudFormation exports, even when no stack in the app uses them.

    Without this, removing a consumer from the app would make CDK delete an export. The deploy would
    fail, because the consumer's deployed stack still imports the value.
    """

    def __init__(self, parts: Parts, *more: str) -> None:
        self._parts = parts
        self._more = more

    def visit(self, node: IConstruct) -> None:
        top = top_stack(self._parts.stack)
        constructs = (Stage.of(top) or top).node.find_all()
        stacks = (construct for construct in constructs if isinstance(construct, Stack))
        if all(top_stack(stack) is top for stack in stacks):
            return
        for value in self._shared_values():
            if Token.is_unresolved(value):
                # export_value raises if the value belongs to an imported resource, or to a resource
                # outside the stack `top`. Skip such values.
                with suppress(RuntimeError):
                    top.export_value(value)

    def _shared_values(self) -> list[str]:
        parts = self._parts
        values = [
            parts.endpoint,
            parts.bus.event_bus_name,
            parts.bus.event_bus_arn,
            parts.alarms.topic.topic_arn,
            parts.table.table_arn,
            parts.secret.secret_arn,
        ]
        values += [group.log_group_arn for group in parts.logs]
        values += [group.log_group_name for group in parts.logs]
        values += self._more
        keys = (parts.key, parts.table.encryption_key, parts.secret.encryption_key)
        values += [key.key_arn for key in keys if key]
        values += [behind_alias(key).key_arn for key in keys if key]
        if bus_key := key_of(parts.bus):
            values.append(bus_key.arn)
        # This Ref gives the nested stack's name, which alarm descriptions in other stacks need.
        if nested_stack := parts.stack.nested_stack_resource:
            values.append(nested_stack.ref)
        return values
