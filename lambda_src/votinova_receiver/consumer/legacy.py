"""Reads the records that earlier releases of the `once` decorator wrote (docs/development.md)."""

from collections.abc import Iterable, Sequence

from ..errors import InProgress
from ..ledger import rows
from ..times import LAST_DATE
from .event import Event
from .records import DEFAULT_NAME, STEP, EntryPoint, Record, Store, record_id


def upgraded_at(note: Record) -> int:
    """Return the latest time at which an earlier release may have used the table.

    `note` is the table item that describes the Lambda's entry point. Normally `note.at` holds the
    answer. But if `note.own["after"]` is a list and not a dict, release 0.4.0 wrote the item last.
    That release may still be deployed, so return a time in the far future.
    """
    return LAST_DATE if isinstance(note.own["after"], list) else note.at


def role(item: rows.Item) -> str:
    """Return the `role` for an old record: STEP (only part of the work) or "" (unknown).

    Release 0.3.0 set `refused` when it left a second function's work undone.
    """
    return STEP if "refused" in item else ""


def left_open(item: rows.Item) -> bool:
    """Return whether the record has `steps`, release 0.4.0's mark for possibly unfinished work."""
    return "steps" in item


def is_older(own: EntryPoint, name: str, received_at: int) -> bool:
    """Return whether the delivery may have a record from release 0.1.0, which used other ids."""
    return bool(own.upgraded_at) and name == DEFAULT_NAME and received_at <= own.first_at


def former_names(subscriptions: Sequence[str], function_name: str) -> list[str]:
    """Return the prefixes that release 0.1.0 may have used for record ids.

    Release 0.1.0 wrote records through AWS Powertools. The prefix was a subscription's name or,
    with older versions of Powertools, a Python function's name.
    """
    return [*subscriptions, f"{function_name}.votinova_receiver.consumer._guard.<locals>.act"]


def in_force(own: Record | None, former: Iterable[Record | None], now: float) -> Record | None:
    """Choose between a handler's record (`own`) and the records under its old names (`former`).

    Prefer a finished record, then one that an invocation is working on.
    """
    # Only releases after 0.1.0 write a record's `function` field. So if a record under an old name
    # has that field, it belongs to another handler that uses the name today. Ignore that record.
    candidates = [own] if own else []
    candidates += [record for record in former if record and not record.function]
    return max(
        candidates, key=lambda record: (record.finished, record.is_claimed(now)), default=None
    )


def has_redone(store: Store, names: Sequence[str], event: Event, now: float) -> bool:
    """Return whether an old-format record shows that this `replay --redo` request finished.

    The old format has one record per request. Releases up to 0.2.0 wrote that format, and consumers
    that don't use `@once()` still do.

    `names` lists the handler's current name, then its former names.
    """
    redo = event.replay_id or ""
    ids = (record_id(name, event.endpoint, event.delivery_id, redo) for name in names)
    own, *former = map(store.get, ids)
    record = in_force(own, former, now)
    if record and record.is_claimed(now):
        raise InProgress
    return bool(record and record.finished)
