"""The ledger's rules: how a delivery is recorded, leased and marked, and why each race is safe.

A fingerprint is the hash of a request's signed bytes. Its binding remembers when they were first
seen, which is what gives away a captured request that comes back under a new id. A lease makes one
caller the only publisher of a pending row, until a set time.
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

# Two real deliveries can have the same body and timestamp. They may arrive this far apart.
IDENTICAL_SECONDS = 30

_IS_PENDING = "#state = :pending"
_LEASE_IS_OVER = "NOT #lease_until > :now"  # unlike <=, this also holds for a row without a lease
_LEASE_IS_MINE = "#holder = :me"  # the SDK retried a lease that had succeeded
_NOT_SEEN_EARLIER = "attribute_not_exists(#bound_at) OR #bound_at >= :recently"

RENEW_WITHIN = 4 * 86_400  # seconds; well over the longest deadline and the time between renewals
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
    """A pending row as the index lists it. Only `lease` reads the row itself."""

    key: Key
    entered_at: int
    attempts: int


class Backlog(NamedTuple):
    size: int  # a floor, once a shard holds more than a megabyte
    oldest: int | None


def leased(row: Row, now: float) -> Row:
    """The row as its first publisher stores it: pending, and out of the sweeper's reach."""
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
        """The spare day covers timestamps that run ahead and clocks that disagree."""
        return int(since) + self.retention + DAY

    def renewal(self, row: Row, now: float) -> Update | None:
        """The write that puts off a row's expiry. None unless the row is about to expire."""
        if not 0 < row.expires_at < now + RENEW_WITHIN:
            return None
        # The condition also keeps this from making an item, if the row has just been deleted.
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
        """`Table.write_groups` for writes to these rows. A transaction's items may total 4 MB."""
        sizes = (len(row.body) + sum(map(len, row.history)) for row in rows)
        largest = max(sizes, default=0) + _BYTES_BESIDE_BODY_AND_HISTORY
        self.table.write_groups(groups, min(MOST_ITEMS, _TRANSACTION_BYTES // largest))

    def record(self, row: Row, now: float) -> Decision:
        """Store an authentic delivery, or find out why it must not be published."""
        if not row.event_type:
            taken = self.get(row.delivery_id)
            return self._hold(row, HoldReason.CONFLICT if taken else HoldReason.UNROUTABLE)

        # One transaction, so that no crash leaves a stored delivery open to replay under a new id.
        late = abs(now - row.timestamp) > IDENTICAL_SECONDS
        failed = self.table.transact(row=Insert(row), binding=self.bind(row, now, first=late))
        if not failed:
            return Decision(Status.ACCEPTED)
        if "row" not in failed:
            # The id is free, so the old binding is another id's or a held row's: see _rebind.
            return self._hold(row, HoldReason.REPLAY)

        known = Row.decode(failed["row"])
        if known.holder == row.holder:  # the SDK retried a put that had succeeded
            return Decision(Status.ACCEPTED)
        if known.body != row.body:
            # Bound first, or these bytes would get in under a new id, and again on their release.
            self.table.update(self.bind(row, now))
            return self._hold(row, HoldReason.CONFLICT)
        if known.fingerprint != row.fingerprint and not self._rebind(known, row, now):
            return self.record(row, now)
        return Decision(Status.DUPLICATE)

    def try_a_write(self, now: float) -> None:
        """Make the same kind of call as `record`, with the same permissions, on no delivery."""
        at = update(HEARTBEAT_UPDATE_KEY, "SET #at = :now", now=millis(now))
        self.table.transact(put=Touch(HEARTBEAT_PUT_KEY), update=at)

    def bind(self, row: Row, now: float, *, first: bool = False) -> Update:
        """The write that binds a fingerprint for longer than its timestamp is acceptable.

        With `first`, it fails if these bytes were seen before the last IDENTICAL_SECONDS.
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
        """Bind a re-signed repeat. False if its row expired in this very moment.

        The row is kept for as long as the new timestamp is acceptable. A fingerprint that is bound
        to an id therefore always finds that id's row, and a binding needs no list of ids.
        """
        if not known.expires_at:  # it gets a late enough TTL when it stops being pending or held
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
        """Pending rows whose lease is over, oldest first. The index may lag; `lease` won't."""
        queues = queue_names(State.PENDING)
        for item in self.table.in_time_order(
            Index.OPEN, queues, since, until, only=_LEASE_IS_OVER, now=millis(now)
        ):
            yield Due(key_of(item), number(item, "entered_at"), number(item, "attempts"))

    def lease(self, due: Due, now: float, seconds: float) -> Row | None:
        """Lease a pending row. None if it was published or leased in the meantime."""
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
        # A failed condition means that this same write got there first, through an SDK retry.
        write = update_row(row.key, change, condition=_IS_PENDING, pending=State.PENDING, **values)
        self.table.update(write)

    def resume_at(self) -> int:
        """The `entered_at` at which the last sweep ran out of time, or 0 if it finished."""
        return number(self.table.get(RESUME_KEY) or {}, "resume_at")

    def set_resume_at(self, entered_at: int) -> None:
        self.table.update(update(RESUME_KEY, "SET #resume_at = :at", at=entered_at))

    def backlog(self, state: State) -> Backlog:
        """Size up the pending or held rows from one page a shard, so the cost has a ceiling."""
        queries = (
            Query(Index.OPEN, "#queue = :queue", {"queue": queue}, attributes="#entered_at")
            for queue in queue_names(state)
        )
        items = (item for query in queries for item in next(self.table.pages(query)))
        times = [number(item, "entered_at") for item in items]
        return Backlog(len(times), min(times, default=None))
