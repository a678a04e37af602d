"""Follows new rows by reading the ledger. Lambda doesn't import this."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, newest, select
from votinova_receiver.settings import RECEIVER_LEASE
from votinova_receiver.times import millis

# A row carries the time when its request began, so it can show up behind newer ones.
OVERLAP_MS = RECEIVER_LEASE * 1000


class Follower:
    """Gives each row once. It keeps time by AWS's clock, since this machine's may be off."""

    def __init__(self, ledger: Ledger, selection: Selection, now: Callable[[], float]) -> None:
        self._ledger = ledger
        self._selection = selection
        self._now = now
        self._cursor = selection.since
        self._seen: dict[tuple[Key, int], None] = {}  # an ordered set; a release re-enters a row
        if not selection.since and (last := newest(ledger)):
            self._cursor = min(last.entered_at + 1, self._complete_until())
            for _ in self.poll():
                pass

    def poll(self) -> Iterator[Row]:
        # Fixing the ends first keeps a slow consumer from running ahead of a shard already read.
        complete = self._complete_until()
        if (last := newest(self._ledger)) is None:
            return
        window = replace(self._selection, since=self._cursor, until=last.entered_at)
        for row in select(self._ledger, window):
            if (row.key, row.entered_at) not in self._seen:
                self._seen[row.key, row.entered_at] = None
                yield row
                self._advance(min(row.entered_at, complete))
        self._advance(min(last.entered_at + 1, complete))

    def _complete_until(self) -> int:
        """No row from before this time is still to show up."""
        return millis(self._now()) - OVERLAP_MS

    def _advance(self, reached: int) -> None:
        self._cursor = max(self._cursor, reached)
        while self._seen and (first := next(iter(self._seen)))[1] < self._cursor:
            del self._seen[first]


def is_for_consumers(row: Row) -> bool:
    """Whether the row is on the bus, or on its way there."""
    return row.state in (State.PENDING, State.PUBLISHED) and row.is_intact()
