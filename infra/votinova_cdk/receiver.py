"""The `VotinovaReceiver` construct, which checks its properties and wires its parts together."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jsii
from aws_cdk import Aspects, CfnOutput, Duration, IStableStringProducer, Lazy, RemovalPolicy, Stack
from aws_cdk import aws_apigatewayv2 as apigw
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns
from constructs import Construct

from votinova_receiver.bus.envelope import subscription_pattern
from votinova_receiver.declaration import consumers_path
from votinova_receiver.settings import DEFAULT_RETENTION_DAYS, ROUTE_PATH, Settings
from votinova_shared.commands import Address
from votinova_shared.manifest import OUTPUT_DESCRIPTION, Manifest

from . import functions
from .context import warn_of_ignored_context
from .grants import Grant, allow_reading_table
from .keys import check_given_bus
from .monitoring.alarms import Alarms, Metrics, make_alarms, make_topic
from .monitoring.dashboard import ReceiverDashboard, save_queries
from .naming import path_name, place_beside
from .parts import KeepExported, Parts
from .resources import storage
from .resources.api import CustomDomain, make_api, make_domain, validate_domain
from .resources.bus import make_bus
from .resources.reservations import Reservations
from .resources.storage import admit_services, make_log_groups
from .subscriptions import targets
from .subscriptions.filters import check_events, check_where
from .subscriptions.subscription import Subscription
from .validation import (
    EMAIL,
    require,
    require_choice,
    require_resource,
    require_text,
    require_whole,
)


class VotinovaReceiver(Construct):
    """Receives Votinova's webhooks, records each delivery once, and publishes it to a bus.

    The ledger is the DynamoDB table that records the deliveries.

    - Don't rename or move the construct: you would get a new URL, secret and ledger.
    - Resources that you pass in must be in the stack's account and region.
    - Each receiver in a region needs its own ledger, secret and endpoint name.

    Args:
        scope: The stack or construct that holds the receiver.
        id: The construct's id. The names of its resources start with `<stack>-<id>`.
        endpoint: The receiver's name in events and metrics. Don't change it, because consumers
            use it to recognise duplicates. Default: `<stack>-<id>`.
        bus: An existing event bus to publish to. Default: a new bus.
        secret: An existing secret, imported by its complete ARN. Default: a new, empty secret.
        table: An existing ledger table, retained from an earlier stack. Default: a new table.
        alarm_email: An e-mail address to subscribe to the alarms.
        alarm_topic: An existing SNS topic for the alarms. Default: a new topic.
        silence_hours: Raise an alarm after this many hours without a delivery, from 1 to 168.
        retention_days: How many days the ledger keeps a delivery, from 7 to 3,650. A request whose
            timestamp is older than this is refused.
        throttle_rate: The steady number of requests per second that the API accepts.
        throttle_burst: The number of requests that the API accepts in a burst.
        log_retention: How long the four log groups keep their lines. `INFINITE` isn't allowed.
        memory_size: The receiver function's memory in MB. More memory also gives more CPU. Some
            new AWS accounts limit a function to 512 MB, which is the default here.
        provisioned_concurrency: How many execution environments Lambda keeps ready for the
            receiver function.
        encryption_key: A customer managed KMS key for the tables, secret, bus, logs, alarm topic
            and dead-letter queues. Default: AWS's keys.
        domain: A host name of your own for the webhook URL.
        removal_policy: What happens to the ledger, the secret and consumers' tables when the stack
            is destroyed.
        tracing: Turn on Lambda's active tracing with X-Ray. The trace continues into each consumer
            that also has active tracing.

    Raises:
        ConfigurationError: A property has an invalid value.
    """

    url: str
    """The webhook URL, to register with Votinova."""
    name: str
    """The prefix of the names of the receiver's resources: `<stack>-<id>`."""
    endpoint: str
    """This receiver's name in events and metrics."""
    api: apigw.HttpApi
    """The HTTP API. It sends every path to the receiver function."""
    domain: apigw.DomainName | None
    """The custom domain, if there is one."""
    bus: events.IEventBus
    """The bus that deliveries are published to."""
    table: dynamodb.ITable
    """The ledger, which has a row for each delivery."""
    secret: secretsmanager.ISecret
    """Holds the secret that Votinova signs webhooks with. A deploy never writes the value."""
    receiver_function: lambda_.Function
    """The function that verifies, records and publishes each delivery. It also runs a health check
    every minute."""
    sweeper_function: lambda_.Function
    """The sweeper, which runs every minute to publish pending deliveries and to run the audit."""
    receiver_log_group: logs.LogGroup
    """The receiver function's log, with one line for each request."""
    sweeper_log_group: logs.LogGroup
    """The log of `sweeper_function`."""
    access_log_group: logs.LogGroup
    """API Gateway's access log, with one line for each request, including throttled requests."""
    event_log_group: logs.LogGroup
    """The log of every event that reached the bus, including the event's body."""
    event_log_rule: events.Rule
    """The EventBridge rule that writes events to `event_log_group`."""
    dashboard: cloudwatch.Dashboard
    """The CloudWatch dashboard."""
    alarm_topic: sns.ITopic
    """The SNS topic that alarms notify when they fire. Most also notify when they clear."""
    alarms: dict[str, cloudwatch.Alarm]
    """The receiver's alarms by name, such as `DeliveriesFailing`."""
    subscriptions: dict[str, Subscription]
    """The subscriptions that `subscribe` has created, by name."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        endpoint: str | None = None,
        bus: events.IEventBus | None = None,
        secret: secretsmanager.ISecret | None = None,
        table: dynamodb.ITable | None = None,
        alarm_email: str | None = None,
        alarm_topic: sns.ITopic | None = None,
        silence_hours: int | None = None,
        retention_days: int = DEFAULT_RETENTION_DAYS,
        throttle_rate: int = 200,
        throttle_burst: int = 500,
        log_retention: logs.RetentionDays = logs.RetentionDays.ONE_MONTH,
        memory_size: int = 512,
        provisioned_concurrency: int = 0,
        encryption_key: kms.IKey | None = None,
        domain: CustomDomain | None = None,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN,
        tracing: bool = False,
    ) -> None:
        super().__init__(scope, id)
        self.name = path_name(self)
        self.endpoint = self.name if endpoint is None else endpoint

        # Check every property before creating any resource.
        form = r"[A-Za-z0-9_.-]{1,100}"
        meaning = "1 to 100 letters, digits, underscores, dots or hyphens"
        require_text("endpoint", self.endpoint, form, meaning, token=True)
        require_whole("retention_days", retention_days, 7, 3650, token=True)
        require_whole("throttle_rate", throttle_rate, 1, 100_000, token=True)
        require_whole("throttle_burst", throttle_burst, 1, 100_000, token=True)
        require_whole("memory_size", memory_size, 128, 10_240, token=True)
        require_whole("provisioned_concurrency", provisioned_concurrency, 0, 10_000)
        if silence_hours is not None:  # a CloudWatch alarm can look back one week at most
            require_whole("silence_hours", silence_hours, 1, 168)
        if alarm_email is not None:
            require_text("alarm_email", alarm_email, EMAIL, "one address", token=True)
        require_choice("log_retention", log_retention, but=logs.RetentionDays.INFINITE)
        require_choice("removal_policy", removal_policy, but=RemovalPolicy.SNAPSHOT)
        require(isinstance(tracing, bool), f"tracing must be True or False, not {tracing!r}.")
        require_resource(self, "bus", bus, "bus")
        require_resource(self, "secret", secret, "secret")
        require_resource(self, "table", table, "table")
        require_resource(self, "encryption_key", encryption_key, "key")
        require_resource(self, "alarm_topic", alarm_topic, "topic")
        require(
            not secret or secret.secret_full_arn,
            "secret needs its whole ARN: import it with Secret.from_secret_complete_arn.",
        )
        if domain is not None:
            validate_domain(self, domain)
        given = {
            "table": table,
            "secret": secret,
            "endpoint": endpoint,
            "bus": bus,
            "alarm_email": alarm_email,
            "alarm_topic": alarm_topic,
            "silence_hours": silence_hours,
            "encryption_key": encryption_key,
            "domain": domain,
            "retention_days": retention_days,
            "throttle_rate": throttle_rate,
            "throttle_burst": throttle_burst,
            "log_retention": log_retention,
            "memory_size": memory_size,
            "provisioned_concurrency": provisioned_concurrency,
            "removal_policy": removal_policy,
            "tracing": tracing,
        }
        defaults = VotinovaReceiver.__init__.__kwdefaults__ or {}
        left_at_default = [name for name, value in given.items() if value == defaults[name]]
        warn_of_ignored_context(self, left_at_default)

        # Never change the construct ids of the resources below, or of the API. CloudFormation would
        # replace them, which loses data or changes the URL.
        name = self.name
        key = encryption_key
        address = Address(Lazy.string(_AddressOptions(self)))
        if key:
            admit_services(self, key)
        self.table = table or storage.make_table(self, key, removal_policy)
        self.secret = secret or storage.make_secret(self, key, removal_policy, address)
        self._reservations = Reservations(self, self.endpoint, self.table, self.secret)
        groups = make_log_groups(self, name, log_retention, key)
        self.receiver_log_group = groups.receiver
        self.sweeper_log_group = groups.sweeper
        self.access_log_group = groups.access
        self.event_log_group = groups.events
        self._logged_bus = make_bus(self, name, self.endpoint, bus, groups.events, key)
        self.bus = self._logged_bus.bus
        self.event_log_rule = self._logged_bus.log_rule
        self.alarm_topic = make_topic(self, alarm_topic, alarm_email, key)
        self._parts = Parts(
            stack=Stack.of(self),
            name=name,
            endpoint=self.endpoint,
            retention_days=retention_days,
            removal_policy=removal_policy,
            tracing=tracing,
            key=key,
            table=self.table,
            secret=self.secret,
            bus=self.bus,
            logs=groups,
            alarms=Alarms(f"{name}/", self.alarm_topic, address),
        )

        invoked = self._build_functions(memory_size, provisioned_concurrency)
        if bus:
            receiver_role = cast(iam.IRole, self.receiver_function.role)
            check_given_bus(self, [receiver_role, self._sweeper_role], bus)
        throttle = apigw.ThrottleSettings(rate_limit=throttle_rate, burst_limit=throttle_burst)
        self.api, stage = make_api(self, self.endpoint, invoked, groups.access, throttle)
        self.domain = make_domain(self, domain, self.api, stage) if domain else None
        self.url = (f"https://{domain.name}" if domain else self.api.api_endpoint) + ROUTE_PATH
        self._build_monitoring(silence_hours)
        # KeepExported must run once, at synth, when all stacks exist. CDK runs an aspect on a
        # construct and again on each of its children. So attach it to an output, which has none.
        Aspects.of(self._output_manifest()).add(
            KeepExported(self._parts, self._sweeper_role.role_name)
        )
        self.subscriptions = {}
        self._grants: list[Grant] = []
        self._given_tables: list[dynamodb.ITable] = []

    def subscribe(
        self,
        id: str,
        *,
        target: targets.Target,
        events: Sequence[str] = (),
        new_events: Sequence[str] = (),
        where: Mapping[str, Any] | None = None,
        consumer_api: bool | dynamodb.ITable | None = None,
        written_by: str | None = None,
        deadline: Duration | None = None,
        catch_function_errors: bool = True,
        scope: Construct | None = None,
    ) -> Subscription:
        """Send some events to a target, with retries, a dead-letter queue and an alarm.

        Args:
            id: The subscription's name, for the commands `replay --to` and `redrive`. It has 1 to
                64 letters, digits, underscores or hyphens.
            target: A Lambda function, SQS queue, SNS topic, state machine, event bus,
                `HttpsEndpoint`, API destination, or any target from `aws_events_targets`.
            events: Event types such as `report.ready`, families such as `question.*`, or `*`.
            new_events: Event types or families that are newer than this package. Unlike `events`,
                these names aren't checked for typos.
            where: An EventBridge pattern that the webhook's body must match, such as
                `{"session_id": ["abc"]}`.
            consumer_api: Whether to set up the target function to track its work. `True` creates a
                table in which the function records each delivery that it finishes. Pass a table to
                use your own. A Python function also gets this package's API for consumers, whose
                `once` decorator writes these records and skips duplicates. Default: `True` if the
                target is a `ConsumerFunction`.
            written_by: What writes those records: "once" (the decorator), "hand" (your own code),
                or "nobody" (no command or alarm checks for records). Default: "once" for Python
                3.11+ and container images, and otherwise "hand".
            deadline: How long the target has to finish a delivery before an alarm fires, from a
                minute to a day. Needs `consumer_api`. Default: 15 minutes, not counting a handler's
                wait for other events of a session. A deadline that you set does count that wait.
            catch_function_errors: Also send an event to the dead-letter queue when the target
                function keeps raising errors.
            scope: The stack in which to create the rule. You need this only for a target from
                `aws_events_targets` whose resource is in another stack.
        """
        meaning = "1 to 64 letters, digits, underscores or hyphens"
        require_text("A subscription's id", id, r"[A-Za-z0-9_-]{1,64}", meaning)
        require(id not in self.subscriptions, f"{self.name} already has a subscription {id}.")
        selectors = check_events(events, new_events)
        if where is not None:
            check_where(where, selectors)

        # Create the rule in the target's stack where possible. This avoids a circular dependency
        # between that stack and the receiver's stack.
        stack = Stack.of(self)
        owner = scope or target
        target_stack = Stack.of(cast(Construct, owner)) if hasattr(owner, "node") else stack
        in_target_stack = (
            target_stack is not stack and target_stack.environment == stack.environment
        )
        subscription = Subscription(
            target_stack if in_target_stack else self,
            f"{self.name}-{id}" if in_target_stack else f"{id}-Subscription",
            name=id,
            parts=self._parts,
            pattern=subscription_pattern(self.endpoint, id, selectors, where),
            target=target,
            consumer_api=consumer_api,
            catch_function_errors=catch_function_errors,
            written_by=written_by,
            deadline=deadline,
            on_given_table=self._cover_table,
        )
        self.subscriptions[id] = subscription
        queue_name = subscription.dead_letter_queue_name
        self._dashboard.add_subscription(id, queue_name)
        for grant in self._grants:
            grant.add_dead_letters(queue_name)
        return subscription

    def grant_read(self, grantee: iam.IGrantable) -> iam.ManagedPolicy:
        """Allow the commands `status`, `deliveries list`, `deliveries show` and `tail`.

        The grantee can't read the secret's value.

        Args:
            grantee: A role, user or group. The grant also covers subscriptions that you add later.
        """
        return self._grant(grantee, operate=False)

    def grant_operate(self, grantee: iam.IGrantable) -> iam.ManagedPolicy:
        """Allow every `votinova-receiver` command, including reading and replacing the secret.

        Args:
            grantee: A role, user or group. The grant also covers subscriptions that you add later.
        """
        return self._grant(grantee, operate=True)

    def _grant(self, grantee: iam.IGrantable, operate: bool) -> iam.ManagedPolicy:
        grant = Grant(self._parts, grantee, operate)
        self._grants.append(grant)
        for subscription in self.subscriptions.values():
            grant.add_dead_letters(subscription.dead_letter_queue_name)
        for table in self._given_tables:
            grant.add_table(table)
        return grant.policy

    def _cover_table(self, home: Construct, table: dynamodb.ITable) -> None:
        """Let the sweeper function and the command line's users read a consumer's table.

        Their usual grant misses a table that has a custom name or its own KMS key.
        """
        # Create the policy in the consumer's stack, which already depends on the receiver's stack.
        # If the policy were in the receiver's stack, its reference to the table would make the two
        # stacks depend on each other.
        scope, id = place_beside(home, f"VotinovaAudit-{self.node.addr[-8:]}")
        if not scope.node.try_find_child(id):
            name = f"Audit-{home.node.addr[-12:]}"
            policy = iam.Policy(scope, id, policy_name=name, roles=[self._sweeper_role])
            allow_reading_table(policy, table)
        self._given_tables.append(table)
        for grant in self._grants:
            grant.add_table(table)

    def _build_functions(self, memory_size: int, provisioned: int) -> lambda_.IFunction:
        """Create both functions, and return the function or alias that the API invokes."""
        settings = Settings(
            endpoint=self.endpoint,
            table=self.table.table_name,
            bus=self.bus.event_bus_name,
            secret_arn=self.secret.secret_arn,
            retention_days=self._parts.retention_days,
            consumers_path=consumers_path(self.name),
            event_log_rule=self._logged_bus.log_rule_name,
        )
        self.receiver_function = functions.make_receiver(self, settings, self._parts, memory_size)
        self.sweeper_function = functions.make_sweeper(self, settings, self._parts)
        self._sweeper_role = cast(iam.IRole, self.sweeper_function.role)
        # A user can pass in a bus that doesn't exist. The functions would then lose events, because
        # PutEvents reports no error. But creating a rule on a missing bus does fail. So deploy the
        # rule that logs the bus's events first, and the deploy stops before the functions go live.
        for function in (self.receiver_function, self.sweeper_function):
            function.node.add_dependency(self.event_log_rule)
            self._reservations.come_before(function)

        invoked: lambda_.IFunction = self.receiver_function
        if provisioned:
            invoked = self.receiver_function.add_alias(
                "live", provisioned_concurrent_executions=provisioned
            )
        functions.make_schedule(self, self.sweeper_function, invoked)
        return invoked

    def _build_monitoring(self, silence_hours: int | None) -> None:
        alarms = self._parts.alarms
        logged = self._logged_bus
        metrics = Metrics(
            self.endpoint, self.api.api_id, self.bus.event_bus_name, logged.log_rule_name
        )
        dropped_queue = logged.dropped_queue_name
        sweeper_log = self.sweeper_log_group.log_group_name
        self.alarms = make_alarms(self, alarms, metrics, silence_hours, dropped_queue, sweeper_log)
        self._dashboard = ReceiverDashboard(
            self, self.name, metrics, alarms.names, self._parts.logs
        )
        self.dashboard = self._dashboard.dashboard
        save_queries(self, self.name, self._parts.logs)

    def _output_manifest(self) -> CfnOutput:
        manifest = Manifest(
            endpoint=self.endpoint,
            url=self.url,
            bus=self.bus.event_bus_name,
            table=self.table.table_name,
            secret_arn=self.secret.secret_arn,
            retention_days=self._parts.retention_days,
            receiver_log_group=self.receiver_log_group.log_group_name,
            event_log_group=self.event_log_group.log_group_name,
            event_log_rule=self._logged_bus.log_rule_name,
            alarm_topic_arn=self.alarm_topic.topic_arn,
            alarm_prefix=self._parts.alarms.prefix,
            alarms=list(self.alarms),
            log_groups=[group.log_group_name for group in self._parts.logs],
            consumers_path=consumers_path(self.name),
        )
        return CfnOutput(
            self, "Manifest", description=OUTPUT_DESCRIPTION, value=json.dumps(vars(manifest))
        )


@jsii.implements(IStableStringProducer)
class _AddressOptions:
    """Produces options such as `--stack` for the commands in alarm descriptions.

    This happens at synth, because the options depend on how many receivers the stack has.
    """

    def __init__(self, receiver: VotinovaReceiver) -> None:
        self._receiver = receiver

    def produce(self) -> str:
        stack = Stack.of(self._receiver)
        receivers_in_stack = [
            construct
            for construct in stack.node.find_all()
            if isinstance(construct, VotinovaReceiver) and Stack.of(construct) is stack
        ]
        endpoint = self._receiver.endpoint if len(receivers_in_stack) > 1 else None
        address = Address.of(
            stack=stack.stack_name, region=stack.region, account=stack.account, endpoint=endpoint
        )
        return address.options
