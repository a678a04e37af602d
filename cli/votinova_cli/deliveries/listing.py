"""`deliveries list`, and the line that each row gets."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

from rich.text import Text
from typer import Option

from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import select
from votinova_receiver.ledger.table import PAGE_ROWS
from votinova_receiver.protocol.contract import CATALOGUE

from .. import options as o
from ..deployed.deployment import StackChoice, find
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..terminal import count, out, print_note, print_result, styled, text
from .export import Columns, print_row, when, write_csv
from .progress import Figures, as_delay, not_done

_TYPE_WIDTH = max(map(len, CATALOGUE))
_NARROWEST, _SESSION_WIDTH = 15, 24
_WIDE = 100  # a narrower terminal has no room for the time at which a delivery was done
_TO = Option(metavar="SUBSCRIPTION", help="Only what this one takes, with its outcome. Repeatable.")
_NOT_DONE = Option(metavar="SUBSCRIPTION", help="Only what this one hasn't finished. Repeatable.")


@o.examples(
    "deliveries list --since 2h --event 'question.*'",
    "deliveries list --state held",
    "deliveries list --not-done-by Reports",
    "deliveries list --since 1w --to Lms --to Crm --csv w.csv",
)
def list_deliveries(
    *,
    filters: o.Filters,
    state: o.InState = None,
    to: Annotated[o.Texts, _TO] = None,
    not_done_by: Annotated[o.Texts, _NOT_DONE] = None,
    limit: o.Limit = None,
    as_json: o.Json = False,
    csv: Annotated[o.Text, Option(metavar="FILE", help="For a spreadsheet; - prints it.")] = None,
    stack: StackChoice,
) -> None:
    """List deliveries, newest first."""
    if as_json and csv is not None:
        raise UserError("Pass --json or --csv, not both.")
    if csv == "":
        raise UserError("--csv needs the name of a file, or - for standard output.")
    if not_done_by and state not in (None, State.PUBLISHED):
        raise UserError("--not-done-by lists published deliveries, so leave --state out.")
    selection = filters.selection(State.PUBLISHED if not_done_by else state)
    deployment = find(stack)
    o.warn_if_it_outlasts_the_ledger(selection, deployment)
    if limit is None:
        is_a_period = to and filters.since  # the closing figures should then cover all of it
        limit = 0 if as_json or csv or is_a_period else o.DEFAULT_LIMIT
    page = limit and min(limit + 1, PAGE_ROWS)
    rows = select(deployment.ledger, selection, newest_first=True, page=page)
    if not_done_by:
        rows = not_done(Tracking(deployment), not_done_by, rows)
    figures = Figures(Tracking(deployment), to) if to else None
    if figures:
        rows = figures.taken(rows)

    wanted, endpoint = islice(rows, limit or None), deployment.manifest.endpoint
    if csv:
        shown = write_csv(wanted, endpoint, csv, figures.add if figures else None)
    else:
        shown = Listing(as_json, endpoint, figures).show_all(wanted)
    if csv and csv != "-":
        print_note(f"Wrote {count(shown, 'row')} to {csv}.")
    for line in figures.summary() if figures else ():
        print_note(line, "bold")
    if not shown:
        print_note("No deliveries match.")
    elif next(rows, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


class Listing:
    """Prints rows as they come. An id is never cut: on a narrow terminal the event gives way."""

    def __init__(self, as_json: bool, endpoint: str, figures: Figures | None = None) -> None:
        self._as_json, self._endpoint, self._figures = as_json, endpoint, figures
        self._day = self._session = ""
        self._id_width = 0
        names = figures.names if figures else []
        self._name_width = max(map(len, names)) + 1 if len(names) > 1 else 0

    def show_all(self, rows: Iterable[Row]) -> int:
        shown = 0
        for page in batches(rows, PAGE_ROWS):
            self._id_width = max(self._id_width, *(len(row.ref) for row in page))
            for row in page:
                self.show(row)
            shown += len(page)
        return shown

    def show(self, row: Row) -> None:
        if not self._figures:
            self._show(row, None)
        for progress in self._figures.add(row) if self._figures else ():
            self._show(row, progress)

    def _show(self, row: Row, progress: Columns | None) -> None:
        if self._as_json:
            print_row(row, self._endpoint, **(progress._asdict() if progress else {}))
            return
        self._id_width = max(self._id_width, len(row.ref))
        day, _, clock = when(row.entered_at).partition("T")
        if day != self._day:
            self._day = day
            print_result(f"{day}, UTC", "bold")
            if progress:
                to = "to".ljust(self._name_width) if self._name_width else ""
                headings = _figures("attempts", "done", "delay")
                print_result(f"{'came':<9}{to}{'outcome':<12}{headings}event", "dim")
        event = text(": ".join(filter(None, [row.reason, row.event_type])))
        start = text(f"{clock[:8]} ")
        if progress and self._name_width:
            start += text(progress.subscription.ljust(self._name_width))
        start += _columns(progress, day) if progress else styled(row.state or "", 10)
        room = out.width - start.cell_len - 1 - self._id_width if out.is_terminal else sys.maxsize
        width = max(_NARROWEST, min(room, _TYPE_WIDTH))
        event.truncate(width, overflow="ellipsis" if out.is_terminal else "ignore")
        event.pad_right(max(0, width - event.cell_len))
        line = start + event
        if room > _TYPE_WIDTH + _SESSION_WIDTH:
            line += text(f" {row.session_id or '-':<{_SESSION_WIDTH}}", "dim")
        elif row.session_id != self._session:  # there is no room beside the row, so it goes above
            print_result(f"Session {row.session_id}" if row.session_id else "No session", "dim")
        self._session = row.session_id
        print_result(line + text(f" {row.ref}"))


def _columns(progress: Columns, day: str) -> Text:
    """The time at which it was done has its date, unless that is the day on which it came."""
    done_at = progress.done_at or ""
    shown = f"at {done_at[11:19]}" if done_at.startswith(day) else done_at[5:16].replace("T", " ")
    delay = "" if progress.delay_ms is None else as_delay(progress.delay_ms)
    late = text("late " if progress.late else " " * 5, "red")
    tries = "?" if progress.attempts is None else progress.attempts
    return styled(progress.outcome, 12) + late + text(_figures(f"{tries:>3}", shown, delay))


def _figures(attempts: str, done_at: str, delay: str) -> str:
    if out.is_terminal and out.width < _WIDE:
        return f"{attempts} {delay:>11} "
    return f"{attempts} {done_at:<11} {delay:>11} "
