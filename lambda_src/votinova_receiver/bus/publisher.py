"""Publishes events to the bus, and records each result in the delivery's ledger row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..aws import AWS_ERRORS, error_code, reconnecting
from ..errors import LedgerUnavailable, NewerFormat
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row, State
from .envelope import Entry, entry

if TYPE_CHECKING:
    from types_boto3_events import EventBridgeClient
    from types_boto3_events.type_defs import PutEventsRequestEntryTypeDef

BATCH_ENTRIES = 10
# AWS's pages disagree on the size limit of a PutEvents call: 256 KB or 1 MiB. Use the smaller
# limit. The largest body that the receiver accepts, 192 KiB, still fits.
BATCH_BYTES = 256_000
# These error codes mean that the entry itself is invalid, so sending it again can't help.
MALFORMED = ("MalformedDetail", "InvalidArgument", "ValidationException")
DAMAGED = "DamagedRow"


class Bus:
    def __init__(self, client: "EventBridgeClient", name: str) -> None:
        self._client = client
        self._name = name

    def is_missing(self) -> bool:
        """Return True if EventBridge says that the bus doesn't exist.

        PutEvents can't tell us: it reports success even for a missing bus.
        """
        try:
            reconnecting(lambda: self._client.describe_event_bus(Name=self._name))
        except AWS_ERRORS as error:
            return error_code(error) == "ResourceNotFoundException"
        return False

    def is_rule_on(self, name: str) -> bool | None:
        """Return whether a rule exists and is enabled, or None if the lookup fails.

        This asks EventBridge, because no CloudWatch metric shows a deleted or disabled rule.
        """
        try:
            rules = self._client.list_rules(EventBusName=self._name, NamePrefix=name)["Rules"]
        except AWS_ERRORS:
            return None
        return any(rule["Name"] == name and rule["State"] != "DISABLED" for rule in rules)

    def put(self, entries: Iterable[Entry]) -> list[str | None]:
        """Publish the entries. For each, return its error code, or None if the bus accepted it."""
        return [error for batch in _batches(entries) for error in self._put(batch)]

    def _put(self, batch: Sequence[Entry]) -> list[str | None]:
        entries: list[PutEventsRequestEntryTypeDef] = [
            {"EventBusName": self._name, "Source": source, "DetailType": kind, "Detail": detail}
            for source, kind, detail in batch
        ]
        try:
            answer = reconnecting(lambda: self._client.put_events(Entries=entries))
        except AWS_ERRORS as error:
            code = error_code(error)
            if code == "ValidationException" and len(batch) > 1:
                # One invalid entry can fail the whole call. Send the entries one by one, so that
                # the valid ones get through.
                return [self._put([single_entry])[0] for single_entry in batch]
            return [code] * len(batch)
        # PutEvents succeeds even when some entries fail, so read each entry's own error code.
        return [result.get("ErrorCode") for result in answer["Entries"]]


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for next_entry in entries:
        if batch and (len(batch) == BATCH_ENTRIES or size + next_entry.size > BATCH_BYTES):
            yield batch
            batch = []
            size = 0
        batch.append(next_entry)
        size += next_entry.size
    if batch:
        yield batch


class Attempt(NamedTuple):
    """The result of one attempt to publish a ledger row."""

    row: Row
    # The row's state after the attempt. If the result couldn't be written to the ledger, the state
    # is still pending, even if the bus accepted the event.
    state: State
    error: str | None
    delay_ms: int | None  # time from arrival to publication; None if publishing failed


@dataclass(frozen=True)
class Publisher:
    ledger: Ledger
    bus: Bus
    endpoint: str
    clock: Callable[[], float]

    def publish(self, rows: Sequence[Row]) -> list[Attempt]:
        errors = self.bus.put(entry(row, self.endpoint) for row in rows)
        now = self.clock()
        return [
            self.record_attempt(row, error, now) for row, error in zip(rows, errors, strict=True)
        ]

    def record_attempt(self, row: Row, error: str | None, now: float) -> Attempt:
        delay = None if error else max(0, round(now * 1000) - row.entered_at)
        try:
            if error is None:
                self.ledger.set_published(row, now)
                return Attempt(row, State.PUBLISHED, None, delay)
            if error in (*MALFORMED, DAMAGED):
                self.ledger.set_rejected(row, error)
                return Attempt(row, State.HELD, error, delay)
            if error != row.error:
                self.ledger.set_failed(row, error)
        except (LedgerUnavailable, NewerFormat) as failure:
            error = ", then ".join(filter(None, [error, f"mark failed: {failure}"]))
        return Attempt(row, State.PENDING, error, delay)
