"""A stack that holds one receiver, set up from CDK context."""

from typing import Any

from aws_cdk import Aws, CfnCondition, CfnOutput, Fn, Stack, Token
from aws_cdk.region_info import RegionInfo
from constructs import Construct

from . import context
from .receiver import VotinovaReceiver

_USUAL_CONSOLE = "console.aws.amazon.com"
_CONSOLES = {
    "aws-cn": "console.amazonaws.cn",
    "aws-us-gov": "console.amazonaws-us-gov.com",
    "aws-eusc": "console.amazonaws-eusc.eu",
}


class ReceiverStack(Stack):
    """A stack with one receiver, which takes its settings from the `votinova:` keys of CDK context.

    Args:
        scope: The app.
        id: The stack's id, and its name unless `votinova:stackName` gives one.
        stack_properties: Passed on to `Stack`, such as `env`.
    """

    receiver: VotinovaReceiver
    """The receiver, to subscribe to and to grant on."""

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
        if subscription := context.https_subscription(values):
            receiver.subscribe("Https", **subscription)

        console = f"https://{self._console_host()}/cloudwatch/home?region={self.region}"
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

    def _console_host(self) -> str:
        if not Token.is_unresolved(self.region):
            return _CONSOLES.get(RegionInfo.get(self.region).partition or "", _USUAL_CONSOLE)
        host = _USUAL_CONSOLE
        for partition, its_host in _CONSOLES.items():
            here = Fn.condition_equals(Aws.PARTITION, partition)
            condition = CfnCondition(self, f"InPartition-{partition}", expression=here)
            host = Fn.condition_if(condition.logical_id, its_host, host).to_string()
        return host
