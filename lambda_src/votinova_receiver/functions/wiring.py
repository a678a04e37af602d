"""Builds the receiver and the sweeper from their settings."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aws_lambda_powertools import Logger

from .. import aws
from ..bus.client import Bus
from ..bus.publisher import Publisher
from ..ledger.deliveries import Ledger
from ..ledger.table import Table
from ..settings import Settings
from ..signing_keys import Keyring
from .receiver import Receiver
from .sweeper import Sweeper
from .telemetry import Telemetry, make_logger


@dataclass(frozen=True)
class Wiring:
    settings: Settings
    session: Any  # botocore's
    logger: Logger = field(default_factory=make_logger)
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep

    def receiver(self) -> Receiver:
        secrets = aws.client(self.session, "secretsmanager", aws.SECRET)
        return Receiver(
            Keyring(secrets, self.settings.secret_arn),
            self._publisher(aws.PUBLISH_AT_ONCE),
            Telemetry(self.logger, self.settings.endpoint),
            self.settings.retention,
        )

    def sweeper(self) -> Sweeper:
        telemetry = Telemetry(self.logger, self.settings.endpoint)
        return Sweeper(self._publisher(aws.PUBLISH_LATER), telemetry)

    def _publisher(self, timeouts: aws.Timeouts) -> Publisher:
        dynamodb = aws.client(self.session, "dynamodb", aws.LEDGER)
        ledger = Ledger(Table(dynamodb, self.settings.table, self.sleep), self.settings.retention)
        bus = Bus(aws.client(self.session, "events", timeouts), self.settings.bus)
        return Publisher(ledger, bus, self.settings.endpoint, self.clock)
