"""Publishes leased rows and marks them: the step that receiver, sweeper and release share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import LedgerUnavailable, NewerFormat
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row, State
from .client import MALFORMED, Bus
from .envelope import entry

DAMAGED = "DamagedRow"


class Attempt(NamedTuple):
    row: Row
    state: State  # of the row afterwards; pending with a delay means published but not marked
    error: str | None
    delay_ms: int | None  # from receipt to the bus; None if the bus didn't take it


@dataclass(frozen=True)
class Publisher:
    ledger: Ledger
    bus: Bus
    endpoint: str
    clock: Callable[[], float]

    def publish(self, rows: Sequence[Row]) -> list[Attempt]:
        errors = self.bus.put(entry(row, self.endpoint) for row in rows)
        now = self.clock()
        return [self.mark(row, error, now) for row, error in zip(rows, errors, strict=True)]

    def mark(self, row: Row, error: str | None, now: float) -> Attempt:
        delay = None if error else max(0, round(now * 1000) - row.entered_at)
        try:
            if error is None:
                self.ledger.mark_published(row, now)
                return Attempt(row, State.PUBLISHED, None, delay)
            if error in (*MALFORMED, DAMAGED):
                self.ledger.mark_rejected(row, error)
                return Attempt(row, State.HELD, error, delay)
            if error != row.error:
                self.ledger.mark_failed(row, error)
        except (LedgerUnavailable, NewerFormat) as failure:
            error = ", then ".join(filter(None, [error, f"mark failed: {failure}"]))
        return Attempt(row, State.PENDING, error, delay)
