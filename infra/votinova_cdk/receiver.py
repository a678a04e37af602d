"""The construct. It validates its properties and wires the parts together."""

import json
from collections.abc import Sequence
from typing import cast

from aws_cdk import CfnOutput, RemovalPolicy, Stack
from aws_cdk import aws_apigatewayv2 as apigw
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns
from constructs import Construct

from votinova_receiver.manifest import OUTPUT_DESCRIPTION, Manifest
from votinova_receiver.settings import DEFAULT_RETENTION_DAYS, ROUTE_PATH, Settings

from .exports import keep_exported
from .grants import Grant
from .monitoring.alarms import Alarms, make_alarms, make_topic
from .monitoring.dashboard import ReceiverDashboard
from .monitoring.metrics import Metrics
from .monitoring.queries import save_queries
from .naming import path_name, shorten
from .policy import allow_keys
from .resources import functions, storage
from .resources.api import CustomDomain, make_api, make_domain
from .resources.encryption import admit_services
from .subscriptions import targets
from .subscriptions.dead_letters import DeadLetters
from .subscriptions.rules import make_event_log_rule
from .subscriptions.subscription import Subscription, check_events
from .validation import require, require_resource, require_text, require_whole


class VotinovaReceiver(Construct):
    """Receives Votinova's webhooks and publishes them to a bus. See docs/construct.md."""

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
        provisioned_concurrency: int = 0,
        encryption_key: kms.IKey | None = None,
        domain: CustomDomain | None = None,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN,
    ) -> None:
        super().__init__(scope, id)
        stack = Stack.of(self)
        self.name = path_name(self)
        self.endpoint = self.name if endpoint is None else endpoint
        self.retention_days, self.encryption_key = retention_days, encryption_key

        require_text(
            "endpoint",
            self.endpoint,
            r"[A-Za-z0-9_.-]{1,100}",
            "1 to 100 of A-Za-z0-9_.-",
            token=True,
        )
        require_whole("retention_days", retention_days, 7, 3650)
        require_whole("throttle_rate", throttle_rate, 1, 100_000, token=True)
        require_whole("throttle_burst", throttle_burst, 1, 100_000, token=True)
        require_whole("provisioned_concurrency", provisioned_concurrency, 0, 10_000)
        if silence_hours is not None:
            require_whole("silence_hours", silence_hours, 1, 168)  # an alarm sees a week at most
        if alarm_email is not None:
            require_text(
                "alarm_email",
                alarm_email,
                r"[^@\s,]+@[^@\s,]+\.[^@\s,]+",
                "one address",
                token=True,
            )
        require(
            isinstance(log_retention, logs.RetentionDays)
            and log_retention != logs.RetentionDays.INFINITE,
            "log_retention must be a RetentionDays other than INFINITE.",
        )
        require(
            isinstance(removal_policy, RemovalPolicy) and removal_policy != RemovalPolicy.SNAPSHOT,
            "removal_policy must be a RemovalPolicy other than SNAPSHOT.",
        )
        for name, resource, kind in (
            ("bus", bus, "bus"),
            ("secret", secret, "secret"),
            ("table", table, "table"),
            ("encryption_key", encryption_key, "key"),
            ("alarm_topic", alarm_topic, "topic"),
        ):
            if resource is not None:
                require_resource(self, name, resource, kind)
        require(
            not secret or secret.secret_full_arn,
            "secret needs its whole ARN: import it with Secret.from_secret_complete_arn.",
        )
        if domain is not None:
            require(
                isinstance(domain, CustomDomain),
                "domain must be a CustomDomain(name=..., certificate=...).",
            )
            domain.validate(self)
        if removal_policy == RemovalPolicy.RETAIN:  # but a first deploy that fails leaves nothing
            removal_policy = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE

        if encryption_key:
            admit_services(self, encryption_key)
        # These and the API keep their ids for good: a new one means an empty ledger or a new URL.
        self.table = table or storage.make_table(self, encryption_key, removal_policy)
        self.secret = secret or storage.make_secret(self, encryption_key, removal_policy)
        # A key can fail after PutEvents has succeeded, so this queue must not depend on it.
        dropped = DeadLetters(self, "Dropped", key=None) if encryption_key else None
        self.bus = bus or events.EventBus(
            self,
            "Bus",
            event_bus_name=self.name,
            kms_key=encryption_key,
            dead_letter_queue=dropped.queue if dropped else None,
        )
        if dropped and not bus:
            dropped.admit(stack.format_arn(service="events", resource=f"event-bus/{self.name}"))

        def log_group(id: str, name: str | None = None) -> logs.LogGroup:
            return logs.LogGroup(
                self,
                id,
                log_group_name=name,
                retention=log_retention,
                encryption_key=encryption_key,
                removal_policy=RemovalPolicy.DESTROY,
            )

        self.receiver_log_group = log_group("ReceiverLog")
        self.sweeper_log_group = log_group("SweeperLog")
        self.access_log_group = log_group("AccessLog", f"/aws/vendedlogs/{self.name}/access")
        self.event_log_group = log_group("EventLog", f"/aws/events/{self.name}")
        save_queries(
            self, self.name, self.receiver_log_group, self.sweeper_log_group, self.event_log_group
        )
        rule_name = shorten(f"{self.name}-EventLog", 64)
        self.event_log_rule = make_event_log_rule(
            self, rule_name, self.endpoint, self.bus, self.event_log_group, dropped
        )

        settings = Settings(
            endpoint=self.endpoint,
            table=self.table.table_name,
            bus=self.bus.event_bus_name,
            secret_arn=self.secret.secret_arn,
            retention_days=retention_days,
        )
        self.receiver_function = functions.make_receiver(
            self, settings, self.receiver_log_group, self.table, self.bus
        )
        self.sweeper_function = functions.make_sweeper(
            self, settings, self.sweeper_log_group, self.table, self.bus
        )
        allow_keys(self.receiver_function, self.secret.encryption_key, actions=["kms:Decrypt"])
        for function in (self.receiver_function, self.sweeper_function):
            allow_keys(function, encryption_key, self.table.encryption_key)
            # A rule can't be made on a missing bus. Waiting for it fails the deploy before a
            # function is pointed there, where its events would vanish without an error.
            function.node.add_dependency(self.event_log_rule)

        invoked: lambda_.IFunction = self.receiver_function
        if provisioned_concurrency:
            invoked = self.receiver_function.add_alias(
                "live", provisioned_concurrent_executions=provisioned_concurrency
            )
        throttle = apigw.ThrottleSettings(rate_limit=throttle_rate, burst_limit=throttle_burst)
        self.api, stage = make_api(self, self.endpoint, invoked, self.access_log_group, throttle)
        self.domain = make_domain(self, domain, self.api, stage) if domain else None
        self.url = (f"https://{domain.name}" if domain else self.api.api_endpoint) + ROUTE_PATH

        self.alarm_topic = make_topic(self, alarm_topic, alarm_email, encryption_key)
        self._alarms = Alarms(f"{self.name}/", self.alarm_topic)
        metrics = Metrics(self.endpoint, self.api.api_id, self.bus.event_bus_name, rule_name)
        self.alarms = make_alarms(
            self, self._alarms, metrics, silence_hours, dropped.name if dropped else None
        )
        alarm_names = [self._alarms.prefix + name for name in self.alarms]
        self._dashboard = ReceiverDashboard(self, self.name, metrics, alarm_names)
        self.dashboard = self._dashboard.dashboard

        self.subscriptions: dict[str, Subscription] = {}
        self._grants: list[Grant] = []
        manifest = Manifest(
            endpoint=self.endpoint,
            url=self.url,
            bus=settings.bus,
            table=settings.table,
            secret_arn=settings.secret_arn,
            retention_days=retention_days,
            receiver_log_group=self.receiver_log_group.log_group_name,
            event_log_group=self.event_log_group.log_group_name,
            event_log_rule=rule_name,
            alarm_topic_arn=self.alarm_topic.topic_arn,
            alarm_prefix=self._alarms.prefix,
            alarms=list(self.alarms),
        )
        CfnOutput(
            self, "Manifest", description=OUTPUT_DESCRIPTION, value=json.dumps(vars(manifest))
        )
        keep_exported(
            stack,
            self.endpoint,
            self.bus.event_bus_name,
            self.bus.event_bus_arn,
            self.alarm_topic.topic_arn,
            self.table.table_arn,
            self.secret.secret_arn,
            self.receiver_log_group.log_group_arn,
            self.event_log_group.log_group_arn,
            *(
                key.key_arn
                for key in (encryption_key, self.table.encryption_key, self.secret.encryption_key)
                if key
            ),
        )

    def subscribe(
        self,
        id: str,
        *,
        target: targets.Target,
        events: Sequence[str] = (),
        new_events: Sequence[str] = (),
        consumer_api: bool = False,
        catch_function_errors: bool = True,
    ) -> Subscription:
        """Deliver `events` (types, families such as `question.*`, or `*`) to a target.

        `new_events` takes types that are newer than this package's catalogue. `consumer_api` gives
        a function the layer and the table that `votinova_receiver.once` needs.
        """
        require_text("A subscription's id", id, r"[A-Za-z0-9_-]{1,64}", "1 to 64 of A-Za-z0-9_-")
        require(id not in self.subscriptions, f"{self.name} already has a subscription {id}.")
        selectors = check_events(events, new_events)
        stack = Stack.of(self)
        destination = targets.describe(target, stack)

        # The rule goes in the target's stack, since the two would otherwise depend on each other.
        home = Stack.of(target)
        beside = home is not stack and home.environment == stack.environment
        subscription = self.subscriptions[id] = Subscription(
            home if beside else self,
            f"{self.name}-{id}" if beside else f"{id}-Subscription",
            name=id,
            receiver=self,
            alarms=self._alarms,
            selectors=selectors,
            target=target,
            destination=destination,
            catch_function_errors=catch_function_errors,
        )
        if consumer_api:
            subscription.add_consumer_api(cast(lambda_.Function, target))
        queue_name = subscription.dead_letter_queue_name
        self._dashboard.add_subscription(id, queue_name, subscription.alarm_name)
        for grant in self._grants:
            grant.add_dead_letters(queue_name)
        return subscription

    def grant_read(self, grantee: iam.IGrantable) -> iam.ManagedPolicy:
        """Allow `status`, `deliveries list`, `deliveries show` and `tail`, but not the secret."""
        return self._grant(grantee, operate=False)

    def grant_operate(self, grantee: iam.IGrantable) -> iam.ManagedPolicy:
        """Allow every command. That includes reading and replacing the secret."""
        return self._grant(grantee, operate=True)

    def _grant(self, grantee: iam.IGrantable, operate: bool) -> iam.ManagedPolicy:
        self._grants.append(grant := Grant(self, grantee, operate))
        for subscription in self.subscriptions.values():
            grant.add_dead_letters(subscription.dead_letter_queue_name)
        return grant.policy
