"""Which pattern a subscription's rule had at which time, as far as the audit has seen.

The audit looks at the rule once a minute. Between two spans, the rule may have had either pattern.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ..bus.rules import Origin, would_take
from ..ledger.rows import Row

# A new or changed rule takes a moment to match, and CloudFormation adds its target some 30 s later.
RULE_DELAY_MS = 60_000
NO_RULE = ""  # the pattern before a subscription is made, and after it is removed


class Match(IntEnum):
    """Whether a rule matched a row."""

    NO = 0
    MAYBE = 1  # the rule was changing, and only one of its two patterns matches the row
    YES = 2


class Span(NamedTuple):
    since: int  # from this time on, the pattern was certainly in force
    until: int  # when the audit last saw the pattern
    pattern: str  # as JSON


def match(spans: Sequence[Span], row: Row, at: int, origin: Origin) -> Match:
    answers = [would_take(span.pattern, row, origin) for span in _spans_at(spans, at)]
    if not any(answers):
        return Match.NO
    return Match.YES if all(answers) and at >= spans[0].since else Match.MAYBE


def is_known_at(spans: Sequence[Span], at: int) -> bool:
    return at >= spans[0].since and len(_spans_at(spans, at)) == 1


def after_seeing(spans: Sequence[Span], pattern: str, now: int, deployed_at: int = 0) -> list[Span]:
    """The spans once the audit has seen that the rule has this pattern now."""
    *earlier, last = spans
    if pattern == last.pattern:
        return [*earlier, last._replace(until=now)]
    if pattern == NO_RULE:
        since = now
    elif last.pattern == NO_RULE and deployed_at > last.until:
        since = deployed_at  # a stack declares a consumer only once its rule delivers
    else:
        since = now + RULE_DELAY_MS
    return [*spans, Span(since, now, pattern)]


def extended_to(spans: Sequence[Span], replaced_at: int) -> list[Span]:
    """For a consumer that a deploy has replaced: its last pattern was in force until that deploy.

    The audit saw the pattern up to a minute earlier. A row from that minute would otherwise be
    certain for neither the old consumer nor the new one.
    """
    if len(spans) < 2:
        return list(spans)
    *earlier, last, gone = spans
    if last.until < replaced_at <= gone.since:
        last = last._replace(until=replaced_at)
    return [*earlier, last, gone]


def without_those_before(spans: Sequence[Span], at: int) -> list[Span]:
    remaining = list(spans)
    while len(remaining) > 1 and remaining[1].since < at:
        del remaining[0]
    return remaining


def _spans_at(spans: Sequence[Span], at: int) -> list[Span]:
    """The span that holds this time, or the spans on both sides of it."""
    nearest = []
    for position, span in enumerate(spans):
        is_before_span = position > 0 and at <= spans[position - 1].until
        is_after_span = position + 1 < len(spans) and at >= spans[position + 1].since
        if not (is_before_span or is_after_span):
            nearest.append(span)
    return nearest
