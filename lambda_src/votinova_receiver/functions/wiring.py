"""Builds the receiver, and the sweeper that retries failed publishes, from their settings."""

import gzip
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aws_lambda_powertools import Logger
from botocore.loaders import JSONFileLoader, Loader
from botocore.session import Session

from .. import aws
from ..bus.publisher import Bus, Publisher
from ..ledger.deliveries import Ledger
from ..ledger.table import Table
from ..settings import Settings
from ..signing_keys import Keyring
from .receiver import Receiver
from .sweeper import Audit, Sweeper
from .telemetry import Telemetry, make_logger


@dataclass(frozen=True)
class Wiring:
    settings: Settings
    session: Session
    logger: Logger = field(default_factory=make_logger)
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep

    def receiver(self) -> Receiver:
        keyring = Keyring(self.client("secretsmanager", aws.SECRET), self.settings.secret_arn)
        publisher = self._publisher(aws.PUBLISH_AT_ONCE)
        telemetry = self.telemetry()
        retention = self.settings.retention
        return Receiver(keyring, publisher.ledger, publisher, telemetry, self.clock, retention)

    def sweeper(self, make_audit: "Callable[[Wiring], Audit] | None" = None) -> Sweeper:
        """Build the sweeper. If `make_audit` is given, the sweeper also runs that audit."""
        publisher = self._publisher(aws.PUBLISH_LATER)
        telemetry = self.telemetry()
        ledger = publisher.ledger
        bus = publisher.bus
        log_rule = self.settings.event_log_rule
        audit = make_audit(self) if make_audit else None
        return Sweeper(ledger, bus, publisher, telemetry, self.clock, audit, log_rule)

    def _publisher(self, timeouts: aws.Timeouts) -> Publisher:
        table = Table(self.client("dynamodb", aws.LEDGER), self.settings.table, self.sleep)
        ledger = Ledger(table, self.settings.retention)
        bus = Bus(self.client("events", timeouts), self.settings.bus)
        return Publisher(ledger, bus, self.settings.endpoint, self.clock)

    def telemetry(self) -> Telemetry:
        return Telemetry(self.logger, self.settings.endpoint)

    def client(self, service: str, timeouts: aws.Timeouts) -> Any:
        """Create a botocore client. Importing boto3 would slow the cold start."""
        return self.session.create_client(service, config=aws.config(timeouts))


class _PlainDicts(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        """Load a service model as plain dicts, twice as fast as botocore's OrderedDicts."""
        if (plain := Path(f"{file_path}.json")).is_file():
            return json.loads(plain.read_bytes())
        if (packed := Path(f"{file_path}.json.gz")).is_file():
            return json.loads(gzip.decompress(packed.read_bytes()))
        return super().load_file(file_path)


class _FewServices(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """List only the services that these functions call.

        This shortens the cold start. By default, botocore builds the list by searching the folders
        of about 400 services.
        """
        return ["dynamodb", "events", "secretsmanager", "ssm"]


def function_session() -> Session:
    """Create a botocore session that loads service models quickly (see docs/performance.md)."""
    session = Session()
    session.register_component("data_loader", _FewServices(file_loader=_PlainDicts()))
    return session
