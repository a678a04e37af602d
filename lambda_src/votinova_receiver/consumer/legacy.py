"""Reads the records that earlier releases of the `once` decorator wrote (docs/development.md)."""

from collections.abc import Iterable, Sequence

from ..errors import InProgress
from ..ledger import rows
from ..times import LAST_DATE
from .event import Event
from .records import DEFAULT_NAME, STEP, EntryPoint, Record, Store, record_id


def upgraded_at(note: Record) -> int:
    """Return the time of the upgrade from an earlier release, or 0 if there was no upgrade.

    `note` is the item that describes the entry point. If its `after` field is a list, release 0.4.0
    wrote the item, so the upgrade is still to come. The result is then in the far future.
    """
    return LAST_DATE if isinstance(note.own["after"], list) else note.at


def role(item: rows.Item) -> str:
    """Return the `role` of a record from an earlier release: STEP, or "" if unknown.

    Release 0.3.0 set the attribute `refused` on a record that covered only part of the work.
    """
    return STEP if "refused" in item else ""


def left_open(item: rows.Item) -> bool:
    """Return whether release 0.4.0 marked the record as having a step with unfinished work."""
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
    # A record under an old name is ours only if release 0.1.0 wrote it. Later releases always set
    # `function`, so a record with that field belongs to another handler.
    candidates = [own] if own else []
    candidates += [record for record in former if record and not record.function]
    return max(
        candidates, key=lambda record: (record.finished, record.is_claimed(now)), default=None
    )


def has_redone(store: Store, names: Sequence[str], event: Event, now: float) -> bool:
    """Return whether this event's redo is already finished, according to a separate record.

    Releases up to 0.2.0 wrote a separate record for each redo, and so do consumers that don't use
    `@once()`. `names` lists the handler's current name, and then its former names.
    """
    redo = event.replay_id or ""
    ids = (record_id(name, event.endpoint, event.delivery_id, redo) for name in names)
    own, *former = map(store.get, ids)
    record = in_force(own, former, now)
    if record and record.is_claimed(now):
        raise InProgress
    return bool(record and record.finished)
