"""The audit's log lines, and the metrics embedded in them (docs/runbook.md)."""

from dataclasses import dataclass

from ..functions.telemetry import Telemetry
from ..ledger.rows import Row, State
from ..times import iso
from .verdicts import Verdict


@dataclass(frozen=True)
class AuditLog:
    telemetry: Telemetry

    def run(self, state: str, error: str | None = None) -> None:
        """Log the state of a run, with the metric AuditBehind: 0 if finished, and otherwise 1.

        The alarm uses each minute's minimum, which is 0 only if a run finished in that minute.
        """
        metrics = {"AuditBehind": 0 if state == "finished" else 1}
        level = "error" if error else "info"
        self.telemetry.emit(level, "audit", {"state": state, "error": error}, (metrics, {}))

    def outcome(self, verdict: Verdict) -> None:
        row = verdict.row
        receipt = verdict.progress.receipt
        fields = {
            "delivery_id": row.delivery_id,
            "session_id": row.session_id or None,
            "event_type": row.event_type,
            "entered_at": iso(row.entered_at),
            "test": row.is_test(),
            "handed_over": 0 if row.state is State.PENDING else 1,
            "subscription": verdict.subscription,
            "function": verdict.function,
            "outcome": verdict.outcome,
            "error": receipt.error if receipt and receipt.error else None,
            "delay_ms": verdict.delay_ms,
            "overdue": 1 if verdict.late else 0,
        }
        self.telemetry.emit("warning" if verdict.late else "info", "outcome", fields)

    def overdue(self, subscription: str, oldest: Row | None) -> None:
        """Log a subscription's oldest overdue delivery, if any, with the `Overdue` metric."""
        metric = ({"Overdue": 1 if oldest else 0}, {"subscription": subscription})
        if not oldest:
            self.telemetry.emit("info", "overdue", {}, metric)
            return
        fields = {
            "entered_at": iso(oldest.entered_at),
            "delivery_id": oldest.delivery_id,
            "session_id": oldest.session_id or None,
        }
        self.telemetry.emit("warning", "overdue", fields, metric)

    def unsubscribed(self, subscription: str) -> None:
        """Log a line that takes a removed subscription off the dashboard's overdue list.

        The line emits no metric, because a metric of 0 could clear an alarm.
        """
        self.telemetry.emit("info", "overdue", {"subscription": subscription, "Overdue": 0})
