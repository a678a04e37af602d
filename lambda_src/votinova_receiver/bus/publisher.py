"""Every call that publishes to the bus, and how the ledger's rows are marked afterwards."""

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
# AWS's pages give both 256 KB and 1 MiB. The smaller is right either way, and any body fits it.
BATCH_BYTES = 256_000
# These are about the entry itself, so sending it again can't help.
MALFORMED = ("MalformedDetail", "InvalidArgument", "ValidationException")
DAMAGED = "DamagedRow"


class Bus:
    def __init__(self, client: "EventBridgeClient", name: str) -> None:
        self._client = client
        self._name = name

    def is_missing(self) -> bool:
        """PutEvents can't tell: it reports success for a missing bus, and drops the event."""
        try:
            reconnecting(lambda: self._client.describe_event_bus(Name=self._name))
        except AWS_ERRORS as error:
            return error_code(error) == "ResourceNotFoundException"
        return False

    def is_rule_on(self, name: str) -> bool | None:
        """False if the rule is gone or disabled, which no metric shows. None if that is unknown."""
        try:
            rules = self._client.list_rules(EventBusName=self._name, NamePrefix=name)["Rules"]
        except AWS_ERRORS:
            return None
        return any(rule["Name"] == name and rule["State"] != "DISABLED" for rule in rules)

    def put(self, entries: Iterable[Entry]) -> list[str | None]:
        """Publish, and return each entry's error code, or None if the bus took it."""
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
                # One entry can get the whole call refused. Alone, it holds up no other.
                return [self._put([each])[0] for each in batch]
            return [code] * len(batch)
        # The call succeeds even when entries fail; FailedEntryCount is the count of these codes.
        return [result.get("ErrorCode") for result in answer["Entries"]]


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for next_entry in entries:
        if batch and (len(batch) == BATCH_ENTRIES or size + next_entry.size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(next_entry)
        size += next_entry.size
    if batch:
        yield batch


class Attempt(NamedTuple):
    row: Row
    state: State  # of the row afterwards; pending with a delay means published but not marked
    error: str | None
    delay_ms: int | None  # from its arrival to the bus; None if the bus didn't take it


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
