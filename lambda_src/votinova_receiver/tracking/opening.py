"""Reads the ledger's new rows, and opens a task for each that a consumer hasn't finished."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from ..bus.rules import batches_by_time
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row
from ..ledger.search import Selection, select
from .checking import ConsumerAudit
from .checkpoints import Window

# Leave rows younger than this to the next run. Most deliveries are finished by then, so they never
# need a task, which saves a write.
HEAD_START_MS = 30_000
# The ledger's index lags behind its table, usually by under a second. To catch rows that were
# missing from the index, each period is read a second time after this delay.
INDEX_LAG_MS = 300_000


def open_tasks(ledger: Ledger, audits: Sequence[ConsumerAudit], now: int) -> Iterator[None]:
    """Open tasks for each consumer's new, unfinished deliveries. Yield after each batch.

    Consumers that need the same rows share one query of the ledger.
    """
    by_position = defaultdict[int, list[ConsumerAudit]](list)
    for audit in audits:
        by_position[audit.watch.read_until].append(audit)
    # Start with the most up-to-date consumers, so that they don't wait for one that is far behind.
    for read_until, group in sorted(by_position.items(), reverse=True):
        for window, rows in _windows(ledger, read_until + 1, now - HEAD_START_MS):
            for audit in group:
                audit.open_tasks(rows, window, read_again=window.last + INDEX_LAG_MS > now)
                yield
        for audit in group:
            audit.has_read_new_rows = True
    yield from _read_again(ledger, audits, now)


def _windows(ledger: Ledger, first: int, last: int) -> Iterator[tuple[Window, list[Row]]]:
    """Yield the rows between two times in batches, each with the time window that it covers.

    The windows leave no gaps, so together they cover the whole period.
    """
    if first > last:
        return
    batches = batches_by_time(select(ledger, Selection(first, last)))
    batch = next(batches, [])
    for following in batches:
        yield Window(first, batch[-1].entered_at, len(batch)), batch
        first = batch[-1].entered_at + 1
        batch = following
    yield Window(first, last, len(batch)), batch


def _read_again(ledger: Ledger, audits: Sequence[ConsumerAudit], now: int) -> Iterator[None]:
    """Read recent time windows again, to catch rows that reached the ledger's index late.

    A window's rows are checked again only if the window has gained rows.
    """

    @cache
    def rows_between(first: int, last: int) -> list[Row]:
        return list(select(ledger, Selection(first, last)))

    for audit in audits:
        windows = {
            window for checkpoint in audit.watch.checkpoints for window in checkpoint.to_read_again
        }
        due = sorted(window for window in windows if window.last + INDEX_LAG_MS <= now)
        if not due:
            continue
        all_rows = rows_between(due[0].first, max(window.last for window in due))
        for window in due:
            rows = [row for row in all_rows if window.first <= row.entered_at <= window.last]
            audit.open_tasks_again(rows if len(rows) > window.rows else [], window)
            yield
