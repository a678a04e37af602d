"""The functions' environment and time limits, defined once for CDK, local mode and tests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

DAY = 86_400
ROUTE_PATH = "/webhooks/votinova"
DEFAULT_RETENTION_DAYS = 30

# A lease outlasts its holder's timeout, with ten seconds for clock skew, so that two publishers
# never hold one row. The sweeper's also ends before its next run, a minute on.
RECEIVER_TIMEOUT = 20
RECEIVER_LEASE = RECEIVER_TIMEOUT + 10
SWEEPER_TIMEOUT = 45
SWEEPER_LEASE = SWEEPER_TIMEOUT + 10
SWEEP_INTERVAL = 60
# What the schedule sends the receiver. API Gateway's events have other fields at the top, and a
# request can set none there.
HEARTBEAT_EVENT = {"votinova": "heartbeat"}
DEFAULT_DEADLINE = 900  # for a consumer's receipt: well past Lambda's two retries
STUCK_SECONDS = 300  # a delivery that is pending for this long needs a person


@dataclass(frozen=True)
class Settings:
    endpoint: str
    table: str
    bus: str
    secret_arn: str
    retention_days: int = DEFAULT_RETENTION_DAYS
    consumers_path: str = ""  # without it, there is no audit
    event_log_rule: str = ""  # the rule that the sweeper checks, if there is an event log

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
