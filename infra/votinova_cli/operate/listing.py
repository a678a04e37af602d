"""Shows rows, one a line."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.ledger.table import PAGE_ROWS
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_receiver.times import LAST_DATE, iso

from ..terminal import STYLES, out, print_json, print_note, print_result, text
from .deployment import Deployment

_TYPE_WIDTH = max(map(len, CATALOGUE))
_NARROWEST, _SESSION_WIDTH = 15, 24
_FIXED_WIDTH = len("10:40:00 published  ")


def list_rows(deployment: Deployment, selection: Selection, limit: int, as_json: bool) -> None:
    rows = select(deployment.ledger, selection, newest_first=True, limit=limit and limit + 1)
    shown = Listing(as_json).show_all(islice(rows, limit or None))
    if not shown:
        print_note("No deliveries match.")
    elif next(rows, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


class Listing:
    """Prints rows as they come. An id is never cut: on a narrow terminal the event gives way."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._day = ""
        self._id_width = 0

    def show_all(self, rows: Iterator[Row]) -> int:
        shown = 0
        while page := list(islice(rows, PAGE_ROWS)):
            self._id_width = max(self._id_width, *(len(row.ref) for row in page))
            for row in page:
                self.show(row)
            shown += len(page)
        return shown

    def show(self, row: Row) -> None:
        if self._as_json:
            print_json(describe(row))
            return
        self._id_width = max(self._id_width, len(row.ref))
        day, _, clock = when(row.entered_at).partition("T")
        if day != self._day:
            self._day = day
            print_result(f"{day}, UTC", "bold")
        event = text(": ".join(filter(None, [row.reason, row.event_type])))
        room = out.width - _FIXED_WIDTH - self._id_width if out.is_terminal else _TYPE_WIDTH
        width = max(_NARROWEST, min(room, _TYPE_WIDTH))
        event.truncate(width, overflow="ellipsis" if out.is_terminal else "ignore")
        event.pad_right(max(0, width - event.cell_len))
        line = (
            text(f"{clock[:8]} ")
            + text(f"{row.state or '':<9} ", STYLES.get(str(row.state), "dim"))
            + event
        )
        if room > _TYPE_WIDTH + _SESSION_WIDTH:
            line += text(f" {row.session_id or '-':<{_SESSION_WIDTH}}", "dim")
        print_result(line + text(f" {row.ref}"))


def when(milliseconds: int) -> str:
    return iso(min(max(milliseconds, 0), LAST_DATE))  # a damaged row is listed too


def describe(row: Row) -> dict[str, Any]:
    return {
        "id": row.ref,
        "delivery_id": row.delivery_id,
        "state": row.state,
        "reason": row.reason or None,
        "error": row.error or None,
        "event_type": row.event_type or None,
        "session_id": row.session_id or None,
        "timestamp": row.timestamp,
        "received_at": when(row.received_at),
        "published_at": when(row.published_at) if row.published_at else None,
        "expires_at": when(row.expires_at * 1000) if row.expires_at else None,
        "sweeper_attempts": row.attempts,
        "source_ip": row.source_ip,
        "secret_version": row.secret_version,
        "history": [json.loads(entry) for entry in row.history],
        "body": row.body.decode(errors="backslashreplace"),
    }
