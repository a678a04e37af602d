"""The sweeper: a scheduled Lambda function that retries unpublished deliveries.

It also reports how many deliveries are still unpublished.
"""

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

# The longest backoff, in seconds. Retries should be at most 300 seconds apart, and after its
# backoff a row can wait up to SWEEP_INTERVAL for the sweeper's next run.
MAX_WAIT = 300 - SWEEP_INTERVAL
# Stop taking new rows when the invocation has only this many milliseconds left. That time is needed
# to publish the current batch, update its rows and log the metrics.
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
        # If the bus's logging rule is enabled, the bus must exist. Skip the check in that case.
        bus_missing = not is_logging and self.bus.is_missing()
        if not bus_missing:
            leased = filter(None, map(self._lease, self._due_rows(context)))
            while batch := list(islice(leased, BATCH_ENTRIES)):
                for attempt in self.publisher.publish(batch):
                    self.telemetry.publish(attempt)
        pending = self.ledger.backlog(State.PENDING)
        held = self.ledger.backlog(State.HELD)
        self.telemetry.sweep(pending, held, bus_missing or is_logging is False, self.clock())
        # The audit runs last, so that it never delays publishing.
        if self.audit:
            self.audit(context)

    def _due_rows(self, context: Deadline) -> Iterator[Due]:
        """Yield the rows that are due for a retry, until this run is nearly out of time.

        Start where the last run stopped. If every run started at the oldest row, many failing rows
        could use up all the time, and newer rows would never be reached.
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
        # Reserve the row for `wait` seconds. If publishing fails, nobody retries the row until that
        # time is up, so doubling `wait` with each attempt gives an exponential backoff.
        doublings = min(max(due.attempts, 0), 3)
        wait = min(MAX_WAIT, SWEEPER_LEASE * 2**doublings)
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
