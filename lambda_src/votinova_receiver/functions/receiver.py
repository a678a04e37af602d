"""The receiver: verify, record, publish."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..bus.publisher import Attempt, Publisher
from ..errors import LedgerUnavailable, NewerFormat
from ..ledger.deliveries import Ledger, Status, leased
from ..ledger.rows import Row, State
from ..settings import HEARTBEAT_EVENT
from ..signing_keys import Keyring
from .heartbeat import beat
from .request import HttpRequest, Refusal, Unverified, answer_for, verify
from .telemetry import Report, Telemetry


@dataclass(frozen=True)
class Receiver:
    keyring: Keyring
    ledger: Ledger
    publisher: Publisher
    telemetry: Telemetry
    clock: Callable[[], float]
    retention: int

    def __call__(self, event: Mapping[str, Any], context: object = None) -> dict[str, Any]:
        if event == HEARTBEAT_EVENT:
            result = beat(self.keyring, self.ledger, self.clock())
            self.telemetry.heartbeat(result)
            return {"ready": result.cause is None}

        started = self.clock()
        request = HttpRequest()
        try:
            request = HttpRequest.from_event(event)
            report = self._receive(request, started)
        except Exception:
            report = Report(Refusal.INTERNAL, error=traceback.format_exc())
        answer = answer_for(report.decision)
        self.telemetry.request(
            request, report, answer.status, started, self.clock(), self.keyring.error
        )
        return answer.for_gateway()

    def _receive(self, request: HttpRequest, now: float) -> Report:
        verified = verify(request, self.keyring, self.retention, now)
        if isinstance(verified, Unverified):
            return Report(verified.refusal, secret_version=verified.secret_version)

        row = leased(verified, now)
        try:
            decision = self.ledger.record(row, now)
        except (LedgerUnavailable, NewerFormat) as failure:
            return Report(Refusal.UNAVAILABLE, row, row.secret_version, error=str(failure))

        attempt = self._publish(row) if decision.status is Status.ACCEPTED else None
        return Report(decision, row, row.secret_version, attempt)

    def _publish(self, row: Row) -> Attempt:
        """Try to publish a stored delivery, without ever raising.

        The delivery is already in the ledger, so Votinova gets a 200 either way. If publishing
        fails, the scheduled sweeper function tries again.
        """
        try:
            [attempt] = self.publisher.publish([row])
        except Exception:
            return Attempt(row, State.PENDING, traceback.format_exc(), None)
        return attempt
