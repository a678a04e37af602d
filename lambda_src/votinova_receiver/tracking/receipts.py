"""Finds the receipts of some deliveries in a consumer's table, with as few reads as it can."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..consumer.legacy import in_force
from ..consumer.records import (
    DEFAULT_NAME,
    RECEIPT,
    SESSION_SUFFIX,
    Record,
    record_id,
    session_subject,
)
from ..ledger.rows import Row
from .consumers import Consumer
from .requests import NO_REDO, Request


class Receipts(NamedTuple):
    """What a table holds about one delivery."""

    request: Request  # the last one
    own: Record | None = None  # from today's handler; a session's deliveries share one
    other: Record | None = None  # from a handler that the function had before, if that finished it
    done: frozenset[str] = frozenset()  # the redos that are done, and NO_REDO if the delivery is
    first_done_at: int = 0  # when the delivery itself was done, whatever a redo did since; or 0
    has_a_record: bool = False  # today's handler has one for the delivery itself


def read_receipts(
    consumer: Consumer, asked: Sequence[tuple[Row, list[Request]]], now: float
) -> list[Receipts]:
    """Read each receipt's usual id. Try the other ids only if that one doesn't show it finished."""
    own_ids = [_own_ids(consumer, row) for row, _ in asked]
    redo_ids = [id for row, requests in asked for id in _redo_ids(consumer, row, requests).values()]
    records, more = consumer.read([*(ids[0] for ids in own_ids), *redo_ids]), []
    consumer.has_shown_a_receipt |= bool(records)
    for (row, requests), (usual, *rare) in zip(asked, own_ids, strict=True):
        if not (usual in records and records[usual].has_finished(requests[-1].redo)):
            more += rare + _other_ids(consumer, row)
    records |= consumer.read(more)
    return [
        _gather(consumer, row, requests, _own_record(consumer, row, ids, records, now), records)
        for (row, requests), ids in zip(asked, own_ids, strict=True)
    ]


def _own_ids(consumer: Consumer, row: Row) -> list[str]:
    """Where today's handler may have put the receipt, with the usual id first."""
    own, names = consumer.own, consumer.earlier.names(consumer.own, row)
    ids = [record_id(name, consumer.endpoint, row.delivery_id) for name in (own.name, *names)]
    if row.event_type in own.after and row.session_id:
        ids.insert(0, consumer.session_record_id(row))
    return ids


def _other_ids(consumer: Consumer, row: Row) -> list[str]:
    """Where the function's earlier handlers, or code that writes by hand, would have put it."""
    names = sorted({DEFAULT_NAME, *consumer.own.names.values()} - {consumer.own.name})
    ids = [record_id(name, consumer.endpoint, row.delivery_id) for name in names]
    of_sessions, subject = (
        (it for it in names if SESSION_SUFFIX in it),
        session_subject(row.session_id),
    )
    return ids + [record_id(name, consumer.endpoint, subject) for name in of_sessions]


def _redo_ids(consumer: Consumer, row: Row, requests: list[Request]) -> dict[str, str]:
    """Code that writes by hand gives each redo a receipt of its own. `once` doesn't."""
    redos = (request.redo for request in requests if request.redo)
    return {it: record_id(DEFAULT_NAME, consumer.endpoint, row.delivery_id, it) for it in redos}


def _own_record(
    consumer: Consumer, row: Row, ids: list[str], records: Mapping[str, Record], now: float
) -> Record | None:
    own, (usual, *rare) = consumer.own, map(records.get, ids)
    record = (usual or next(iter(rare), None)) if own.after else in_force(usual, rare, now)
    if not record:
        return None
    if not own.after:
        return consumer.earlier.translated(own, row, record)
    # If today's session handler used to be a step, the records that it wrote then say just as
    # well whether a session has run. So they count as receipts.
    record = consumer.earlier.translated(own, row, replace(record, role=record.role and RECEIPT))
    # Today's handler may await other types than the one that wrote the record.
    return replace(record, kept={kind: record.kept.get(kind, 0) for kind in own.after})


def _gather(
    consumer: Consumer,
    row: Row,
    requests: list[Request],
    own: Record | None,
    records: Mapping[str, Record],
) -> Receipts:
    request, done, first_done_at, has_a_record = requests[-1], set[str](), 0, bool(own)
    if own and own.finished and not (own.left_open or own.is_from_a_step):
        done, first_done_at = {NO_REDO, *own.redone}, own.finished_at
    for redo, id in _redo_ids(consumer, row, requests).items():
        if (by_hand := records.get(id)) and by_hand.finished:
            done.add(redo)
            own = replace(by_hand, redone=(redo,)) if redo == request.redo else own
    # The receipt can show an unfinished redo that the row's history lacks: the row expired, and
    # Votinova then sent the same id again. Judging only the delivery itself would say "done".
    if own and own.redo and not request.redo and own.was_begun_by(row):
        request = request._replace(redo=own.redo)
    is_finished = own and own.has_finished(request.redo)
    other = None if is_finished else _other_record(consumer, row, requests[-1].redo, records)
    return Receipts(request, own, other, frozenset(done), first_done_at, has_a_record)


def _other_record(
    consumer: Consumer, row: Row, redo: str, records: Mapping[str, Record]
) -> Record | None:
    for record in filter(None, map(records.get, _other_ids(consumer, row))):
        is_about_it = not record.kept or row.event_type in record.kept
        was_own_or_by_hand = record.name in consumer.own.names.values() or not record.role
        is_a_receipt = not consumer.earlier.translated(consumer.own, row, record).is_from_a_step
        if is_about_it and was_own_or_by_hand and is_a_receipt and record.has_finished(redo):
            return record
    return None
