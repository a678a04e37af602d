"""Warns when CDK context has `votinova:` keys that nothing reads.

Only `ReceiverStack` reads those keys. A `VotinovaReceiver` in any other stack ignores them.
"""

from collections.abc import Collection

import jsii
from aws_cdk import Annotations, Aspects, IAspect
from constructs import Construct, IConstruct

PREFIX = "votinova:"
IGNORED_CONTEXT = "votinova:ignoredContext"
KEY_OF_PROPERTY = {
    "table": "tableName",
    "secret": "secretArn",
    "endpoint": "endpoint",
    "bus": "busName",
    "alarm_email": "alarmEmail",
    "alarm_topic": "alarmTopicArn",
    "silence_hours": "silenceHours",
    "encryption_key": "kmsKeyArn",
    "domain": "domainName",
    "retention_days": "retentionDays",
    "throttle_rate": "throttleRate",
    "throttle_burst": "throttleBurst",
    "log_retention": "logRetention",
    "memory_size": "memorySize",
    "provisioned_concurrency": "provisionedConcurrency",
    "removal_policy": "removalPolicy",
    "tracing": "tracing",
}


class ContextReader(Construct):
    """Marks a stack that reads the `votinova:` context keys."""


def warn_of_ignored_context(receiver: Construct, left_at_default: Collection[str]) -> None:
    ignored = {
        PREFIX + key: f"{name}="
        for name, key in KEY_OF_PROPERTY.items()
        if name in left_at_default and receiver.node.try_get_context(PREFIX + key) is not None
    }
    if ignored:
        Aspects.of(receiver).add(_WarnUnlessRead(receiver, ignored))


@jsii.implements(IAspect)
class _WarnUnlessRead:
    """Warns at synth if the app has `votinova:` context keys but no stack that reads them."""

    def __init__(self, receiver: Construct, ignored: dict[str, str]) -> None:
        self._receiver = receiver
        self._ignored = ignored

    def visit(self, node: IConstruct) -> None:
        if node is not self._receiver:
            return
        if any(
            isinstance(construct, ContextReader) for construct in node.node.root.node.find_all()
        ):
            return
        Annotations.of(node).add_warning_v2(
            IGNORED_CONTEXT,
            f"This receiver ignores {', '.join(self._ignored)} and uses its defaults, because only "
            "ReceiverStack reads context. To use those values here, pass "
            f"{', '.join(self._ignored.values())} to VotinovaReceiver. Then remove those keys from "
            "the CDK context.",
        )
