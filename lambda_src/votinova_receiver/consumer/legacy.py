"""Reads the records that earlier releases of the `once` decorator wrote (docs/development.md)."""

from collections.abc import Iterable, Sequence

from ..errors import InProgress
from ..ledger import rows
from ..times import LAST_DATE
from .event import Event
from .records import DEFAULT_NAME, STEP, OwnHandler, Record, Store, record_id


def upgraded_at(note: Record) -> int:
    """Return the time until which an earlier release may have written to the table.

    Only release 0.4.0 stored `after` as a list. A list therefore means that 0.4.0 may still be
    running, so return a time in the far future.
    """
    return LAST_DATE if isinstance(note.own["after"], list) else note.at


def role(item: rows.Item) -> str:
    """Return the role for an old record that has no `role` attribute.

    Release 0.3.0 set `refused` when a second handler tried to use the record and wasn't run. Such a
    record gets the role STEP, which means that it covers only part of the work.
    """
    return STEP if "refused" in item else ""


def left_open(item: rows.Item) -> bool:
    """Return whether release 0.4.0 listed possibly unfinished work in the attribute `steps`."""
    return "steps" in item


def is_older(own: OwnHandler, name: str, received_at: int) -> bool:
    """Return whether a delivery is so old that 0.1.0 may have recorded it under another name."""
    return bool(own.upgraded_at) and name == DEFAULT_NAME and received_at <= own.first_at


def former_names(subscriptions: Sequence[str], function_name: str) -> list[str]:
    """Return the prefixes that release 0.1.0 may have used for record ids.

    That release used the subscription's name. With an old version of Powertools, it used the name
    of an inner function of this package instead.
    """
    return [*subscriptions, f"{function_name}.votinova_receiver.consumer._guard.<locals>.act"]


def in_force(own: Record | None, former: Iterable[Record | None], now: float) -> Record | None:
    """Choose between a handler's record (`own`) and the records under its old names (`former`).

    Prefer a finished record, then one that an invocation is working on.
    """
    # Skip a record under a former name if its `function` is set: it belongs to another handler.
    candidates = [own] if own else []
    candidates += [record for record in former if record and not record.function]
    return max(
        candidates, key=lambda record: (record.finished, record.is_claimed(now)), default=None
    )


def has_redone(store: Store, names: Sequence[str], event: Event, now: float) -> bool:
    """Return whether a separate record shows that this `replay --redo` request is done.

    Releases up to 0.2.0 wrote one record for each such request, and so does a user's own code.
    `names` has the handler's current name first, then its former names.
    """
    redo = event.replay_id or ""
    ids = (record_id(name, event.endpoint, event.delivery_id, redo) for name in names)
    own, *former = map(store.get, ids)
    record = in_force(own, former, now)
    if record and record.is_claimed(now):
        raise InProgress
    return bool(record and record.finished)
