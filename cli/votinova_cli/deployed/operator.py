"""Ledger lookups and updates that only the command line needs.

A held row is a delivery that the receiver stored but didn't publish. An operator can release
(publish) or discard a held row.
"""

from dataclasses import replace
from itertools import chain
from typing import Any

from votinova_receiver.errors import VotinovaError
from votinova_receiver.ledger import history, schema
from votinova_receiver.ledger.deliveries import Ledger, leased
from votinova_receiver.ledger.rows import Action, HoldReason, Row, State, number, text
from votinova_receiver.ledger.schema import delivery_key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.ledger.table import Insert, Query, Update, update_row
from votinova_receiver.protocol.contract import PROBE_TYPE

_IS_HELD = "#state = :held"


class NoLongerHeld(VotinovaError):
    """Another operator has already released or discarded the row."""


def why_not_discard(row: Row) -> str | None:
    return None if row.state is State.HELD else f"{row.state}, not held"


def why_not_release(row: Row) -> str | None:
    if reason := why_not_discard(row):
        return reason
    return None if row.is_intact() else "its body can't be published. Inspect it, then discard it"


def why_not_replay(row: Row) -> str | None:
    if row.state is not State.PUBLISHED:
        return f"{row.state}, and only published deliveries can be replayed"
    if row.event_type == PROBE_TYPE or not row.is_intact():
        return "a health probe, or a damaged row"
    return None


def may_be_forgotten(ledger: Ledger, row: Row, now: float) -> bool:
    """Return whether consumers' records of this delivery may have expired.

    Assume that those records last as long as the ledger's rows.
    """
    return ledger.expiry(row.published_at / 1000) < now


def discard(ledger: Ledger, row: Row, by: str, now: float) -> None:
    # Mark the row as discarded instead of deleting it. If the same delivery arrives again, the
    # receiver then recognises it as a duplicate and raises no new alarm.
    if ledger.table.update(_end_hold(ledger, row, Action.DISCARDED, by, now)) is None:
        raise NoLongerHeld("it is no longer held")


def release(ledger: Ledger, row: Row, by: str, now: float) -> Row | None:
    """Release a held (stored but unpublished) delivery, and return a PENDING row to publish.

    Return None if the ledger has already accepted a resent copy. The hold still ends.
    """
    if row.reason is HoldReason.REJECTED:
        return _reopen(ledger, row, by, now)
    end_hold = _end_hold(ledger, row, Action.RELEASED, by, now)
    entries = (history.entry(Action.RELEASED, by, now),)
    # CONFLICT means that another delivery already has this id. Consumers would skip a repeated id,
    # so use `row.ref`, which is the id plus a unique suffix.
    ids_to_try = [row.ref] if row.reason is HoldReason.CONFLICT else [row.delivery_id, row.ref]
    for name in ids_to_try:
        fresh = leased(replace(row, key=delivery_key(name), reason=None, history=entries), now)
        failed = ledger.table.transact(
            held=end_hold, fresh=Insert(fresh), binding=ledger.bind(fresh, now)
        )
        if not failed:
            return fresh
        if "held" in failed:
            raise NoLongerHeld("it is no longer held")
        if Row.decode(failed["fresh"]).body == row.body:
            ledger.table.update(end_hold)
            return None
    raise NoLongerHeld(f"the id {row.ref} is taken by another delivery")


def add_to_history(
    ledger: Ledger, row: Row, action: Action, by: str, now: float, **more: Any
) -> None:
    """Add an entry to a delivery's history, unless the delivery's row has expired."""
    if shortening := history.shorten(row):
        ledger.table.update(shortening)
    ledger.table.update(history.append(row, history.entry(action, by, now, **more)))


def _reopen(ledger: Ledger, row: Row, by: str, now: float) -> Row:
    """Set the row's state back to pending."""
    fresh = leased(row, now)
    reopen = update_row(
        row.key,
        "SET #state = :pending, #queue = :queue, #entered_at = :now, #holder = :me, "
        f"#lease_until = :until, {history.APPEND} REMOVE #reason, #error",
        condition=_IS_HELD,
        pending=State.PENDING,
        held=State.HELD,
        queue=schema.queue_name(State.PENDING, row.shard),
        now=fresh.entered_at,
        me=fresh.holder,
        until=fresh.lease_until,
        none=(),
        entry=(history.entry(Action.RELEASED, by, now),),
    )
    item = ledger.table.update(reopen, read_back=True)
    if item is None:
        raise NoLongerHeld("it is no longer held")
    return Row.decode(item)


def _end_hold(ledger: Ledger, row: Row, action: Action, by: str, now: float) -> Update:
    return update_row(
        row.key,
        f"SET #state = :state, #expires_at = :expiry, {history.APPEND} REMOVE #queue",
        condition=_IS_HELD,
        state=State.RELEASED if action is Action.RELEASED else State.DISCARDED,
        held=State.HELD,
        expiry=ledger.expiry(now),
        none=(),
        entry=(history.entry(action, by, now),),
    )


def newest(ledger: Ledger) -> Row | None:
    return next(select(ledger, Selection(), newest_first=True, page=1), None)


def under_id(ledger: Ledger, delivery_id: str) -> list[Row]:
    """Return every row with this delivery id."""
    pages = ledger.table.pages(Query(None, "#pk = :pk", {"pk": delivery_key(delivery_id).pk}))
    return [Row.decode(item) for item in chain.from_iterable(pages)]


def named(ledger: Ledger, name: str) -> list[Row]:
    """Return the rows that match `name`.

    Several rows can share a delivery id. A name of the form `ID~SUFFIX` picks one of them.
    """
    rows = under_id(ledger, name)
    if "~" in name:
        delivery_id = name.rpartition("~")[0]
        rows += [row for row in under_id(ledger, delivery_id) if row.ref == name]
    return rows


def first_id(ledger: Ledger, row: Row) -> str | None:
    """Return the id of an earlier delivery with the same signed body but a different id."""
    first = text(ledger.table.get(schema.binding_key(row.fingerprint)) or {}, "delivery_id")
    return first if first not in ("", row.delivery_id) else None


def unstored_copies(ledger: Ledger, row: Row) -> int:
    """Return how many duplicates of this request were counted but not stored.

    The result is 0 unless version 0.1.0 received the duplicates. Later versions keep no such count.
    """
    return number(ledger.table.get(schema.flood_key(row.fingerprint)) or {}, "counted")
