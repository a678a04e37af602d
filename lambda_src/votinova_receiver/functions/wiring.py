"""Builds the receiver and the sweeper from their settings."""

import gzip
import json
import sys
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
from .sweeper import Sweeper
from .telemetry import Telemetry, make_logger


@dataclass(frozen=True)
class Wiring:
    settings: Settings
    session: Session
    logger: Logger = field(default_factory=make_logger)
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep

    def receiver(self) -> Receiver:
        secrets = aws.client(self.session, "secretsmanager", aws.SECRET)
        ledger, bus = self._ledger(), self._bus(aws.PUBLISH_AT_ONCE)
        return Receiver(
            Keyring(secrets, self.settings.secret_arn),
            ledger,
            Publisher(ledger, bus, self.settings.endpoint, self.clock),
            Telemetry(self.logger, self.settings.endpoint),
            self.clock,
            self.settings.retention,
        )

    def sweeper(self) -> Sweeper:
        ledger, bus = self._ledger(), self._bus(aws.PUBLISH_LATER)
        publisher = Publisher(ledger, bus, self.settings.endpoint, self.clock)
        telemetry = Telemetry(self.logger, self.settings.endpoint)
        audit = self._audit(ledger, telemetry) if self.settings.consumers_path else None
        return Sweeper(ledger, bus, publisher, telemetry, self.clock, audit)

    def _audit(self, ledger: Ledger, telemetry: Telemetry) -> Callable[[Any], None]:
        from .audit import Audit  # here, so that the receiver's cold start doesn't pay for it

        sys.set_int_max_str_digits(0)  # a signed body can hold a number of any length
        clients: list[Any] = [
            self.session.create_client(each, config=aws.config(aws.AUDIT))
            for each in ("dynamodb", "events", "ssm")
        ]
        return Audit(self.settings, ledger, telemetry, self.clock, *clients)

    def _ledger(self) -> Ledger:
        dynamodb = aws.client(self.session, "dynamodb", aws.LEDGER)
        return Ledger(Table(dynamodb, self.settings.table, self.sleep), self.settings.retention)

    def _bus(self, timeouts: aws.Timeouts) -> Bus:
        return Bus(aws.client(self.session, "events", timeouts), self.settings.bus)


class _PlainDicts(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        """botocore would build an OrderedDict for each object, which takes twice as long."""
        if (plain := Path(f"{file_path}.json")).is_file():
            return json.loads(plain.read_bytes())
        if (packed := Path(f"{file_path}.json.gz")).is_file():
            return json.loads(gzip.decompress(packed.read_bytes()))
        return super().load_file(file_path)


class _FewServices(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """botocore would search the folders of all its 400 services, twice, to check one name."""
        return ["dynamodb", "events", "secretsmanager", "ssm"]


def function_session() -> Session:
    session = Session()
    session.register_component("data_loader", _FewServices(file_loader=_PlainDicts()))
    return session
