"""Records which event pattern a subscription's rule had at which time.

The audit reads the rule once a minute, so it can't know exactly when a pattern changed. A *span* is
a period in which the pattern is certain. Between two spans, the rule had either the old pattern or
the new one.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ..bus.rules import Origin, pattern_matches
from ..ledger.rows import Row

# How long a new or changed rule may take to work. EventBridge needs a moment to apply the
# pattern, and CloudFormation adds the rule's target some 30 seconds later.
RULE_DELAY_MS = 60_000
NO_RULE = ""  # the pattern that is recorded while the rule doesn't exist


class Match(IntEnum):
    """Whether a rule matched a row."""

    NO = 0
    MAYBE = 1  # the rule was being changed, and only its old or only its new pattern matches
    YES = 2


class Span(NamedTuple):
    since: int  # from this time on, the pattern was certainly in force
    until: int  # when the rule was last seen with this pattern
    pattern: str  # as JSON


def match(spans: Sequence[Span], row: Row, at: int, origin: Origin) -> Match:
    """Return whether the rule matched the row at the time `at`."""
    answers = [pattern_matches(span.pattern, row, origin) for span in _spans_at(spans, at)]
    if not any(answers):
        return Match.NO
    return Match.YES if all(answers) and at >= spans[0].since else Match.MAYBE


def is_known_at(spans: Sequence[Span], at: int) -> bool:
    """Whether the rule's pattern at the time `at` is known for certain."""
    return at >= spans[0].since and len(_spans_at(spans, at)) == 1


def after_seeing(spans: Sequence[Span], pattern: str, now: int, deployed_at: int = 0) -> list[Span]:
    """Return a copy of `spans`, updated to record that the rule had `pattern` at `now`."""
    *earlier, last = spans
    if pattern == last.pattern:
        return [*earlier, last._replace(until=now)]
    if pattern == NO_RULE:
        since = now
    elif last.pattern == NO_RULE and deployed_at > last.until:
        # A deploy has just created the rule, and we know when it started to work. CloudFormation
        # finishes the rule before it writes the consumer's SSM parameter, at `deployed_at`.
        since = deployed_at
    else:
        since = now + RULE_DELAY_MS
    return [*spans, Span(since, now, pattern)]


def extended_to(spans: Sequence[Span], replaced_at: int) -> list[Span]:
    """Record that the old pattern was in force right up to the deploy at `replaced_at`.

    Otherwise the pattern would be certain only up to the last time that the audit read the rule.
    """
    if len(spans) < 2:
        return list(spans)
    *earlier, last, gone = spans
    if last.until < replaced_at <= gone.since:
        last = last._replace(until=replaced_at)
    return [*earlier, last, gone]


def without_those_before(spans: Sequence[Span], at: int) -> list[Span]:
    """Return the rule's history of patterns, without the entries that ended before `at`."""
    remaining = list(spans)
    while len(remaining) > 1 and remaining[1].since < at:
        del remaining[0]
    return remaining


def _spans_at(spans: Sequence[Span], at: int) -> list[Span]:
    """Return the span that contains the time `at`. In a gap, return the spans on both sides."""
    nearest = []
    for position, span in enumerate(spans):
        is_before_span = position > 0 and at <= spans[position - 1].until
        is_after_span = position + 1 < len(spans) and at >= spans[position + 1].since
        if not (is_before_span or is_after_span):
            nearest.append(span)
    return nearest
