"""What a consumer has been asked to do with a delivery, and where the audit finds recent requests.

A delivery's arrival is its first request. Each replay, redo or dismissal adds one to the history on
its row. The ledger's indexes sort rows by when they came, so they can't show which rows have a new
request. A command therefore also stores an `Announcement`, which says where those rows are.
"""

import json
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from ..ledger.deliveries import Ledger
from ..ledger.rows import Action, Row, key_of, number, texts
from ..ledger.schema import REQUESTS_PARTITION, Key
from ..ledger.table import Query, update
from ..times import from_iso, iso

ANNOUNCE_MS = 60_000  # after an announcement, a command has this long to write the requests
NO_REDO = ""  # where a redo's id belongs, this stands for the delivery itself
NEWEST_ENTRIES = 20
_HOUR_MS = 3_600_000


class Request(NamedTuple):
    redo: str  # the id of the latest redo so far, or NO_REDO
    to: str  # the subscription
    at: int
    tables: tuple[str, ...] = ()  # the tables that the subscription's consumers had at that time
    is_dismissal: bool = False
    was_owed: bool | None = None  # whether the row was outstanding already, if that was known
    # If it was, when its clock had started. While its session still waited, the request's own time.
    clock_at: int = 0


def requests_on(row: Row, names: Sequence[str], tables: Collection[str]) -> list[Request]:
    """The requests to any of these subscriptions or tables, oldest first. The last one counts."""
    found = [Request(NO_REDO, names[0], row.entered_at)]
    for entry in map(json.loads, row.history):
        is_dismissal, noted = entry["action"] == Action.DISMISSED, tuple(entry.get("tables", ()))
        is_request = is_dismissal or entry["action"] == Action.REQUESTED or "replay_id" in entry
        if is_request and (entry["to"] in names or any(table in tables for table in noted)):
            redo, at = entry.get("replay_id", found[-1].redo), from_iso(entry["at"])
            before = entry.get("was_owed"), entry.get("clock_at", 0)
            found.append(Request(redo, entry["to"], at, noted, is_dismissal, *before))
    return found


def shortened(history: Sequence[str]) -> tuple[str, ...]:
    """A row's history with only its newest entries, and the older ones that a verdict can need."""
    kept: dict[object, int] = {}
    for position, entry in enumerate(map(json.loads, history)):
        action, whom = entry["action"], str([entry.get("to"), entry.get("tables")])
        kept[action, whom, "replay_id" in entry] = position  # the last of its kind
        if action in (Action.REQUESTED, Action.REDO):
            # The deadline counts from the request that made the row owed, or else from its arrival.
            kept.setdefault(whom, position)
            if not entry.get("was_owed"):
                kept[whom] = position
    newest = range(len(history))[-NEWEST_ENTRIES:]
    return tuple(history[position] for position in sorted({*kept.values(), *newest}))


class Announcement(NamedTuple):
    """Says that at the time `at`, some rows between two times got a request."""

    at: int
    first: int
    last: int
    tables: tuple[str, ...]  # of the consumers that were asked; if empty, it may be for any


def announce(ledger: Ledger, rows: Sequence[Row], tables: tuple[str, ...], at: int) -> None:
    """Store one for each hour of rows, since the audit reads every row between its two times."""
    for _, hour in groupby(sorted(row.entered_at for row in rows), lambda it: it // _HOUR_MS):
        times = list(hour)
        key = Key(REQUESTS_PARTITION, f"{iso(at)} {times[0]} {times[-1]} {tables[0]}")
        change = (
            "SET #oldest = :oldest, #newest = :newest, #tables = :tables, #expires_at = :expiry"
        )
        ends = {"oldest": times[0], "newest": times[-1]}
        expiry = ledger.expiry(at / 1000)
        ledger.table.update(update(key, change, condition="", tables=tables, expiry=expiry, **ends))


def read_announcements(ledger: Ledger, after: int) -> list[Announcement]:
    values = {"pk": REQUESTS_PARTITION, "sk": iso(max(after + 1, 0))}
    found = []
    for page in ledger.table.pages(Query(None, "#pk = :pk AND #sk >= :sk", values)):
        for item in page:
            at = from_iso(key_of(item).sk.split()[0])
            last = number(item, "newest") or at
            found.append(Announcement(at, number(item, "oldest"), last, texts(item, "tables")))
    return found
