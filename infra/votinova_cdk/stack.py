"""A stack that holds one receiver, set up from CDK context."""

from typing import Any

from aws_cdk import CfnOutput, Stack
from constructs import Construct

from . import context
from .receiver import VotinovaReceiver


class ReceiverStack(Stack):
    def __init__(self, scope: Construct, id: str, **stack_properties: Any) -> None:
        values = context.read(scope)
        defaults: dict[str, Any] = {
            "stack_name": values.get("stackName"),
            "description": "Receives Votinova's webhooks and publishes them to EventBridge",
        }
        super().__init__(scope, id, **(defaults | stack_properties))
        self.receiver = receiver = VotinovaReceiver(
            self, "Webhooks", **context.properties(self, values)
        )

        console = f"https://console.aws.amazon.com/cloudwatch/home?region={self.region}"
        outputs = {
            "WebhookUrl": receiver.url,
            "EventBusName": receiver.bus.event_bus_name,
            "EventBusArn": receiver.bus.event_bus_arn,
            "SecretArn": receiver.secret.secret_arn,
            "TableName": receiver.table.table_name,
            "DashboardUrl": f"{console}#dashboards/dashboard/{receiver.dashboard.dashboard_name}",
            "AlarmTopicArn": receiver.alarm_topic.topic_arn,
        }
        if receiver.domain:
            outputs["DomainTarget"] = receiver.domain.regional_domain_name
        for name, value in outputs.items():
            CfnOutput(self, name, value=value)
