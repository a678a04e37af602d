"""The sweeper: publishes what stayed pending, and reports what is stuck."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from ..bus.publisher import BATCH_ENTRIES, DAMAGED, Attempt, Bus, Publisher
from ..errors import LedgerUnavailable, NewerFormat
from ..ledger.deliveries import Due, Ledger
from ..ledger.rows import Row, State
from ..settings import SWEEP_INTERVAL, SWEEPER_LEASE
from .telemetry import Telemetry

# A row is taken on the first run after its wait, which keeps attempts within five minutes.
MAX_WAIT = 300 - SWEEP_INTERVAL
# Time to publish and mark the batch in hand, and to report.
RESERVE_MS = 10_000


class Deadline(Protocol):
    def get_remaining_time_in_millis(self) -> int: ...


Audit = Callable[[Deadline], None]


@dataclass(frozen=True)
class Sweeper:
    ledger: Ledger
    bus: Bus
    publisher: Publisher
    telemetry: Telemetry
    clock: Callable[[], float]
    audit: Audit | None = None
    event_log_rule: str = ""

    def __call__(self, event: object, context: Deadline) -> None:
        is_logging = self.bus.is_rule_on(self.event_log_rule) if self.event_log_rule else None
        bus_missing = not is_logging and self.bus.is_missing()  # a bus that has a rule exists
        if not bus_missing:
            leased = filter(None, map(self._lease, self._due_rows(context)))
            while batch := list(islice(leased, BATCH_ENTRIES)):
                for attempt in self.publisher.publish(batch):
                    self.telemetry.publish(attempt)
        pending, held = self.ledger.backlog(State.PENDING), self.ledger.backlog(State.HELD)
        self.telemetry.sweep(pending, held, bus_missing or is_logging is False, self.clock())
        if self.audit:  # last, with the time that is left, so that it never holds up a delivery
            self.audit(context)

    def _due_rows(self, context: Deadline) -> Iterator[Due]:
        """The due rows that there is time for, from where the last run stopped.

        Starting at the oldest each time would let enough failing rows use up every run.
        """
        resume_at = self.ledger.resume_at()
        ranges = [{"since": resume_at}, {"until": resume_at - 1}] if resume_at else [{}]
        for bounds in ranges:
            for due in self.ledger.due(self.clock(), **bounds):
                if context.get_remaining_time_in_millis() <= RESERVE_MS:
                    self.ledger.set_resume_at(due.entered_at)
                    return
                yield due
        if resume_at:
            self.ledger.set_resume_at(0)

    def _lease(self, due: Due) -> Row | None:
        # The lease doubles as the backoff, so a publish that fails as before needs no write.
        wait = min(MAX_WAIT, SWEEPER_LEASE * 2 ** min(max(due.attempts, 0), 3))
        try:
            row = self.ledger.lease(due, self.clock(), wait)
        except (LedgerUnavailable, NewerFormat) as failure:
            unread = Row(due.key, attempts=due.attempts)
            self.telemetry.publish(Attempt(unread, State.PENDING, f"lease failed: {failure}", None))
            return None
        if row and not row.is_intact():
            self.telemetry.publish(self.publisher.record_attempt(row, DAMAGED, self.clock()))
            return None
        return row
