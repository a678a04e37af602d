"""`deliveries list`, and the line that each row gets."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.ledger.table import PAGE_ROWS
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_receiver.tracking.outcomes import Outcome

from ..choices import StackChoice
from ..deployed import subscriptions
from ..deployed.deployment import Deployment, find
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError
from ..terminal import STYLES, count, out, print_note, print_result, text
from .export import print_row, when, write_csv

DEFAULT_LIMIT = 50
_TYPE_WIDTH = max(map(len, CATALOGUE))
_NARROWEST, _SESSION_WIDTH = 15, 24
_FIXED_WIDTH = len("10:40:00 published  ")


def run(
    stack: StackChoice,
    selection: Selection,
    not_done_by: list[str],
    limit: int | None,
    as_json: bool,
    csv_path: str | None,
) -> None:
    if as_json and csv_path is not None:
        raise UserError("Pass --json or --csv, not both.")
    if csv_path is not None and (not csv_path or csv_path.startswith("--")):
        raise UserError("--csv needs the name of a file, or - for standard output.")
    if not_done_by and selection.state not in (None, State.PUBLISHED):
        raise UserError("--not-done-by lists published deliveries, so leave --state out.")
    deployment = find(stack)
    if limit is None:
        limit = 0 if as_json or csv_path else DEFAULT_LIMIT
    if not not_done_by:
        rows = select(
            deployment.ledger,
            selection,
            newest_first=True,
            page=limit and min(limit + 1, PAGE_ROWS),
        )
    else:
        published = select(
            deployment.ledger, replace(selection, state=State.PUBLISHED), newest_first=True
        )
        rows = _not_done_by(deployment, not_done_by, published)

    wanted = islice(rows, limit or None)
    listing = Listing(as_json, endpoint := deployment.manifest.endpoint)
    shown = write_csv(wanted, endpoint, csv_path) if csv_path else listing.show_all(wanted)
    if csv_path and csv_path != "-":
        print_note(f"Wrote {count(shown, 'row')} to {csv_path}.")
    if not shown:
        print_note("No deliveries match.")
    elif next(rows, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


def _not_done_by(deployment: Deployment, names: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    """The rows that some consumer of these subscriptions should get, and hasn't finished."""
    rules, consumers = [subscriptions.named(deployment, it) for it in names], Consumers(deployment)
    for rule in rules:
        if not consumers.of(rule):
            raise UserError(
                f"What {rule.name} has done isn't tracked. That takes a function with "
                "receipts: use consumer_api=True in CDK, or the template subscription.json."
            )
    said = set()
    for batch in batches(rows, BATCH_KEYS):
        found = [
            it for rule in rules for it in consumers.findings(rule, batch) if not it.is_settled
        ]
        for it in found:
            if (it.is_unknown or it.outcome is Outcome.NOT_TRACKED) and it.function not in said:
                said.add(it.function)
                print_note(
                    f"{it.function} has no receipts from the time of some of these, so it may have "
                    "done them. `deliveries show` says which.",
                    "yellow",
                )
        keys = {it.row.key for it in found}
        yield from (row for row in batch if row.key in keys)


class Listing:
    """Prints rows as they come. An id is never cut: on a narrow terminal the event gives way."""

    def __init__(self, as_json: bool, endpoint: str) -> None:
        self._as_json, self._endpoint = as_json, endpoint
        self._day = self._session = ""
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
        line = (
            text(f"{clock[:8]} ")
            + text(f"{row.state or '':<9} ", STYLES.get(str(row.state), "dim"))
            + event
        )
        if room > _TYPE_WIDTH + _SESSION_WIDTH:
            line += text(f" {row.session_id or '-':<{_SESSION_WIDTH}}", "dim")
        elif row.session_id != self._session:  # there is no room beside the row, so it goes above
            print_result(f"Session {row.session_id}" if row.session_id else "No session", "dim")
        self._session = row.session_id
        print_result(line + text(f" {row.ref}"))
