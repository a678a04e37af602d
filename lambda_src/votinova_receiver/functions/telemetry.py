"""Log lines and the metrics embedded in them (docs/monitoring.md)."""

import json
import logging
from dataclasses import dataclass
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics

from ..bus.publisher import Attempt
from ..ledger.deliveries import Backlog
from ..ledger.rows import PROBE_TYPE, TEST_ID_PREFIX, millis
from ..protocol.contract import CATALOGUE

NAMESPACE = "VotinovaReceiver"
OUTCOMES = ("accepted", "duplicate", "held", "refused", "error")
OTHER_TYPE = "other"

_UNITS = {"PublishDelay": "Milliseconds", "Latency": "Milliseconds", "OldestPending": "Seconds"}
# Only serialises what it is handed, so it carries nothing from one line to the next.
_FORMAT = EphemeralMetrics(namespace=NAMESPACE)

Fields = dict[str, Any]


@dataclass
class RequestReport:
    """What became of one request. The receiver fills it in as it goes."""

    request_id: str | None = None
    source_ip: str | None = None
    delivery_id: str | None = None
    event_type: str | None = None
    session_id: str | None = None
    differing_event_header: str | None = None
    secret_version: str | None = None
    well_formed: bool = False
    outcome: str = "error"
    reason: str | None = "internal"
    error: str | None = None
    attempt: Attempt | None = None


def make_logger(handler: logging.Handler | None = None, service: str = "votinova") -> Logger:
    # The level is fixed because the alarms' metrics ride on these lines. json.dumps escapes all
    # but printable ASCII, so a sender's text can't break a line or steer a terminal.
    return Logger(
        service, level="INFO", logger_handler=handler, json_serializer=json.dumps, location=None
    )


@dataclass(frozen=True)
class Telemetry:
    logger: Logger
    endpoint: str

    def request(self, report: RequestReport, status: int, seconds: float) -> None:
        fields = {name: value for name, value in vars(report).items() if name != "attempt"}
        fields |= {"status": status, "latency_ms": millis(seconds)}
        totals: Fields = {"Latency": fields["latency_ms"]}
        sets = [(totals, {}), ({"Requests": 1}, {"outcome": report.outcome})]

        if status != 200:
            if status >= 500 or report.well_formed:
                totals |= {"Failed": 1, "Failing": 1}
        # Our own requests are signed with the stored secret, so they succeed even while that
        # secret is wrong and Votinova has paused the endpoint. They must not clear the alarm.
        elif not str(report.delivery_id).startswith(TEST_ID_PREFIX):
            totals |= {"Delivered": 1, "Failing": 0}
        if report.outcome == "accepted" and report.event_type != PROBE_TYPE:
            kind = report.event_type if report.event_type in CATALOGUE else OTHER_TYPE
            sets.append(({"Events": 1}, {"type": str(kind)}))
        if report.attempt:
            fields |= {"state": report.attempt.state, "error": report.attempt.error or report.error}
            totals |= _published(report.attempt)

        level = "error" if status >= 500 else "warning" if "Failed" in totals else "info"
        self._emit(level, "request", fields, *sets)

    def publish(self, attempt: Attempt) -> None:
        row = attempt.row
        fields = {
            "delivery_id": row.delivery_id,
            "event_type": row.event_type,
            "session_id": row.session_id or None,
            "state": attempt.state,
            "error": attempt.error,
            "attempts": row.attempts,
        }
        level = "warning" if attempt.error else "info"
        self._emit(level, "publish", fields, (_published(attempt), {}))

    def sweep(self, pending: Backlog, held: Backlog, bus_missing: bool, now: float) -> None:
        age = 0 if pending.oldest is None else max(0, now - pending.oldest / 1000)
        gauges = {"Pending": pending.size, "OldestPending": round(age), "Held": held.size}
        if bus_missing:
            gauges["BusMissing"] = 1
        self._emit("error" if bus_missing else "info", "sweep", {}, (gauges, {}))

    def _emit(
        self, level: str, message: str, fields: Fields, *sets: tuple[Fields, dict[str, str]]
    ) -> None:
        """Write one line that holds the fields and each set of metrics with its dimensions."""
        line: Fields = fields | {"endpoint": self.endpoint}
        directives: list[Fields] = []
        for values, dimensions in sets:
            if not values:
                continue
            metrics = {
                name: {"Unit": _UNITS.get(name, "Count"), "Value": value}
                for name, value in values.items()
            }
            line |= _FORMAT.serialize_metric_set(metrics, {"endpoint": self.endpoint} | dimensions)
            directives += line["_aws"]["CloudWatchMetrics"]
            line["_aws"]["CloudWatchMetrics"] = directives
        getattr(self.logger, level)(message, extra=line)


def _published(attempt: Attempt) -> Fields:
    return {} if attempt.delay_ms is None else {"Published": 1, "PublishDelay": attempt.delay_ms}
