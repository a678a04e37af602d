"""The audit's log lines, and the metrics embedded in them (docs/runbook.md)."""

from dataclasses import dataclass

from ..functions.telemetry import Telemetry
from ..ledger.rows import State
from ..times import iso
from .bookmarks import Bookmark
from .outcomes import Outcome
from .verdicts import Verdict


@dataclass(frozen=True)
class AuditLog:
    telemetry: Telemetry

    def run(self, state: str, error: str | None = None) -> None:
        """AuditBehind takes each minute's minimum, which is 0 only if a run has finished in it."""
        metrics, level = {"AuditBehind": int(state != "finished")}, "error" if error else "info"
        self.telemetry.emit(level, "audit", {"state": state, "error": error}, (metrics, {}))

    def outcome(self, verdict: Verdict, is_late: bool) -> None:
        if verdict.outcome is Outcome.IGNORED:
            return
        row, receipt = verdict.row, verdict.progress.receipt
        fields = {
            "delivery_id": row.delivery_id,
            "session_id": row.session_id or None,
            "event_type": row.event_type,
            "entered_at": iso(row.entered_at),
            "test": row.is_test(),
            "handed_over": int(row.state is State.PUBLISHED),
            "subscription": verdict.subscription,
            "function": verdict.function,
            "outcome": verdict.outcome,
            "error": (receipt and receipt.error) or None,
            "delay_ms": verdict.delay_ms,
            "overdue": int(is_late),
        }
        self.telemetry.emit("warning" if is_late else "info", "outcome", fields)

    def overdue(self, subscription: str, oldest: Bookmark | None) -> None:
        """`oldest` is the bookmark with the subscription's oldest mark, or None if it has none."""
        metric = {"Overdue": int(bool(oldest))}, {"subscription": subscription}
        fields = oldest and {
            "entered_at": iso(oldest.mark),
            "delivery_id": oldest.marked_id or None,
            "session_id": oldest.marked_session or None,
        }
        self.telemetry.emit("warning" if oldest else "info", "overdue", fields or {}, metric)

    def unsubscribed(self, subscription: str) -> None:
        """Take it off the dashboard's list. This has no metric, or it could clear an alarm."""
        self.telemetry.emit("info", "overdue", {"subscription": subscription, "Overdue": 0})
