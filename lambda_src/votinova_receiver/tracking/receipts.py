"""Reads receipts from a consumer's table, with as few DynamoDB reads as it can."""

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
from .instructions import NO_REDO, Instruction


class Receipts(NamedTuple):
    """What one consumer's table holds about one delivery."""

    instruction: Instruction
    own: Record | None = None  # the entry point's record of the delivery or of its session
    # A finished record from a previous handler, or from code that doesn't use @once.
    other: Record | None = None
    # The next three fields describe the original delivery, whatever became of a later redo.
    is_first_run_done: bool = False  # true if the handler has finished the delivery
    first_done_at: int = 0  # when the handler first finished the delivery, or 0 if unknown
    has_a_record: bool = False  # true if the original run left a record, finished or not
    # True if the table shows that a session handler once awaited this row's event type.
    was_awaited: bool = False
    # True if the same read found a record for any delivery. That proves that the consumer writes
    # receipts.
    table_has_any: bool = False


def read_receipts(
    consumer: Consumer, asked: Sequence[tuple[Row, Instruction]], now: float
) -> list[Receipts]:
    """Return the consumer's records of each delivery in `asked`, in the same order.

    Earlier versions of a handler may have used other record ids. Those ids are read only if the
    usual record is missing or unfinished.
    """
    if not asked:
        return []
    own_ids = [_own_ids(consumer, row) for row, _ in asked]
    redo_ids = [_redo_id(consumer, row, last.redo) for row, last in asked if last.redo]
    records = consumer.read([*(ids[0] for ids in own_ids), *redo_ids])
    further_ids = []
    for (row, last), ids in zip(asked, own_ids, strict=True):
        usual_record = records.get(ids[0])
        if not (usual_record and usual_record.has_finished(last.redo)):
            further_ids += ids[1:] + _other_ids(consumer, row)
            if (
                consumer.entry_point.after
                and row.session_id
                and row.event_type not in consumer.entry_point.after
            ):
                further_ids.append(consumer.session_record_id(row))
    records |= consumer.read(further_ids)
    all_receipts = []
    for (row, last), ids in zip(asked, own_ids, strict=True):
        own_record = _own_record(consumer, row, ids, records, now)
        all_receipts.append(_gather(consumer, row, last, own_record, records))
    return all_receipts


def _own_ids(consumer: Consumer, row: Row) -> list[str]:
    """Return the ids under which the entry point may have recorded the row, usual id first."""
    own = consumer.entry_point
    names = [own.name, *consumer.earlier.names(own, row)]
    ids = [record_id(name, consumer.endpoint, row.delivery_id) for name in names]
    if row.event_type in own.after and row.session_id:
        ids.insert(0, consumer.session_record_id(row))
    return ids


def _other_ids(consumer: Consumer, row: Row) -> list[str]:
    """Return the record ids that an earlier handler, or code without `@once()`, may have used."""
    names = sorted(
        {DEFAULT_NAME, *consumer.entry_point.names.values()} - {consumer.entry_point.name}
    )
    ids = [record_id(name, consumer.endpoint, row.delivery_id) for name in names]
    session_names = [name for name in names if SESSION_SUFFIX in name]
    subject = session_subject(row.session_id)
    return ids + [record_id(name, consumer.endpoint, subject) for name in session_names]


def _redo_id(consumer: Consumer, row: Row, redo: str) -> str:
    """Return the id of the receipt that a consumer without `@once()` writes for a redo.

    Such a consumer builds the id from the event's idempotency key, and each redo has a new key.
    """
    return record_id(DEFAULT_NAME, consumer.endpoint, row.delivery_id, redo)


def _own_record(
    consumer: Consumer, row: Row, ids: list[str], records: Mapping[str, Record], now: float
) -> Record | None:
    """Return the entry point's record of this row, or None if `records` has no such record."""
    own = consumer.entry_point
    usual = records.get(ids[0])
    rare = [records.get(id) for id in ids[1:]]
    if own.after:
        first_rare = rare[0] if rare else None
        record = usual or first_rare
    else:
        record = in_force(usual, rare, now)
    if not record:
        return None
    if not own.after:
        return consumer.earlier.translated(own, row, record)
    # The session handler may have been a step when it wrote this record. It is the entry point now,
    # so count the record as a receipt. Otherwise its finished work would show as unknown.
    if record.role:
        record = replace(record, role=RECEIPT)
    record = consumer.earlier.translated(own, row, record)
    # A deploy may have changed the awaited types since the record was written. So make `kept` list
    # today's types, with 0 for each type that hasn't arrived.
    return replace(record, kept={kind: record.kept.get(kind, 0) for kind in own.after})


def _gather(
    consumer: Consumer,
    row: Row,
    last: Instruction,
    own: Record | None,
    records: Mapping[str, Record],
) -> Receipts:
    is_first_run_done = bool(own and own.finished and not (own.left_open or own.is_from_a_step))
    first_done_at = own.finished_at if own and is_first_run_done else 0
    has_a_record = bool(own)
    redo_record = records.get(_redo_id(consumer, row, last.redo)) if last.redo else None
    if redo_record and redo_record.finished:
        own = replace(redo_record, redone=(last.redo,))
    instruction = _with_unfinished_redo(last, own, row)
    is_finished = own and own.has_finished(instruction.redo)
    was_awaited = _has_redone_its_session if own else _was_kept
    return Receipts(
        instruction=instruction,
        own=own,
        other=None if is_finished else _other_record(consumer, row, last.redo, records),
        is_first_run_done=is_first_run_done,
        first_done_at=first_done_at,
        has_a_record=has_a_record,
        was_awaited=was_awaited(consumer, row, last.redo, records),
        table_has_any=bool(records),
    )


def _with_unfinished_redo(last: Instruction, receipt: Record | None, row: Row) -> Instruction:
    """Return `last`, with the id of any unfinished redo that only the receipt knows about.

    The ledger forgets a redo if the row expires and Votinova then resends the delivery.
    """
    if receipt and receipt.redo and not last.redo and receipt.was_begun_by(row):
        return last._replace(redo=receipt.redo)
    return last


def _was_kept(consumer: Consumer, row: Row, redo: str, records: Mapping[str, Record]) -> bool:
    """Whether a session handler has stored this row's event."""
    session = records.get(consumer.session_record_id(row))
    if not (session and session.kept.get(row.event_type) and session.at >= row.entered_at):
        return False
    # If there has been a redo, the record must be about that redo, and not about the first run.
    return redo in (NO_REDO, session.redo, *session.redone)


def _has_redone_its_session(
    consumer: Consumer, row: Row, redo: str, records: Mapping[str, Record]
) -> bool:
    """Whether the session handler has finished the redo with the id `redo`."""
    session = records.get(consumer.session_record_id(row))
    return bool(redo and session and session.has_finished(redo))


def _other_record(
    consumer: Consumer, row: Row, redo: str, records: Mapping[str, Record]
) -> Record | None:
    """Return a record that shows the row as finished by earlier code, or None.

    Before a deploy, the function may have had another entry point, or may have written its receipts
    without `@once()`.
    """
    for record in filter(None, map(records.get, _other_ids(consumer, row))):
        is_about_the_row = not record.kept or row.event_type in record.kept
        was_own_or_by_hand = record.name in consumer.entry_point.names.values() or not record.role
        is_a_receipt = not consumer.earlier.translated(
            consumer.entry_point, row, record
        ).is_from_a_step
        if is_about_the_row and was_own_or_by_hand and is_a_receipt and record.has_finished(redo):
            return record
    return None
