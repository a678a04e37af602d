"""One subscription: a rule, its retries, a dead-letter queue and an alarm on that."""

from collections.abc import Collection, Sequence
from typing import cast

from aws_cdk import Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from votinova_receiver.bus.patterns import subscription_pattern
from votinova_receiver.protocol.event_types import SELECTORS, nearest

from ..monitoring import metrics
from ..parts import Parts
from ..policy import allow, allow_keys
from ..validation import require, require_text
from . import consumer_api, dead_letters, targets
from .rules import make_rule

_RETRIES = events.CfnRule.RetryPolicyProperty(  # the most that EventBridge offers
    maximum_event_age_in_seconds=86_400, maximum_retry_attempts=185
)


def check_events(known: Sequence[str], new: Sequence[str]) -> list[str]:
    require(
        all(isinstance(each, Collection) and not isinstance(each, str) for each in (known, new))
        and (known or new),
        'events must be a list with at least one entry, such as ["session.*"].',
    )
    for name in known:
        require_text("An entry of events", name, r"(?s).*", "a type or family")
        require(
            name in SELECTORS,
            f"Votinova has no event {name!r}. Did you mean {nearest(str(name))!r}? "
            "For a type that is newer than this package, use new_events=[...].",
        )
    for name in new:
        require_text(
            "An entry of new_events", name, r"[^*]{1,128}|[^*]{1,126}\.\*", "a type or family"
        )
    return list(dict.fromkeys([*known, *new]))


class Subscription(Construct):
    """A rule that sends some events to one target. `VotinovaReceiver.subscribe` makes it."""

    name: str
    """The name that `replay --to` and `redrive` take."""
    rule: events.Rule
    """The rule, which retries for 24 hours. `add_event_pattern` adds to its pattern."""
    role: iam.Role
    """The role that delivers. A target in another account must admit it."""
    dead_letter_queue: sqs.Queue
    """Keeps for 14 days what the target refused, or what its function kept failing on."""
    alarm: cloudwatch.Alarm
    """Fires while there are dead letters."""
    idempotency_table: dynamodb.Table | None = None
    """The table in which `once` records its work, if the consumer API was added."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        name: str,
        parts: Parts,
        selectors: Sequence[str],
        target: targets.Target,
        destination: targets.Destination,
        catch_function_errors: bool,
    ) -> None:
        super().__init__(scope, id)
        self.name = name
        self._parts = parts
        key = parts.key
        if destination.kind == "function" and catch_function_errors:
            letters = dead_letters.of_function(cast(lambda_.IFunction, target), Stack.of(self), key)
        else:
            letters = dead_letters.DeadLetters(self, "DeadLetters", key)
        self.dead_letter_queue, self.dead_letter_queue_name = letters.queue, letters.name

        # A role, not a policy on the target: CDK can't edit an imported or foreign target's policy,
        # and a new topic policy would replace the default one.
        self.role = iam.Role(self, "Role", assumed_by=iam.ServicePrincipal("events.amazonaws.com"))
        allow(self.role, [destination.action], destination.arn)
        # AWS doesn't say whether a dead letter is sent with this role or under the queue's policy.
        allow(self.role, ["sqs:SendMessage"], letters.queue.queue_arn)
        allow_keys(self.role, destination.key, key)

        group = events.CfnRule.SqsParametersProperty(message_group_id=name)
        config = events.RuleTargetConfig(
            arn=destination.arn,
            role=self.role,
            dead_letter_config=events.CfnRule.DeadLetterConfigProperty(arn=letters.queue.queue_arn),
            # EventBridge refuses a retry policy for a bus, and applies its default.
            retry_policy=None if destination.kind == "bus" else _RETRIES,
            sqs_parameters=group if destination.is_fifo else None,
        )
        pattern = subscription_pattern(parts.endpoint, name, selectors)
        description = f"Subscription {name} of {parts.endpoint}"
        self.rule = make_rule(self, "Rule", parts.bus, pattern, config, description=description)
        self.rule.node.add_dependency(self.role)  # a permission error skips the retries
        letters.admit(self.rule.rule_arn)

        # The suffix keeps the name free while a subscription moves from one stack to another.
        title = f"DeadLetters/{name}/{self.node.addr[-6:]}"
        self.alarm_name = parts.alarms.prefix + title
        self.alarm = parts.alarms.add(
            self,
            "DeadLetters",
            metrics.dead_letters(letters.name),
            f"The subscription {name} failed on events, which wait for 14 days. Fix its target, "
            f"then run `votinova-receiver redrive {name}`.",
            missing=cloudwatch.TreatMissingData.NOT_BREACHING,
            name=title,
        )

    def add_consumer_api(self, function: lambda_.Function) -> None:
        """Give a function the layer and the table that `votinova_receiver.once` needs.

        Args:
            function: The function that does the work, behind the queue, topic or alias that is
                this subscription's target. It must be defined in this app, on Python 3.11 or later.
        """
        parts = self._parts
        self.idempotency_table = consumer_api.equip(
            function, self.name, parts.retention_days, parts.key
        )
