"""How the construct tells the command line where its resources are: one stack output."""

import json
from dataclasses import dataclass, fields
from typing import Self

OUTPUT_DESCRIPTION = "Resources of a Votinova receiver, for the votinova-receiver command"
DEFAULT_STACK = "VotinovaReceiver"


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

    @classmethod
    def parse(cls, output: str) -> Self:
        values = json.loads(output)
        return cls(**{field.name: values[field.name] for field in fields(cls)})
