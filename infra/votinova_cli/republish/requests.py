"""Notes on rows what a subscription is asked to do, so that the audit holds it to that."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.ledger.rows import Action, Request, Row
from votinova_receiver.times import millis
from votinova_receiver.tracking.bookmarks import REQUEST_MS, announce

from ..deployed.deployment import Deployment
from ..deployed.operator import add_to_history


@dataclass(frozen=True)
class Requests:
    deployment: Deployment
    to: str  # the subscription
    tables: tuple[str, ...]  # those of its consumers

    def last(self, row: Row) -> Request:
        return row.request(self.to, self.tables)

    def ask(self, rows: Sequence[Row], redo: str | None = None) -> None:
        """Call it before the rows are sent. Whatever is lost or cut short then becomes overdue."""
        if not (self.tables or redo):  # nothing could tell whether it was done
            return
        at = self._announce(rows)
        more = {"replay_id": redo} if redo else {}
        self._note(rows, Action.REDO if redo else Action.REQUESTED, at, **more)
        # The audit may by now have looked at these rows, and found no request on them yet.
        if millis(self.deployment.now()) > at + REQUEST_MS:
            self._announce(rows)

    def dismiss(self, rows: Sequence[Row]) -> None:
        self._note(rows, Action.DISMISSED, millis(self.deployment.now()))

    def _announce(self, rows: Sequence[Row]) -> int:
        at = millis(self.deployment.now())
        if self.tables:
            announce(self.deployment.ledger, rows, self.tables, at)
        return at

    def _note(self, rows: Sequence[Row], action: Action, at: int, **more: str) -> None:
        ledger, by = self.deployment.ledger, self.deployment.caller

        def note(row: Row) -> None:
            fields = {"to": self.to, "tables": self.tables, **more}
            add_to_history(ledger, row.delivery_id, action, by, at / 1000, **fields)

        with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
            list(pool.map(note, rows))
