"""The `deliveries list` command, and the `Listing` class that prints ledger rows."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

from rich.text import Text
from typer import Option

from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.ledger.table import PAGE_ROWS
from votinova_receiver.protocol.contract import CATALOGUE

from .. import options as o
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..terminal import count, out, print_note, print_result, styled, text
from .export import Columns, print_row, when, write_csv
from .progress import Figures, as_delay, not_done

_TYPE_WIDTH = max(map(len, CATALOGUE))
_NARROWEST = 15  # the event column is never narrower than this
_SESSION_WIDTH = 24
# In a terminal narrower than this, don't show the time at which a consumer finished a delivery.
_WIDE = 100
_TO = Option(
    metavar="SUBSCRIPTION",
    help="List only this subscription's deliveries, and what it did with each. Repeatable.",
)
_NOT_DONE = Option(
    metavar="SUBSCRIPTION",
    help="List only the deliveries that this subscription hasn't finished. Repeatable.",
)
_CSV = Option(
    metavar="FILE", help="Write a CSV file for a spreadsheet. Pass - for standard output."
)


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
    csv: Annotated[o.Text, _CSV] = None,
    stack: StackChoice,
) -> None:
    """List deliveries, newest first."""
    _check_options(as_json, csv, not_done_by, state)
    selection = filters.selection(State.PUBLISHED if not_done_by else state)
    deployment = find(stack)
    o.warn_if_it_outlasts_the_ledger(selection, deployment)
    if limit is None:
        # With --to and --since, the command prints totals for a period, so it needs every row.
        sums_up_a_period = to and filters.since
        limit = 0 if as_json or csv or sums_up_a_period else o.DEFAULT_LIMIT
    rows = _newest_first(deployment, selection, limit)
    if not_done_by:
        rows = not_done(Tracking(deployment), not_done_by, rows)
    figures = None
    if to:
        figures = Figures(Tracking(deployment), to)
        rows = figures.taken(rows)

    wanted = islice(rows, limit or None)
    shown = _write_rows(wanted, deployment.manifest.endpoint, figures, as_json, csv)
    if not shown:
        print_note("No deliveries match.")
    elif next(rows, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


def _check_options(
    as_json: bool, csv: str | None, not_done_by: list[str] | None, state: State | None
) -> None:
    if as_json and csv is not None:
        raise UserError("Pass --json or --csv, not both.")
    if csv == "":
        raise UserError("--csv needs the name of a file, or - for standard output.")
    if not_done_by and state not in (None, State.PUBLISHED):
        raise UserError("--not-done-by lists only published deliveries, so leave --state out.")


def _newest_first(deployment: Deployment, selection: Selection, limit: int) -> Iterator[Row]:
    # Read one extra row, to learn whether the limit cut the list short.
    page = min(limit + 1, PAGE_ROWS) if limit else 0
    return select(deployment.ledger, selection, newest_first=True, page=page)


def _write_rows(
    rows: Iterable[Row], endpoint: str, figures: Figures | None, as_json: bool, csv: str | None
) -> int:
    """Write the rows in the chosen format, and then any totals. Return how many were written."""
    if csv:
        written = write_csv(rows, endpoint, csv, figures.add if figures else None)
        if csv != "-":
            print_note(f"Wrote {count(written, 'row')} to {csv}.")
    else:
        written = Listing(as_json, endpoint, figures).show_all(rows)
    if figures:
        for line in figures.summary():
            print_note(line, "bold")
    return written


class Listing:
    """Prints rows as they are read. To fit a narrow terminal, it cuts event types, never ids."""

    def __init__(self, as_json: bool, endpoint: str, figures: Figures | None = None) -> None:
        self._as_json = as_json
        self._endpoint = endpoint
        self._figures = figures
        self._day = ""
        self._session = ""
        self._id_width = 0
        names = figures.names if figures else []
        self._name_width = max(map(len, names)) + 1 if len(names) > 1 else 0

    def show_all(self, rows: Iterable[Row]) -> int:
        shown = 0
        for page in batches(rows, PAGE_ROWS):
            longest_id = max(len(row.ref) for row in page)
            self._id_width = max(self._id_width, longest_id)
            for row in page:
                self.show(row)
            shown += len(page)
        return shown

    def show(self, row: Row) -> None:
        if not self._figures:
            self._show(row, None)
            return
        for progress in self._figures.add(row):
            self._show(row, progress)

    def _show(self, row: Row, progress: Columns | None) -> None:
        if self._as_json:
            print_row(row, self._endpoint, **(progress._asdict() if progress else {}))
            return
        self._id_width = max(self._id_width, len(row.ref))
        day, _, clock = when(row.entered_at).partition("T")
        if day != self._day:
            self._day = day
            self._print_heading(day, has_outcomes=progress is not None)
        start = text(f"{clock[:8]} ")
        if progress and self._name_width:
            start += text(progress.subscription.ljust(self._name_width))
        start += _columns(progress, day) if progress else styled(row.state or "", 10)
        room = out.width - start.cell_len - 1 - self._id_width if out.is_terminal else sys.maxsize
        line = start + _event_column(row, room)
        if room > _TYPE_WIDTH + _SESSION_WIDTH:
            line += text(f" {row.session_id or '-':<{_SESSION_WIDTH}}", "dim")
        elif row.session_id != self._session:  # no room for a session column, so print a heading
            print_result(f"Session {row.session_id}" if row.session_id else "No session", "dim")
        self._session = row.session_id
        print_result(line + text(f" {row.ref}"))

    def _print_heading(self, day: str, has_outcomes: bool) -> None:
        print_result(f"{day}, UTC", "bold")
        if has_outcomes:
            to = "to".ljust(self._name_width) if self._name_width else ""
            headings = _figures("attempts", "done", "delay")
            print_result(f"{'came':<9}{to}{'outcome':<12}{headings}event", "dim")


def _event_column(row: Row, room: int) -> Text:
    """Format the event type to fit in `room` characters. A held row also shows why it is held."""
    event = text(": ".join(filter(None, [row.reason, row.event_type])))
    width = max(_NARROWEST, min(room, _TYPE_WIDTH))
    event.truncate(width, overflow="ellipsis" if out.is_terminal else "ignore")
    event.pad_right(max(0, width - event.cell_len))
    return event


def _columns(progress: Columns, day: str) -> Text:
    """Format a subscription's outcome for a delivery that came on `day`.

    The finishing time includes a date only if the delivery was finished on another day.
    """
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
