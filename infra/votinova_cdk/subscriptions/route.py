"""The path from the bus to one target: a rule with retries, a dead-letter queue and an alarm."""

from typing import Any, cast

from aws_cdk import Aspects, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from votinova_receiver import declaration
from votinova_shared.manifest import DEAD_LETTERS_ALARM, subscription_alarm

from ..monitoring.alarms import Alarms, dead_letters, watch_backend
from ..parts import BusParts
from ..policy import allow, allow_keys
from ..resources.bus import DeadLetters, add_target, dead_letters_of, make_rule
from . import targets
from .filters import FinalPattern

_RETRIES = events.CfnRule.RetryPolicyProperty(  # the most that EventBridge offers
    maximum_event_age_in_seconds=86_400, maximum_retry_attempts=185
)


class Route(Construct):
    """Delivers matching events to one target, and keeps failed events as dead letters.

    `Subscription` extends this class with a record of which deliveries the consumer has finished.
    """

    name: str
    """The subscription's name, which you pass to the commands `replay --to` and `redrive`."""
    rule: events.Rule
    """The EventBridge rule, which retries a failing target for 24 hours. To extend its event
    pattern, call its `add_event_pattern` method."""
    role: iam.IRole | None
    """The IAM role that EventBridge assumes to deliver events.

    A target in another account must grant access to this role. If you pass a wrapper from
    `aws_events_targets`, the wrapper chooses the role. The value is None if the wrapper uses a
    resource policy instead, as `LambdaFunction` does.
    """
    dead_letter_queue: sqs.Queue
    """The queue for events that couldn't be delivered. It keeps them for 14 days."""
    dead_letter_queue_name: str
    """The queue's name as a literal string, so other stacks can use it without an export."""
    alarm: cloudwatch.Alarm
    """The alarm that fires while the dead-letter queue has messages."""
    alarm_name: str
    """The alarm's name as a literal string, and not a CDK token."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        name: str,
        parts: BusParts,
        pattern: dict[str, Any],
        target: targets.Target,
        catch_function_errors: bool,
    ) -> None:
        super().__init__(scope, id)
        self.name = name
        description = declaration.rule_description(name, parts.endpoint)
        self.rule = make_rule(self, "Rule", parts.bus, pattern, description=description)
        Aspects.of(self.rule).add(FinalPattern())
        if isinstance(target, targets.HttpsEndpoint):
            target = targets.make_api_destination(self, target, description)
        if targets.is_rule_target(target):
            setup = targets.to_rule_target(self.rule, cast(events.IRuleTarget, target))
        else:
            setup = targets.to_resource(self, name, target)
        self.role = setup.config.role
        if connection := getattr(setup.resource, "connection", None):
            cfn_rule = cast(events.CfnRule, self.rule.node.default_child)
            cfn_rule.description = description + declaration.CONNECTION + connection.connection_name
        self._target = setup.resource

        self._catches_errors = hasattr(setup.resource, "function_arn") and catch_function_errors
        targets.refuse_durable(setup.resource, catch_function_errors)
        if self._catches_errors:
            letters = dead_letters_of(setup.resource, Stack.of(self), parts.key)
        else:
            letters = DeadLetters(self, "DeadLetters", parts.key)
        self.dead_letter_queue = letters.queue
        self.dead_letter_queue_name = letters.name
        self._add_target(setup, letters, parts.key)
        self._add_alarm(letters, parts.alarms)
        if setup.is_https:
            watch_backend(self, parts.alarms, name, parts.bus.event_bus_name, self.rule)

    def _add_target(
        self, setup: targets.TargetSetup, letters: DeadLetters, key: kms.IKey | None
    ) -> None:
        config = setup.config
        changes: dict[str, Any] = {}
        if setup.takes_retry_policy and not config.retry_policy:
            changes["retry_policy"] = _RETRIES
        if setup.is_https:
            changes["http_parameters"] = targets.with_idempotency_key(config.http_parameters)
        add_target(
            self.rule, config, dead_letter_config={"arn": letters.queue.queue_arn}, **changes
        )
        letters.admit(self.rule.rule_arn)
        if self.role:
            # AWS doesn't document whether EventBridge writes a dead letter with this role or
            # through the queue's policy. So grant sqs:SendMessage in both places.
            allow(self.role, ["sqs:SendMessage"], letters.queue.queue_arn)
            allow_keys(self.role, key)
            # Create the role before the rule, because EventBridge doesn't retry a permission error.
            # Add the dependency to the CfnRule. The role can be a child construct of `self.rule`,
            # so adding it to `self.rule` would make the role depend on itself.
            cast(Construct, self.rule.node.default_child).node.add_dependency(self.role)

    def _add_alarm(self, letters: DeadLetters, alarms: Alarms) -> None:
        name = self.name
        title = subscription_alarm(DEAD_LETTERS_ALARM, name, self.node.addr[-6:])
        self.alarm_name = alarms.prefix + title
        self.alarm = alarms.add(
            self,
            "DeadLetters",
            dead_letters(letters.name),
            f"The target of the subscription {name} has failed to process some events. They "
            "aren't lost: they wait in a dead-letter queue for 14 days. To see each error, run "
            f"{alarms.address.quoted('redrive --dry-run', name)}. Fix the target, then send the "
            f"events again with {alarms.address.quoted('redrive', name)}. The alarm clears when "
            "the queue is empty, even if SQS deleted the events after 14 days.",
            name=title,
        )
