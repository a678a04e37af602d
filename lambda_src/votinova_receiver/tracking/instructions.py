"""Reads a delivery's history to find what an operator last asked a consumer to do.

- A *replay* sends the delivery again.
- A *redo* is a replay that runs the handler even if the work is already done.
- A *dismissal* says that the consumer needn't finish the delivery.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ledger.rows import Action, Row
from ..times import from_iso

NO_REDO = ""  # the value of `redo` when there has been no `replay --redo`


class Instruction(NamedTuple):
    """What a consumer was last asked to do with a delivery."""

    # The time of the latest replay or dismissal. If there has been neither, the row's arrival.
    at: int
    redo: str = NO_REDO  # the id of the latest `replay --redo`, which repeats finished work
    is_dismissal: bool = False
    replayed_at: int = 0  # the time of the last replay, or 0 if there was none
    # The tables that the consumer was using at the time of the last replay.
    tables: tuple[str, ...] = ()
    sent_at: int = 0  # when EventBridge accepted the last replay, or 0 if it hasn't yet

    @property
    def was_replayed(self) -> bool:
        return bool(self.replayed_at)


def last_instruction(row: Row, names: Sequence[str], tables: Mapping[str, int]) -> Instruction:
    """Return the latest replay or dismissal of this row for one consumer.

    If there has been neither, the result has only the time at which the row arrived.

    `names` lists the names that the consumer's subscription has had, current name first. `tables`
    maps each table that the consumer has had to the time when it was replaced.
    """
    last = Instruction(row.entered_at)
    for entry in map(json.loads, row.history):
        at = from_iso(entry["at"])
        if _is_instruction(entry) and _is_for(entry, names, tables):
            last = _after(last, entry, at)
        elif entry["action"] in (Action.REPLAYED, Action.REDRIVEN) and _went_to(entry, names):
            last = last._replace(sent_at=at)
    return last


def all_instructions(
    row: Row, names: Sequence[str], tables: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    """Yield the history entries that replay or dismiss the row for a consumer, oldest first."""
    for entry in map(json.loads, row.history):
        if _is_instruction(entry) and _is_for(entry, names, tables):
            yield entry


def _after(last: Instruction, entry: dict[str, Any], at: int) -> Instruction:
    if entry["action"] == Action.DISMISSED:
        return last._replace(at=at, is_dismissal=True)
    redo = entry.get("replay_id", last.redo)
    return Instruction(at, redo, replayed_at=at, tables=tuple(entry.get("tables", ())))


def _is_instruction(entry: dict[str, Any]) -> bool:
    return entry["action"] in (Action.DISMISSED, Action.REQUESTED) or "replay_id" in entry


def _is_for(entry: dict[str, Any], names: Sequence[str], tables: Mapping[str, int]) -> bool:
    """Whether an entry in a row's history applies to this consumer."""
    # Match by table where possible, because a consumer keeps its table when its subscription is
    # renamed. Compare subscription names only if the tables are unknown.
    if not (tables and entry.get("tables")):
        return entry["to"] in names
    # Find out until when this consumer used a table that the entry names. The result is 0 if the
    # consumer never did, and a time in the far future if it still does.
    had_until = max(tables.get(table, 0) for table in entry["tables"])
    # An entry that was written later is normally meant for another consumer, which took over the
    # table. But a replay may have looked up our table just before a deploy replaced it. So accept a
    # later entry too, if it names our subscription.
    return from_iso(entry["at"]) <= had_until or (had_until > 0 and entry["to"] == names[0])


def _went_to(entry: dict[str, Any], names: Collection[str]) -> bool:
    """Whether the replay that this history entry records went to a subscription in `names`.

    If the entry has no `to` field, the replay went to every subscription.
    """
    return "to" not in entry or any(name in names for name in entry["to"].split(" and "))
