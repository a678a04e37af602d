"""Puts off the expiry of rows whose work may be undone, so that they can still be replayed.

Nothing has to be undone afterwards: a row that is no longer chosen just expires a few days later.
"""

from collections.abc import Callable, Iterator

from ..ledger.deliveries import Ledger
from ..ledger.rows import Row
from ..ledger.search import Selection, select
from ..settings import DAY
from ..times import LAST_DATE, millis
from .bookmarks import Bookmark
from .outcomes import Outcome
from .rules import Origin, batches_by_time, would_take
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
    """For a consumer that was removed while it had a mark.

    Its receipts can no longer be read. So any row that it took from its mark on may be undone.
    """

    def taken(rows: list[Row]) -> list[Row]:
        patterns = {span.pattern for span in gone.spans}
        return [row for row in rows if any(would_take(it, row, origin) for it in patterns)]

    removed_at = gone.spans[-1].since
    return renew(ledger, gone, now, taken, gone.mark, removed_at)


def renew_dismissals(ledger: Ledger, found: list[Verdict]) -> None:
    """A row that waits for a dismissed one counts as dismissed too, so that one must outlast it."""
    dismissed = [verdict for verdict in found if verdict.outcome is Outcome.DISMISSED]
    for waiting in (it.row for it in dismissed if not it.request.is_dismissal):
        for it in dismissed:
            if it.request.is_dismissal and it.row.session_id == waiting.session_id:
                ledger.renew(it.row, waiting.expires_at)
