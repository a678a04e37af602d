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

# Two real deliveries can have the same body and timestamp. Both are accepted if they arrive within
# this many seconds of each other.
IDENTICAL_SECONDS = 30

_IS_PENDING = "#state = :pending"
_LEASE_IS_OVER = "NOT #lease_until > :now"  # unlike <=, this also holds for a row without a lease
_LEASE_IS_MINE = "#holder = :me"  # true if the SDK retries a lease that had succeeded
_NOT_SEEN_EARLIER = "attribute_not_exists(#bound_at) OR #bound_at >= :recently"

# A row can be renewed once it is within this many seconds of expiring. This is well over both the
# longest consumer deadline and the time between renewals.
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
    """A pending row that is due for publishing, as the index lists it.

    Only `Ledger.lease` reads the full row.
    """

    key: Key
    entered_at: int
    attempts: int


class Backlog(NamedTuple):
    size: int  # a lower bound if any shard holds more than a megabyte of rows
    oldest: int | None


def leased(row: Row, now: float) -> Row:
    """Return the row as it is first stored: pending, and leased so that the sweeper skips it."""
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
        """Apply groups of writes to these rows, as `Table.write_groups` does.

        The largest row sets how many writes share a transaction, whose items may total at most 4
        MB.
        """
        sizes = (len(row.body) + sum(map(len, row.history)) for row in rows)
        largest = max(sizes, default=0) + _BYTES_BESIDE_BODY_AND_HISTORY
        self.table.write_groups(groups, min(MOST_ITEMS, _TRANSACTION_BYTES // largest))

    def record(self, row: Row, now: float) -> Decision:
        """Store an authentic delivery, or find out why it must not be published."""
        if not row.event_type:
            taken = self.get(row.delivery_id)
            return self._hold(row, HoldReason.CONFLICT if taken else HoldReason.UNROUTABLE)

        # Write the row and its binding in one transaction. Otherwise a crash between the two would
        # let the same signed bytes be accepted again under a new id.
        late = abs(now - row.timestamp) > IDENTICAL_SECONDS
        failed = self.table.transact(row=Insert(row), binding=self.bind(row, now, first=late))
        if not failed:
            return Decision(Status.ACCEPTED)
        if "row" not in failed:
            # Only the binding failed: these signed bytes were seen before, but this id has no row.
            # So they came under another id, or were held. `_rebind` explains why the row can't just
            # have expired.
            return self._hold(row, HoldReason.REPLAY)

        known = Row.decode(failed["row"])
        if known.holder == row.holder:  # the SDK retried a put that had succeeded
            return Decision(Status.ACCEPTED)
        if known.body != row.body:
            # Bind the fingerprint before holding the row. Otherwise these bytes could be accepted
            # under a new id, and then be published a second time when the held row is released.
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
        """Return the write that records a row's fingerprint in a binding.

        The binding lasts longer than the receiver would accept the request's timestamp. With
        `first`, the write fails if the fingerprint was first seen more than IDENTICAL_SECONDS ago.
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
        """Bind the fingerprint of a duplicate that was signed with a new timestamp.

        Return False if the known row expired just before this write.

        The known row is kept for as long as the new timestamp would be accepted. So whenever a
        fingerprint comes again under its own id, that id's row still exists, and a binding needs no
        list of ids.
        """
        # A pending or held row has no TTL yet. It gets a late enough TTL when it leaves that state.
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
        self.table.transact(row=Insert(held))  # if its condition fails, the row is there already
        return Decision(Status.HELD, reason)

    def due(self, now: float, since: int = 0, until: int = LAST_DATE) -> Iterator[Due]:
        """Yield the pending rows whose lease has ended, oldest first.

        The index may be out of date, so `lease` checks each row again.
        """
        queues = queue_names(State.PENDING)
        for item in self.table.in_time_order(
            Index.OPEN, queues, since, until, only=_LEASE_IS_OVER, now=millis(now)
        ):
            yield Due(key_of(item), number(item, "entered_at"), number(item, "attempts"))

    def lease(self, due: Due, now: float, seconds: float) -> Row | None:
        """Lease a pending row and return it, or None if it was published or leased meanwhile."""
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
        # Ignore a failed condition. It means that the SDK retried this write after it had
        # succeeded.
        write = update_row(row.key, change, condition=_IS_PENDING, pending=State.PENDING, **values)
        self.table.update(write)

    def resume_at(self) -> int:
        """Return the `entered_at` at which the last sweep ran out of time, or 0 if it finished."""
        return number(self.table.get(RESUME_KEY) or {}, "resume_at")

    def set_resume_at(self, entered_at: int) -> None:
        self.table.update(update(RESUME_KEY, "SET #resume_at = :at", at=entered_at))

    def backlog(self, state: State) -> Backlog:
        """Count the pending or the held rows, and find the time of the oldest.

        Only one page of each shard is read, which limits the cost.
        """
        queries = (
            Query(Index.OPEN, "#queue = :queue", {"queue": queue}, attributes="#entered_at")
            for queue in queue_names(state)
        )
        items = (item for query in queries for item in next(self.table.pages(query)))
        times = [number(item, "entered_at") for item in items]
        return Backlog(len(times), min(times, default=None))
