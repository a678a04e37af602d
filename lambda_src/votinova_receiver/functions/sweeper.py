"""The sweeper: publishes what stayed pending, and reports what is stuck."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ..bus.client import BATCH_ENTRIES
from ..bus.publisher import DAMAGED, Attempt, Publisher
from ..errors import LedgerUnavailable
from ..ledger.rows import LAST_DATE, Row
from ..protocol.routing import route
from ..settings import SWEEP_INTERVAL, SWEEPER_LEASE
from .telemetry import Telemetry

# A row is taken on the first run after its wait, which keeps attempts within five minutes.
MAX_WAIT = 300 - SWEEP_INTERVAL
# Time to publish and mark the batch in hand, and to report.
RESERVE_MS = 10_000


@dataclass(frozen=True)
class Sweeper:
    publisher: Publisher
    telemetry: Telemetry

    def __call__(self, event: object, context: Any) -> None:
        ledger = self.publisher.ledger
        bus_missing = self.publisher.bus.is_missing()
        if not bus_missing:
            claimed = self._claims(lambda: context.get_remaining_time_in_millis() > RESERVE_MS)
            while batch := list(islice(claimed, BATCH_ENTRIES)):
                for attempt in self.publisher.publish(batch):
                    self.telemetry.publish(attempt)
        pending, held = ledger.backlog("pending"), ledger.backlog("held")
        self.telemetry.sweep(pending, held, bus_missing, self.publisher.clock())

    def _claims(self, has_time: Callable[[], bool]) -> Iterator[Row]:
        ledger, clock = self.publisher.ledger, self.publisher.clock
        # Starting at the oldest row each time would let enough failing rows use up every run.
        bookmark = ledger.bookmark()
        due = ledger.due(clock(), since=bookmark)
        if bookmark:
            due = chain(due, self._due_before(bookmark))
        for listed in due:
            if not has_time():
                ledger.set_bookmark(listed.entered_at)
                return
            # The lease doubles as the backoff, so a publish that fails as before needs no write.
            wait = min(MAX_WAIT, SWEEPER_LEASE * 2 ** min(max(listed.attempts, 0), 3))
            try:
                row = ledger.claim(listed, clock(), wait)
            except LedgerUnavailable as failure:
                self.telemetry.publish(Attempt(listed, "pending", f"claim failed: {failure}", None))
                continue
            if row and is_intact(row):
                yield row
            elif row:
                self.telemetry.publish(self.publisher.mark(row, DAMAGED, clock()))
        if bookmark:
            ledger.set_bookmark(0)

    def _due_before(self, bookmark: int) -> Iterator[Row]:
        yield from self.publisher.ledger.due(self.publisher.clock(), until=bookmark - 1)


def is_intact(row: Row) -> bool:
    """Whether the row still makes a valid event. Only an edit by hand can damage one."""
    dated = row.timestamp > 0 and 0 < row.received_at < LAST_DATE
    return dated and route(row.body).event_type == row.event_type
