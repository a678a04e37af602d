"""The names and formats that the construct and the command line must agree on.

The manifest is a stack output that lists a receiver's resources for the command line. Don't change
its format or the names below: the command line must still read stacks that are already deployed.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from votinova_receiver.errors import VotinovaError

NOT_READY_ALARM = "ReceiverNotReady"
TEST_ALARM = "Test"
OVERDUE_ALARM = "WorkOverdue"
AUDIT_ALARM = "AuditBehind"
DEAD_LETTERS_ALARM = "DeadLetters"
CONSUMER_ALARM = "ConsumerFailing"
STORY_QUERY = "Story of a delivery"
TIMELINE_QUERY = "Timeline of a session"
REFUSALS_QUERY = "Refusals by reason"
SUMMARY_QUERY = "Summary by subscription"
OUTPUT_DESCRIPTION = "Resources of a Votinova receiver, for the votinova-receiver command"
DEFAULT_STACK = "VotinovaReceiver"
# Filter patterns for API Gateway's access log.
THROTTLED = '$.status = "429"'
# Matches API Gateway's 5xx answers, except those that the receiver's function returned.
# The function counts those itself, so the error metric would count them twice.
BROKEN = '($.status = "5*") && (($.function_status != "5*") || ($.integration_status = "5*"))'


def subscription_alarm(kind: str, subscription: str, suffix: str) -> str:
    """Return the name of one of a subscription's alarms.

    While a subscription moves between stacks, its alarm exists in both. `suffix` keeps the two
    names different.
    """
    return f"{kind}/{subscription}/{suffix}"


@dataclass(frozen=True)
class Manifest:
    endpoint: str
    url: str
    bus: str
    table: str
    secret_arn: str
    retention_days: int
    receiver_log_group: str
    event_log_group: str
    event_log_rule: str
    alarm_topic_arn: str
    alarm_prefix: str
    # The manifest of an older stack may lack the fields below. The defaults are the values that are
    # right for those older stacks.
    alarms: Sequence[str] = (
        "DeliveriesFailing",
        "DeliveryStuck",
        "DeliveriesHeld",
        "SweeperNotRunning",
        "EventsNotOnBus",
    )
    consumers_path: str = ""  # the SSM path whose parameters name each consumer's table
    log_groups: Sequence[str] = ()

    @classmethod
    def parse(cls, output: str) -> Self:
        known = {field.name for field in fields(cls)}
        try:
            stored = json.loads(output)
            return cls(**{name: value for name, value in stored.items() if name in known})
        except (TypeError, ValueError, AttributeError):
            raise VotinovaError(
                "The stack's manifest output can't be read. The stack was probably deployed by "
                "another version of votinova-receiver. Run `cdk deploy` with this version first."
            ) from None
