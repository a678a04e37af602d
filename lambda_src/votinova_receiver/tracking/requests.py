"""What a consumer has been asked to do with a delivery, and where the audit finds recent requests.

A delivery's arrival is its first request. Each replay, redo or dismissal adds one to the history on
its row. The ledger's indexes sort rows by when they came, so they can't show which rows have a new
request. A command therefore also stores a small item, a `Batch`, that says where those rows are.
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

BATCH_MS = 60_000  # once a command has stored a batch, it has this long to note it on the rows
_HOUR_MS = 3_600_000


class Request(NamedTuple):
    redo: str  # the id of the latest redo so far, or empty if there has been none
    to: str  # the subscription
    at: int
    tables: tuple[str, ...] = ()  # those of that subscription's consumers then, if any were noted
    is_dismissal: bool = False
    was_owed: bool = False  # the row was owed and unsettled already, when this request was made


def requests_on(row: Row, names: Sequence[str], tables: Collection[str]) -> list[Request]:
    """The requests to any of these subscriptions or tables, oldest first. The last one counts."""
    found = [Request("", names[0], row.entered_at)]
    for entry in map(json.loads, row.history):
        is_dismissal, noted = entry["action"] == Action.DISMISSED, tuple(entry.get("tables", ()))
        is_request = is_dismissal or entry["action"] == Action.REQUESTED or "replay_id" in entry
        if is_request and (entry["to"] in names or any(table in tables for table in noted)):
            redo, at = entry.get("replay_id", found[-1].redo), from_iso(entry["at"])
            found.append(Request(redo, entry["to"], at, noted, is_dismissal, "was_owed" in entry))
    return found


class Batch(NamedTuple):
    """Says that at the time `at`, some rows between two times got a request."""

    at: int
    first: int
    last: int
    tables: tuple[str, ...]  # of the consumers that were asked; if empty, it may be for any


def announce(ledger: Ledger, rows: Sequence[Row], tables: tuple[str, ...], at: int) -> None:
    """Store a batch for each hour of rows, since the audit reads all between a batch's ends."""
    for _, hour in groupby(sorted(row.entered_at for row in rows), lambda it: it // _HOUR_MS):
        times = list(hour)
        key = Key(REQUESTS_PARTITION, f"{iso(at)} {times[0]} {times[-1]} {tables[0]}")
        change = (
            "SET #oldest = :oldest, #newest = :newest, #tables = :tables, #expires_at = :expiry"
        )
        ends = {"oldest": times[0], "newest": times[-1]}
        expiry = ledger.expiry(at / 1000)
        ledger.table.update(update(key, change, condition="", tables=tables, expiry=expiry, **ends))


def read_batches(ledger: Ledger, after: int) -> list[Batch]:
    values = {"pk": REQUESTS_PARTITION, "sk": iso(max(after + 1, 0))}
    found = []
    for page in ledger.table.pages(Query(None, "#pk = :pk AND #sk >= :sk", values)):
        for item in page:
            at = from_iso(key_of(item).sk.split()[0])
            last = number(item, "newest") or at
            found.append(Batch(at, number(item, "oldest"), last, texts(item, "tables")))
    return found
