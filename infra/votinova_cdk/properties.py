"""The construct's properties, and the checks that come before anything is built."""

from dataclasses import dataclass

from aws_cdk import RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns
from constructs import Construct

from .resources.api import CustomDomain, validate_domain
from .validation import require, require_resource, require_text, require_whole


@dataclass(frozen=True, kw_only=True)
class Properties:
    """`VotinovaReceiver` says what each one means."""

    endpoint: str
    bus: events.IEventBus | None
    secret: secretsmanager.ISecret | None
    table: dynamodb.ITable | None
    alarm_email: str | None
    alarm_topic: sns.ITopic | None
    silence_hours: int | None
    retention_days: int
    throttle_rate: int
    throttle_burst: int
    log_retention: logs.RetentionDays
    memory_size: int
    provisioned_concurrency: int
    encryption_key: kms.IKey | None
    domain: CustomDomain | None
    removal_policy: RemovalPolicy

    def validate(self, scope: Construct) -> None:
        require_text(
            "endpoint",
            self.endpoint,
            r"[A-Za-z0-9_.-]{1,100}",
            "1 to 100 of A-Za-z0-9_.-",
            token=True,
        )
        require_whole("retention_days", self.retention_days, 7, 3650, token=True)
        require_whole("throttle_rate", self.throttle_rate, 1, 100_000, token=True)
        require_whole("throttle_burst", self.throttle_burst, 1, 100_000, token=True)
        require_whole("memory_size", self.memory_size, 128, 10_240, token=True)
        require_whole("provisioned_concurrency", self.provisioned_concurrency, 0, 10_000)
        if self.silence_hours is not None:  # an alarm sees a week at most
            require_whole("silence_hours", self.silence_hours, 1, 168)
        if self.alarm_email is not None:
            require_text(
                "alarm_email",
                self.alarm_email,
                r"[^@\s,]+@[^@\s,]+\.[^@\s,]+",
                "one address",
                token=True,
            )
        require(
            isinstance(self.log_retention, logs.RetentionDays)
            and self.log_retention != logs.RetentionDays.INFINITE,
            "log_retention must be a RetentionDays other than INFINITE.",
        )
        require(
            isinstance(self.removal_policy, RemovalPolicy)
            and self.removal_policy != RemovalPolicy.SNAPSHOT,
            "removal_policy must be a RemovalPolicy other than SNAPSHOT.",
        )
        for name, resource, kind in (
            ("bus", self.bus, "bus"),
            ("secret", self.secret, "secret"),
            ("table", self.table, "table"),
            ("encryption_key", self.encryption_key, "key"),
            ("alarm_topic", self.alarm_topic, "topic"),
        ):
            if resource is not None:
                require_resource(scope, name, resource, kind)
        require(
            not self.secret or self.secret.secret_full_arn,
            "secret needs its whole ARN: import it with Secret.from_secret_complete_arn.",
        )
        if self.domain is not None:
            require(
                isinstance(self.domain, CustomDomain),
                "domain must be a CustomDomain(name=..., certificate=...).",
            )
            validate_domain(scope, self.domain)
