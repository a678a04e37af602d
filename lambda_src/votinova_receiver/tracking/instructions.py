"""Finds in a row's history the last replay or dismissal that applies to a consumer.

A redo is a replay that runs the handler again even if the work was done. A dismissal is an
operator's decision that the consumer needn't finish the delivery.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ledger.rows import Action, Row
from ..times import from_iso

NO_REDO = ""  # the value of `redo` when there has been no `replay --redo`


class Instruction(NamedTuple):
    """What a consumer was last asked to do with a delivery."""

    at: int  # the time of the last replay or dismissal, or else of the row's arrival
    redo: str = NO_REDO  # the id of the latest `replay --redo`, which repeats finished work
    is_dismissal: bool = False
    replayed_at: int = 0  # the time of the last replay, or 0 if there was none
    tables: tuple[str, ...] = ()  # the consumer's tables at the time of the last replay
    sent_at: int = 0  # when the bus accepted that replay, or 0 if it hasn't yet

    @property
    def was_replayed(self) -> bool:
        return bool(self.replayed_at)


def last_instruction(row: Row, names: Sequence[str], tables: Mapping[str, int]) -> Instruction:
    """Return the row's last replay or dismissal for a consumer, or else the row's arrival.

    `names` has every subscription name that the consumer has had, with the current name first.
    `tables` maps each DynamoDB table that it has had to the time until which it used that table.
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

    A function can have several subscriptions but has one table at a time. So tables are compared
    where possible, which also finds the entries for the function's other subscriptions.
    """
    if not (tables and entry.get("tables")):
        return entry["to"] in names
    had_until = max(tables.get(table, 0) for table in entry["tables"])
    # The entry applies if it was written while the consumer used one of the entry's tables. A
    # command that overlaps a deploy can record the old table slightly later than that. So also
    # accept an old table if the entry has the current subscription name, `names[0]`.
    return from_iso(entry["at"]) <= had_until or (had_until > 0 and entry["to"] == names[0])


def _went_to(entry: dict[str, Any], names: Collection[str]) -> bool:
    """Whether a replay went to one of these subscriptions. Without `to`, it went to all."""
    return "to" not in entry or any(name in names for name in entry["to"].split(" and "))
