"""One subscription: a rule, its retries, a dead-letter queue and an alarm on that."""

from collections.abc import Callable
from typing import Any, cast

import jsii
from aws_cdk import Aspects, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct, IValidation

from votinova_manifest import DEAD_LETTERS_ALARM, subscription_alarm
from votinova_receiver import names

from ..monitoring.alarms import dead_letters, watch_backend, watch_function, watch_overdue
from ..parts import Parts
from ..policy import allow, allow_keys
from ..resources.bus import DeadLetters, add_target, dead_letters_of, make_rule
from ..validation import is_elsewhere, require, require_whole
from . import consumer_api, targets
from .consumer_function import ConsumerFunction
from .filters import FinalPattern

_RETRIES = events.CfnRule.RetryPolicyProperty(  # the most that EventBridge offers
    maximum_event_age_in_seconds=86_400, maximum_retry_attempts=185
)


class Subscription(Construct):
    """A rule that sends some events to one target. `VotinovaReceiver.subscribe` makes it."""

    name: str
    """The name that `replay --to` and `redrive` take."""
    rule: events.Rule
    """The rule, which retries for 24 hours. `add_event_pattern` adds to its pattern."""
    role: iam.IRole | None
    """The role that delivers, which a target in another account must admit. A target from
    `aws_events_targets` brings its own, or none."""
    dead_letter_queue: sqs.Queue
    """Keeps for 14 days what the target refused, or what its function kept failing on."""
    dead_letter_queue_name: str
    """Its name as plain text, which any stack can use without a reference."""
    alarm: cloudwatch.Alarm
    """Fires while there are dead letters."""
    alarm_name: str
    """Its name as plain text."""
    idempotency_table: dynamodb.ITable | None = None
    """The table of the consumer's receipts, if the consumer API was added."""
    overdue_alarm: cloudwatch.Alarm | None = None
    """Fires while a delivery is overdue, if the consumer owes receipts."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        name: str,
        parts: Parts,
        pattern: dict[str, Any],
        target: targets.Target,
        catch_function_errors: bool,
        consumer_api: bool | dynamodb.ITable | None = None,
        written_by: str | None = None,
        deadline: Duration | None = None,
        on_given_table: Callable[[Construct, dynamodb.ITable], None] = lambda home, table: None,
    ) -> None:
        super().__init__(scope, id)
        self.name = name
        self._parts, self._on_given_table = parts, on_given_table
        self._writers: dict[object, str] = {}  # who writes the receipts of each consumer
        self._deadline = 0 if deadline is None else _seconds(deadline)
        self.node.add_validation(_DeadlineNeedsReceipts(self))
        description = names.rule_description(name, parts.endpoint)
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
            cfn_rule.description = description + names.CONNECTION + connection.connection_name
        self._is_workflow = hasattr(setup.resource, "state_machine_arn")

        self._catches_errors = hasattr(setup.resource, "function_arn") and catch_function_errors
        targets.refuse_durable(setup.resource, catch_function_errors)
        if self._catches_errors:
            letters = dead_letters_of(setup.resource, Stack.of(self), parts.key)
        else:
            letters = DeadLetters(self, "DeadLetters", parts.key)
        self.dead_letter_queue, self.dead_letter_queue_name = letters.queue, letters.name
        self._add_target(setup, letters)
        self._add_alarm(letters)
        if setup.is_https:
            watch_backend(self, parts.alarms, name, parts.bus.event_bus_name, self.rule)
        function: Any = getattr(setup.resource, "lambda_", setup.resource)  # behind an alias
        if not isinstance(function, ConsumerFunction):
            function = setup.resource
        elif consumer_api is None:
            consumer_api = True
        require(consumer_api or not written_by, "written_by goes with consumer_api.")
        if consumer_api:
            table = None if consumer_api is True else consumer_api
            self.add_consumer_api(function, table, written_by=written_by)

    def add_consumer_api(
        self,
        function: lambda_.Function | iam.IRole,
        table: dynamodb.ITable | None = None,
        *,
        written_by: str | None = None,
    ) -> None:
        """Give the consumer a table for its receipts, and a Python function the layer with `once`.

        Args:
            function: The function of this app that does the work, behind the queue, topic or alias
                that is this subscription's target. For other code, such as an HTTPS backend on
                ECS, pass its role, and tell it the name of `idempotency_table`.
            table: The table that the function had before it moved. Default: a new one.
            written_by: As for `subscribe`.
        """
        require(
            not self._is_workflow,
            f"The target of {self.name} is a state machine, so one function's receipt would call "
            "the whole workflow done. To drop copies there, bundle this package and pass `once` a "
            "table of your own.",
        )
        parts = self._parts
        api = consumer_api.equip(function, self.name, parts, table)
        self.idempotency_table, is_far = api.table, is_elsewhere(function, parts.stack)
        require(
            not (self._deadline and is_far),
            "The audit can't see a consumer in another account or region, so leave deadline out.",
        )
        writer = self._writers.get(function) or consumer_api.writer(function, written_by)
        require(
            written_by in (None, writer),
            f"{self.name} already has that consumer. Pass written_by where you first add it.",
        )
        is_audited = writer != names.BY_NOBODY
        require(is_audited or not self._deadline, 'With written_by="nobody", leave deadline out.')
        # The audit and the grants cover only tables that this package named, under this receiver's
        # key. The app may have chosen the table, or another receiver may have made it.
        is_covered = not api.is_given and api.table.encryption_key in (None, parts.key)
        if is_audited and not (is_far or is_covered):
            self._on_given_table(consumer_api.home_of(function, self.name), api.table)
        if function in self._writers:
            return
        self._writers[function] = writer
        if is_audited:
            consumer_api.declare(self, parts, function, self._deadline, writer)
        if is_audited and not (is_far or self.overdue_alarm):
            self.overdue_alarm = watch_overdue(self, parts.alarms, self.name, parts.endpoint)
        if isinstance(function, lambda_.Function) and not is_far:
            consumer_api.save_story_of(self, parts, function)
            if not self._catches_errors:
                watch_function(self, parts.alarms, self.name, function)

    def _add_target(self, setup: targets.TargetSetup, letters: DeadLetters) -> None:
        config, changes = setup.config, dict[str, Any]()
        if setup.takes_retry_policy and not config.retry_policy:
            changes["retry_policy"] = _RETRIES
        if setup.is_https:
            changes["http_parameters"] = targets.with_idempotency_key(config.http_parameters)
        add_target(
            self.rule, config, dead_letter_config={"arn": letters.queue.queue_arn}, **changes
        )
        letters.admit(self.rule.rule_arn)
        if self.role:
            # AWS doesn't say whether the role or the queue's policy lets a dead letter in.
            allow(self.role, ["sqs:SendMessage"], letters.queue.queue_arn)
            allow_keys(self.role, self._parts.key)
            # A permission error skips the retries. Some targets put their role under the rule, so
            # only the rule's own resource waits for it.
            cast(Construct, self.rule.node.default_child).node.add_dependency(self.role)

    def _add_alarm(self, letters: DeadLetters) -> None:
        name, alarms = self.name, self._parts.alarms
        title = subscription_alarm(DEAD_LETTERS_ALARM, name, self.node.addr[-6:])
        self.alarm_name = alarms.prefix + title
        self.alarm = alarms.add(
            self,
            "DeadLetters",
            dead_letters(letters.name),
            f"The subscription {name} has failed on events. Nothing is lost: they wait as dead "
            "letters for 14 days, and then expire, which also clears this. Fix its target, then "
            f"run {alarms.address.quoted('redrive', name)}.",
            name=title,
        )


def _seconds(deadline: Duration) -> int:
    require(isinstance(deadline, Duration), "deadline must be a Duration, as Duration.minutes(30).")
    seconds = deadline.to_seconds(integral=False)
    require_whole("deadline, in seconds,", seconds, 60, 86_400)
    return int(seconds)


@jsii.implements(IValidation)
class _DeadlineNeedsReceipts:
    """At synth, since `add_consumer_api` comes after `subscribe`."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def validate(self) -> list[str]:
        if self._subscription._deadline and not self._subscription.idempotency_table:
            return ["A deadline needs receipts. Pass consumer_api=True, or call add_consumer_api."]
        return []
