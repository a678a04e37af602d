"""Puts each consumer together with its rule and its bookmarks, as they stand after the last deploy.

The audit stores the bookmarks afterwards. A command only changes its own copies, and so reaches the
same verdicts without waiting for the audit's next run.

When a subscription is renamed, or its function gets a new table, the consumer gets a new bookmark.
The old one stays in the ledger with its mark, and the newest consumer that has either its name or
its table *inherits* it. The mark then keeps that consumer's alarm on, until the rows behind it are
settled.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise

from ..bus.rules import Origin, Rule, would_take
from ..ledger.rows import Row, State
from ..times import millis
from .bookmarks import EARLIEST, SETTLE_MS, Bookmark, Span
from .consumers import Consumer, Declared
from .requests import ANNOUNCE_MS, Announcement, Request, requests_on


class Took(IntEnum):
    """Whether a rule took a row when it came."""

    NO = 0
    MAYBE = 1  # the rule was changing, and only one of its two patterns takes the row
    ASSUMED = 2  # no audit noted its patterns then, but the first one that was noted takes the row
    YES = 3


@dataclass
class Watch:
    consumer: Consumer
    origin: Origin
    rules: list[Rule]  # all that feed the consumer's table today, with its own first
    bookmark: Bookmark
    is_new: bool  # the audit has never stored a bookmark for the consumer's table
    inherited: list[Bookmark] = field(default_factory=list)  # of its former names and tables
    # When its rule was made, at the earliest; 0 if unknown. Only `not sent` depends on it.
    rule_made_at: Callable[[], int] = lambda: 0

    @property
    def name(self) -> str:
        return self.consumer.subscription

    @property
    def rule(self) -> Rule | None:
        """None if someone has deleted it by hand."""
        return self.rules[0] if self.rules and self.rules[0].name == self.name else None

    @property
    def lineage(self) -> list[Bookmark]:
        return [self.bookmark, *self.inherited]

    @property
    def bookmarks(self) -> list[Bookmark]:
        """The bookmarks that the audit still has work to do on."""
        return [self.bookmark, *filter(_has_work_left, self.inherited)]

    @property
    def links(self) -> list[Bookmark]:
        """Those that have no work left, but are still needed to judge the rows that are overdue."""
        finished = [bookmark for bookmark in self.inherited if not _has_work_left(bookmark)]
        return finished if self.bookmark.mark or finished != self.inherited else []

    def takes_today(self, row: Row) -> bool:
        return bool((rule := self.rule) and rule.matches(row))

    def rule_for(self, row: Row) -> Rule | None:
        """A rule through which a copy of the row would reach the consumer."""
        return next((rule for rule in self.rules if rule.matches(row)), None)

    def took(self, row: Row, now: float) -> Took:
        """Whether the rule took the row, under any name that the subscription has had."""
        times = [row.entered_at]
        if row.state is State.PENDING or row.attempts:  # it reaches the bus later than the ledger
            times.append(row.published_at or millis(now))
        return max(self._took(bookmark, row, at) for bookmark in self.lineage for at in times)

    def _took(self, bookmark: Bookmark, row: Row, at: int) -> Took:
        spans = bookmark.spans_at(at)
        answers = [would_take(span.pattern, row, self.origin) for span in spans]
        if at < bookmark.began_at or not any(answers):
            return Took.NO
        if not all(answers) or at < bookmark.spans[0].since:
            return Took.MAYBE
        return Took.ASSUMED if any(span.is_assumed for span in spans) else Took.YES

    def knows_its_rule_at(self, at: int) -> bool:
        """False if the consumer may then have had a pattern that none of its bookmarks shows."""
        for it in self.lineage:
            if it.began_at <= at < it.spans[0].since or len(it.spans_at(at)) > 1:
                return False
        # Until it had a table, the function may have been subscribed without being tracked.
        return at >= self.consumer.table_made_at or at < self.rule_made_at()

    def changes_of_pattern(self) -> list[tuple[int, int]]:
        """The first and last time of each period between two patterns that the audit saw."""
        pairs = (pair for bookmark in self.lineage for pair in pairwise(bookmark.spans))
        return [(old.until + 1, new.since - 1) for old, new in pairs]

    def came_during_a_change(self, row: Row, now: float) -> bool:
        """Whether only one of the two patterns takes it, and no one has asked for it since."""
        at = row.entered_at
        changing = (bookmark for bookmark in self.lineage if len(bookmark.spans_at(at)) > 1)
        is_unsure = any(self._took(bookmark, row, at) is Took.MAYBE for bookmark in changing)
        return is_unsure and self.took(row, now) is Took.MAYBE and len(self.requests(row)) == 1

    def deadline_at(self, at: int) -> int:
        """The deadline that was chosen at that time, in seconds, or 0 if none was."""
        noted = sorted(pair for bookmark in self.lineage for pair in bookmark.deadlines)
        return next((seconds for since, seconds in reversed(noted) if since <= at), noted[0][1])

    def was_subscribed(self, row: Row, now: float) -> bool:
        """Whether the consumer was there, and wrote receipts, by the time that a row came."""
        began_at = min(bookmark.began_at for bookmark in self.lineage)
        at = row.entered_at
        return at >= began_at and self.consumer.would_have_a_receipt(row, at, now)

    def requests(self, row: Row) -> list[Request]:
        """The row's requests to this consumer, under any name or table that it has had."""
        return requests_on(row, self._names, [bookmark.table for bookmark in self.lineage])

    def is_asked(self, request: Request, row: Row) -> bool:
        """Whether one of `requests` puts the row on this consumer.

        It doesn't if it was only for another consumer's table. Nor does it if it went through
        another subscription of the same function, unless this one takes the row too.
        """
        if not request.tables:
            return request.at >= self.consumer.table_made_at
        is_ours = request.to in self._names or self.takes_today(row)
        return is_ours and any(bookmark.table in request.tables for bookmark in self.lineage)

    def bookmarks_of(self, request: Request, row: Row) -> list[Bookmark]:
        """Those under which the row came, or under which it was asked for. The surest is first."""
        if request.tables:
            return [it for it in self.lineage if it.table in request.tables]
        took = [(self._took(it, row, request.at), it) for it in self.lineage]
        took.sort(key=lambda pair: (-pair[0], not pair[1].was_in_use(request.at)))
        return [bookmark for answer, bookmark in took if answer]

    def was_cleared_before_its_table(self, request: Request, row: Row) -> bool:
        """Today's table has no receipt for such work, but the audit once saw that none is owed.

        That goes too for a table that has been deleted since, and made again under its name.
        """
        bookmarks = self.bookmarks_of(request, row)
        found = [it for it in bookmarks if it.was_in_use(request.at)]
        if request.tables and not found:  # so long ago that the spans of that time are forgotten
            found = bookmarks
        if not (found and all(bookmark.has_cleared(row, request.at) for bookmark in found)):
            return False
        return found[0].table != self.bookmark.table or request.at < self.consumer.table_made_at

    @property
    def _names(self) -> list[str]:
        return [bookmark.subscription for bookmark in self.lineage]

    def refresh(self, now: int) -> None:
        """Rewind the audit if the deadline, the handler or the pattern has changed.

        Each of those can change the verdict on a row that the audit has passed. This reads the
        consumer's table, so it is apart from `open_watches`.
        """
        consumer, own, declared = self.consumer, self.consumer.own, self.consumer.declared
        if self.is_new:  # the table may have had another subscription, which no audit saw
            self.bookmark.began_at = min(self.bookmark.began_at, consumer.table_made_at)
        if self.is_new and self.rule and consumer.had_records_at_first:
            self.bookmark.assume(self.rule.pattern_text)  # it was at work before any audit
        settings = [own.name, own.after, declared.written_by, bool(declared.deadline)]
        judged_by = json.dumps([*settings, self.rule and self.rule.pattern_text])
        for bookmark in self.bookmarks:
            consumer.has_shown_a_receipt |= bookmark.has_receipts
            bookmark.until = min(bookmark.until, now - consumer.deadline_ms)
            bookmark.requests_until = min(bookmark.requests_until, self.requests_due(now))
        bookmark = self.bookmark
        if consumer.is_handler_known and judged_by != bookmark.judged_by:
            is_new_table = not bookmark.judged_by and not consumer.had_records_at_first
            start = consumer.table_made_at if is_new_table else EARLIEST
            bookmark.judged_by = judged_by
            bookmark.look_back = min(start, bookmark.look_back or start)

    def requests_due(self, now: int) -> int:
        """The time of the latest announcement whose requests would all be due by now."""
        return now - self.consumer.deadline_ms - ANNOUNCE_MS


def new_announcements(bookmark: Bookmark, announced: Iterable[Announcement]) -> list[Announcement]:
    """The announcements for the bookmark's table that the audit hasn't got to."""
    later = (it for it in announced if it.at > bookmark.requests_until)
    return [it for it in later if bookmark.table in it.tables or not it.tables]


def open_watches(
    declared: Declared, rules: Sequence[Rule], stored: Sequence[Bookmark], origin: Origin, now: int
) -> list[Watch]:
    """Make a watch for each consumer. This calls no service, so no broken table can stop it."""
    watches, by_key = [], {(it.subscription, it.table): it for it in stored}
    for consumer in declared.consumers:
        name, table = consumer.subscription, consumer.table.name
        feeding = [rule for rule in rules if rule.name in consumer.subscriptions]
        feeding.sort(key=lambda rule: rule.name != name)
        bookmark = by_key.get((name, table)) or _new_bookmark(consumer)
        is_new = all(it.table != table for it in stored)
        watches.append(watch := Watch(consumer, origin, feeding, bookmark, is_new))
        _note_pattern(watch, now)
        bookmark.note_deadline(consumer.declared.deadline, consumer.deployed_at)

    for bookmark in (gone := unsubscribed(declared, stored)):
        bookmark.note_pattern("", now)
    # The latest first, so that a consumer that has changed twice inherits from both changes.
    for bookmark in sorted(gone, key=lambda it: -it.ended_at):
        if heir := _heir(bookmark, watches):
            if heir.rule and bookmark.spans[0].is_assumed:
                bookmark.assume(heir.rule.pattern_text)
            bookmark.extend_to(heir.consumer.deployed_at)
            heir.inherited.append(bookmark)
    return watches


def _heir(gone: Bookmark, watches: list[Watch]) -> Watch | None:
    related = (
        watch
        for watch in watches
        if any(
            gone.table == it.table or gone.subscription == it.subscription for it in watch.lineage
        )
    )
    return max(related, key=lambda watch: watch.bookmark.spans[0].since, default=None)


def left_undone(
    declared: Declared, stored: Iterable[Bookmark], watches: list[Watch]
) -> list[Bookmark]:
    """The bookmarks with a mark that no consumer inherits, and that no one has dismissed."""
    gone = not_inherited(declared, stored, watches)
    return [it for it in gone if it.marked_id and it.mark != it.dismissed_mark]


def not_inherited(
    declared: Declared, stored: Iterable[Bookmark], watches: list[Watch]
) -> list[Bookmark]:
    inherited = [bookmark for watch in watches for bookmark in watch.inherited]
    return [bookmark for bookmark in unsubscribed(declared, stored) if bookmark not in inherited]


def unsubscribed(declared: Declared, stored: Iterable[Bookmark]) -> list[Bookmark]:
    """The bookmarks of consumers that no stack declares any longer."""
    live = {(consumer.subscription, consumer.table.name) for consumer in declared.consumers}
    gone = (it for it in stored if (it.subscription, it.table) not in live)
    return [bookmark for bookmark in gone if bookmark.subscription not in declared.malformed]


def _has_work_left(bookmark: Bookmark) -> bool:
    """Whether the audit must still go over an inherited bookmark."""
    has_passed_the_end = bookmark.requests_until > bookmark.ended_at
    return bool(bookmark.mark or bookmark.rechecks or bookmark.look_back or not has_passed_the_end)


def _new_bookmark(consumer: Consumer) -> Bookmark:
    since = consumer.deployed_at
    return Bookmark(
        consumer.subscription,
        consumer.table.name,
        until=since - 1,
        requests_until=since - ANNOUNCE_MS,
        began_at=since - SETTLE_MS if consumer.is_unchanged else 0,
    )


def _note_pattern(watch: Watch, now: int) -> None:
    bookmark, pattern = watch.bookmark, watch.rule.pattern_text if watch.rule else ""
    if not bookmark.spans:
        # A stack declares a consumer only once its rule delivers, so the pattern holds from then.
        bookmark.spans.append(Span(watch.consumer.deployed_at, now, pattern))
    if pattern and not (last := bookmark.spans[-1]).pattern:  # it is back after a removal
        bookmark.look_back = EARLIEST  # the announcements that it hadn't got to may have expired
        if watch.consumer.is_unchanged:  # no audit notes that it stays away, but this shows it
            absent_until = max(last.until, watch.consumer.deployed_at - SETTLE_MS)
            bookmark.spans[-1] = last._replace(until=absent_until)
    if pattern and bookmark.spans[0].is_assumed:
        bookmark.assume(pattern)
    # If someone has deleted the rule by hand, the consumer goes on owing what that rule took.
    bookmark.note_pattern(pattern or bookmark.spans[-1].pattern, now)
