"""Puts off the expiry of rows whose work may be undone, so that they can still be replayed.

Nothing has to be undone afterwards: a row that is no longer chosen just expires a few days later.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ..bus.rules import Origin, batches_by_time, would_take
from ..ledger.deliveries import Ledger
from ..ledger.rows import Row
from ..ledger.schema import Key
from ..ledger.search import Selection, select
from ..settings import DAY
from ..times import LAST_DATE, millis
from .bookmarks import Bookmark
from .outcomes import Outcome
from .verdicts import Verdict

Choose = Callable[[list[Row]], list[Row]]


def renew(
    ledger: Ledger, bookmark: Bookmark, now: int, choose: Choose, first: int, last: int = LAST_DATE
) -> Iterator[bool]:
    """Once a day, renew the chosen rows from the time `first` on, unless that is 0.

    It yields after each batch. The bookmark then says where a later run is to go on.
    """
    if first and now >= bookmark.renew_at:
        bookmark.renew_at, bookmark.renew_from = now + millis(DAY), first
    if bookmark.renew_from:
        for batch in batches_by_time(select(ledger, Selection(bookmark.renew_from, last))):
            for row in choose(batch):
                ledger.renew(row, now / 1000)
            bookmark.renew_from = batch[-1].entered_at + 1
            yield True
        bookmark.renew_from = 0


def renew_what_was_left(ledger: Ledger, gone: Bookmark, now: int, origin: Origin) -> Iterator[bool]:
    """For a consumer that was removed while it had a mark."""
    choose = partial(left_by, ledger, gone, origin)
    return renew(ledger, gone, now, choose, gone.mark, gone.ended_at)


def left_by(ledger: Ledger, gone: Bookmark, origin: Origin, rows: list[Row]) -> list[Row]:
    """Of the rows from a removed consumer's mark on, those that it may have left undone.

    No one can read its receipts, so these are all that it took, with the rest of their sessions.
    """
    patterns = {span.pattern for span in gone.spans}

    def taken(rows: Iterable[Row]) -> dict[Key, Row]:
        return {it.key: it for it in rows if any(would_take(each, it, origin) for each in patterns)}

    found = taken(rows)
    for id in {row.session_id for row in found.values()} - {""}:
        found |= taken(select(ledger, Selection(until=gone.mark - 1, session_id=id)))
    return list(found.values())


def renew_dismissals(ledger: Ledger, found: list[Verdict]) -> None:
    """A row that waits for a dismissed one counts as dismissed too, so that one must outlast it."""
    dismissed = [verdict for verdict in found if verdict.outcome is Outcome.DISMISSED]
    for waiting in (it.row for it in dismissed if not it.request.is_dismissal):
        for it in dismissed:
            if it.request.is_dismissal and it.row.session_id == waiting.session_id:
                ledger.renew(it.row, waiting.expires_at)
