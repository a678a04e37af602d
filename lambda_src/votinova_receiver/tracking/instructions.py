"""Reads from a row's history the last replay, redo or dismissal that applies to a consumer."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ledger.rows import Action, Row
from ..times import from_iso

NO_REDO = ""  # used in place of a redo's id, to mean the original delivery


class Instruction(NamedTuple):
    """What a consumer was last asked to do with a delivery."""

    at: int  # the time of the last replay or dismissal, or else of the row's arrival
    redo: str = NO_REDO  # the id of the latest redo
    is_dismissal: bool = False
    replayed_at: int = 0  # the time of the last replay, or 0 if there was none
    tables: tuple[str, ...] = ()  # the consumer's tables at the time of the last replay
    sent_at: int = 0  # when the bus accepted that replay, or 0 if it hasn't yet

    @property
    def was_replayed(self) -> bool:
        return bool(self.replayed_at)


def last_instruction(row: Row, names: Sequence[str], tables: Mapping[str, int]) -> Instruction:
    """Return what a consumer was last asked to do with the row.

    `names` and `tables` are every subscription name and every table that the consumer has had. See
    `Watch.names` and `Watch.tables`.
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
    """Whether a history entry applies to the consumer that has had these names and tables.

    Tables are compared where possible, because a function can have several subscriptions, and an
    entry for any of them applies to the function's work.
    """
    if not (tables and entry.get("tables")):
        return entry["to"] in names
    had_until = max(tables.get(table, 0) for table in entry["tables"])
    # A command that started before a deploy can name the former table after the deploy. Its entry
    # still applies if it has the consumer's current subscription name.
    return from_iso(entry["at"]) <= had_until or (had_until > 0 and entry["to"] == names[0])


def _went_to(entry: dict[str, Any], names: Collection[str]) -> bool:
    """Whether a replay went to one of these subscriptions. Without `to`, it went to all."""
    return "to" not in entry or any(name in names for name in entry["to"].split(" and "))
