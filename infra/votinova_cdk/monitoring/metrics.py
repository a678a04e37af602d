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
        bus = {} if self.bus_name == "default" else {"EventBusName": self.bus_name}
        rule = self.event_log_rule
        return metric("AWS/Events", "MatchedEvents", "Sum", "on the bus", RuleName=rule, **bus)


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
