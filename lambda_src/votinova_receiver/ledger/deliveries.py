"""The ledger's rules: how a delivery is recorded, leased and marked, and why each race is safe.

A fingerprint is the hash of a request's signed bytes. A binding is an item that records when a
fingerprint was first seen. The delivery id isn't signed, so bindings are how the receiver detects a
captured request that is sent again under a new id.

A lease makes one caller the only publisher of a pending row, until a set time.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from ..settings import DAY, RECEIVER_LEASE
from ..times import LAST_DATE, millis
from .rows import HoldReason, Row, State, Value, key_of, number
from .schema import (
    HEARTBEAT_PUT_KEY,
    HEARTBEAT_UPDATE_KEY,
    RESUME_KEY,
    Index,
    Key,
    binding_key,
    delivery_key,
    held_key,
    queue_name,
    queue_names,
)
from .table import MOST_ITEMS, Insert, Query, Table, Touch, Update, Write, update, update_row

# A second delivery id with the same body and timestamp may be a replay attack, or may be a real
# delivery. It is accepted as real if it arrives within this many seconds of the first.
IDENTICAL_SECONDS = 30

_IS_PENDING = "#state = :pending"
_LEASE_IS_OVER = "NOT #lease_until > :now"  # unlike <=, this also holds for a row without a lease
_LEASE_IS_MINE = "#holder = :me"  # lets the SDK retry a write that had already succeeded
_NOT_SEEN_EARLIER = "attribute_not_exists(#bound_at) OR #bound_at >= :recently"

# A row's TTL is extended only when the row is within this many seconds of expiring. Four days is
# well over both the longest deadline that a consumer can have and the time between extensions.
RENEW_WITHIN = 4 * 86_400
_TRANSACTION_BYTES = 4_000_000
_BYTES_BESIDE_BODY_AND_HISTORY = 4_000


class Status(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    HELD = "held"


class Decision(NamedTuple):
    status: Status
    reason: HoldReason | None = None


class Due(NamedTuple):
    """The key and retry count of an unpublished row that is ready for another attempt.

    These fields come from an index. `Ledger.lease` reads the full row.
    """

    key: Key
    entered_at: int
    attempts: int


class Backlog(NamedTuple):
    size: int  # may be too low, because only 1 MB of each index partition is read
    oldest: int | None


def leased(row: Row, now: float) -> Row:
    """Return the row as it is first stored: pending, and reserved for this caller to publish.

    The sweeper, which retries pending rows, skips the row until `lease_until`.
    """
    return replace(
        row,
        state=State.PENDING,
        entered_at=millis(now),
        holder=os.urandom(8).hex(),
        lease_until=millis(now + RECEIVER_LEASE),
    )


class Ledger:
    def __init__(self, table: Table, retention: int) -> None:
        self.table = table
        self.retention = retention

    def expiry(self, since: float) -> int:
        """Return the TTL for an item whose retention starts at `since`.

        The extra day covers timestamps that are in the future and clocks that disagree.
        """
        return int(since) + self.retention + DAY

    def renewal(self, row: Row, now: float) -> Update | None:
        """Return the write that postpones a row's expiry, or None if the row won't expire soon."""
        if not 0 < row.expires_at < now + RENEW_WITHIN:
            return None
        # The condition also stops the update from creating an item if the row was just deleted.
        return update_row(
            row.key,
            "SET #expires_at = :later",
            condition="#expires_at < :later",
            later=int(now) + 2 * RENEW_WITHIN,
        )

    def get(self, delivery_id: str) -> Row | None:
        item = self.table.get(delivery_key(delivery_id))
        return Row.decode(item) if item else None

    def get_many(self, delivery_ids: Iterable[str]) -> dict[str, Row]:
        rows = map(Row.decode, self.table.get_many(map(delivery_key, delivery_ids)))
        return {row.delivery_id: row for row in rows}

    def write_to_rows(self, groups: Iterable[Sequence[Write]], rows: Iterable[Row]) -> None:
        """Apply `groups` with `Table.write_groups`. `rows` are the rows that the writes change.

        DynamoDB limits a transaction's items to 4 MB in total. So the larger the rows, the fewer
        writes go into each transaction.
        """
        sizes = (len(row.body) + sum(map(len, row.history)) for row in rows)
        largest = max(sizes, default=0) + _BYTES_BESIDE_BODY_AND_HISTORY
        self.table.write_groups(groups, min(MOST_ITEMS, _TRANSACTION_BYTES // largest))

    def record(self, row: Row, now: float) -> Decision:
        """Store an authentic delivery, or find out why it must not be published."""
        if not row.event_type:
            taken = self.get(row.delivery_id)
            return self._hold(row, HoldReason.CONFLICT if taken else HoldReason.UNROUTABLE)

        # The binding is an item that records a hash of the signed timestamp and body. Write it in
        # the same transaction as the row. Otherwise, after a crash between the two writes, the same
        # request could be accepted again under a new delivery id.
        late = abs(now - row.timestamp) > IDENTICAL_SECONDS
        failed = self.table.transact(row=Insert(row), binding=self.bind(row, now, first=late))
        if not failed:
            return Decision(Status.ACCEPTED)
        if "row" not in failed:
            # The delivery id has no row, but this signed timestamp and body were seen before. This
            # may be a captured request with a new id, so hold it for an operator to review.
            return self._hold(row, HoldReason.REPLAY)

        known = Row.decode(failed["row"])
        if known.holder == row.holder:  # the SDK retried a put that had succeeded
            return Decision(Status.ACCEPTED)
        if known.body != row.body:
            # The delivery id is already stored with another body, so hold this request for an
            # operator. First record its fingerprint (the hash of its timestamp and body). Otherwise
            # it could be accepted under a new id, and then be published again when the operator
            # releases it.
            self.table.update(self.bind(row, now))
            return self._hold(row, HoldReason.CONFLICT)
        if known.fingerprint != row.fingerprint and not self._rebind(known, row, now):
            return self.record(row, now)
        return Decision(Status.DUPLICATE)

    def try_a_write(self, now: float) -> None:
        """Check that the table is writable, without touching any delivery.

        This makes the same kind of call as `record`, and so needs the same permissions.
        """
        at = update(HEARTBEAT_UPDATE_KEY, "SET #at = :now", now=millis(now))
        self.table.transact(put=Touch(HEARTBEAT_PUT_KEY), update=at)

    def bind(self, row: Row, now: float, *, first: bool = False) -> Update:
        """Return the write that records when a row's signed timestamp and body were first seen.

        The item is kept until the timestamp is too old for the receiver to accept. With `first`,
        the write fails if they were first seen more than IDENTICAL_SECONDS ago.
        """
        recently = {"recently": millis(now - IDENTICAL_SECONDS)} if first else {}
        return update(
            binding_key(row.fingerprint),
            "SET #bound_at = if_not_exists(#bound_at, :now), #expires_at = :expiry, "
            "#delivery_id = if_not_exists(#delivery_id, :id)",
            condition=_NOT_SEEN_EARLIER if first else "",
            now=millis(now),
            expiry=self.expiry(max(now, row.timestamp)),
            id=row.delivery_id,
            **recently,
        )

    def _rebind(self, known: Row, repeat: Row, now: float) -> bool:
        """Record `repeat`, a duplicate of the stored row `known` that has a new timestamp.

        Also extend the TTL of `known` for as long as the new timestamp would be accepted. If
        `known` expired sooner, another copy of `repeat` would be mistaken for a replay attack.

        Return False if `known` expired just before this write.
        """
        # A row that isn't published yet has no TTL to extend. The TTL that it gets later will be
        # late enough.
        if not known.expires_at:
            self.table.update(self.bind(repeat, now))
            return True
        keep = update_row(
            known.key,
            "SET #expires_at = :expiry",
            condition="attribute_exists(#expires_at)",
            expiry=max(known.expires_at, self.expiry(now)),
        )
        return not self.table.transact(binding=self.bind(repeat, now), row=keep)

    def _hold(self, row: Row, reason: HoldReason) -> Decision:
        key = held_key(row.delivery_id, row.body)
        held = replace(row, key=key, state=State.HELD, reason=reason, holder="", lease_until=0)
        self.table.transact(row=Insert(held))  # does nothing if this row is already stored
        return Decision(Status.HELD, reason)

    def due(self, now: float, since: int = 0, until: int = LAST_DATE) -> Iterator[Due]:
        """Yield the unpublished rows that no caller has reserved, oldest first.

        The index may be out of date, so the `lease` method checks each row again.
        """
        queues = queue_names(State.PENDING)
        for item in self.table.in_time_order(
            Index.OPEN, queues, since, until, only=_LEASE_IS_OVER, now=millis(now)
        ):
            yield Due(key_of(item), number(item, "entered_at"), number(item, "attempts"))

    def lease(self, due: Due, now: float, seconds: float) -> Row | None:
        """Reserve a pending row for `seconds`, so that only this caller publishes it.

        Return the row, or None if another caller has published or reserved it meanwhile.
        """
        lease = update_row(
            due.key,
            "SET #holder = :me, #lease_until = :until, #attempts = :attempts",
            condition=f"{_IS_PENDING} AND ({_LEASE_IS_OVER} OR {_LEASE_IS_MINE})",
            me=os.urandom(8).hex(),
            until=millis(now + seconds),
            attempts=due.attempts + 1,
            pending=State.PENDING,
            now=millis(now),
        )
        item = self.table.update(lease, read_back=True)
        return Row.decode(item) if item else None

    def set_published(self, row: Row, now: float) -> None:
        self._end_attempt(
            row,
            "SET #state = :published, #published_at = :now, #expires_at = :expiry "
            "REMOVE #queue, #lease_until, #holder, #error",
            published=State.PUBLISHED,
            now=millis(now),
            expiry=self.expiry(now),
        )

    def set_failed(self, row: Row, error: str) -> None:
        self._end_attempt(row, "SET #error = :error", error=error)

    def set_rejected(self, row: Row, error: str) -> None:
        self._end_attempt(
            row,
            "SET #state = :held, #reason = :reason, #error = :error, #queue = :queue "
            "REMOVE #lease_until, #holder",
            held=State.HELD,
            reason=HoldReason.REJECTED,
            error=error,
            queue=queue_name(State.HELD, row.shard),
        )

    def _end_attempt(self, row: Row, change: str, **values: Value) -> None:
        # The write changes nothing if the row is no longer pending. That isn't an error: it happens
        # when the SDK retries a write that had already succeeded.
        write = update_row(row.key, change, condition=_IS_PENDING, pending=State.PENDING, **values)
        self.table.update(write)

    def resume_at(self) -> int:
        """Return the `entered_at` of the row at which the sweeper ran out of time, or 0 if none."""
        return number(self.table.get(RESUME_KEY) or {}, "resume_at")

    def set_resume_at(self, entered_at: int) -> None:
        self.table.update(update(RESUME_KEY, "SET #resume_at = :at", at=entered_at))

    def backlog(self, state: State) -> Backlog:
        """Count the rows in `state` (pending or held), and find the time of the oldest.

        To limit the cost, only the first page of each index partition is read.
        """
        queries = (
            Query(Index.OPEN, "#queue = :queue", {"queue": queue}, attributes="#entered_at")
            for queue in queue_names(state)
        )
        items = (item for query in queries for item in next(self.table.pages(query)))
        times = [number(item, "entered_at") for item in items]
        return Backlog(len(times), min(times, default=None))
