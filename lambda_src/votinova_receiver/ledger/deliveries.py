"""Records deliveries in the ledger, and changes their state.

Votinova doesn't sign the delivery id, so an attacker could resend a captured request with a new id.
To detect that, the ledger stores each request's *fingerprint*: a hash of its timestamp and body. A
known fingerprint under a new delivery id may be such a copy.

Other terms:

- A *binding* is a ledger item that ties a fingerprint to the delivery id and time with which the
  fingerprint first arrived.
- A *lease* briefly reserves a row, so that only one invocation publishes it.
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

# Two real deliveries can have the same body and timestamp, and differ only in their ids. So a copy
# is accepted for this many seconds after it was signed, or after the first one arrived. A later
# copy may be a replay attack.
IDENTICAL_SECONDS = 30

_IS_PENDING = "#state = :pending"
# Written with NOT, because `#lease_until <= :now` would be false for a row with no `lease_until`.
_LEASE_IS_OVER = "NOT #lease_until > :now"
# True if this caller has already reserved the row for publishing. That happens when the write
# succeeds, its response is lost, and botocore retries the write.
_LEASE_IS_MINE = "#holder = :me"
_NOT_SEEN_EARLIER = "attribute_not_exists(#bound_at) OR #bound_at >= :recently"

# A row must not expire while a consumer still needs it. `Ledger.renewal` extends the row's TTL, but
# only when fewer than this many seconds remain.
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
    """An unpublished row that is due for a retry."""

    key: Key
    entered_at: int
    attempts: int


class Backlog(NamedTuple):
    size: int  # the number of rows; a very large backlog is undercounted
    oldest: int | None


def leased(row: Row, now: float) -> Row:
    """Return a pending copy of the row. The copy is reserved for this caller to publish."""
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

        The item lasts an extra day, in case clocks disagree. If it expired while the receiver still
        accepted the request's timestamp, a duplicate would be published as a new delivery.
        """
        return int(since) + self.retention + DAY

    def renewal(self, row: Row, now: float) -> Update | None:
        """Return the write that postpones a row's expiry, or None if the row won't expire soon."""
        if not 0 < row.expires_at < now + RENEW_WITHIN:
            return None
        # Without the condition, this update would recreate a row that DynamoDB has just deleted.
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
        """Apply each group of writes atomically.

        Pass the affected rows as `rows`. Their sizes are used to keep each transaction under
        DynamoDB's limit of 4 MB.
        """
        sizes = (len(row.body) + sum(map(len, row.history)) for row in rows)
        largest = max(sizes, default=0) + _BYTES_BESIDE_BODY_AND_HISTORY
        self.table.write_groups(groups, min(MOST_ITEMS, _TRANSACTION_BYTES // largest))

    def record(self, row: Row, now: float) -> Decision:
        """Store a verified delivery. Return whether it is new, a duplicate, or held for review."""
        if not row.event_type:
            taken = self.get(row.delivery_id)
            return self._hold(row, HoldReason.CONFLICT if taken else HoldReason.UNROUTABLE)

        # Only a request that arrives long after it was signed is checked for a replay attack.
        late = abs(now - row.timestamp) > IDENTICAL_SECONDS
        # Store the request's fingerprint together with the row. The fingerprint reveals whether
        # someone later resends the request with a new delivery id.
        failed = self.table.transact(row=Insert(row), binding=self.bind(row, now, first=late))
        if not failed:
            return Decision(Status.ACCEPTED)
        if "row" not in failed:
            # The delivery id is new, but the timestamp and body were seen before. This may be a
            # replay attack, so hold the request for an operator to review.
            return self._hold(row, HoldReason.REPLAY)

        known = Row.decode(failed["row"])
        # Each request puts its own random value in `holder`. If the stored row has our value, then
        # our first write succeeded, and the write that failed was only botocore's retry.
        if known.holder == row.holder:
            return Decision(Status.ACCEPTED)
        if known.body != row.body:
            # This delivery id is already stored with a different body. Hold the request for review,
            # and record its fingerprint to detect later copies.
            self.table.update(self.bind(row, now))
            return self._hold(row, HoldReason.CONFLICT)
        if known.fingerprint != row.fingerprint and not self._rebind(known, row, now):
            return self.record(row, now)
        return Decision(Status.DUPLICATE)

    def try_a_write(self, now: float) -> None:
        """Check that the table is writable, without touching any delivery.

        This uses a transaction, as storing a delivery does, so it tests the same IAM permissions.
        """
        at = update(HEARTBEAT_UPDATE_KEY, "SET #at = :now", now=millis(now))
        self.table.transact(put=Touch(HEARTBEAT_PUT_KEY), update=at)

    def bind(self, row: Row, now: float, *, first: bool = False) -> Update:
        """Build an update that records when the request's fingerprint was first seen.

        With `first=True`, the update fails if the fingerprint was first seen more than
        IDENTICAL_SECONDS ago, which suggests a replay attack.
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
        """Record that Votinova resent a stored delivery with a new timestamp.

        Extend the stored row's TTL too, so that later copies are still recognised as duplicates.
        Return False if the stored row has just expired.
        """
        # An unpublished row has no TTL to extend.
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
        # If the row is no longer pending, the update does nothing and raises no error.
        write = update_row(row.key, change, condition=_IS_PENDING, pending=State.PENDING, **values)
        self.table.update(write)

    def resume_at(self) -> int:
        """Return the arrival time from which the sweeper should resume. 0 means from the start."""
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
