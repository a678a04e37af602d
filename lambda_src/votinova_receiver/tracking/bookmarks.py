"""What the ledger holds for the audit: a bookmark for each consumer, and the batches of requests.

Each write stores a whole bookmark. One from an overlapping sweep can therefore put back an older
state, which repeats some reading, but never a mixture of two, which could skip a row.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, groupby
from typing import NamedTuple, Self

from ..ledger.deliveries import Ledger
from ..ledger.rows import Item, Row, key_of, number, text, texts
from ..ledger.schema import AUDIT_PARTITION, REQUESTS_PARTITION, Key
from ..ledger.table import Query, update
from ..times import from_iso, iso

# A new or changed rule takes a moment to match, and CloudFormation adds its target some 30 s later.
SETTLE_MS = 60_000
REQUEST_MS = 60_000  # how long after its item a batch's requests may still be noted and sent
EARLIEST = 1  # before every row; in a bookmark, 0 means "none"
_HOUR_MS = 3_600_000


class Span(NamedTuple):
    """A time in which a subscription's rule had one pattern."""

    since: int
    until: int  # when the audit last saw it
    pattern: str  # as JSON; empty while the consumer is gone
    is_assumed: bool = False  # it is from before an upgrade, when no audit kept the patterns


class Recheck(NamedTuple):
    """Rows to look at once more, from a time on."""

    first: int
    last: int
    due_at: int = 0


@dataclass
class Bookmark:
    """All that the audit remembers of one consumer. The times are those of rows' `entered_at`."""

    until: int = 0  # the first pass has got to here
    mark: int = 0  # no row before this is overdue. It is 0 if none at all is.
    marked_id: str = ""  # the overdue delivery at the mark, unless the mark is on the move
    marked_session: str = ""
    spans: list[Span] = field(default_factory=list)
    requests_until: int = 0  # the batches of requests up to this time have become rechecks
    rechecks: list[Recheck] = field(default_factory=list)
    handler: str = ""  # what the rows were judged by
    look_back: int = 0  # the rows from here on were last judged by another handler or release
    has_receipts: bool = False  # the audit has seen one
    failed_at: int = 0  # when its audit failed, if the last one did

    @classmethod
    def decode(cls, item: Item) -> Self:
        if "state" not in item:  # 0.4.0 kept only its place, and forgot what it had found overdue
            return cls(until=number(item, "until"), look_back=EARLIEST)
        state = json.loads(text(item, "state"))
        bookmark = cls(**{it.name: state[it.name] for it in fields(cls) if it.name in state})
        bookmark.spans = [Span(*span) for span in bookmark.spans]
        bookmark.rechecks = [Recheck(*recheck) for recheck in bookmark.rechecks]
        return bookmark

    def see(self, pattern: str, now: int) -> bool:
        """Note the rule's pattern, or "" if the consumer is gone. Return whether that is new."""
        if self.spans and self.spans[-1].pattern == pattern:
            self.spans[-1] = self.spans[-1]._replace(until=now)
            return False
        self.spans.append(Span(now + SETTLE_MS, now, pattern))
        return True

    def assume(self, pattern: str, since: int = 0) -> None:
        """Take the rule to have had this pattern before the first that the audit saw."""
        first = self.spans[0]
        if not first.is_assumed:
            self.spans.insert(0, Span(since, min(first.since, first.until) - 1, pattern, True))

    def last_until(self, renamed_at: int) -> None:
        """If a new name came while the old one went unseen, the old rule lasted until then."""
        *earlier, gone = self.spans
        if earlier and earlier[-1].until < renamed_at <= gone.since - SETTLE_MS:
            self.spans[-2] = earlier[-1]._replace(until=renamed_at)

    def spans_at(self, at: int) -> list[Span]:
        """Those that may have been in force. Between two, it is unknown when the change came."""
        return [
            span
            for before, span, after in zip(
                [None, *self.spans], self.spans, [*self.spans[1:], None], strict=False
            )
            if not (before and at <= before.until) and not (after and at >= after.since)
        ]

    def forget_spans(self, before: int) -> None:
        """A row can outlast the retention, so this keeps the spans from the mark on."""
        while len(self.spans) > 1 and self.spans[1].since < min(before, self.mark or before):
            del self.spans[0]

    def move_mark(self, at: int, row: Row | None = None) -> None:
        self.mark = at
        self.marked_id, self.marked_session = (row.delivery_id, row.session_id) if row else ("", "")


def read_bookmarks(ledger: Ledger) -> dict[tuple[str, str], Bookmark]:
    """By subscription and table."""
    pages = ledger.table.pages(Query(None, "#pk = :pk", {"pk": AUDIT_PARTITION}))
    found = {}
    for item in chain.from_iterable(pages):
        subscription, _, table = key_of(item).sk.partition("/")
        found[subscription, table] = Bookmark.decode(item)
    return found


def save_bookmark(
    ledger: Ledger, subscription: str, table: str, bookmark: Bookmark, now: float
) -> None:
    key, state = Key(AUDIT_PARTITION, f"{subscription}/{table}"), json.dumps(vars(bookmark))
    change = "SET #state = :state, #expires_at = :expiry"
    ledger.table.update(update(key, change, state=state, expiry=ledger.expiry(now)))


class Batch(NamedTuple):
    """Rows are indexed by their own time, so only this tells where recent requests are."""

    at: int
    first: int
    last: int
    tables: tuple[str, ...]  # of the consumers that were asked; 0.4.0 noted none


def announce(ledger: Ledger, rows: Sequence[Row], tables: tuple[str, ...], at: int) -> None:
    """The audit reads all that lies between a batch's ends, so a batch spans an hour at most."""
    for _, hour in groupby(sorted(row.entered_at for row in rows), lambda it: it // _HOUR_MS):
        times = list(hour)
        key = Key(REQUESTS_PARTITION, f"{iso(at)} {times[0]} {times[-1]} {tables[0]}")
        change = (
            "SET #oldest = :oldest, #newest = :newest, #tables = :tables, #expires_at = :expiry"
        )
        ends = {"oldest": times[0], "newest": times[-1]}
        expiry = ledger.expiry(at / 1000)
        ledger.table.update(update(key, change, condition="", tables=tables, expiry=expiry, **ends))


def read_batches(ledger: Ledger, after: int) -> list[Batch]:
    values = {"pk": REQUESTS_PARTITION, "sk": iso(max(after + 1, 0))}
    found = []
    for page in ledger.table.pages(Query(None, "#pk = :pk AND #sk >= :sk", values)):
        for item in page:
            at = from_iso(key_of(item).sk.split()[0])
            last = number(item, "newest") or at
            found.append(Batch(at, number(item, "oldest"), last, texts(item, "tables")))
    return found
