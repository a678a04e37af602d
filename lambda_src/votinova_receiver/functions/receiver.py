"""The receiver: verify, record, publish."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..bus.publisher import Publisher
from ..errors import LedgerUnavailable
from ..ledger.deliveries import leased
from ..ledger.rows import Row, delivery_key, millis
from ..protocol import signature
from ..protocol.routing import route
from ..signing_keys import Keyring
from . import answers
from .answers import Refusal
from .request import Request
from .telemetry import RequestReport, Telemetry

MAX_SECONDS_AHEAD = 300


@dataclass(frozen=True)
class Receiver:
    keyring: Keyring
    publisher: Publisher
    telemetry: Telemetry
    retention: int

    def __call__(self, event: Mapping[str, Any], context: object = None) -> dict[str, Any]:
        started = self.publisher.clock()
        report = RequestReport()
        try:
            self._receive(Request.from_event(event), report, started)
        except Refusal as refusal:
            report.reason = str(refusal)
        except LedgerUnavailable as failure:
            report.reason, report.error = "unavailable", str(failure)
        except Exception:
            # The reason is still "internal", unless the delivery is stored and has earned its 200.
            report.error = traceback.format_exc()

        if report.reason in answers.REFUSALS:
            answer = answers.refusal(report.reason)
            report.outcome = "error" if answer["statusCode"] >= 500 else "refused"
        else:
            answer = answers.success(report.outcome)
        self.telemetry.request(report, answer["statusCode"], self.publisher.clock() - started)
        return answer

    def _receive(self, request: Request, report: RequestReport, now: float) -> None:
        report.request_id, report.source_ip = request.request_id, request.source_ip
        report.delivery_id = request.delivery_id
        report.well_formed = signature.is_well_formed(request.timestamp, request.signature)

        row = leased(self._verify(request, report, now), now)
        report.event_type, report.session_id = row.event_type or None, row.session_id or None
        if request.event_header != row.event_type:
            report.differing_event_header = request.event_header

        report.outcome, report.reason = self.publisher.ledger.record(row, now)
        if report.outcome == "accepted":
            [report.attempt] = self.publisher.publish([row])

    def _verify(self, request: Request, report: RequestReport, now: float) -> Row:
        body, timestamp = request.body, request.timestamp
        if body is None:
            raise Refusal("too_large")
        if not report.well_formed:
            raise Refusal("malformed_signature")

        key = self.keyring.find(
            lambda secret: signature.verify(secret, timestamp, body, request.signature), now
        )
        if self.keyring.error:
            report.error = f"secret not refreshed: {self.keyring.error}"
        if key is None:
            raise Refusal("bad_signature" if self.keyring.valid(now) else "no_secret")
        report.secret_version = key.version

        signed_at = float(timestamp)  # unlike int(), float() takes any number of digits
        if not now - self.retention <= signed_at <= now + MAX_SECONDS_AHEAD:
            raise Refusal("bad_timestamp")
        if request.delivery_id is None:
            raise Refusal("bad_delivery_id")

        event_type, session_id = route(body)
        return Row(
            delivery_key(request.delivery_id),
            event_type=event_type or "",
            session_id=session_id or "",
            timestamp=int(signed_at),
            body=body,
            fingerprint=signature.fingerprint(timestamp, body),
            received_at=millis(now),
            source_ip=request.source_ip,
            secret_version=key.version,
        )
