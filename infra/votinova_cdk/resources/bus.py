"""Creates the event bus, EventBridge rules and dead-letter queues."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import jsii
from aws_cdk import Duration, JsonNull, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from votinova_receiver.bus.envelope import everything_pattern

from ..naming import path_name, place_beside, plain_arn, shorten
from ..policy import acknowledge_nag, allow, allow_keys
from ..validation import is_elsewhere, require

_OPT_OUT = "Pass catch_function_errors=False and handle the function's errors yourself."


class DeadLetters(Construct):
    def __init__(self, scope: Construct, id: str, key: kms.IKey | None) -> None:
        super().__init__(scope, id)
        # A fixed name lets other stacks refer to the queue without a CloudFormation export.
        self.name = path_name(self, longest=80)
        self.queue = sqs.Queue(
            self,
            "Queue",
            queue_name=self.name,
            retention_period=Duration.days(14),
            enforce_ssl=True,
            encryption=sqs.QueueEncryption.KMS if key else sqs.QueueEncryption.SQS_MANAGED,
            encryption_master_key=key,
        )
        acknowledge_nag(
            self.queue, "SQS3", "This is a dead-letter queue, so it needs none of its own."
        )

    def admit(self, source_arn: str) -> None:
        self.queue.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("events.amazonaws.com")],
                actions=["sqs:SendMessage"],
                resources=[self.queue.queue_arn],
                conditions={"ArnEquals": {"aws:SourceArn": source_arn}},
            )
        )


def dead_letters_of(function: lambda_.IFunction, home: Stack, key: kms.IKey | None) -> DeadLetters:
    """Return the function's dead-letter queue, and create the queue if it is missing.

    Lambda allows one failure destination for each function, so subscriptions share the queue.
    """
    scope, id = place_beside(function, "VotinovaDeadLetters")
    shared = scope.node.try_find_child(id)
    if isinstance(shared, DeadLetters):
        return shared
    require(not is_elsewhere(function, home), f"The function is in another account. {_OPT_OUT}")
    require(function.role, f"An imported function must be imported with its role. {_OPT_OUT}")
    if not function.node.try_find_child("EventInvokeConfig"):
        function.configure_async_invoke(retry_attempts=2)
    config = function.node.find_child("EventInvokeConfig").node.default_child
    assert isinstance(config, lambda_.CfnEventInvokeConfig)
    destinations = Stack.of(function).resolve(config.destination_config) or {}
    require(
        "onFailure" not in destinations,
        f"The function already has its own on_failure destination. {_OPT_OUT}",
    )

    letters = DeadLetters(scope, id, key)
    config.add_property_override("DestinationConfig.OnFailure.Destination", letters.queue.queue_arn)
    # Deploy the policy first. Lambda rejects a destination that the role can't send to.
    assert function.role
    policy = iam.Policy(letters, "Policy", policy_name=letters.name, roles=[function.role])
    allow(policy, ["sqs:SendMessage"], letters.queue.queue_arn)
    allow_keys(policy, key)
    config.node.add_dependency(policy)
    return letters


class LoggedBus(NamedTuple):
    bus: events.IEventBus
    log_rule: events.Rule
    # Use this and not log_rule.rule_name, which resolves to "bus|rule" on a custom bus.
    log_rule_name: str
    dropped_queue_name: str | None


def make_bus(
    scope: Construct,
    name: str,
    endpoint: str,
    existing: events.IEventBus | None,
    log_group: logs.LogGroup,
    key: kms.IKey | None,
) -> LoggedBus:
    # EventBridge sends events to this queue when the bus's KMS key is unusable. So the queue must
    # not use that key.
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
    pattern = everything_pattern(endpoint)
    description = f"Logs all that {endpoint} publishes"
    rule = make_rule(scope, "EventLogRule", bus, pattern, description=description, name=rule_name)
    # CDK's CloudWatchLogGroup target isn't used. It would add a custom resource, and use up one of
    # the ten CloudWatch Logs resource policies that a region allows.
    letters = {"arn": dropped.queue.queue_arn} if dropped else None
    add_target(rule, events.RuleTargetConfig(arn=plain_arn(log_group), dead_letter_config=letters))
    if dropped:
        dropped.admit(rule.rule_arn)
    return LoggedBus(bus, rule, rule_name, dropped.name if dropped else None)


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
    """Add a target to the rule. `changes` overrides fields of `config`."""
    # Leave out target_resource. Otherwise, for a target in another account, CDK would send the
    # events through that account's default bus rather than straight to the target.
    names = inspect.signature(events.RuleTargetConfig).parameters.keys() - {"target_resource"}
    kept = {name: getattr(config, name) for name in names}
    rule.add_target(_Target(events.RuleTargetConfig(**kept | changes)))


def _keep_nulls(value: Any) -> Any:
    """Replace each None in an event pattern with an explicit JSON null. CDK would drop a None."""
    if isinstance(value, Mapping):
        return {name: _keep_nulls(child) for name, child in value.items()}
    if isinstance(value, list | tuple):
        return [_keep_nulls(child) for child in value]
    return JsonNull.INSTANCE if value is None else value
