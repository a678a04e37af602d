"""Reads from a row's history what a consumer was last told: to do it, to redo it or to leave it."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ledger.rows import Action, Row
from ..times import from_iso

NO_REDO = ""  # where a redo's id belongs, this stands for the delivery itself


class Instruction(NamedTuple):
    at: int  # the time of the last replay or dismissal, or else of the row's arrival
    redo: str = NO_REDO  # the id of the latest redo
    is_dismissal: bool = False
    was_replayed: bool = False
    tables: tuple[str, ...] = ()  # the consumer's tables at the time of the last replay
    sent_at: int = 0  # when the bus took that replay; 0 if it hasn't


def last_instruction(row: Row, names: Sequence[str], tables: Mapping[str, int]) -> Instruction:
    """`names` and `tables` are all those that the consumer has had, as a `Watch` gives them."""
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
    """The entries of the row's history that replay or dismiss it for a consumer, oldest first."""
    for entry in map(json.loads, row.history):
        if _is_instruction(entry) and _is_for(entry, names, tables):
            yield entry


def _after(last: Instruction, entry: dict[str, Any], at: int) -> Instruction:
    if entry["action"] == Action.DISMISSED:
        return last._replace(at=at, is_dismissal=True)
    redo = entry.get("replay_id", last.redo)
    return Instruction(at, redo, was_replayed=True, tables=tuple(entry.get("tables", ())))


def _is_instruction(entry: dict[str, Any]) -> bool:
    return entry["action"] in (Action.DISMISSED, Action.REQUESTED) or "replay_id" in entry


def _is_for(entry: dict[str, Any], names: Sequence[str], tables: Mapping[str, int]) -> bool:
    """A table says more than a name, since all subscriptions of a function share its work."""
    if not (tables and entry.get("tables")):
        return entry["to"] in names
    had_until = max(tables.get(table, 0) for table in entry["tables"])
    # A command that began before a deploy still names the former table.
    return from_iso(entry["at"]) <= had_until or (had_until > 0 and entry["to"] == names[0])


def _went_to(entry: dict[str, Any], names: Collection[str]) -> bool:
    """An entry without `to` is about a replay to all rules."""
    return "to" not in entry or any(name in names for name in entry["to"].split(" and "))
