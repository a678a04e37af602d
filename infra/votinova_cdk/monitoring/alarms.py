"""The metrics, their alarms and the alarms' topic. docs/runbook.md has a section for each alarm."""

from dataclasses import dataclass, field
from typing import Any, cast

from aws_cdk import Duration, Fn, Stack, Token
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk.aws_cloudwatch import ComparisonOperator as Comparison
from aws_cdk.aws_cloudwatch import TreatMissingData as Missing
from constructs import Construct

import votinova_manifest as manifest
from votinova_receiver.functions.telemetry import NAMESPACE
from votinova_receiver.settings import STUCK_SECONDS

WARM_UP_MINUTES = 15  # it ends sooner once there is enough data
_OVERDUE = (
    "hasn't done a delivery by its deadline. The ledger still has it. Run `votinova-receiver "
    "status` for the deliveries and the command that ends this. The alarm stays on until they are "
    "done or dismissed."
)


@dataclass(frozen=True)
class Metrics:
    endpoint: str
    api_id: str
    bus_name: str
    event_log_rule: str

    def own(
        self, name: str, statistic: str = "Sum", label: str | None = None, **dimensions: str
    ) -> cloudwatch.Metric:
        return metric(NAMESPACE, name, statistic, label, endpoint=self.endpoint, **dimensions)

    def gateway(self, name: str, statistic: str = "Sum", label: str = "") -> cloudwatch.Metric:
        return metric("AWS/ApiGateway", name, statistic, label, ApiId=self.api_id)

    def overdue_by_subscription(self) -> cloudwatch.MathExpression:
        """A search, which also finds the subscriptions of other apps and of plain templates."""
        terms = f'MetricName="Overdue" endpoint="{self.endpoint}"'
        search = f"SEARCH('{{{NAMESPACE},endpoint,subscription}} {terms}', 'Maximum', 60)"
        return math(search, "")

    def on_bus(self) -> cloudwatch.Metric:
        return of_rule("MatchedEvents", self.bus_name, self.event_log_rule, "on the bus")


def of_rule(name: str, bus_name: str, rule_name: str, label: str = "") -> cloudwatch.Metric:
    bus = {} if bus_name == "default" else {"EventBusName": bus_name}
    return metric("AWS/Events", name, "Sum", label, RuleName=rule_name, **bus)


def dead_letters(queue_name: str, label: str | None = None) -> cloudwatch.Metric:
    name = "ApproximateNumberOfMessagesVisible"
    return metric("AWS/SQS", name, "Maximum", label, QueueName=queue_name)


def metric(
    namespace: str, name: str, statistic: str, label: str | None, **dimensions: str
) -> cloudwatch.Metric:
    return cloudwatch.Metric(
        namespace=namespace,
        metric_name=name,
        dimensions_map=dimensions,
        statistic=statistic,
        label=label or None,
        period=Duration.minutes(1),
    )


def math(
    expression: str, label: str, minutes: int = 1, **metrics: cloudwatch.Metric
) -> cloudwatch.MathExpression:
    period = Duration.minutes(minutes)
    inputs = {name: metric.with_(period=period) for name, metric in metrics.items()}
    return cloudwatch.MathExpression(
        expression=expression, label=label, using_metrics=inputs, period=period
    )


def make_topic(
    scope: Construct, existing: sns.ITopic | None, email: str | None, key: kms.IKey | None
) -> sns.ITopic:
    topic = existing or sns.Topic(scope, "AlarmTopic", enforce_ssl=True, master_key=key)
    # A topic policy replaces the default one, so with enforce_ssl alone no alarm could publish.
    topic.add_to_resource_policy(
        iam.PolicyStatement(
            principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
            actions=["sns:Publish"],
            resources=[topic.topic_arn],
            conditions={"StringEquals": {"aws:SourceAccount": Stack.of(scope).account}},
        )
    )
    if email:
        protocol = sns.SubscriptionProtocol.EMAIL
        sns.Subscription(scope, "AlarmEmail", topic=topic, protocol=protocol, endpoint=email)
    return topic


@dataclass(frozen=True)
class Alarms:
    """Makes alarms that tell one topic, with names that `status` finds by their prefix."""

    prefix: str
    topic: sns.ITopic
    names: list[str] = field(default_factory=list)  # for the dashboard

    def add(
        self,
        scope: Construct,
        id: str,
        metric: cloudwatch.IMetric,
        description: str,
        *,
        missing: Missing = Missing.NOT_BREACHING,
        threshold: int = 1,
        comparison: Comparison = Comparison.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
        periods: tuple[int, int] = (1, 1),  # so many out of so many
        name: str | None = None,
    ) -> cloudwatch.Alarm:
        self.names.append(self.prefix + (name or id))
        alarm = cloudwatch.Alarm(
            scope,
            f"{id}Alarm",
            alarm_name=self.names[-1],
            alarm_description=description,
            metric=metric,
            threshold=threshold,
            comparison_operator=comparison,
            datapoints_to_alarm=periods[0],
            evaluation_periods=periods[1],
            treat_missing_data=missing,
        )
        if missing is Missing.BREACHING:  # or it would fire before its metric's first data point
            cfn_alarm = cast(cloudwatch.CfnAlarm, alarm.node.default_child)
            cfn_alarm.warm_up_configuration = cloudwatch.CfnAlarm.WarmUpConfigurationProperty(
                warm_up_period_duration_in_minutes=WARM_UP_MINUTES
            )
        alarm.add_alarm_action(actions.SnsAction(self.topic))
        if id != manifest.TEST_ALARM:
            alarm.add_ok_action(actions.SnsAction(self.topic))
        return alarm


def make_alarms(
    scope: Construct,
    alarms: Alarms,
    metrics: Metrics,
    silence_hours: int | None,
    dropped_queue: str | None,
) -> dict[str, cloudwatch.Alarm]:
    # EventBridge's counts are best-effort and can fall into the next period. So this is 1 only if
    # events were published and none matched, or if the sweeper found the bus gone.
    # A metric without data may stay empty under FILL, so each is summed with one that has data.
    vanishing = math(
        "IF(SUM([published, gone]) > 0 "
        "AND SUM([published, gone, matched]) == SUM([published, gone]), 1, 0)",
        "published but not on the bus",
        minutes=5,
        published=metrics.own("Published"),
        matched=metrics.on_bus(),
        gone=metrics.own("BusMissing"),
    )
    made = {}

    def add(id: str, metric: cloudwatch.IMetric, description: str, **settings: Any) -> None:
        made[id] = alarms.add(scope, id, metric, description, **settings)

    # Failing is 1 for a failure and 0 for a 200. A silent minute has no data point, and an alarm
    # that ignores missing data keeps its state, so this stays on while the endpoint is paused.
    add(
        "DeliveriesFailing",
        metrics.own("Failing", "Maximum"),
        "Votinova's deliveries are failing, and ten in a row pause the endpoint. Run "
        "`votinova-receiver status`, fix the cause (most often the secret), re-enable the endpoint "
        "in Votinova's panel, and resend what never arrived. Stays on until a delivery gets a 200.",
        missing=Missing.IGNORE,
    )
    add(
        manifest.NOT_READY_ALARM,
        metrics.own("Ready", "Maximum"),
        "The receiver has failed its own check for 3 minutes, so Votinova's next delivery would "
        "fail too. Run `votinova-receiver status` for the cause. On a new stack, this clears once "
        "you have run `votinova-receiver secret set`.",
        missing=Missing.BREACHING,
        periods=(3, 3),
        comparison=Comparison.LESS_THAN_THRESHOLD,
    )
    add(
        "DeliveryStuck",
        metrics.own("OldestPending", "Maximum"),
        "A delivery has been pending for 5 minutes. It is safe, and the sweeper keeps trying. Read "
        "the error in the sweeper's log and fix its cause.",
        missing=Missing.IGNORE,
        threshold=STUCK_SECONDS,
    )
    add(
        "DeliveriesHeld",
        metrics.own("Held", "Maximum"),
        "Signed deliveries are held, not published. Run `votinova-receiver deliveries list --state "
        "held`, then release or discard each.",
        missing=Missing.IGNORE,
    )
    add(
        "SweeperNotRunning",
        metrics.own("Pending", "SampleCount"),
        "The sweeper hasn't finished a run for 5 minutes, so pending deliveries wait. Read its "
        "log, and check that its schedule rule is enabled.",
        missing=Missing.BREACHING,
        periods=(5, 5),
        comparison=Comparison.LESS_THAN_THRESHOLD,
    )
    add(
        "EventsNotOnBus",
        vanishing,
        "Events were published but didn't reach the bus: it or the event log's rule is gone or "
        "disabled. Restore it, then run `votinova-receiver replay --since` the time that it went.",
        periods=(2, 6),
    )
    add(
        manifest.OVERDUE_ALARM,
        metrics.own("Overdue", "Maximum"),
        f"A consumer whose stack has no {manifest.OVERDUE_ALARM} of its own yet {_OVERDUE}",
        missing=Missing.IGNORE,
    )
    add(
        "AuditBehind",
        metrics.own("AuditBehind", "Minimum"),
        "The sweeper hasn't got through its audit of consumers for 3 minutes, so WorkOverdue is "
        "late or blind. Read the `audit` lines in its log, and run `votinova-receiver status`.",
        periods=(3, 3),
    )
    if dropped_queue:
        add(
            "EventsDropped",
            dead_letters(dropped_queue),
            "EventBridge took events and then couldn't use the customer key, so subscribers may "
            "have missed them. Restore the key, run `votinova-receiver replay --since` the time "
            f"that it failed, then purge the queue {dropped_queue}.",
        )
    if silence_hours:
        made["Silence"] = watch_silence(scope, alarms, metrics, silence_hours)
    # An alarm of its own, so that a test can neither clear nor hide a real one. Nothing emits its
    # metric, so it returns to OK by itself.
    add(
        manifest.TEST_ALARM,
        metrics.own("NeverEmitted"),
        "Only a test: someone has run `votinova-receiver status --test-alarm`. Nothing is wrong.",
    )
    return made


def watch_silence(
    scope: Construct, alarms: Alarms, metrics: Metrics, hours: Any
) -> cloudwatch.Alarm:
    shown = Token.as_string(hours) if Token.is_unresolved(hours) else hours
    # An hour is silent only if the sweeper ran through it, which no hour before the deploy is.
    silent = math(
        "IF(sweeps >= 50 AND SUM([sweeps, delivered]) == sweeps, 1, 0)",
        "silent hours",
        minutes=60,
        sweeps=metrics.own("Pending", "SampleCount"),
        delivered=metrics.own("Delivered"),
    )
    return alarms.add(
        scope,
        "Silence",
        silent,
        f"Nothing has come from Votinova for {shown} h. If sessions ran, check in its "
        "panel that the endpoint isn't paused and that its URL is this stack's.",
        periods=(hours, hours),
    )


def watch_overdue(
    subscription: Construct, alarms: Alarms, name: str, endpoint: str
) -> cloudwatch.Alarm:
    """Each sweep reports 1 or 0. One that reports nothing must not clear the alarm."""
    suffix = subscription.node.addr[-6:]
    return alarms.add(
        subscription,
        manifest.OVERDUE_ALARM,
        metric(NAMESPACE, "Overdue", "Maximum", None, endpoint=endpoint, subscription=name),
        f"The consumer of the subscription {name} {_OVERDUE}",
        missing=Missing.IGNORE,
        name=manifest.subscription_alarm(manifest.OVERDUE_ALARM, name, suffix),
    )


def watch_function(
    subscription: Construct, alarms: Alarms, name: str, function: lambda_.Function
) -> None:
    """Behind a queue or a topic, an event counts as delivered before the function has seen it."""
    suffix = subscription.node.addr[-3:] + function.node.addr[-3:]
    alarms.add(
        function,
        f"VotinovaConsumer-{subscription.node.addr[-8:]}-",
        function.metric_errors(period=Duration.minutes(1)),
        f"The function behind the subscription {name} has failed in the last 5 minutes. "
        "`votinova-receiver status` says what it hasn't done, and how to make up for that.",
        periods=(1, 5),
        name=manifest.subscription_alarm(manifest.CONSUMER_ALARM, name, suffix),
    )


def watch_backend(
    subscription: Construct, alarms: Alarms, name: str, bus_name: str, rule: events.Rule
) -> None:
    """EventBridge retries for 24 hours before it writes a dead letter."""
    # A rule's ARN ends in rule/NAME on the default bus, and in rule/BUS/NAME on any other.
    rule_name = Fn.select(1 if bus_name == "default" else 2, Fn.split("/", rule.rule_arn))
    # Like EventsNotOnBus, it asks for two periods without any success, and sums in place of FILL.
    failing = math(
        "IF(tried > 0 AND SUM([tried, succeeded]) == tried, 1, 0)",
        "attempts, and no success",
        minutes=5,
        tried=of_rule("InvocationAttempts", bus_name, rule_name),
        succeeded=of_rule("SuccessfulInvocationAttempts", bus_name, rule_name),
    )
    alarms.add(
        subscription,
        manifest.CONSUMER_ALARM,
        failing,
        f"The HTTPS backend of the subscription {name} fails every request. EventBridge keeps "
        "trying for 24 hours. Fix the backend, and run `votinova-receiver status`.",
        periods=(2, 6),
        name=manifest.subscription_alarm(
            manifest.CONSUMER_ALARM, name, subscription.node.addr[-6:]
        ),
    )
