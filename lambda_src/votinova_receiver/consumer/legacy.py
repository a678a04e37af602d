"""All that knows how earlier releases kept their records (docs/development.md)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import InProgress
from ..ledger import rows
from ..settings import DAY
from ..times import LAST_DATE
from .event import Event
from .records import DEFAULT_NAME, NEVER, OWN_ID, STEP, OwnHandler, Record, Store, record_id

WRITERS_ID = "@handlers"
MEMORY = 14 * DAY  # the least that their records lasted: the shortest retention, and a week more


class Writer(NamedTuple):
    """A handler that 0.3.0 listed in its table. The list doesn't say which one Lambda calls."""

    since: int  # epoch milliseconds: its first event
    after: tuple[str, ...]


def writers(item: rows.Item) -> dict[str, Writer]:
    names = (each.removeprefix("since:") for each in item if each.startswith("since:"))
    return {
        name: Writer(rows.number(item, f"since:{name}"), rows.texts(item, f"after:{name}"))
        for name in names
    }


def own_item(own: OwnHandler, holder: str) -> Record:
    """0.4.0 fails on a field of `own` that it doesn't know, so the newer two go beside that.

    It also expects `after` to be a list. If it comes back, it therefore writes the item anew, which
    shows that ignored events have no receipts again.
    """
    fields: dict[str, Any] = vars(own) | {"after": dict.fromkeys(own.after)}
    upgraded_at, function = fields.pop("upgraded_at"), fields.pop("plain_function")
    return Record(OWN_ID, holder=holder, own=fields, at=upgraded_at, function=function)


def own_handler(item: Record) -> OwnHandler:
    after = item.own["after"]
    upgraded_at = LAST_DATE if isinstance(after, list) else item.at
    own = OwnHandler(**item.own, upgraded_at=upgraded_at, plain_function=item.function)
    return replace(own, after=list(after))


def complete(own: OwnHandler | None, listed: Mapping[str, Writer], upgraded_at: int) -> OwnHandler:
    """Work out since when the own handler has left receipts, given the handlers that 0.3.0 listed.

    If it listed just one, that was the own handler. Otherwise receipts begin with the upgrade.
    """
    lone = next(iter(listed)) if len(listed) == 1 else ""
    if own is None:  # no event has come since the upgrade
        after = listed[lone].after if lone else ()
        own = OwnHandler(lone or DEFAULT_NAME, after, first_at=LAST_DATE, upgraded_at=LAST_DATE)
    if not listed or own.since:
        return own
    earlier = listed[lone].since if lone and lone == own.name else LAST_DATE
    return replace(own, since=min(earlier, own.first_at, upgraded_at))


def role(item: rows.Item) -> str:
    """0.3.0 marked a record when it refused a second handler, whose work is then still undone."""
    return STEP if "refused" in item else ""


def left_open(item: rows.Item) -> bool:
    """0.4.0 listed in a record the steps that might be unfinished."""
    return "steps" in item


def is_older(own: OwnHandler, name: str, received_at: int) -> bool:
    """Whether a delivery came early enough for the handler `name` to have had a former name."""
    return bool(own.upgraded_at) and name == DEFAULT_NAME and received_at <= own.first_at


def former_names(subscriptions: Sequence[str], function_name: str) -> list[str]:
    """0.1.0 named records after the subscription, or with an old Powertools after its own code."""
    return [*subscriptions, f"{function_name}.votinova_receiver.consumer._guard.<locals>.act"]


def in_force(own: Record | None, former: Iterable[Record | None], now: float) -> Record | None:
    """The record that speaks for a handler: its own, or one under a name that it once had."""
    # Under a former name, a record that names its function is another handler's.
    found = filter(None, [own, *(each for each in former if each and not each.function)])
    return max(found, key=lambda it: (it.finished, it.is_claimed(now)), default=None)


def has_redone(store: Store, names: Sequence[str], event: Event, now: float) -> bool:
    """By hand, and up to 0.2.0, a redo has a record of its own. `names` starts with today's."""
    ids = (record_id(it, event.endpoint, event.delivery_id, event.replay_id or "") for it in names)
    own, *former = map(store.get, ids)
    if (record := in_force(own, former, now)) and record.is_claimed(now):
        raise InProgress
    return bool(record and record.finished)


def kept(row: rows.Row) -> dict[str, int]:
    """0.3.0 gave each waiting delivery a record of its own, which shows only that this one came."""
    return {row.event_type: NEVER}
