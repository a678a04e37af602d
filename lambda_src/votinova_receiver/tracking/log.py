"""The audit's log lines and metrics (see docs/tracking.md)."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from ..functions.telemetry import Telemetry
from ..ledger.rows import Row, State
from ..ledger.schema import Key
from ..times import iso
from .outcomes import Outcome
from .tasks import Stage
from .verdicts import Verdict


@dataclass(frozen=True)
class AuditLog:
    telemetry: Telemetry

    def run(self, state: str, error: str | None = None) -> None:
        """Log the state of this run of the audit, such as "finished" or "failed".

        The AuditBehind metric is 0 for "finished", and 1 for every other state.
        """
        metrics = {"AuditBehind": 0 if state == "finished" else 1}
        level = "error" if error else "info"
        self.telemetry.emit(level, "audit", {"state": state, "error": error}, (metrics, {}))

    def outcomes(self, verdicts: Sequence[Verdict], new_rows: Container[Key]) -> None:
        """Log each delivery that has just become settled, overdue or waiting.

        Call this before storing the verdicts. If the function crashes in between, a line is then
        repeated rather than lost.
        """
        for verdict in sorted(verdicts, key=lambda verdict: verdict.row.entered_at):
            if _has_news(verdict, is_new=verdict.row.key in new_rows):
                self._outcome(verdict)

    def _outcome(self, verdict: Verdict) -> None:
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
        """Take a removed subscription off the dashboard's list of overdue work.

        The dashboard lists a subscription while its latest log line has the field `Overdue` = 1.
        """
        # This 0 is only a log field. Publishing it as a CloudWatch metric could clear the
        # subscription's WorkOverdue alarm, although the work may still be unfinished.
        self.telemetry.emit("info", "overdue", {"subscription": subscription, "Overdue": 0})


def _has_news(verdict: Verdict, is_new: bool) -> bool:
    """Whether the delivery has just become settled, overdue or waiting."""
    before = verdict.stored[0].task if verdict.stored else None
    if verdict.outcome is Outcome.IGNORED or not verdict.is_shown:
        return False
    if task := verdict.task:
        has_changed = (
            not before or before.stage != task.stage or before.last_outcome != task.last_outcome
        )
        return has_changed and task.stage in (Stage.OVERDUE, Stage.WAITING)
    if not verdict.progress.is_settled:
        return False
    if not before:
        return is_new
    # Log nothing when a redo finishes, because the delivery was logged as done the first time. But
    # if the redo was logged as overdue, a new line must say that it is done now.
    is_redo = 0 < verdict.first_done_at < before.owed_since
    return before.stage is Stage.OVERDUE or not is_redo
