"""The construct. It has its properties checked, and wires the parts together."""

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

    Keep the construct's id and place: a rename gives a new URL, an empty ledger and an empty
    secret. A property that can't work raises `ConfigurationError`. Existing resources must be in
    the stack's account and region. No two receivers there can share a ledger, a secret or an
    endpoint name.

    Args:
        scope: The stack or construct that holds the receiver.
        id: Its id there. Resources are named `<stack>-<id>`.
        endpoint: Names this receiver in events and metrics. Consumers deduplicate on it, so keep
            it. Default: `<stack>-<id>`.
        bus: An existing bus to publish to. Default: a new one.
        secret: An existing secret, imported by its whole ARN. Default: a new, empty one.
        table: A ledger that an earlier stack left. Default: a new table.
        alarm_email: An address to subscribe to the alarms.
        alarm_topic: An existing topic for the alarms. Default: a new one.
        silence_hours: Raise an alarm after this many hours, 1 to 168, without a delivery.
        retention_days: How long rows are kept, and how old a timestamp may be: 7 to 3,650.
        throttle_rate: Requests a second that the route takes.
        throttle_burst: Requests that it takes at once.
        log_retention: How long the four log groups keep their lines. Not `INFINITE`.
        memory_size: The receiver function's memory in MB, which buys CPU. Some new accounts
            refuse more than the default.
        provisioned_concurrency: How many instances of the receiver Lambda keeps ready.
        encryption_key: A customer key for the tables, secret, bus, logs, topic and dead letters.
            Default: AWS's keys.
        domain: A host name of your own for the URL.
        removal_policy: What a destroy does to the ledger, the secret and consumers' tables.
        tracing: Turn on Lambda's active tracing. The trace goes on to a consumer that has it too.
    """

    url: str
    """The webhook URL, to register with Votinova."""
    name: str
    """`<stack>-<id>`, with which the names of its resources start."""
    endpoint: str
    """This receiver's name in events and metrics."""
    api: apigw.HttpApi
    """The HTTP API, on which every path leads to the receiver."""
    domain: apigw.DomainName | None
    """The custom domain, if there is one."""
    bus: events.IEventBus
    """The bus that deliveries are published to."""
    table: dynamodb.ITable
    """The ledger, which has a row for each delivery."""
    secret: secretsmanager.ISecret
    """Holds Votinova's signing secret. No deploy writes its value."""
    receiver_function: lambda_.Function
    """Verifies, records and publishes each delivery. It also checks itself each minute."""
    sweeper_function: lambda_.Function
    """Publishes, each minute, what the receiver couldn't, and audits the consumers."""
    receiver_log_group: logs.LogGroup
    """One line for each request."""
    sweeper_log_group: logs.LogGroup
    """One line for each run of the sweeper, each of its attempts, and each audited delivery."""
    access_log_group: logs.LogGroup
    """API Gateway's line for each request, throttled ones included."""
    event_log_group: logs.LogGroup
    """Each event that reached the bus, with its body."""
    event_log_rule: events.Rule
    """The rule that feeds `event_log_group`."""
    dashboard: cloudwatch.Dashboard
    """The CloudWatch dashboard."""
    alarm_topic: sns.ITopic
    """The topic that every alarm tells, when it fires and when it clears."""
    alarms: dict[str, cloudwatch.Alarm]
    """The receiver's alarms by name, such as `DeliveriesFailing`."""
    subscriptions: dict[str, Subscription]
    """What `subscribe` has made, by name."""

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

        # Nothing is built before every property has been checked.
        form, meaning = r"[A-Za-z0-9_.-]{1,100}", "1 to 100 of A-Za-z0-9_.-"
        require_text("endpoint", self.endpoint, form, meaning, token=True)
        require_whole("retention_days", retention_days, 7, 3650, token=True)
        require_whole("throttle_rate", throttle_rate, 1, 100_000, token=True)
        require_whole("throttle_burst", throttle_burst, 1, 100_000, token=True)
        require_whole("memory_size", memory_size, 128, 10_240, token=True)
        require_whole("provisioned_concurrency", provisioned_concurrency, 0, 10_000)
        if silence_hours is not None:  # an alarm sees a week at most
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
        warn_of_ignored_context(self, [name for name in given if given[name] == defaults[name]])

        # These and the API keep their ids for good: a new one means lost data or a new URL.
        name, key, address = self.name, encryption_key, Address(Lazy.string(_AddressOptions(self)))
        if key:
            admit_services(self, key)
        self.table = table or storage.make_table(self, key, removal_policy)
        self.secret = secret or storage.make_secret(self, key, removal_policy, address)
        self._reservations = Reservations(self, self.endpoint, self.table, self.secret)
        groups = make_log_groups(self, name, log_retention, key)
        self.receiver_log_group, self.sweeper_log_group = groups.receiver, groups.sweeper
        self.access_log_group, self.event_log_group = groups.access, groups.events
        self._logged_bus = make_bus(self, name, self.endpoint, bus, groups.events, key)
        self.bus, self.event_log_rule = self._logged_bus.bus, self._logged_bus.log_rule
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
        # At synth, when all stacks are known. It is put on one construct, so that it runs once.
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
            id: The subscription's name, for `replay --to` and `redrive`: 1 to 64 of `A-Za-z0-9_-`.
            target: A Lambda function, SQS queue, SNS topic, state machine, event bus,
                `HttpsEndpoint`, API destination, or any target from `aws_events_targets`.
            events: Types such as `report.ready`, families such as `question.*`, or `*`.
            new_events: Types or families that are newer than this package, so can't be checked.
            where: An EventBridge pattern on the body, such as `{"session_id": ["abc"]}`.
            consumer_api: Give the function a table for its receipts, and on Python the layer with
                `once`. In place of `True`, pass the table that it had before it moved. Default:
                `True` for a `ConsumerFunction`, and otherwise `False`.
            written_by: Who writes the receipts: "once", "hand", or "nobody" if the function only
                drops copies. Default: "once" for Python 3.11+ and images, and otherwise "hand".
            deadline: Raise an alarm for a delivery that isn't done so long after it entered the
                ledger: a minute to a day. It needs the consumer API. Default: 15 minutes, in which
                the wait for the rest of a session doesn't count.
            catch_function_errors: Also dead-letter what a function itself keeps failing on.
            scope: The stack for the rule. Only a target from `aws_events_targets` whose resource
                is in another stack needs it.
        """
        require_text("A subscription's id", id, r"[A-Za-z0-9_-]{1,64}", "1 to 64 of A-Za-z0-9_-")
        require(id not in self.subscriptions, f"{self.name} already has a subscription {id}.")
        selectors = check_events(events, new_events)
        if where is not None:
            check_where(where, selectors)

        # The rule goes in the target's stack, since the two would otherwise depend on each other.
        stack, owner = Stack.of(self), scope or target
        home = Stack.of(cast(Construct, owner)) if hasattr(owner, "node") else stack
        beside = home is not stack and home.environment == stack.environment
        subscription = self.subscriptions[id] = Subscription(
            home if beside else self,
            f"{self.name}-{id}" if beside else f"{id}-Subscription",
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
        queue_name = subscription.dead_letter_queue_name
        self._dashboard.add_subscription(id, queue_name)
        for grant in self._grants:
            grant.add_dead_letters(queue_name)
        return subscription

    def grant_read(self, grantee: iam.IGrantable) -> iam.ManagedPolicy:
        """Allow `status`, `deliveries list`, `deliveries show` and `tail`, but not the secret.

        Args:
            grantee: A role, user or group. The grant also covers later subscriptions.
        """
        return self._grant(grantee, operate=False)

    def grant_operate(self, grantee: iam.IGrantable) -> iam.ManagedPolicy:
        """Allow every command. That includes reading and replacing the secret.

        Args:
            grantee: A role, user or group. The grant also covers later subscriptions.
        """
        return self._grant(grantee, operate=True)

    def _grant(self, grantee: iam.IGrantable, operate: bool) -> iam.ManagedPolicy:
        self._grants.append(grant := Grant(self._parts, grantee, operate))
        for subscription in self.subscriptions.values():
            grant.add_dead_letters(subscription.dead_letter_queue_name)
        for table in self._given_tables:
            grant.add_table(table)
        return grant.policy

    def _cover_table(self, home: Construct, table: dynamodb.ITable) -> None:
        """Let the audit and the grants read a consumer's table that their wildcard misses."""
        # The policy goes in the consumer's stack, since this stack must not depend on that one.
        scope, id = place_beside(home, f"VotinovaAudit-{self.node.addr[-8:]}")
        if not scope.node.try_find_child(id):
            name = f"Audit-{home.node.addr[-12:]}"
            policy = iam.Policy(scope, id, policy_name=name, roles=[self._sweeper_role])
            allow_reading_table(policy, table)
        self._given_tables.append(table)
        for grant in self._grants:
            grant.add_table(table)

    def _build_functions(self, memory_size: int, provisioned: int) -> lambda_.IFunction:
        """Return what the API is to invoke."""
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
        # A rule can't be made on a missing bus. Waiting for it fails the deploy before a function
        # is pointed there, where its events would vanish without an error.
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
        alarms, logged = self._parts.alarms, self._logged_bus
        metrics = Metrics(
            self.endpoint, self.api.api_id, self.bus.event_bus_name, logged.log_rule_name
        )
        dropped_queue, sweeper_log = (
            logged.dropped_queue_name,
            self.sweeper_log_group.log_group_name,
        )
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
            log_groups=[each.log_group_name for each in self._parts.logs],
            consumers_path=consumers_path(self.name),
        )
        return CfnOutput(
            self, "Manifest", description=OUTPUT_DESCRIPTION, value=json.dumps(vars(manifest))
        )


@jsii.implements(IStableStringProducer)
class _AddressOptions:
    """Worked out at synth, since the app may yet add a second receiver to the stack."""

    def __init__(self, receiver: VotinovaReceiver) -> None:
        self._receiver = receiver

    def produce(self) -> str:
        stack = Stack.of(self._receiver)
        found = (it for it in stack.node.find_all() if isinstance(it, VotinovaReceiver))
        has_several = sum(Stack.of(receiver) is stack for receiver in found) > 1
        where = {"stack": stack.stack_name, "region": stack.region, "account": stack.account}
        return Address.of(
            **where, endpoint=self._receiver.endpoint if has_several else None
        ).options
