"""Finds rows in the ledger, always through a key or an index."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

from votinova_cli.errors import UserError
from votinova_cli.inputs import parse_time, warn_if_unknown

from ..protocol import event_types
from .deliveries import PAGE_ROWS, Ledger
from .rows import LAST_DATE, SHARDS, Row, delivery_key, queue_name
from .table import expressions


@dataclass(frozen=True)
class Selection:
    since: int = 0
    until: int = LAST_DATE
    events: tuple[str, ...] = ()
    state: str | None = None
    session_id: str | None = None
    secret_version: str | None = None

    @classmethod
    def parse(
        cls,
        since: str | None,
        until: str | None,
        events: list[str] | None,
        state: str | None,
        session_id: str | None,
        secret_version: str | None,
    ) -> Self:
        # An unset shell variable must not widen a selection to everything.
        if "" in (session_id, secret_version, *(events or ())):
            raise UserError("--event, --session and --secret-version can't be empty.")
        start = 0 if since is None else parse_time("--since", since)
        end = LAST_DATE if until is None else parse_time("--until", until)
        if start > end:
            raise UserError("--since is later than --until, so nothing can match.")
        for event in events or ():
            warn_if_unknown(event, event_types.SELECTORS)
        return cls(start, end, tuple(events or ()), state, session_id, secret_version)

    def matches(self, row: Row) -> bool:
        return (
            self.state in (None, row.state)
            and self.secret_version in (None, row.secret_version)
            and (not self.events or event_types.selects(self.events, row.event_type))
        )


def select(
    ledger: Ledger, selection: Selection, *, newest_first: bool = False, limit: int = 0
) -> Iterator[Row]:
    """Stream the matches in time order. `limit` is how many the caller means to take."""
    if selection.since > selection.until:
        return iter(())
    if selection.session_id:
        index, partitions = "by_session", [selection.session_id]
    elif selection.state in ("pending", "held"):
        index, partitions = "open", [queue_name(selection.state, n) for n in range(SHARDS)]
    else:
        index, partitions = "by_time", [str(shard) for shard in range(SHARDS)]
    sifted = selection.events or selection.state or selection.secret_version
    rows = ledger.merged(
        index,
        partitions,
        within="#entered_at BETWEEN :since AND :until",
        since=selection.since,
        until=selection.until,
        newest_first=newest_first,
        page=limit if 0 < limit < PAGE_ROWS and not sifted else PAGE_ROWS,
    )
    return filter(selection.matches, rows)


def newest(ledger: Ledger) -> Row | None:
    return next(select(ledger, Selection(), newest_first=True, limit=1), None)


def under_id(ledger: Ledger, delivery_id: str) -> list[Row]:
    """The delivery with this id, if there is one, and then the rows that were held under it."""
    query = expressions(match="#pk = :pk", pk=delivery_key(delivery_id).pk)
    pages = ledger.table.pages(query | {"ConsistentRead": True})
    return [Row.decode(item) for item in chain.from_iterable(pages)]


def named(ledger: Ledger, name: str) -> list[Row]:
    """The rows that an operator means by a delivery id, or by a held row's `ref`."""
    rows = under_id(ledger, name)
    if "~" in name:
        rows += [row for row in under_id(ledger, name.rpartition("~")[0]) if row.ref == name]
    return rows
