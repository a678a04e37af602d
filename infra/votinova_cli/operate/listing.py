"""Shows rows, one a line."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

from rich.text import Text

from votinova_receiver.contract import CATALOGUE
from votinova_receiver.rows import LAST_DATE, Row, iso

from ..terminal import STYLES, out, say, say_json, tell, text
from .deployment import Deployment
from .queries import Selection, select

_TYPE_WIDTH = max(map(len, CATALOGUE))
_WIDE = 120  # from here on the session has room too


def list_rows(deployment: Deployment, selection: Selection, limit: int, as_json: bool) -> None:
    rows = select(deployment.ledger, selection, newest_first=True, limit=limit and limit + 1)
    shown = Listing(as_json).show_all(islice(rows, limit or None))
    if not shown:
        tell("No deliveries match.")
    elif next(rows, None):
        tell(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


class Listing:
    """Prints rows as they come, so the columns are fixed and each day gets a heading."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._day = ""

    def show_all(self, rows: Iterable[Row]) -> int:
        shown = 0
        for row in rows:
            self.show(row)
            shown += 1
        return shown

    def show(self, row: Row) -> None:
        if self._as_json:
            return say_json(describe(row))
        day, _, clock = when(row.entered_at).partition("T")
        if day != self._day:
            self._day = day
            say(_line(day, "STATE", "EVENT", "SESSION", "ID (times are UTC)", "bold", "bold"))
        state = f"held:{row.reason}" if row.state == "held" else row.state
        style = STYLES.get(row.state, "dim")
        return say(_line(clock[:8], state, row.event_type, row.session_id, row.ref, "", style))


def _line(
    time: str, state: str, event_type: str, session: str, ref: str, style: str, state_style: str
) -> Text:
    # A held row's longer state borrows room from the event's column.
    line = text(f"{time:<10} ", style) + text(f"{state:<9} ", state_style)
    line += text(event_type or "-", style)
    line.pad_right(max(0, 21 + _TYPE_WIDTH - line.cell_len))
    if out.width >= _WIDE:
        line += text(f" {session or '-':<24}", style)
    return line + text(f" {ref}", style)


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
