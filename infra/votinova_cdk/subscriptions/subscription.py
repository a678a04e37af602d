"""`Subscription`: sends events to one target, and can track which deliveries were finished."""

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
    """The table that records which deliveries the consumer has finished. It is None until
    `add_consumer_api` is called, by you or by `subscribe`."""
    overdue_alarm: cloudwatch.Alarm | None = None
    """The alarm that fires when the consumer hasn't finished a delivery by the deadline.

    It is None unless the consumer records finished deliveries and is in the receiver's account and
    region.
    """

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
        self._parts = parts
        self._on_given_table = on_given_table
        self._writers: dict[object, str] = {}  # each consumer's `written_by` value
        self._deadline = 0 if deadline is None else _seconds(deadline)
        self.node.add_validation(_DeadlineNeedsReceipts(self))
        # If the target is an alias or a version, look at the function behind it.
        function: Any = getattr(self._target, "lambda_", self._target)
        if not isinstance(function, ConsumerFunction):
            function = self._target
        elif consumer_api is None:
            consumer_api = True
        require(
            consumer_api or not written_by,
            "written_by needs the consumer API, which gives the consumer a DynamoDB table for "
            "recording finished deliveries. Pass consumer_api=True, or remove written_by.",
        )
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
        """Give a consumer a table that records its finished deliveries, so it can skip duplicates.

        A Python function also gets a layer with the `once` decorator, which writes to the table.

        Args:
            function: The Lambda function that handles the events. It must be defined in this app.
                For a service outside Lambda, pass the service's IAM role. The service then needs
                the table's name, `idempotency_table.table_name`.
            table: An existing table to reuse, for example after moving the function to another
                stack. Default: a new table.
            written_by: What records the finished deliveries. See `VotinovaReceiver.subscribe`.
        """
        require(
            not hasattr(self._target, "state_machine_arn"),
            f"The consumer API can't be added to {self.name}, because the target is a state "
            "machine. As soon as one step recorded a delivery as finished, the whole workflow "
            "would count as finished. To skip duplicates within a step, add votinova-receiver to "
            "the requirements of the step's function. Then use the `once` decorator with your own "
            "table.",
        )
        parts = self._parts
        api = consumer_api.equip(function, self.name, parts, table)
        self.idempotency_table = api.table
        is_remote = is_elsewhere(function, parts.stack)
        require(
            not (self._deadline and is_remote),
            "The receiver can't see a consumer in another account or region, so it can't check a "
            "deadline there. Remove the deadline argument.",
        )
        writer = self._writer_of(function, written_by)
        is_audited = writer != declaration.BY_NOBODY
        # The receiver and the CLI's users read the consumer's table to see what is finished. They
        # need extra permissions if the user supplied the table, or if it is encrypted with a KMS
        # key other than the receiver's.
        is_readable = not api.is_given and api.table.encryption_key in (None, parts.key)
        if is_audited and not is_remote and not is_readable:
            self._on_given_table(consumer_api.home_of(function, self.name), api.table)
        if function in self._writers:
            return
        self._writers[function] = writer
        if is_audited:
            consumer_api.declare(self, parts, function, self._deadline, writer)
        if not is_remote:
            self._monitor(function, is_audited=is_audited)

    def _writer_of(self, consumer: lambda_.Function | iam.IRole, written_by: str | None) -> str:
        """Return who records the consumer's finished deliveries. Fail on conflicting arguments."""
        writer = self._writers.get(consumer) or consumer_api.writer(consumer, written_by)
        require(
            written_by in (None, writer),
            f"{self.name} already has that consumer, with a different written_by. "
            "Pass written_by where you first add it.",
        )
        require(
            writer != declaration.BY_NOBODY or not self._deadline,
            'With written_by="nobody", nothing records when a delivery is finished, so a '
            "deadline can't be checked. In your call, leave deadline out of the arguments.",
        )
        return writer

    def _monitor(self, consumer: lambda_.Function | iam.IRole, *, is_audited: bool) -> None:
        """Add alarms and a saved query for a consumer in the receiver's account and region."""
        parts = self._parts
        if is_audited and not self.overdue_alarm:
            self.overdue_alarm = watch_overdue(self, parts.alarms, self.name, parts.endpoint)
        if isinstance(consumer, lambda_.Function):
            consumer_api.save_story_of(self, parts, consumer)
            if not self._catches_errors:
                watch_function(self, parts.alarms, self.name, consumer)


def _seconds(deadline: Duration) -> int:
    require(
        isinstance(deadline, Duration), "deadline must be a Duration, such as Duration.minutes(30)."
    )
    seconds = deadline.to_seconds(integral=False)
    require_whole("deadline, in seconds,", seconds, 60, 86_400)
    return int(seconds)


@jsii.implements(IValidation)
class _DeadlineNeedsReceipts:
    """Fails the synth if a subscription has a deadline, but no table of finished deliveries."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def validate(self) -> list[str]:
        if self._subscription._deadline and not self._subscription.idempotency_table:
            return [
                "A deadline needs receipts, the records in which a consumer notes its finished "
                "deliveries. This subscription has no table for them. Pass consumer_api=True, or "
                "call add_consumer_api."
            ]
        return []
