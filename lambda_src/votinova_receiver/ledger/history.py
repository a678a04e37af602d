"""A row's history: one JSON object for each action of an operator."""

import json
from collections.abc import Sequence
from typing import Any

from ..times import iso, millis
from .rows import Action, Row
from .table import Update, update_row

NEWEST_ENTRIES = 20
APPEND = "#history = list_append(if_not_exists(#history, :none), :entry)"


def entry(action: Action, by: str, now: float, **more: Any) -> str:
    return json.dumps({"action": action, "by": by, "at": iso(millis(now))} | more)


def append(row: Row, new_entry: str) -> Update:
    """Return the write that adds an entry to a row's history.

    The write requires the row to exist. Otherwise DynamoDB would recreate an expired row.
    """
    exists = "attribute_exists(#pk)"
    return update_row(row.key, f"SET {APPEND}", condition=exists, none=(), entry=(new_entry,))


def shorten(row: Row) -> Update | None:
    """Return the write that trims a long history, or None if the history is still short.

    Without trimming, a row could outgrow DynamoDB's limit of 400 KB for an item.
    """
    if len(row.history) <= 2 * NEWEST_ENTRIES:
        return None
    return update_row(
        row.key,
        "SET #history = :new",
        condition="#history = :old",
        old=row.history,
        new=_shortened(row.history),
    )


def _shortened(history: Sequence[str]) -> tuple[str, ...]:
    """Keep the newest entries, plus each consumer's last entry of each kind.

    Otherwise, many replays to one consumer could push out the dismissal for another consumer.
    """
    last_of_its_kind: dict[str, int] = {}
    for position, fields in enumerate(map(json.loads, history)):
        kind = [fields["action"], fields.get("to"), fields.get("tables"), "replay_id" in fields]
        last_of_its_kind[str(kind)] = position
    newest = range(len(history))[-NEWEST_ENTRIES:]
    return tuple(history[position] for position in sorted({*last_of_its_kind.values(), *newest}))
