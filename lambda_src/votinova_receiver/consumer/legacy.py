"""Reads the records that earlier releases of `once` wrote (docs/development.md)."""

from collections.abc import Iterable, Sequence

from ..errors import InProgress
from ..ledger import rows
from ..times import LAST_DATE
from .event import Event
from .records import DEFAULT_NAME, STEP, OwnHandler, Record, Store, record_id


def upgraded_at(note: Record) -> int:
    """0.4.0 gave `after` as a list. With such a note, no later release has run there yet."""
    return LAST_DATE if isinstance(note.own["after"], list) else note.at


def role(item: rows.Item) -> str:
    """0.3.0 marked a record when it refused a second handler, whose work is then still undone."""
    return STEP if "refused" in item else ""


def left_open(item: rows.Item) -> bool:
    """0.4.0 listed in a record the steps that might be unfinished."""
    return "steps" in item


def is_older(own: OwnHandler, name: str, received_at: int) -> bool:
    """Whether the delivery came so early that 0.1.0 may have recorded it, under a former name."""
    return bool(own.upgraded_at) and name == DEFAULT_NAME and received_at <= own.first_at


def former_names(subscriptions: Sequence[str], function_name: str) -> list[str]:
    """0.1.0 named records after the subscription, or with an old Powertools after its own code."""
    return [*subscriptions, f"{function_name}.votinova_receiver.consumer._guard.<locals>.act"]


def in_force(own: Record | None, former: Iterable[Record | None], now: float) -> Record | None:
    """Of a handler's record and those under its former names, the one that got furthest."""
    # Under a former name, a record that names its function is another handler's.
    found = filter(None, [own, *(each for each in former if each and not each.function)])
    return max(found, key=lambda it: (it.finished, it.is_claimed(now)), default=None)


def has_redone(store: Store, names: Sequence[str], event: Event, now: float) -> bool:
    """Whether a redo is done, going by a separate record for that redo.

    Releases up to 0.2.0 wrote such records, and so does code that writes receipts by hand.
    `names` starts with the handler's name of today.
    """
    ids = (record_id(it, event.endpoint, event.delivery_id, event.replay_id or "") for it in names)
    own, *former = map(store.get, ids)
    if (record := in_force(own, former, now)) and record.is_claimed(now):
        raise InProgress
    return bool(record and record.finished)
