"""Notes on rows what a subscription is asked to do, so that the audit holds it to that."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.ledger.rows import Action, Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.times import millis
from votinova_receiver.tracking.requests import ANNOUNCE_MS, announce
from votinova_receiver.tracking.verdicts import Verdict

from ..deployed.operator import add_to_history
from ..deployed.tracking import Tracking


@dataclass(frozen=True)
class Requests:
    tracking: Tracking
    to: str  # the subscription

    def ask(self, rows: Sequence[Row], redo: str | None = None) -> None:
        """Call it before the rows are sent. Whatever is lost or cut short then becomes overdue."""
        if not (self.tracking.tables(self.to) or redo):  # nothing could tell whether it was done
            return
        found = self.tracking.verdicts_if_readable(self.to, rows)
        # Of several consumers, the one that is nearest to its deadline counts.
        found.sort(key=lambda it: (it.is_outstanding, -it.clock_at))
        at, more = self._announce(rows), {"replay_id": redo} if redo else {}
        before = {it.row.key: _how_it_stands(it, at) for it in found if it.function}
        self._note(rows, Action.REDO if redo else Action.REQUESTED, at, before, **more)
        # If that was slow, the audit may have followed the announcement to these rows before they
        # had their requests. A second one makes it look again.
        if millis(self.tracking.deployment.now()) > at + ANNOUNCE_MS:
            self._announce(rows)

    def dismiss(self, rows: Sequence[Row]) -> None:
        self._note(rows, Action.DISMISSED, millis(self.tracking.deployment.now()), {})

    def _announce(self, rows: Sequence[Row]) -> int:
        at = millis(self.tracking.deployment.now())
        if self.tracking.tables(self.to):
            announce(self.tracking.deployment.ledger, rows, self.tracking.tables(self.to), at)
        return at

    def _note(
        self,
        rows: Sequence[Row],
        action: Action,
        at: int,
        before: Mapping[Key, dict[str, int]],
        **more: str,
    ) -> None:
        ledger, by = self.tracking.deployment.ledger, self.tracking.deployment.caller
        tables = self.tracking.tables(self.to)

        def note(row: Row) -> None:
            fields = {"to": self.to, "tables": tables, **more, **before.get(row.key, {})}
            if action is not Action.DISMISSED:  # or it could expire before it is overdue
                ledger.renew(row, at / 1000)
            add_to_history(ledger, row, action, by, at / 1000, **fields)

        with ThreadPoolExecutor(BATCH_ENTRIES) as pool:
            list(pool.map(note, rows))


def _how_it_stands(verdict: Verdict, at: int) -> dict[str, int]:
    """Once the request's copy has changed the receipt, that can't show when the clock began."""
    if not verdict.is_outstanding:
        return {"was_owed": False}
    return {"was_owed": True, "clock_at": min(verdict.clock_at, at)}
