"""The ledger's rules: how a delivery is recorded, leased and marked, and why each race is safe."""

import heapq
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from ..settings import DAY, RECEIVER_LEASE
from .rows import (
    BOOKMARK_KEY,
    INDEXES,
    LAST_DATE,
    SHARDS,
    Row,
    binding_key,
    delivery_key,
    held_key,
    millis,
    queue_name,
)
from .table import Request, Table, expressions, put_item, update_item

TWIN_SECONDS = 30  # identical bodies signed in one second may arrive this far apart
PAGE_ROWS = 250


class Verdict(NamedTuple):
    outcome: str  # accepted, duplicate or held
    reason: str | None = None


class Backlog(NamedTuple):
    size: int  # a floor, once a shard holds more than a megabyte
    oldest: int | None


def leased(row: Row, now: float) -> Row:
    """The row as its first publisher stores it: pending, and out of the sweeper's reach."""
    return replace(
        row,
        state="pending",
        entered_at=millis(now),
        holder=os.urandom(8).hex(),
        lease_until=millis(now + RECEIVER_LEASE),
    )


def put_new(row: Row) -> Request:
    return put_item(row.encode(), condition="attribute_not_exists(#pk)")


class Ledger:
    def __init__(self, table: Table, retention: int) -> None:
        self.table = table
        self._retention = retention

    def expiry(self, since: float) -> int:
        """The spare day covers timestamps that run ahead and clocks that disagree."""
        return int(since) + self._retention + DAY

    def record(self, row: Row, now: float) -> Verdict:
        """Store an authentic delivery, or find out why it must not be published."""
        if not row.event_type:
            return self._hold(row, "conflict" if self.get(row.delivery_id) else "unroutable")

        # One transaction, so that no crash leaves a stored delivery open to replay under a new id.
        late = abs(now - row.timestamp) > TWIN_SECONDS
        failed = self.table.transact(put_new(row), self.bind(row, now, unless_stale=late))
        if not failed:
            return Verdict("accepted")
        if 0 not in failed:
            # The id is free, so the old binding is another id's or a held row's: see _rebind.
            return self._hold(row, "replay")

        known = Row.decode(failed[0])
        if known.holder == row.holder:  # the SDK retried a put that had succeeded
            return Verdict("accepted")
        if known.body != row.body:
            # Bound first, or these bytes would get in under a new id, and again on their release.
            self.table.update(self.bind(row, now))
            return self._hold(row, "conflict")
        if known.fingerprint != row.fingerprint and not self._rebind(known, row, now):
            return self.record(row, now)
        return Verdict("duplicate")

    def bind(self, row: Row, now: float, *, unless_stale: bool = False) -> Request:
        """The write that binds a fingerprint for longer than its timestamp is acceptable."""
        guard: dict[str, Any] = {
            "condition": "attribute_not_exists(#bound_at) OR #bound_at >= :recently",
            "recently": millis(now - TWIN_SECONDS),
        }
        return update_item(
            binding_key(row.fingerprint),
            update="SET #bound_at = if_not_exists(#bound_at, :now), #expires_at = :expiry, "
            "#delivery_id = if_not_exists(#delivery_id, :id)",
            now=millis(now),
            expiry=self.expiry(max(now, row.timestamp)),
            id=row.delivery_id,
            **(guard if unless_stale else {}),
        )

    def _rebind(self, known: Row, repeat: Row, now: float) -> bool:
        """Bind a re-signed repeat. False if its row expired in this very moment.

        The row is kept for as long as the new timestamp is acceptable. A fingerprint that is bound
        to an id therefore always finds that id's row, and a binding needs no list of ids.
        """
        if not known.expires_at:  # it will get a late enough TTL when it is marked or settled
            self.table.update(self.bind(repeat, now))
            return True
        keep = update_item(
            known.key,
            update="SET #expires_at = :expiry",
            condition="attribute_exists(#expires_at)",
            expiry=max(known.expires_at, self.expiry(now)),
        )
        return not self.table.transact(self.bind(repeat, now), keep)

    def _hold(self, row: Row, reason: str) -> Verdict:
        key = held_key(row.delivery_id, row.body)
        held = replace(row, key=key, state="held", reason=reason, holder="", lease_until=0)
        self.table.transact(put_new(held))  # if its condition fails, the row is there already
        return Verdict("held", reason)

    def get(self, delivery_id: str) -> Row | None:
        item = self.table.get(delivery_key(delivery_id))
        return Row.decode(item) if item else None

    def due(self, now: float, since: int = 0, until: int = LAST_DATE) -> Iterator[Row]:
        """Pending rows whose lease has run out, oldest first. The index may lag; `claim` won't."""
        return self.merged(
            "open",
            [queue_name("pending", shard) for shard in range(SHARDS)],
            within="#entered_at BETWEEN :since AND :until",
            only="NOT #lease_until > :now",
            since=since,
            until=until,
            now=millis(now),
        )

    def bookmark(self) -> int:
        """The `entered_at` at which the last sweep ran out of time, or 0 if it finished."""
        item = self.table.get(BOOKMARK_KEY)
        return int(item["resume_at"]["N"]) if item else 0

    def set_bookmark(self, entered_at: int) -> None:
        self.table.update(update_item(BOOKMARK_KEY, update="SET #resume_at = :at", at=entered_at))

    def claim(self, row: Row, now: float, seconds: float) -> Row | None:
        """Lease a pending row. None if it was published or claimed in the meantime."""
        item = self.table.update(
            update_item(
                row.key,
                update="SET #holder = :me, #lease_until = :until, #attempts = :attempts",
                # The last clause lets an SDK retry recognise its own claim.
                condition="#state = :pending AND (NOT #lease_until > :now OR #holder = :me)",
                me=os.urandom(8).hex(),
                until=millis(now + seconds),
                attempts=row.attempts + 1,
                pending="pending",
                now=millis(now),
            ),
            returning="ALL_NEW",
        )
        return Row.decode(item) if item else None

    def mark_published(self, row: Row, now: float) -> None:
        self._update_pending(
            row,
            "SET #state = :state, #published_at = :now, #expires_at = :expiry "
            "REMOVE #queue, #lease_until, #holder, #error",
            state="published",
            now=millis(now),
            expiry=self.expiry(now),
        )

    def mark_failed(self, row: Row, error: str) -> None:
        self._update_pending(row, "SET #error = :error", error=error)

    def mark_rejected(self, row: Row, error: str) -> None:
        self._update_pending(
            row,
            "SET #state = :state, #reason = :reason, #error = :error, #queue = :queue "
            "REMOVE #lease_until, #holder",
            state="held",
            reason="rejected",
            error=error,
            queue=queue_name("held", row.shard),
        )

    def _update_pending(self, row: Row, update: str, **values: Any) -> None:
        # A failed condition means that this same write got there first, through an SDK retry.
        condition = "#state = :pending"
        self.table.update(
            update_item(row.key, update=update, condition=condition, pending="pending", **values)
        )

    def backlog(self, state: str) -> Backlog:
        """Size up the pending or held rows from one page a shard, so the cost has a ceiling."""
        times = [
            int(item["entered_at"]["N"])
            for shard in range(SHARDS)
            for item in next(
                self.table.pages(
                    {"IndexName": "open", "ProjectionExpression": "entered_at"}
                    | expressions(match="#queue = :queue", queue=queue_name(state, shard))
                )
            )
        ]
        return Backlog(len(times), min(times, default=None))

    def merged(
        self,
        index: str,
        partitions: Iterable[str],
        *,
        within: str = "",
        newest_first: bool = False,
        page: int = PAGE_ROWS,
        **parts: Any,
    ) -> Iterator[Row]:
        """Read partitions of an index in time order, holding one page of each."""

        def read(partition: str) -> Iterator[Row]:
            match = " AND ".join(filter(None, [f"#{INDEXES[index]} = :partition", within]))
            query = {"IndexName": index, "ScanIndexForward": not newest_first, "Limit": page}
            query |= expressions(match=match, partition=partition, **parts)
            return map(Row.decode, chain.from_iterable(self.table.pages(query)))

        streams = map(read, partitions)
        return heapq.merge(*streams, key=lambda row: row.entered_at, reverse=newest_first)
