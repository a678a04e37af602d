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
# This instance only formats metrics and keeps no state, so it is safe to share.
_FORMAT = EphemeralMetrics(namespace=NAMESPACE)

Fields = dict[str, Any]
MetricSet = tuple[Fields, dict[str, str]]  # the metrics' values by name, and their dimensions


class Failure(StrEnum):
    """The outcome of a request that was answered with a 4xx or 5xx status."""

    REFUSED = "refused"  # 4xx
    ERROR = "error"  # 5xx


class Report(NamedTuple):
    """What became of one request."""

    decision: Decision | Refusal
    row: Row | None = None  # set only if the request was verified
    secret_version: str | None = None
    attempt: Attempt | None = None
    error: str | None = None


def make_logger(handler: logging.Handler | None = None, service: str = "votinova") -> Logger:
    # The level is always INFO, because INFO lines carry the metrics that the alarms need.
    # Serialize with json.dumps, which escapes control characters. Otherwise text from a request
    # could split a log line, or send control codes to a terminal.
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
        """Log one request, with its metrics."""
        latency_ms = millis(ended - started)
        fields = _request_fields(request, report, status, latency_ms, key_error)
        # Timestamp the metrics with the time when the request reached API Gateway. They then line
        # up with the metrics that come from API Gateway's access log.
        at = request.started_at or millis(started)

        totals: Fields = {"Latency": latency_ms} | _published(report.attempt)
        totals |= _delivery_metrics(request, status, at)
        outcome = fields["outcome"]
        sets: list[MetricSet] = [(totals, {}), ({"Requests": 1}, {"outcome": str(outcome)})]
        row = report.row
        if row and outcome is Status.ACCEPTED and row.event_type != PROBE_TYPE:
            kind = row.event_type if row.event_type in CATALOGUE else OTHER_TYPE
            sets.append(({"Events": 1}, {"type": kind}))

        if status >= 500:
            level = "error"
        elif _has_failed(request, status):
            level = "warning"
        else:
            level = "info"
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
        """Log metrics for the rows that are still unpublished after the sweeper's run.

        `is_cut_off` means that the bus is missing, or has stopped copying events to the event log.
        """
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
        *sets: MetricSet,
        at: int = 0,
    ) -> None:
        """Write one log line that holds `fields` and CloudWatch embedded metrics.

        `at` is the metrics' timestamp, in epoch milliseconds. The default is the current time.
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
            line["_aws"]["CloudWatchMetrics"] = directives
            if at:
                line["_aws"]["Timestamp"] = at
        getattr(self.logger, level)(message, extra=line)


def _request_fields(
    request: HttpRequest, report: Report, status: int, latency_ms: int, key_error: str | None
) -> Fields:
    """Return the fields of a request's log line."""
    outcome, reason = _outcome_and_reason(report.decision, status)
    fields: Fields = {
        "request_id": request.request_id,
        "source_ip": request.source_ip,
        "delivery_id": request.delivery_id,
        "well_formed": request.well_formed,
        "secret_version": report.secret_version,
        "status": status,
        "outcome": outcome,
        "reason": reason,
        "state": report.attempt.state if report.attempt else None,
        "error": _request_error(request, report, key_error),
        "latency_ms": latency_ms,
    }
    if row := report.row:
        fields |= {"event_type": row.event_type or None, "session_id": row.session_id or None}
        if request.event_header != row.event_type:
            fields["differing_event_header"] = request.event_header
    return fields


def _outcome_and_reason(decision: Decision | Refusal, status: int) -> tuple[str, str | None]:
    if isinstance(decision, Decision):
        return decision.status, decision.reason
    failure = Failure.ERROR if status >= 500 else Failure.REFUSED
    return failure, decision


def _request_error(request: HttpRequest, report: Report, key_error: str | None) -> str | None:
    """Return the error to log for a request, or None if there was no error."""
    if report.attempt and report.attempt.error:
        return report.attempt.error
    if report.error:
        return report.error
    if request.well_formed and key_error:
        return f"secret not refreshed: {key_error}"
    return None


def _has_failed(request: HttpRequest, status: int) -> bool:
    """Return whether the status is a 5xx, or a 4xx for a request that looks like Votinova's."""
    return status != 200 and (status >= 500 or request.well_formed)


def _delivery_metrics(request: HttpRequest, status: int, at: int) -> Fields:
    """Return the metrics that say whether Votinova's deliveries are getting through."""
    # Test deliveries come from our command line, not from Votinova. They must not affect the
    # DeliveriesFailing alarm.
    if str(request.delivery_id).startswith(TEST_ID_PREFIX):
        return {}
    # The alarm must know whether the latest request failed, but CloudWatch has no "latest"
    # statistic. So write the request's time: positive for a failure, and negative for a success.
    # The alarm adds the largest and the smallest value. A success at 100 and a failure at 105 give
    # 105 - 100. The sum is positive, so the failure came last.
    if status == 200:
        # Add 1, so that a success and a failure in the same millisecond give a positive sum, which
        # counts as a failure.
        return {"Delivered": 1, "Failing": 1 - at}
    if _has_failed(request, status):
        return {"Failed": 1, "Failing": at}
    return {}


def _published(attempt: Attempt | None) -> Fields:
    if attempt is None or attempt.delay_ms is None:
        return {}
    return {"Published": 1, "PublishDelay": attempt.delay_ms}
