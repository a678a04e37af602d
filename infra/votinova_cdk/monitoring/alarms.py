"""The receiver's metrics, their alarms, and the SNS topic that the alarms notify.

docs/runbook.md has a section for each alarm.
"""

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

from votinova_receiver.functions.telemetry import NAMESPACE
from votinova_receiver.settings import STUCK_SECONDS
from votinova_shared import manifest
from votinova_shared.commands import TRY_A_REPLAY, Address

from ..keys import admit_cloudwatch

# A new alarm waits up to this long for its first data, before it counts missing data as a breach.
WARM_UP_MINUTES = 15
# The timeout to assume, in seconds, if a function's timeout is unknown until deploy. This is
# Lambda's current limit, which used to be 900.
LONGEST_TIMEOUT = 1800


@dataclass(frozen=True)
class Metrics:
    """Builds the CloudWatch metrics of one receiver, for its alarms and its dashboard."""

    endpoint: str
    api_id: str
    bus_name: str
    event_log_rule: str

    def own(
        self, name: str, statistic: str = "Sum", label: str | None = None, **dimensions: str
    ) -> cloudwatch.Metric:
        """Return a custom metric of this receiver, as opposed to a metric that AWS emits."""
        return metric(NAMESPACE, name, statistic, label, endpoint=self.endpoint, **dimensions)

    def gateway(self, name: str, statistic: str = "Sum", label: str = "") -> cloudwatch.Metric:
        return metric("AWS/ApiGateway", name, statistic, label, ApiId=self.api_id)

    def overdue_by_subscription(self) -> cloudwatch.MathExpression:
        """Return a search for the Overdue metric of each of this receiver's subscriptions.

        Unlike a fixed list, a search also finds subscriptions that other CDK apps or plain
        CloudFormation templates create.
        """
        terms = f'MetricName="Overdue" endpoint="{self.endpoint}"'
        search = f"SEARCH('{{{NAMESPACE},endpoint,subscription}} {terms}', 'Maximum', 60)"
        return math(search, "")

    def on_bus(self) -> cloudwatch.Metric:
        return of_rule("MatchedEvents", self.bus_name, self.event_log_rule, "on the bus")

    def not_logged(self) -> cloudwatch.Metric:
        label = "on the bus, but not written to the logs"
        return of_rule("FailedInvocations", self.bus_name, self.event_log_rule, label)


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
    # Let CloudWatch publish alarms to the topic. SNS's default policy would allow that, but
    # enforce_ssl replaces the default policy.
    topic.add_to_resource_policy(
        iam.PolicyStatement(
            principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
            actions=["sns:Publish"],
            resources=[topic.topic_arn],
            conditions={"StringEquals": {"aws:SourceAccount": Stack.of(scope).account}},
        )
    )
    if existing:
        admit_cloudwatch(scope, existing)
    if email:
        protocol = sns.SubscriptionProtocol.EMAIL
        sns.Subscription(scope, "AlarmEmail", topic=topic, protocol=protocol, endpoint=email)
    return topic


@dataclass(frozen=True)
class Alarms:
    """Creates alarms that notify one SNS topic.

    All their names start with `prefix`, which is how the `status` command finds them.
    """

    prefix: str
    topic: sns.ITopic
    address: Address  # adds options such as --stack to the commands in alarm descriptions
    names: list[str] = field(default_factory=list)  # the alarms' names, for the dashboard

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
        periods: tuple[int, int] = (1, 1),  # (M, N): fire when M of the last N periods breach
        name: str | None = None,
        # Pass False if a pause in traffic can clear the alarm. An OK e-mail would then mislead.
        sends_ok: bool = True,
    ) -> cloudwatch.Alarm:
        alarm_name = self.prefix + (name or id)
        self.names.append(alarm_name)
        datapoints_to_alarm, evaluation_periods = periods
        alarm = cloudwatch.Alarm(
            scope,
            f"{id}Alarm",
            alarm_name=alarm_name,
            alarm_description=description,
            metric=metric,
            threshold=threshold,
            comparison_operator=comparison,
            datapoints_to_alarm=datapoints_to_alarm,
            evaluation_periods=evaluation_periods,
            treat_missing_data=missing,
        )
        # If missing data counts as breaching, a new alarm would fire before its metric has any
        # data. A warm-up period prevents that.
        if missing is Missing.BREACHING:
            cfn_alarm = cast(cloudwatch.CfnAlarm, alarm.node.default_child)
            cfn_alarm.warm_up_configuration = cloudwatch.CfnAlarm.WarmUpConfigurationProperty(
                warm_up_period_duration_in_minutes=WARM_UP_MINUTES
            )
        alarm.add_alarm_action(actions.SnsAction(self.topic))
        if sends_ok:
            alarm.add_ok_action(actions.SnsAction(self.topic))
        return alarm


def make_alarms(
    scope: Construct,
    alarms: Alarms,
    metrics: Metrics,
    silence_hours: int | None,
    dropped_queue: str | None,
    sweeper_log: str,
) -> dict[str, cloudwatch.Alarm]:
    """Create the receiver's own alarms, and return them by name.

    Keep the descriptions short, because the template is close to CloudFormation's size limit.
    """
    made: dict[str, cloudwatch.Alarm] = {}
    run = alarms.address.quoted

    def add(id: str, metric: cloudwatch.IMetric, description: str, **settings: Any) -> None:
        made[id] = alarms.add(scope, id, metric, description, **settings)

    add(
        "DeliveriesFailing",
        _last_answer_failed(metrics),
        "Votinova's latest delivery failed. Votinova retries for 49 minutes; then it has to be "
        f"resent by hand. Ten failures in a row pause the endpoint. Run {run('status')} now and "
        "fix the cause, often a wrong secret. In Votinova's panel, re-enable the endpoint and "
        "resend what is missing. The alarm stays on until a delivery succeeds.",
        missing=Missing.IGNORE,
    )
    failed = metrics.own("Failed")
    throttled = metrics.own("Throttled")
    add(
        "RequestsFailed",
        # Count an hour without data as 0, or CloudWatch would reuse the previous hour's failures.
        math("FILL(SUM([failed, throttled]), 0)", "failed", 60, failed=failed, throttled=throttled),
        "3+ requests failed in an hour. Votinova stops after 8 tries; then a delivery has to be "
        "resent by hand. Votinova pauses the endpoint after 10 failures in a row. Run "
        f"{run('status')}, and check Votinova's panel. No e-mail is sent when the alarm clears.",
        threshold=3,
        sends_ok=False,
    )
    add(
        manifest.NOT_READY_ALARM,
        metrics.own("Ready", "Maximum"),
        "The receiver has failed its health check for 3 minutes. No accepted delivery is lost, but "
        f"Votinova's next delivery would fail. Run {run('status')} for the cause. On a new stack, "
        "you still need to store the secret.",
        missing=Missing.BREACHING,
        periods=(3, 3),
        comparison=Comparison.LESS_THAN_THRESHOLD,
    )
    add(
        "DeliveryStuck",
        metrics.own("OldestPending", "Maximum"),
        "A delivery has waited 5 minutes to reach the event bus. Nothing is lost: publishing is "
        f"retried. Run {run('deliveries list --state pending --json')} to see the error to fix.",
        missing=Missing.IGNORE,
        threshold=STUCK_SECONDS,
    )
    add(
        "DeliveriesHeld",
        metrics.own("Held", "Maximum"),
        "Signed deliveries are held back from the event bus for your review. Nothing is lost. Run "
        f"{run('deliveries list --state held')}, then release or discard each.",
        missing=Missing.IGNORE,
    )
    add(
        "SweeperNotRunning",
        metrics.own("Pending", "SampleCount"),
        "The sweeper function hasn't finished a run for 5 minutes. Nothing is lost, but publishing "
        "isn't retried, and late deliveries raise no alarm. Check that the sweeper's schedule "
        f"rule is enabled, read the log group {sweeper_log}, and run {run('status')}.",
        missing=Missing.BREACHING,
        periods=(5, 5),
        comparison=Comparison.LESS_THAN_THRESHOLD,
    )
    add(
        "EventsNotOnBus",
        _vanishing(metrics),
        "Events aren't reaching the event log: its rule is off or can't write, or the "
        f"bus is gone. No stored delivery is lost. Run {run('status --probe')} for the "
        "cause. If the bus is gone, restore it and replay the events that subscribers missed. The "
        "alarm stays on until events are logged again.",
        missing=Missing.IGNORE,
    )
    add(
        manifest.AUDIT_ALARM,
        metrics.own("AuditBehind", "Minimum"),
        "The scheduled check for overdue deliveries has fallen behind. Nothing is lost, but "
        f"the WorkOverdue alarm may fire late or never. Run {run('status')}, and read the 'audit' "
        f"lines in the log group {sweeper_log}. No e-mail is sent when the alarm clears.",
        periods=(3, 3),
        sends_ok=False,
    )
    if dropped_queue:
        add(
            "EventsDropped",
            dead_letters(dropped_queue),
            "EventBridge accepted events and then couldn't use your KMS key, so subscribers may "
            "have missed those events. No stored delivery is lost. Restore access to the key, and "
            f"replay the deliveries since the key failed. Run {run(TRY_A_REPLAY)} to preview a "
            f"replay of the last day. To clear the alarm, purge the queue {dropped_queue}.",
        )
    if silence_hours:
        made["Silence"] = watch_silence(scope, alarms, metrics, silence_hours)
    # `status --test-alarm` fires this alarm to test notifications. The metric never has data, so
    # the alarm returns to OK by itself.
    add(
        manifest.TEST_ALARM,
        metrics.own("NeverEmitted"),
        "Someone asked for this test alarm. Nothing is lost, and there is nothing to do.",
        sends_ok=False,
    )
    return made


def _last_answer_failed(metrics: Metrics) -> cloudwatch.MathExpression:
    """Return a metric that is above 0 if the latest delivery failed.

    Each request writes a timestamp to the metric Failing: positive for a failure, and negative for
    a success. The returned metric is each minute's Maximum plus its Minimum. For example, a success
    at time 100 writes -100, and a failure at time 105 writes 105. Maximum plus Minimum is 5, which
    is above 0, so the failure came last.
    """
    # The receiver writes its timestamps in milliseconds, but API Gateway's access log may give
    # seconds. A timestamp below 10**11 must be in seconds, so the IF converts it.
    return math(
        "IF(failed < 100000000000, failed * 1000, failed) + answered",
        "above 0 if the last delivery failed",
        failed=metrics.own("Failing", "Maximum"),
        answered=metrics.own("Failing", "Minimum"),
    )


def _vanishing(metrics: Metrics) -> cloudwatch.MathExpression:
    """Return a metric that shows whether published events reach the event log group.

    - 1: the bus or its logging rule is missing, or the rule failed to write.
    - 0: events were logged, and nothing failed.
    - No value: there were no events.
    """
    # In Python terms: 1 if gone + refused > 0, else 0 if logged > 0, else None.
    #
    # When all is well, `gone` and `refused` have no data. Their SUM would have no value, so the
    # alarm would never clear. Adding `0 * logged` makes the SUM 0 whenever events were logged. We
    # avoid the usual fix, FILL(gone, 0), because FILL is unreliable for a metric with no data.
    return math(
        "IF(SUM([gone, refused, 0 * logged]) > 0, 1, IF(logged > 0, 0))",
        "1 if events don't reach the log",
        minutes=5,
        gone=metrics.own("BusMissing"),
        refused=metrics.not_logged(),
        logged=of_rule("SuccessfulInvocationAttempts", metrics.bus_name, metrics.event_log_rule),
    )


def watch_silence(
    scope: Construct, alarms: Alarms, metrics: Metrics, hours: Any
) -> cloudwatch.Alarm:
    """Add the alarm that fires after `hours` hours without a delivery."""
    shown = Token.as_string(hours) if Token.is_unresolved(hours) else hours
    # In Python terms: 0 if delivered > 0, else 1 (silent) if sweeps >= 50, else None.
    #
    # `sweeps` counts the runs of the scheduled sweeper function: about 60 in a full hour. An hour
    # with fewer than 50 may have begun before the stack existed. Such an hour doesn't count as
    # silent, or a new stack would raise the alarm.
    #
    # In a silent hour, `delivered` has no data. Adding `0 * sweeps` makes the SUM 0 for that hour.
    silent = math(
        "IF(SUM([delivered, 0 * sweeps]) > 0, 0, IF(sweeps >= 50, 1))",
        "silent hours",
        minutes=60,
        sweeps=metrics.own("Pending", "SampleCount"),
        delivered=metrics.own("Delivered"),
    )
    return alarms.add(
        scope,
        "Silence",
        silent,
        f"Nothing has come from Votinova for {shown} h. If no session ran, nothing is lost. "
        "Otherwise, check in Votinova's panel that the endpoint isn't paused, and has the URL "
        f"that {alarms.address.quoted('status')} shows.",
        missing=Missing.IGNORE,
        periods=(hours, hours),
    )


def watch_overdue(
    subscription: Construct, alarms: Alarms, name: str, endpoint: str
) -> cloudwatch.Alarm:
    """Add the alarm that fires when a consumer hasn't finished a delivery by its deadline."""
    suffix = subscription.node.addr[-6:]
    return alarms.add(
        subscription,
        manifest.OVERDUE_ALARM,
        metric(NAMESPACE, "Overdue", "Maximum", None, endpoint=endpoint, subscription=name),
        f"The consumer of the subscription {name} hasn't finished a delivery by its deadline. "
        "Nothing is lost: the receiver has stored the delivery. Run "
        f"{alarms.address.quoted('status')} to see the overdue deliveries and the command to run "
        "next. The alarm stays on until each of those deliveries is done or dismissed.",
        missing=Missing.IGNORE,
        name=manifest.subscription_alarm(manifest.OVERDUE_ALARM, name, suffix),
    )


def watch_function(
    subscription: Construct, alarms: Alarms, name: str, function: lambda_.Function
) -> None:
    """Add an alarm on a function's errors.

    Some errors reach no dead-letter queue. For example, if the function reads its events from SQS,
    EventBridge never learns that the function failed.
    """
    suffix = subscription.node.addr[-3:] + function.node.addr[-3:]
    # Lambda dates an error at the start of the invocation. After a 10-minute run, the error is
    # already 10 minutes old. So the alarm must look back further than the timeout.
    minutes_to_look_back = 5 + _timeout_seconds(function) // 60
    alarms.add(
        function,
        f"VotinovaConsumer-{subscription.node.addr[-8:]}-",
        function.metric_errors(period=Duration.minutes(1)),
        f"The function {function.function_name}, behind the subscription {name}, has failed. "
        "Nothing is lost: the receiver stores each delivery for its retention period. Read the "
        f"function's log, and run {alarms.address.quoted('status')} to see the unfinished "
        "deliveries. No e-mail is sent when the alarm clears, because a pause in events also "
        "clears it.",
        periods=(1, minutes_to_look_back),
        name=manifest.subscription_alarm(manifest.CONSUMER_ALARM, name, suffix),
        sends_ok=False,
    )


def _timeout_seconds(function: lambda_.Function) -> int:
    """Return the function's timeout: 0 if unset, and Lambda's maximum if unknown until deploy."""
    timeout = function.timeout
    if not timeout:
        return 0
    if timeout.is_unresolved():
        return LONGEST_TIMEOUT
    return int(timeout.to_seconds())


def watch_backend(
    subscription: Construct, alarms: Alarms, name: str, bus_name: str, rule: events.Rule
) -> None:
    """Add an alarm that fires when an HTTPS backend fails every request for 5 minutes.

    The dead-letter queue's alarm is too slow for this: EventBridge first retries for 24 hours.
    """
    # A rule's ARN ends in rule/NAME on the default bus, and in rule/BUS/NAME on any other.
    rule_name = Fn.select(1 if bus_name == "default" else 2, Fn.split("/", rule.rule_arn))
    # Count retries as failures, because EventBridge retries only after a request has failed.
    # In Python terms: 0 if succeeded > 0, else 1 if retried > 0, else None.
    #
    # If every request fails, `succeeded` has no data. Adding `0 * retried` then makes the SUM 0.
    failing = math(
        "IF(SUM([succeeded, 0 * retried]) > 0, 0, IF(retried > 0, 1))",
        "retries, and no success",
        minutes=5,
        retried=of_rule("RetryInvocationAttempts", bus_name, rule_name),
        succeeded=of_rule("SuccessfulInvocationAttempts", bus_name, rule_name),
    )
    suffix = subscription.node.addr[-6:]
    alarms.add(
        subscription,
        manifest.CONSUMER_ALARM,
        failing,
        f"The HTTPS backend of the subscription {name} is failing every request. Nothing is lost: "
        "EventBridge retries each event for up to 24 hours, and then moves it to the dead-letter "
        f"queue. Fix the backend, and run {alarms.address.quoted('status')}. The alarm stays on "
        "until a request succeeds.",
        missing=Missing.IGNORE,
        name=manifest.subscription_alarm(manifest.CONSUMER_ALARM, name, suffix),
    )
