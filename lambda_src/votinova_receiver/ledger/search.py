"""Finds ledger rows through a key or an index, never with a scan."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..protocol.contract import selects
from ..times import LAST_DATE
from .deliveries import Ledger
from .rows import Row, State
from .schema import SHARDS, Index, queue_names
from .table import PAGE_ROWS


@dataclass(frozen=True)
class Selection:
    since: int = 0
    until: int = LAST_DATE
    events: tuple[str, ...] = ()
    state: State | None = None
    session_id: str | None = None
    secret_version: str | None = None

    def includes(self, row: Row) -> bool:
        """Return whether a row meets every condition of this selection."""
        is_in_period = self.since <= row.entered_at <= self.until
        return is_in_period and self.session_id in (None, row.session_id) and self.matches(row)

    def matches(self, row: Row) -> bool:
        """Return whether a row has the selected state, secret version and event type."""
        return (
            self.state in (None, row.state)
            and self.secret_version in (None, row.secret_version)
            and (not self.events or selects(self.events, row.event_type))
        )


def select(
    ledger: Ledger, selection: Selection, *, newest_first: bool = False, page: int = 0
) -> Iterator[Row]:
    """Yield the selected rows in time order. `page` is how many rows to read at a time."""
    if selection.since > selection.until:
        return iter(())
    if selection.session_id:
        index = Index.BY_SESSION
        partitions = [selection.session_id]
    elif selection.state in (State.PENDING, State.HELD):
        index = Index.OPEN
        partitions = queue_names(str(selection.state))
    else:
        index = Index.BY_TIME
        partitions = [str(shard) for shard in range(SHARDS)]
    is_filtered = selection.events or selection.state or selection.secret_version
    if is_filtered or not page:
        page = max(page, PAGE_ROWS)
    items = ledger.table.in_time_order(
        index, partitions, selection.since, selection.until, newest_first=newest_first, page=page
    )
    return filter(selection.matches, map(Row.decode, items))
