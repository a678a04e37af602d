"""The Lambda functions' environment variables and time limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

DAY = 86_400
ROUTE_PATH = "/webhooks/votinova"
DEFAULT_RETENTION_DAYS = 30

# A function reserves a ledger row while publishing it. That reservation, the lease, lasts ten
# seconds longer than the function's timeout. Otherwise another function, whose clock runs ahead,
# could see the lease as ended and publish the row a second time.
RECEIVER_TIMEOUT = 20
RECEIVER_LEASE = RECEIVER_TIMEOUT + 10
SWEEPER_TIMEOUT = 45
SWEEPER_LEASE = SWEEPER_TIMEOUT + 10
SWEEP_INTERVAL = 60  # must exceed SWEEPER_LEASE, so that the next run can retry a failed row
# The event that the schedule sends to the receiver each minute. An HTTP request can't imitate it,
# because a caller has no control over the top-level fields of API Gateway's events.
HEARTBEAT_EVENT = {"votinova": "heartbeat"}
# How many seconds a consumer has to finish a delivery. It is long enough that the alarm doesn't go
# off while Lambda is still making its two automatic retries.
DEFAULT_DEADLINE = 900
STUCK_SECONDS = 300  # a delivery still unpublished after this long needs an operator


@dataclass(frozen=True)
class Settings:
    endpoint: str
    table: str
    bus: str
    secret_arn: str
    retention_days: int = DEFAULT_RETENTION_DAYS
    # The path of the SSM parameters that list the consumers. If empty, no consumer is checked.
    consumers_path: str = ""
    event_log_rule: str = ""  # the rule that copies events to CloudWatch Logs, if any

    @property
    def retention(self) -> int:
        return self.retention_days * DAY

    def to_environment(self) -> dict[str, str]:
        return {f"VOTINOVA_{name.upper()}": str(value) for name, value in vars(self).items()}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls(
            endpoint=environment["VOTINOVA_ENDPOINT"],
            table=environment["VOTINOVA_TABLE"],
            bus=environment["VOTINOVA_BUS"],
            secret_arn=environment["VOTINOVA_SECRET_ARN"],
            retention_days=int(environment["VOTINOVA_RETENTION_DAYS"]),
            consumers_path=environment.get("VOTINOVA_CONSUMERS_PATH", ""),
            event_log_rule=environment.get("VOTINOVA_EVENT_LOG_RULE", ""),
        )
