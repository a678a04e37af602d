"""Log lines and the metrics embedded in them (docs/runbook.md)."""

import json
import logging
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics

from ..bus.publisher import Attempt
from ..ledger.deliveries import Backlog, Decision, Status
from ..ledger.rows import Row
from ..protocol.contract import CATALOGUE, PROBE_TYPE, TEST_ID_PREFIX
from ..times import millis
from .heartbeat import Beat
from .request import HttpRequest, Refusal

NAMESPACE = "VotinovaReceiver"
OTHER_TYPE = "other"

_UNITS = {"PublishDelay": "Milliseconds", "Latency": "Milliseconds", "OldestPending": "Seconds"}
# Only serialises what it is handed, so it carries nothing from one line to the next.
_FORMAT = EphemeralMetrics(namespace=NAMESPACE)

Fields = dict[str, Any]


class Failure(StrEnum):
    """The outcome of a request that got no 200."""

    REFUSED = "refused"  # 4xx
    ERROR = "error"  # 5xx


class Report(NamedTuple):
    """What became of one request."""

    decision: Decision | Refusal
    row: Row | None = None  # once it is verified
    secret_version: str | None = None
    attempt: Attempt | None = None
    error: str | None = None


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

    def request(
        self,
        request: HttpRequest,
        report: Report,
        status: int,
        started: float,
        ended: float,
        key_error: str | None,
    ) -> None:
        decision, row, attempt = report.decision, report.row, report.attempt
        failure = Failure.ERROR if status >= 500 else Failure.REFUSED
        outcome, reason = decision if isinstance(decision, Decision) else (failure, decision)
        stale = request.well_formed and key_error and f"secret not refreshed: {key_error}"
        fields: Fields = {
            "request_id": request.request_id,
            "source_ip": request.source_ip,
            "delivery_id": request.delivery_id,
            "well_formed": request.well_formed,
            "secret_version": report.secret_version,
            "status": status,
            "outcome": outcome,
            "reason": reason,
            "state": attempt and attempt.state,
            "error": (attempt and attempt.error) or report.error or stale or None,
            "latency_ms": millis(ended - started),
        }
        if row:
            fields |= {"event_type": row.event_type or None, "session_id": row.session_id or None}
            if request.event_header != row.event_type:
                fields["differing_event_header"] = request.event_header

        totals: Fields = {"Latency": fields["latency_ms"]} | _published(attempt)
        # Our own test requests say nothing of Votinova's: they are signed with the stored secret,
        # which may be wrong, or with any other. So they neither raise nor clear the alarm.
        is_real = not str(request.delivery_id).startswith(TEST_ID_PREFIX)
        # Failing is the request's time, negative for a 200, so an alarm can tell which came last.
        # It is dated by its start, like those that the gateway refuses. On a tie, the failure wins.
        at = request.started_at or millis(started)
        has_failed = status != 200 and (status >= 500 or request.well_formed)
        if is_real and status == 200:
            totals |= {"Delivered": 1, "Failing": 1 - at}
        elif is_real and has_failed:
            totals |= {"Failed": 1, "Failing": at}
        sets = [(totals, {}), ({"Requests": 1}, {"outcome": str(outcome)})]
        if row and outcome is Status.ACCEPTED and row.event_type != PROBE_TYPE:
            kind = row.event_type if row.event_type in CATALOGUE else OTHER_TYPE
            sets.append(({"Events": 1}, {"type": kind}))

        level = "error" if status >= 500 else "warning" if has_failed else "info"
        self.emit(level, "request", fields, *sets, at=at)

    def heartbeat(self, beat: Beat) -> None:
        metrics = {"Ready": int(beat.cause is None)}
        fields = {"cause": beat.cause, "error": beat.error}
        self.emit("error" if beat.cause else "info", "heartbeat", fields, (metrics, {}))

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
        self.emit(level, "publish", fields, (_published(attempt), {}))

    def sweep(self, pending: Backlog, held: Backlog, is_cut_off: bool, now: float) -> None:
        """`is_cut_off` says that the bus is gone, or that the event log's rule is gone or off."""
        age = 0 if pending.oldest is None else max(0, now - pending.oldest / 1000)
        gauges = {"Pending": pending.size, "OldestPending": round(age), "Held": held.size}
        if is_cut_off:
            gauges["BusMissing"] = 1
        self.emit("error" if is_cut_off else "info", "sweep", {}, (gauges, {}))

    def emit(
        self,
        level: str,
        message: str,
        fields: Fields,
        *sets: tuple[Fields, dict[str, str]],
        at: int = 0,
    ) -> None:
        """Write one line that holds the fields and each set of metrics with its dimensions.

        `at` dates the metrics, if they are not to count for now.
        """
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
            line["_aws"] |= {"CloudWatchMetrics": directives} | ({"Timestamp": at} if at else {})
        getattr(self.logger, level)(message, extra=line)


def _published(attempt: Attempt | None) -> Fields:
    delay = attempt and attempt.delay_ms
    return {} if delay is None else {"Published": 1, "PublishDelay": delay}
