"""An operator's writes to the ledger. Each adds to the row's history who made it."""

import json
from dataclasses import replace

from ..errors import AlreadySettled
from .deliveries import Ledger, leased, put_new
from .rows import Row, RowKey, delivery_key, iso, millis, queue_name
from .table import Request, update_item

_APPEND = "#history = list_append(if_not_exists(#history, :none), :entry)"


def note(ledger: Ledger, key: RowKey, action: str, by: str, now: float, to: str | None) -> None:
    """Add to a row's history, unless the row has expired."""
    entry = (_entry(action, by, now, to),)
    condition = "attribute_exists(#pk)"
    ledger.table.update(
        update_item(key, update=f"SET {_APPEND}", condition=condition, none=(), entry=entry)
    )


def discard(ledger: Ledger, row: Row, by: str, now: float) -> None:
    # The row stays for the retention, so that a repeat of it raises no new alarm.
    if ledger.table.update(_settle(ledger, row, "discarded", by, now)) is None:
        raise AlreadySettled("it is no longer held")


def release(ledger: Ledger, row: Row, by: str, now: float) -> Row | None:
    """Turn a held row into a leased, pending one. None if that delivery got in some other way."""
    if row.reason == "rejected":
        return _reopen(ledger, row, by, now)
    settle = _settle(ledger, row, "released", by, now)
    # Consumers may remember a conflict's id even after its first row has expired.
    for name in (row.ref,) if row.reason == "conflict" else (row.delivery_id, row.ref):
        history = (_entry("released", by, now),)
        fresh = leased(replace(row, key=delivery_key(name), reason="", history=history), now)
        failed = ledger.table.transact(settle, put_new(fresh), ledger.bind(fresh, now))
        if not failed:
            return fresh
        if 0 in failed:
            raise AlreadySettled("it is no longer held")
        if Row.decode(failed[1]).body == row.body:
            ledger.table.update(settle)
            return None
    raise AlreadySettled(f"the id {row.ref} is taken by another delivery")


def _reopen(ledger: Ledger, row: Row, by: str, now: float) -> Row:
    """A rejected row already has its id and its binding, so it just becomes pending again."""
    fresh = leased(row, now)
    reopen = update_item(
        row.key,
        update="SET #state = :pending, #queue = :queue, #entered_at = :now, #holder = :me, "
        f"#lease_until = :until, {_APPEND} REMOVE #reason, #error",
        condition="#state = :held",
        pending="pending",
        held="held",
        queue=queue_name("pending", row.shard),
        now=fresh.entered_at,
        me=fresh.holder,
        until=fresh.lease_until,
        none=(),
        entry=(_entry("released", by, now),),
    )
    if (item := ledger.table.update(reopen, returning="ALL_NEW")) is None:
        raise AlreadySettled("it is no longer held")
    return Row.decode(item)


def _settle(ledger: Ledger, row: Row, state: str, by: str, now: float) -> Request:
    return update_item(
        row.key,
        update=f"SET #state = :state, #expires_at = :expiry, {_APPEND} REMOVE #queue",
        condition="#state = :held",
        state=state,
        held="held",
        expiry=ledger.expiry(now),
        none=(),
        entry=(_entry(state, by, now),),
    )


def _entry(action: str, by: str, now: float, to: str | None = None) -> str:
    entry = {"action": action, "by": by, "at": iso(millis(now))}
    return json.dumps(entry | ({"to": to} if to else {}))
