"""The metrics that alarms and widgets read."""

from dataclasses import dataclass

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch

from votinova_receiver.functions.telemetry import NAMESPACE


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
