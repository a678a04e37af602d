"""One subscription: a route to its target, and the receipts and deadline of its consumers."""

from collections.abc import Callable
from typing import Any

import jsii
from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct, IValidation

from votinova_receiver import declaration

from ..monitoring.alarms import watch_function, watch_overdue
from ..parts import Parts
from ..validation import is_elsewhere, require, require_whole
from . import consumer_api, targets
from .consumer_function import ConsumerFunction
from .route import Route


class Subscription(Route):
    """A rule that sends some events to one target. `VotinovaReceiver.subscribe` makes it."""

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
        super().__init__(
            scope,
            id,
            name=name,
            parts=parts,
            pattern=pattern,
            target=target,
            catch_function_errors=catch_function_errors,
        )
        self._parts, self._on_given_table = parts, on_given_table
        self._writers: dict[object, str] = {}  # who writes the receipts of each consumer
        self._deadline = 0 if deadline is None else _seconds(deadline)
        self.node.add_validation(_DeadlineNeedsReceipts(self))
        function: Any = getattr(self._target, "lambda_", self._target)  # behind an alias
        if not isinstance(function, ConsumerFunction):
            function = self._target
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
            not hasattr(self._target, "state_machine_arn"),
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
        is_audited = writer != declaration.BY_NOBODY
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
