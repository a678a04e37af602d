"""A stack that holds one receiver, and reads its settings from `votinova:` keys in CDK context."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from aws_cdk import (
    Annotations,
    Aws,
    CfnCondition,
    CfnOutput,
    Fn,
    RemovalPolicy,
    SecretValue,
    Stack,
    Token,
)
from aws_cdk import aws_certificatemanager as acm
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_route53 as route53
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns
from aws_cdk.region_info import RegionInfo
from constructs import Construct

from votinova_receiver.protocol.contract import nearest

from .context import IGNORED_CONTEXT, PREFIX, ContextReader
from .receiver import VotinovaReceiver
from .resources.api import CustomDomain
from .subscriptions.targets import HttpsEndpoint
from .validation import are_apart, require, require_text

_USUAL_CONSOLE = "console.aws.amazon.com"
_CONSOLES = {
    "aws-cn": "console.amazonaws.cn",
    "aws-us-gov": "console.amazonaws-us-gov.com",
    "aws-eusc": "console.amazonaws-eusc.eu",
}
_PROPERTIES = inspect.signature(VotinovaReceiver.__init__).parameters.keys()
_NUMBERS = {
    "silenceHours": "silence_hours",
    "retentionDays": "retention_days",
    "throttleRate": "throttle_rate",
    "throttleBurst": "throttle_burst",
    "memorySize": "memory_size",
    "provisionedConcurrency": "provisioned_concurrency",
}
_TEXTS = {"endpoint": "endpoint", "alarmEmail": "alarm_email"}
_CHOICES = {
    "logRetention": ("log_retention", logs.RetentionDays),
    "removalPolicy": ("removal_policy", RemovalPolicy),
}
_NAME = r"[\w./-]+"
_ARN = r"arn:[\w-]+:%s:[\w-]+:\d{12}:%s"
# Context keys that name an existing AWS resource. Each tuple holds the `VotinovaReceiver` property,
# a regex for the value, a description for error messages, and the CDK method that imports it.
_RESOURCES: dict[str, tuple[str, str, str, Callable[[Construct, str, str], Any]]] = {
    "busName": ("bus", _NAME, "a bus's name", events.EventBus.from_event_bus_name),
    "tableName": ("table", _NAME, "a table's name", dynamodb.Table.from_table_name),
    "secretArn": (
        "secret",
        _ARN % ("secretsmanager", r"secret:\S+-\w{6}"),
        "a secret's whole ARN",
        secretsmanager.Secret.from_secret_complete_arn,
    ),
    "alarmTopicArn": (
        "alarm_topic",
        _ARN % ("sns", _NAME),
        "a topic's ARN",
        sns.Topic.from_topic_arn,
    ),
    "kmsKeyArn": (
        "encryption_key",
        _ARN % ("kms", r"key/\S+"),
        "a key's ARN",
        kms.Key.from_key_arn,
    ),
}
_DOMAIN = ("domainName", "certificateArn", "hostedZoneId", "hostedZoneName")
_HTTPS = ("httpsUrl", "httpsEvents", "httpsSecretName")
KEYS = ("stackName", "tracing", *_NUMBERS, *_TEXTS, *_CHOICES, *_RESOURCES, *_DOMAIN, *_HTTPS)


class ReceiverStack(Stack):
    """A stack with one receiver, which takes its settings from the `votinova:` keys of CDK context.

    Args:
        scope: The app.
        id: The stack's id, and its name unless `votinova:stackName` gives one.
        read_context: Pass False to ignore the `votinova:` keys, if they are meant for another
            stack in the app.
        properties: Any property of `VotinovaReceiver`, or of `Stack`, such as `env`. A property
            overrides the matching context key.
    """

    receiver: VotinovaReceiver
    """The stack's receiver. Call its methods to add subscriptions and to grant access."""

    def __init__(
        self, scope: Construct, id: str, *, read_context: bool = True, **properties: Any
    ) -> None:
        values = _read(scope) if read_context else {}
        for_receiver = {name: value for name, value in properties.items() if name in _PROPERTIES}
        for_stack = {name: value for name, value in properties.items() if name not in _PROPERTIES}
        defaults: dict[str, Any] = {
            "stack_name": values.get("stackName"),
            "description": "Receives Votinova's webhooks and publishes them to EventBridge",
        }
        super().__init__(scope, id, **(defaults | for_stack))
        # Two stacks in one account and region can't have the same stack name or domain name.
        self._exclusive = {f"the name {self.stack_name}"}
        if "domainName" in values and "domain" not in for_receiver:
            self._exclusive.add(f"{PREFIX}domainName {values['domainName']}")
        self._refuse_a_collision()
        receiver = VotinovaReceiver(
            self, "Webhooks", **(_from_context(self, values) | for_receiver)
        )
        self.receiver = receiver
        if read_context:
            ContextReader(self, "ContextReader")
        else:
            # The user chose to ignore the CDK context, so silence the warning about ignored keys.
            Annotations.of(receiver).acknowledge_warning(IGNORED_CONTEXT)
        if subscription := https_subscription(values):
            receiver.subscribe("Https", **subscription)

        console = f"https://{self._console_host()}/cloudwatch/home?region={self.region}"
        outputs = {
            "WebhookUrl": receiver.url,
            "ReceiverName": receiver.name,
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

    def _refuse_a_collision(self) -> None:
        """Fail if another `ReceiverStack` in this account and region has the same name or domain.

        The mistake is easy to make, because all stacks in an app read the same CDK context.
        """
        for other in self.node.root.node.find_all():
            if isinstance(other, ReceiverStack) and other is not self:
                shared = sorted(self._exclusive & other._exclusive)
                require(
                    are_apart(other, self) or not shared,
                    f"The stacks {other.node.id} and {self.node.id} would share "
                    f"{' and '.join(shared)}. Pass a different value to each stack's constructor. "
                    "Or make one stack ignore the CDK context, with read_context=False.",
                )

    def _console_host(self) -> str:
        if not Token.is_unresolved(self.region):
            return _CONSOLES.get(RegionInfo.get(self.region).partition or "", _USUAL_CONSOLE)
        host = _USUAL_CONSOLE
        for partition, partition_host in _CONSOLES.items():
            here = Fn.condition_equals(Aws.PARTITION, partition)
            condition = CfnCondition(self, f"InPartition-{partition}", expression=here)
            host = Fn.condition_if(condition.logical_id, partition_host, host).to_string()
        return host


def _read(scope: Construct) -> dict[str, str]:
    """Return the `votinova:` context values, keyed by their names without the prefix.

    An unknown key is an error. Otherwise a mistyped key would silently leave the default in place.
    """
    values = {}
    for key, value in scope.node.get_all_context().items():
        if key.startswith(PREFIX):
            name = key.removeprefix(PREFIX)
            require(name in KEYS, f"No setting {key}. Did you mean {PREFIX}{nearest(name, KEYS)}?")
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            values[name] = text.strip()
        else:
            require(key not in KEYS, f"The context key {key} must be written {PREFIX}{key}.")
    return values


def _from_context(scope: Construct, values: dict[str, str]) -> dict[str, Any]:
    """Convert context values to properties of `VotinovaReceiver`."""
    properties: dict[str, Any] = {}
    for key, value in values.items():
        if key in _TEXTS:
            properties[_TEXTS[key]] = value
        elif key in _NUMBERS:
            require_text(PREFIX + key, value, r"[0-9]{1,9}", "a whole number")
            properties[_NUMBERS[key]] = int(value)
        elif key == "tracing":
            require_text(PREFIX + key, value, r"(?i)true|false", "true or false")
            properties[key] = value.lower() == "true"
        elif key in _CHOICES:
            name, choices = _CHOICES[key]
            names = choices.__members__
            require(value.upper() in names, f"{PREFIX}{key} must be one of {', '.join(names)}.")
            properties[name] = names[value.upper()]
        elif key in _RESOURCES:
            name, form, meaning, import_resource = _RESOURCES[key]
            require_text(PREFIX + key, value, form, meaning)
            properties[name] = import_resource(scope, f"Existing-{name}", value)
    if any(key in values for key in _DOMAIN):
        properties["domain"] = _domain(scope, *(values.get(key, "") for key in _DOMAIN))
    return properties


def https_subscription(values: dict[str, str]) -> dict[str, Any] | None:
    """Return the arguments for `subscribe` if the context sets up an HTTPS subscription."""
    if not any(key in values for key in _HTTPS):
        return None
    url = values.get("httpsUrl", "")
    secret_name = values.get("httpsSecretName", "")
    require(
        url and secret_name,
        f"An HTTPS subscription needs both {PREFIX}httpsUrl and {PREFIX}httpsSecretName.",
    )
    require(
        re.fullmatch(r"[\w/+=.@-]+", secret_name),
        f"{PREFIX}httpsSecretName must be the name of a secret in Secrets Manager, not its value.",
    )
    # The two unsafe_ calls don't expose the secret. The template gets only a reference to Secrets
    # Manager.
    token = SecretValue.secrets_manager(secret_name).unsafe_unwrap()
    bearer = events.Authorization.api_key(
        "Authorization", SecretValue.unsafe_plain_text(f"Bearer {token}")
    )
    return {
        "target": HttpsEndpoint(url, authorization=bearer),
        "events": values.get("httpsEvents", "*").replace(",", " ").split(),
    }


def _domain(scope: Construct, name: str, arn: str, zone_id: str, zone_name: str) -> CustomDomain:
    require(name and arn, f"A domain needs both {PREFIX}domainName and {PREFIX}certificateArn.")
    require(
        bool(zone_id) == bool(zone_name),
        f"{PREFIX}hostedZoneId and {PREFIX}hostedZoneName go together. Set both, or neither.",
    )
    require_text(f"{PREFIX}certificateArn", arn, _ARN % ("acm", _NAME), "a certificate's ARN")
    zone = None
    if zone_id:
        zone = route53.HostedZone.from_hosted_zone_attributes(
            scope, "Existing-zone", hosted_zone_id=zone_id, zone_name=zone_name
        )
    certificate = acm.Certificate.from_certificate_arn(scope, "Existing-certificate", arn)
    return CustomDomain(name=name, certificate=certificate, hosted_zone=zone)
