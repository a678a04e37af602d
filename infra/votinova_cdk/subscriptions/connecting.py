"""Works out how a rule delivers to its target, before retries and dead letters are added."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from aws_cdk import Resource, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as cdk_targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kinesisfirehose as firehose
from constructs import Construct

from votinova_receiver.bus import idempotency

from ..policy import USE_KEY, allow, allow_keys
from ..validation import is_elsewhere, require
from .targets import Kind, describe


class TargetSetup(NamedTuple):
    config: events.RuleTargetConfig
    resource: Any  # what receives the events, if that is known
    is_https: bool
    takes_retry_policy: bool  # EventBridge refuses one for a bus, and applies its default


def to_resource(scope: Construct, name: str, target: Any) -> TargetSetup:
    destination = describe(target, Stack.of(scope))
    # A role, not a policy on the target: CDK can't edit an imported or foreign target's policy,
    # and a new topic policy would replace the default one.
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("events.amazonaws.com"))
    allow(role, [destination.action], *filter(None, [destination.arn, destination.policy_arn]))
    allow_keys(role, destination.key)
    _allow_its_own_key(role, target)
    group = events.CfnRule.SqsParametersProperty(message_group_id=name)
    config = events.RuleTargetConfig(
        arn=destination.arn, role=role, sqs_parameters=group if destination.is_fifo else None
    )
    return TargetSetup(
        config, target, destination.kind is Kind.API_DESTINATION, destination.kind is not Kind.BUS
    )


def to_rule_target(rule: events.Rule, target: events.IRuleTarget) -> TargetSetup:
    config = target.bind(rule, "Target0")
    resource, stack = config.target_resource, Stack.of(rule)
    require(
        not config.dead_letter_config,
        "The target has its own dead_letter_queue, so it can't take the subscription's, which the "
        "alarm, `status` and `redrive` use. Leave that argument out.",
    )
    if resource is not None:
        require(
            not (hasattr(resource, "env") and is_elsewhere(cast(Resource, resource), stack)),
            "A target from aws_events_targets that is in another account or region can't take a "
            "dead-letter queue here. Pass the bus, queue, topic or function itself as the target.",
        )
        home = Stack.of(resource)
        require(
            home is stack or not Resource.is_owned_resource(resource),
            f"The target is in the stack {home.node.id}, so its rule has to go there too. "
            "Pass that stack as scope=.",
        )
    if config.role:
        _allow_its_own_key(config.role, resource)
    is_https = isinstance(target, cdk_targets.ApiDestination)
    return TargetSetup(config, resource, is_https, not isinstance(target, cdk_targets.EventBus))


def _allow_its_own_key(role: iam.IRole, resource: Any) -> None:
    """A delivery stream or a bus doesn't tell its customer key, and CDK grants none for it."""
    arn, defined = None, resource and (resource.node.default_child or resource)
    if isinstance(defined, firehose.CfnDeliveryStream):
        arn = getattr(defined.delivery_stream_encryption_configuration_input, "key_arn", None)
    elif isinstance(defined, events.CfnEventBus):
        arn = defined.kms_key_identifier
    if arn:
        stack = Stack.of(role)
        if "arn" not in str(stack.resolve(arn)).lower():  # a bus also takes a key's bare id
            arn = stack.format_arn(service="kms", resource="key", resource_name=arn)
        allow(role, USE_KEY, arn)


def with_idempotency_key(
    given: events.CfnRule.HttpParametersProperty | None,
) -> events.CfnRule.HttpParametersProperty:
    given = given or events.CfnRule.HttpParametersProperty()
    headers = given.header_parameters if isinstance(given.header_parameters, Mapping) else {}
    return events.CfnRule.HttpParametersProperty(
        header_parameters={idempotency.HEADER: idempotency.JSON_PATH, **headers},
        path_parameter_values=given.path_parameter_values,
        query_string_parameters=given.query_string_parameters,
    )
