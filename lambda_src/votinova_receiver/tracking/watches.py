"""Pairs each consumer with its bookmark, and brings that up to date with what was deployed since.

The audit then stores the bookmark. `status` does the same in memory, so it needn't wait for that.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ..ledger.rows import Row
from .bookmarks import EARLIEST, REQUEST_MS, Batch, Bookmark, Span
from .subscriptions import Consumer, Declared, Origin, Rule, would_take


@dataclass
class Watch:
    """One consumer under audit.

    Undone work belongs to the table. If a subscription goes and its table stays in use, as after a
    rename, its bookmark is worked off under the name of the table's newest subscription.
    """

    consumer: Consumer
    bookmark: Bookmark
    origin: Origin
    name: str  # the subscription under which it is reported
    rule: Rule | None  # that subscription's, unless it has been deleted
    is_first: bool = False  # no audit has had a bookmark for its table

    def takers(self, row: Row) -> list[bool]:
        """For each pattern that the rule may have had when the row came, whether that takes it."""
        spans = self.bookmark.spans_at(row.entered_at)
        return [would_take(span.pattern, row, self.origin) for span in spans]

    def took(self, row: Row) -> bool:
        """Whether the rule is known to have taken the row when it came."""
        takers = self.takers(row)
        return bool(takers) and all(takers) and row.entered_at >= self.bookmark.spans[0].since

    def has_had_other_patterns(self, rule: Rule) -> bool:
        patterns = {span.pattern for span in self.bookmark.spans} - {"", rule.pattern_text}
        return self.name == rule.name and bool(patterns)

    def notice_changes(self, now: int) -> None:
        """Have the rows looked at again that a new handler or a longer deadline may change."""
        bookmark, consumer = self.bookmark, self.consumer
        consumer.has_shown_a_receipt |= bookmark.has_receipts
        bookmark.until = min(bookmark.until, now - consumer.deadline_ms)
        bookmark.requests_until = min(bookmark.requests_until, self.requests_due(now))
        if self.is_first and self.rule and consumer.may_have_older_records:  # as from 0.3.0
            bookmark.assume(self.rule.pattern_text)
        own, declared = consumer.own, consumer.declared
        handler = json.dumps([own.name, own.after, declared.written_by, bool(declared.deadline)])
        if consumer.is_described and handler != bookmark.handler:
            is_new_table = not bookmark.handler and not consumer.may_have_older_records
            start = consumer.table_made_at if is_new_table else EARLIEST
            bookmark.handler, bookmark.look_back = handler, min(start, bookmark.look_back or start)

    def requests_due(self, now: int) -> int:
        """The requests of a batch from before this time have all reached their deadline."""
        return now - self.consumer.deadline_ms - REQUEST_MS

    def unreached(self, batches: Iterable[Batch]) -> list[Batch]:
        table, after = self.consumer.table.name, self.bookmark.requests_until
        return [it for it in batches if it.at > after and (table in it.tables or not it.tables)]


def open_watches(
    declared: Declared,
    rules: Iterable[Rule],
    bookmarks: Mapping[tuple[str, str], Bookmark],
    origin: Origin,
    now: int,
) -> list[Watch]:
    """It makes no call, so no consumer's trouble can stop it."""
    rule_of, watches = {rule.name: rule for rule in rules}, []
    for consumer in declared.consumers:
        rule = rule_of.get(consumer.subscription)
        stored = bookmarks.get((consumer.subscription, consumer.table.name))
        bookmark = _with_pattern(stored, consumer, rule, now)
        is_first = all(table != consumer.table.name for _, table in bookmarks)
        watches.append(Watch(consumer, bookmark, origin, consumer.subscription, rule, is_first))
    heirs = {
        it.table.name: it for it in sorted(declared.consumers, key=lambda it: it.subscribed_at)
    }
    for (subscription, table), bookmark in gone(declared, bookmarks).items():
        bookmark.see("", now)
        if (heir := heirs.get(table)) and _has_work_left(bookmark):
            former, name = replace(heir, subscription=subscription), heir.subscription
            rule = rule_of.get(name)
            if rule and bookmark.look_back and not any(span.pattern for span in bookmark.spans):
                bookmark.assume(rule.pattern_text)  # it was renamed as it was upgraded
            bookmark.last_until(heir.subscribed_at)
            watches.append(Watch(former, bookmark, origin, name, rule))
    return watches


def gone(
    declared: Declared, bookmarks: Mapping[tuple[str, str], Bookmark]
) -> dict[tuple[str, str], Bookmark]:
    """The bookmarks whose consumers no stack declares any longer."""
    live = {(consumer.subscription, consumer.table.name) for consumer in declared.consumers}
    kept = (key for key in bookmarks if key not in live and key[0] not in declared.malformed)
    return {key: bookmarks[key] for key in kept}


def _has_work_left(bookmark: Bookmark) -> bool:
    has_passed_the_end = bookmark.requests_until > bookmark.spans[-1].since
    return bool(bookmark.mark or bookmark.rechecks or bookmark.look_back or not has_passed_the_end)


def _with_pattern(
    stored: Bookmark | None, consumer: Consumer, rule: Rule | None, now: int
) -> Bookmark:
    since = consumer.subscribed_at
    bookmark = stored or Bookmark(until=since - 1, requests_until=since - REQUEST_MS)
    if stored and not stored.spans:  # it is 0.4.0's, and the look back covers all older requests
        bookmark.requests_until = now
    if rule and not bookmark.spans:
        # A stack of this release writes the parameter once its rule delivers.
        is_earlier = stored or not consumer.declared.has_alarm
        bookmark.spans.append(Span(now if is_earlier else since, now, rule.pattern_text))
        if is_earlier:
            bookmark.assume(rule.pattern_text, 0 if stored else since)
    if rule:
        bookmark.see(rule.pattern_text, now)
    elif bookmark.spans:  # deleting a rule by hand ends no duty
        bookmark.see(bookmark.spans[-1].pattern, now)
    elif not stored:  # the rule is still to be made
        bookmark.see("", now)
    return bookmark
