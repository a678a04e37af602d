"""`deliveries list`, and the line that each row gets."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

from typer import Option

from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import select
from votinova_receiver.ledger.table import PAGE_ROWS
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_receiver.tracking.outcomes import Outcome

from .. import options as o
from ..deployed import subscriptions
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError
from ..terminal import count, out, print_note, print_result, styled, text
from .export import print_row, when, write_csv

_TYPE_WIDTH = max(map(len, CATALOGUE))
_NARROWEST, _SESSION_WIDTH = 15, 24
_FIXED_WIDTH = len("10:40:00 published  ")
_NOT_DONE = Option(metavar="SUBSCRIPTION", help="Only what this one hasn't finished. Repeatable.")


@o.examples(
    "deliveries list --since 2h --event 'question.*'",
    "deliveries list --state held",
    "deliveries list --not-done-by Sessions",
    "deliveries list --since 1w --csv week.csv",
)
def list_deliveries(
    *,
    filters: o.Filters,
    state: o.InState = None,
    not_done_by: Annotated[o.Texts, _NOT_DONE] = None,
    limit: o.Limit = None,
    as_json: o.Json = False,
    csv: Annotated[o.Text, Option(metavar="FILE", help="For a spreadsheet; - prints it.")] = None,
    stack: StackChoice,
) -> None:
    """List deliveries, newest first."""
    if as_json and csv is not None:
        raise UserError("Pass --json or --csv, not both.")
    if csv is not None and (not csv or csv.startswith("--")):
        raise UserError("--csv needs the name of a file, or - for standard output.")
    if not_done_by and state not in (None, State.PUBLISHED):
        raise UserError("--not-done-by lists published deliveries, so leave --state out.")
    selection = filters.selection(State.PUBLISHED if not_done_by else state)
    deployment = find(stack)
    if limit is None:
        limit = 0 if as_json or csv else o.DEFAULT_LIMIT
    page = limit and min(limit + 1, PAGE_ROWS)
    rows = select(deployment.ledger, selection, newest_first=True, page=page)
    if not_done_by:
        rows = _not_done_by(deployment, not_done_by, rows)

    wanted, endpoint = islice(rows, limit or None), deployment.manifest.endpoint
    shown = write_csv(wanted, endpoint, csv) if csv else Listing(as_json, endpoint).show_all(wanted)
    if csv and csv != "-":
        print_note(f"Wrote {count(shown, 'row')} to {csv}.")
    if not shown:
        print_note("No deliveries match.")
    elif next(rows, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


def _not_done_by(deployment: Deployment, names: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    """The rows that some consumer of these subscriptions should get, and hasn't finished."""
    rules, consumers = [subscriptions.named(deployment, it) for it in names], Consumers(deployment)
    if untracked := next((rule.name for rule in rules if not consumers.of(rule.name)), None):
        raise UserError(
            f"What {untracked} has done isn't tracked. That takes a function with receipts: use "
            "consumer_api=True in CDK, or the template subscription.json."
        )
    warned: set[str] = set()
    for batch in batches(rows, BATCH_KEYS):
        found = [it for rule in rules for it in consumers.findings(rule, batch)]
        found = [it for it in found if not it.is_settled]
        unsure = {it.function for it in found if it.is_unknown or it.outcome is Outcome.NOT_TRACKED}
        for function in unsure - warned:
            why = f"{function} has no receipts from the time of some of these"
            print_note(f"{why}, so it may have done them.", "yellow")
        warned |= unsure
        keys = {it.row.key for it in found}
        yield from (row for row in batch if row.key in keys)


class Listing:
    """Prints rows as they come. An id is never cut: on a narrow terminal the event gives way."""

    def __init__(self, as_json: bool, endpoint: str) -> None:
        self._as_json, self._endpoint = as_json, endpoint
        self._day = self._session = ""
        self._id_width = 0

    def show_all(self, rows: Iterable[Row]) -> int:
        shown = 0
        for page in batches(rows, PAGE_ROWS):
            self._id_width = max(self._id_width, *(len(row.ref) for row in page))
            for row in page:
                self.show(row)
            shown += len(page)
        return shown

    def show(self, row: Row) -> None:
        if self._as_json:
            print_row(row, self._endpoint)
            return
        self._id_width = max(self._id_width, len(row.ref))
        day, _, clock = when(row.entered_at).partition("T")
        if day != self._day:
            self._day = day
            print_result(f"{day}, UTC", "bold")
        event = text(": ".join(filter(None, [row.reason, row.event_type])))
        room = out.width - _FIXED_WIDTH - self._id_width if out.is_terminal else sys.maxsize
        width = max(_NARROWEST, min(room, _TYPE_WIDTH))
        event.truncate(width, overflow="ellipsis" if out.is_terminal else "ignore")
        event.pad_right(max(0, width - event.cell_len))
        line = text(f"{clock[:8]} ") + styled(row.state or "", 10) + event
        if room > _TYPE_WIDTH + _SESSION_WIDTH:
            line += text(f" {row.session_id or '-':<{_SESSION_WIDTH}}", "dim")
        elif row.session_id != self._session:  # there is no room beside the row, so it goes above
            print_result(f"Session {row.session_id}" if row.session_id else "No session", "dim")
        self._session = row.session_id
        print_result(line + text(f" {row.ref}"))
