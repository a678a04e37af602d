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

from votinova_receiver.functions.telemetry import NAMESPACE
from votinova_receiver.settings import STUCK_SECONDS
from votinova_shared import manifest
from votinova_shared.commands import TRY_A_REPLAY, Address

from ..keys import admit_cloudwatch

WARM_UP_MINUTES = 15  # it ends sooner once there is enough data
LONGEST_TIMEOUT = 1800  # Lambda's, in seconds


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

    def not_logged(self) -> cloudwatch.Metric:
        label = "on the bus, but refused by the event log"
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
    # A topic policy replaces the default one, so with enforce_ssl alone no alarm could publish.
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
    """Makes alarms that tell one topic, with names that `status` finds by their prefix."""

    prefix: str
    topic: sns.ITopic
    address: Address  # for the commands in their descriptions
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
        sends_ok: bool = True,  # False if it also clears on silence, which proves nothing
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
    """Each description says what has happened, whether anything is lost, and what to do first.

    An alarm that ignores missing data keeps its state, so it stays on through a quiet night.
    """
    made, run = {}, alarms.address.quoted

    def add(id: str, metric: cloudwatch.IMetric, description: str, **settings: Any) -> None:
        made[id] = alarms.add(scope, id, metric, description, **settings)

    add(
        "DeliveriesFailing",
        _last_answer_failed(metrics),
        "Votinova's latest delivery got no 200. It is retried for 49 minutes and then has to be "
        f"resent, and ten failures in a row pause the endpoint. Act now: run {run('status')} and "
        "fix the cause, most often the secret. Then re-enable the endpoint in Votinova's panel, "
        "and resend what never arrived. This stays on until a delivery gets a 200.",
        missing=Missing.IGNORE,
    )
    failed, throttled = metrics.own("Failed"), metrics.own("Throttled")
    add(
        "RequestsFailed",
        # Without FILL, CloudWatch would fall back on the hour before, and raise the alarm again.
        math("FILL(SUM([failed, throttled]), 0)", "failed", 60, failed=failed, throttled=throttled),
        "Three of Votinova's requests got no 200 within an hour, whatever others got. A delivery "
        "that fails 8 times has to be resent, and ten failures in a row pause the endpoint. Run "
        f"{run('status')}, and check the endpoint in Votinova's panel. No e-mail says when this "
        "ends.",
        threshold=3,
        sends_ok=False,
    )
    add(
        manifest.NOT_READY_ALARM,
        metrics.own("Ready", "Maximum"),
        "The receiver has failed its own check for 3 minutes. Nothing that got a 200 is lost, but "
        f"Votinova's next delivery would fail. Run {run('status')} for the cause. On a new stack, "
        "that is the secret, which you are still to store.",
        missing=Missing.BREACHING,
        periods=(3, 3),
        comparison=Comparison.LESS_THAN_THRESHOLD,
    )
    add(
        "DeliveryStuck",
        metrics.own("OldestPending", "Maximum"),
        "A delivery has waited 5 minutes to reach the bus. Nothing is lost, and the sweeper keeps "
        f"trying. Run {run('deliveries list --state pending --json')} for its error, and fix that.",
        missing=Missing.IGNORE,
        threshold=STUCK_SECONDS,
    )
    add(
        "DeliveriesHeld",
        metrics.own("Held", "Maximum"),
        "Signed deliveries are held back from the bus. Nothing is lost: they wait for you. Run "
        f"{run('deliveries list --state held')}, then release or discard each.",
        missing=Missing.IGNORE,
    )
    add(
        "SweeperNotRunning",
        metrics.own("Pending", "SampleCount"),
        "The sweeper hasn't finished a run for 5 minutes. Nothing is lost, but pending deliveries "
        "wait, and the alarms on stuck, held and overdue work are blind. Check that its schedule "
        f"rule is enabled, read the log group {sweeper_log}, and run {run('status')}.",
        missing=Missing.BREACHING,
        periods=(5, 5),
        comparison=Comparison.LESS_THAN_THRESHOLD,
    )
    add(
        "EventsNotOnBus",
        _vanishing(metrics),
        "Published events don't reach the event log: the bus is gone, or the log's rule is off or "
        f"can't write. Nothing is lost from the ledger. Run {run('status --probe')} for the cause. "
        "If the bus was gone, subscribers missed events: restore it, and replay those. This stays "
        "on until events reach the log again.",
        missing=Missing.IGNORE,
    )
    add(
        manifest.AUDIT_ALARM,
        metrics.own("AuditBehind", "Minimum"),
        "The sweeper hasn't got through its audit of consumers for 3 minutes. Nothing is lost, but "
        f"WorkOverdue is late or blind. Run {run('status')}, and read the lines with the message "
        f"'audit' in the log group {sweeper_log}. No e-mail says when this ends.",
        periods=(3, 3),
        sends_ok=False,
    )
    if dropped_queue:
        add(
            "EventsDropped",
            dead_letters(dropped_queue),
            "EventBridge took events and then couldn't use the customer key, so subscribers may "
            "have missed them. Nothing is lost from the ledger. Restore the key, and replay what "
            f"came since it failed: {run(TRY_A_REPLAY)} shows a day's. Then purge the queue "
            f"{dropped_queue}.",
        )
    if silence_hours:
        made["Silence"] = watch_silence(scope, alarms, metrics, silence_hours)
    # An alarm of its own, so that a test can neither clear nor hide a real one. Nothing emits its
    # metric, so it returns to OK by itself.
    add(
        manifest.TEST_ALARM,
        metrics.own("NeverEmitted"),
        "Only a test, which someone asked for. Nothing is lost, and there is nothing to do.",
        sends_ok=False,
    )
    return made


def _last_answer_failed(metrics: Metrics) -> cloudwatch.MathExpression:
    """Failing is a failure's time, or minus that of a 200. So the later one sets the sum's sign."""
    # AWS doesn't say whether the gateway's time is in seconds or, like ours, in milliseconds.
    return math(
        "IF(failed < 100000000000, failed * 1000, failed) + answered",
        "above 0 if the last delivery failed",
        failed=metrics.own("Failing", "Maximum"),
        answered=metrics.own("Failing", "Minimum"),
    )


def _vanishing(metrics: Metrics) -> cloudwatch.MathExpression:
    """1 on a sure sign of the fault, 0 once an event is logged without one, and else no value.

    Comparing counts of published and logged events would be a guess, since EventBridge can date
    its count a minute later than ours.
    """
    # A metric without data may stay empty under FILL, so `0 * logged` gives the sum a value.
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
    shown = Token.as_string(hours) if Token.is_unresolved(hours) else hours
    # An hour is silent only if the sweeper ran through it, which no hour before the deploy is.
    # Any other hour without a delivery has no value, so that it neither raises nor clears this.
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
        "Otherwise, check in its panel that the endpoint isn't paused, and that its URL is the one "
        f"that {alarms.address.quoted('status')} shows.",
        missing=Missing.IGNORE,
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
        f"The consumer of the subscription {name} hasn't done a delivery by its deadline. Nothing "
        f"is lost: the ledger keeps it. Run {alarms.address.quoted('status')} for the "
        "deliveries, and the command that ends this. It stays on until they are done or dismissed.",
        missing=Missing.IGNORE,
        name=manifest.subscription_alarm(manifest.OVERDUE_ALARM, name, suffix),
    )


def watch_function(
    subscription: Construct, alarms: Alarms, name: str, function: lambda_.Function
) -> None:
    """Behind a queue or a topic, an event counts as delivered before the function has seen it."""
    suffix, timeout = subscription.node.addr[-3:] + function.node.addr[-3:], function.timeout
    # An error is dated by its invocation's start, so the alarm has to look back past the timeout.
    seconds = (
        0 if not timeout else LONGEST_TIMEOUT if timeout.is_unresolved() else timeout.to_seconds()
    )
    alarms.add(
        function,
        f"VotinovaConsumer-{subscription.node.addr[-8:]}-",
        function.metric_errors(period=Duration.minutes(1)),
        f"The function {function.function_name}, behind the subscription {name}, has failed. "
        "Nothing is lost while the ledger keeps it. Read the function's log, and run "
        f"{alarms.address.quoted('status')} for what it hasn't done. This clears when no error "
        "comes, even if only because no event does, so no e-mail says when it ends.",
        periods=(1, 5 + int(seconds) // 60),
        name=manifest.subscription_alarm(manifest.CONSUMER_ALARM, name, suffix),
        sends_ok=False,
    )


def watch_backend(
    subscription: Construct, alarms: Alarms, name: str, bus_name: str, rule: events.Rule
) -> None:
    """EventBridge retries for 24 hours before it writes a dead letter."""
    # A rule's ARN ends in rule/NAME on the default bus, and in rule/BUS/NAME on any other.
    rule_name = Fn.select(1 if bus_name == "default" else 2, Fn.split("/", rule.rule_arn))
    # A retry is a sure sign that a request has failed. What the backend refuses for good is
    # not retried, and raises DeadLetters at once.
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
        f"The HTTPS backend of the subscription {name} fails every request. Nothing is lost: "
        "EventBridge tries for up to 24 hours, and then keeps a dead letter. Fix the backend, and "
        f"run {alarms.address.quoted('status')}. This stays on until requests succeed.",
        missing=Missing.IGNORE,
        name=manifest.subscription_alarm(manifest.CONSUMER_ALARM, name, suffix),
    )
