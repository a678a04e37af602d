"""What the audit remembers of each consumer from one run to the next. The ledger stores it.

Each write stores a whole bookmark. If two runs overlap, one can therefore put back an older state.
That repeats some reading, but it never mixes two states, which could skip a row.
"""

import json
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import NamedTuple

from ..ledger.deliveries import Ledger
from ..ledger.rows import Row, key_of, number
from ..ledger.schema import AUDIT_PARTITION, Key
from ..ledger.table import Query, update
from .legacy import bookmark_fields

# A new or changed rule takes a moment to match, and CloudFormation adds its target some 30 s later.
SETTLE_MS = 60_000
EARLIEST = 1  # a time before every row; in a bookmark, 0 means "none"


class Span(NamedTuple):
    """A time in which a subscription's rule had one pattern."""

    since: int  # when the pattern was surely at work; in a new span, that is still to come
    until: int  # when the audit last saw it
    pattern: str  # as JSON; empty while the subscription is gone
    is_assumed: bool = False  # no audit ran then, so the pattern is the first that one saw later


class Recheck(NamedTuple):
    """The rows from the time `first` to `last` are to be judged again, at `due_at` or later."""

    first: int
    last: int
    due_at: int = 0


@dataclass
class Bookmark:
    subscription: str
    table: str
    until: int = 0  # each row up to this time has been judged at its deadline
    mark: int = 0  # the time of the oldest row that may be overdue, or 0 if none is
    marked_id: str = ""  # that row's id; empty while the audit is still searching for it
    marked_session: str = ""
    began_at: int = 0  # the subscription sent this consumer nothing before this time; 0 if unknown
    spans: list[Span] = field(default_factory=list)  # the rule's patterns, oldest first
    # From which time on the subscription has chosen which deadline, in seconds; 0 is the default.
    deadlines: list[list[int]] = field(default_factory=list)
    requests_until: int = 0  # each announcement up to this time has been made a recheck
    rechecks: list[Recheck] = field(default_factory=list)
    judged_by: str = ""  # as JSON: the handler and the settings by which the rows were judged
    look_back: int = 0  # the rows from this time on were judged by other settings; or 0
    has_receipts: bool = False  # the audit has seen one
    failed_at: int = 0  # when its audit failed, if the last one did
    renew_at: int = 0  # when the expiry of its overdue rows is next put off
    renew_from: int = 0  # the time of the row at which an unfinished renewal goes on; or 0
    dismissed_mark: int = 0  # a mark whose row was gone, and that someone has dismissed

    @property
    def ended_at(self) -> int:
        """For a subscription that is gone. Its last span is the empty one, which began then."""
        return self.spans[-1].since

    def note_pattern(self, pattern: str, now: int) -> bool:
        """Note the rule's pattern, or "" if the subscription is gone. Return whether it is new."""
        if (
            (last := self.spans and self.spans[-1])
            and last.pattern == pattern
            and not last.is_assumed
        ):
            self.spans[-1] = last._replace(until=now)
            return False
        self.spans.append(Span(now + SETTLE_MS, now, pattern))
        return True

    def note_deadline(self, seconds: int, since: int) -> None:
        if not self.deadlines or self.deadlines[-1][1] != seconds:
            self.deadlines.append([since, seconds])

    def assume(self, pattern: str) -> None:
        """Take the rule to have had this pattern, for the time before the audit first saw it."""
        first, self.began_at = self.spans[0], 0
        if not first.is_assumed:
            self.spans.insert(0, Span(0, min(first.since, first.until) - 1, pattern, True))
        elif not first.pattern:
            self.spans[0] = first._replace(pattern=pattern)

    def extend_to(self, renamed_at: int) -> None:
        """Extend the old name's last pattern to the time of the rename.

        The audit saw that pattern up to a minute earlier, and a row from that minute would
        otherwise be owed under neither name.
        """
        *earlier, gone = self.spans
        if earlier and earlier[-1].until < renamed_at <= gone.since - SETTLE_MS:
            self.spans[-2] = earlier[-1]._replace(until=renamed_at)

    def spans_at(self, at: int) -> list[Span]:
        """The span that holds this time. Between two, give both: the rule may have had either."""
        return [
            span
            for before, span, after in zip(
                [None, *self.spans], self.spans, [*self.spans[1:], None], strict=False
            )
            if not (before and at <= before.until) and not (after and at >= after.since)
        ]

    def forget(self, before: int) -> None:
        """Drop the patterns and deadlines that ended before a time, and before the mark."""
        while len(self.spans) > 1 and self.spans[1].since < min(before, self.mark or before):
            del self.spans[0]
        while len(self.deadlines) > 1 and self.deadlines[1][0] < min(before, self.mark or before):
            del self.deadlines[0]

    def was_in_use(self, at: int) -> bool:
        return at >= self.spans[0].since and any(span.pattern for span in self.spans_at(at))

    def has_cleared(self, row: Row, asked_at: int) -> bool:
        """Whether the audit has judged the row since it was asked for, and found it not overdue."""
        at = row.entered_at
        is_judged = at <= self.until and (asked_at == at or asked_at <= self.requests_until)
        is_open = 0 < self.mark <= at or any(it.first <= at <= it.last for it in self.rechecks)
        return is_judged and not is_open

    def has_lost_its_row(self, ledger: Ledger) -> bool:
        """Whether the marked row is gone, as when the sweeper was off for too long to renew it."""
        is_marked = self.marked_id and self.mark != self.dismissed_mark
        return bool(is_marked and not ledger.get(self.marked_id))

    def move_mark(self, at: int, row: Row | None = None) -> None:
        self.mark = at
        self.marked_id, self.marked_session = (row.delivery_id, row.session_id) if row else ("", "")


def read_bookmarks(ledger: Ledger, now: int) -> list[Bookmark]:
    found, known = [], {it.name for it in fields(Bookmark)}
    pages = ledger.table.pages(Query(None, "#pk = :pk", {"pk": AUDIT_PARTITION}))
    for item in chain.from_iterable(pages):
        stored = {name: it for name, it in bookmark_fields(item, now).items() if name in known}
        stored["subscription"], _, stored["table"] = key_of(item).sk.partition("/")
        stored["spans"] = [Span(*span) for span in stored["spans"]]
        stored["rechecks"] = [Recheck(*recheck) for recheck in stored.get("rechecks", ())]
        stored["dismissed_mark"] = number(item, "dismissed_mark")
        found.append(Bookmark(**stored))
    return found


def save_bookmark(ledger: Ledger, bookmark: Bookmark, now: float) -> None:
    change, state = "SET #state = :state, #expires_at = :expiry", json.dumps(vars(bookmark))
    ledger.table.update(update(_key(bookmark), change, state=state, expiry=ledger.expiry(now)))


def dismiss_mark(ledger: Ledger, bookmark: Bookmark) -> None:
    """This has an attribute of its own, since the audit overwrites the rest every minute."""
    ledger.table.update(update(_key(bookmark), "SET #dismissed_mark = :mark", mark=bookmark.mark))


def _key(bookmark: Bookmark) -> Key:
    return Key(AUDIT_PARTITION, f"{bookmark.subscription}/{bookmark.table}")
