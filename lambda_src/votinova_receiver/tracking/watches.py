"""Puts each consumer together with its rule and its checkpoint, as they stand after a deploy.

A checkpoint and its tasks are stored under a subscription's name and a table's name. A deploy that
changes either of those leaves the old checkpoint without a consumer:

- If a consumer has the old name or the old table, it *inherits* the old checkpoint. It then owes
  those tasks too, and the audit moves each of them over when it next checks it.
- Otherwise the old consumer was *removed*. Its tasks stay and are still checked, but their
  deadlines stop.

This module writes nothing to AWS. So a command gets the same watches as the audit's next run will.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..aws import AWS_ERRORS
from ..bus.rules import Origin, Rule
from ..ledger.rows import Row, State
from ..times import LAST_DATE
from . import patterns
from .checkpoints import Checkpoint, key_for
from .consumers import Consumer, Declared
from .instructions import Instruction, last_instruction
from .outcomes import why_untracked
from .patterns import NO_RULE, RULE_DELAY_MS, Match, Span
from .tasks import Stage, Task


@dataclass
class Watch:
    """One consumer, with all that is needed to judge its work."""

    consumer: Consumer
    origin: Origin
    rules: list[Rule]  # the rules of all subscriptions of its function, with its own rule first
    checkpoint: Checkpoint
    is_new: bool = False  # no checkpoint is stored for it yet
    is_removed: bool = False
    inherited: list[Checkpoint] = field(default_factory=list)
    # The earliest time at which its rule can have been made, or 0. Only `not sent` depends on it.
    rule_made_at: Callable[[], int] = lambda: 0

    @property
    def name(self) -> str:
        return self.consumer.subscription

    @property
    def rule(self) -> Rule | None:
        """None if the consumer was removed, or if someone has deleted the rule by hand."""
        return self.rules[0] if self.rules and self.rules[0].name == self.name else None

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [self.checkpoint, *self.inherited]

    @property
    def names(self) -> list[str]:
        """All that its subscription has had, with today's first."""
        return [self.name, *(key.partition("/")[0] for key in self.checkpoint.former)]

    @cached_property
    def tables(self) -> dict[str, int]:
        """All that it has had, with today's first, and until when it had each.

        Another function can go on using a former table. So that table says nothing of later times.
        """
        tables = {self.consumer.table.name: LAST_DATE}
        for key, left_at in self.checkpoint.former.items():
            table = key.partition("/")[2]
            tables[table] = max(left_at, tables.get(table, 0))
        return tables

    @property
    def former_tables(self) -> list[str]:
        return list(self.tables)[1:]

    def tables_since(self, row: Row) -> list[str]:
        """The tables that it has had since the row came."""
        return [table for table, until in self.tables.items() if row.entered_at <= until]

    @property
    def removed_at(self) -> int:
        return self.checkpoint.spans[-1].since if self.is_removed else LAST_DATE

    @property
    def read_until(self) -> int:
        return min(checkpoint.read_until for checkpoint in self.checkpoints)

    @property
    def is_converting(self) -> bool:
        return any(checkpoint.is_converting for checkpoint in self.checkpoints)

    @cached_property
    def awaited(self) -> Sequence[str]:
        """The types that its session handler awaits. A new table shows them only after an event."""
        if not self.consumer.is_handler_known:
            for table in reversed(self.former_tables):
                if former := self.consumer.with_former_table(table):
                    return former.own.after
        return self.consumer.own.after

    @property
    def why_untracked(self) -> str:
        """Empty unless `once` has found that Lambda calls a handler which leaves no receipts."""
        return "" if self.consumer.own.name else why_untracked(self.consumer)

    def matches_today(self, row: Row) -> bool:
        return bool(self.rule and self.rule.matches(row))

    def rule_for(self, row: Row) -> Rule | None:
        """A rule through which a replay of the row would reach the function."""
        return next((rule for rule in self.rules if rule.matches(row)), None)

    def last_instruction(self, row: Row) -> Instruction:
        return last_instruction(row, self.names, self.tables)

    def task_to_open(self, row: Row, now: int) -> Task | None:
        """The task for a row that the audit has yet to read. None if the rule didn't match it."""
        unread = [
            checkpoint for checkpoint in self.checkpoints if row.entered_at > checkpoint.read_until
        ]
        return self.task_by_pattern(row, now, unread)

    def task_by_pattern(
        self, row: Row, now: int, among: Sequence[Checkpoint] | None = None
    ) -> Task | None:
        """The task that the rule's pattern calls for, whether or not the work is done."""
        checkpoints = self.checkpoints if among is None else among
        if not checkpoints:
            return None
        matches = [self._match(checkpoint, row, now) for checkpoint in checkpoints]
        best = max(matches)
        # A pending row will meet the pattern of a later time, so the audit must come back to it.
        may_match_later = row.state is State.PENDING and not self.is_removed
        if best is Match.NO and not may_match_later:
            return None
        table = checkpoints[matches.index(best)].declared.table
        stage = Stage.OPEN if best is Match.YES else Stage.UNCERTAIN
        return Task.new(row, table, row.entered_at, stage)

    def _match(self, checkpoint: Checkpoint, row: Row, now: int) -> Match:
        times = [row.entered_at]
        if row.state is State.PENDING or row.attempts:  # it reaches the bus later than the ledger
            times.append(row.published_at or now)
        return max(patterns.match(checkpoint.spans, row, at, self.origin) for at in times)

    def knows_its_rule_at(self, at: int) -> bool:
        if not all(patterns.is_known_at(checkpoint.spans, at) for checkpoint in self.checkpoints):
            return False
        # Until it had a table, the function may have been subscribed without being tracked.
        return at >= self.consumer.table_made_at or at < self.rule_made_at()

    def was_subscribed(self, row: Row, now: float) -> bool:
        """Whether the consumer was there, and wrote receipts, by the time that a row came."""
        first_spans = [checkpoint.spans[0] for checkpoint in self.checkpoints]
        at = row.entered_at
        was_absent = all(span.pattern == NO_RULE and at <= span.until for span in first_spans)
        return not was_absent and self.consumer.would_have_a_receipt(row, at, now)


def open_watches(
    declared: Declared,
    rules: Sequence[Rule],
    stored: Sequence[Checkpoint],
    origin: Origin,
    now: int,
) -> list[Watch]:
    """A watch for each consumer, and for each removed consumer that has no heir."""
    left_over = {checkpoint.key: checkpoint for checkpoint in stored}
    watches = []
    for consumer in _consumers(declared, stored):
        before = left_over.pop(key_for(consumer.declared), None)
        checkpoint = replace(before) if before else _new_checkpoint(consumer, stored)
        own_rules = [rule for rule in rules if rule.name in consumer.subscriptions]
        own_rules.sort(key=lambda rule: rule.name != consumer.subscription)
        consumer = replace(consumer, has_shown_a_receipt=checkpoint.has_receipts)
        watch = Watch(consumer, origin, own_rules, checkpoint, is_new=not before)
        _bring_up_to_date(watch, now)
        watches.append(watch)

    gone = [
        replace(checkpoint, spans=patterns.after_seeing(checkpoint.spans, NO_RULE, now))
        for checkpoint in left_over.values()
    ]
    removed = []
    # The latest first, so that a consumer that has changed twice inherits from both changes.
    for checkpoint in sorted(gone, key=lambda checkpoint: -checkpoint.spans[-1].since):
        if heir := _heir(checkpoint, watches):
            _inherit(heir, checkpoint)
        else:
            consumer = _as_last_declared(declared, checkpoint)
            removed.append(Watch(consumer, origin, [], checkpoint, is_removed=True))
    return watches + removed


def _consumers(declared: Declared, stored: Iterable[Checkpoint]) -> list[Consumer]:
    """A consumer whose parameter is malformed is still there, so it mustn't count as removed."""
    keys = {key_for(consumer.declared) for consumer in declared.consumers}
    malformed = [
        _as_last_declared(declared, checkpoint)
        for checkpoint in stored
        if checkpoint.declared.subscription in declared.malformed and checkpoint.key not in keys
    ]
    return declared.consumers + malformed


def _as_last_declared(declared: Declared, checkpoint: Checkpoint) -> Consumer:
    began_at = next((span.since for span in checkpoint.spans if span.pattern), 0)
    consumer = declared.make_consumer(checkpoint.declared, began_at)
    return replace(consumer, has_shown_a_receipt=checkpoint.has_receipts)


def _new_checkpoint(consumer: Consumer, stored: Iterable[Checkpoint]) -> Checkpoint:
    # The rule can deliver a little before the stack declares its consumer.
    start = consumer.deployed_at - RULE_DELAY_MS
    # If a deploy has changed its parameter, the consumer has been there for an unknown time.
    absent_until = start if consumer.is_unchanged else 0
    if all(checkpoint.declared.table != consumer.table.name for checkpoint in stored):
        with suppress(*AWS_ERRORS):  # the table may have had a subscription that no audit saw
            absent_until = min(absent_until, consumer.table_made_at)
    return Checkpoint(consumer.declared, [Span(0, absent_until, NO_RULE)], read_until=start)


def _bring_up_to_date(watch: Watch, now: int) -> None:
    checkpoint = watch.checkpoint
    consumer = watch.consumer
    if checkpoint.declared != consumer.declared:  # a new deadline can change the stage of any task
        checkpoint.declared = consumer.declared
        checkpoint.next_round_at = 0
        checkpoint.round_after_id = ""
    # If someone has deleted the rule by hand, the consumer goes on owing what that rule matched.
    pattern = watch.rule.pattern_text if watch.rule else checkpoint.spans[-1].pattern
    *earlier, last = checkpoint.spans
    if earlier and last.pattern == NO_RULE and consumer.is_unchanged:
        # It is back after a removal. Its new parameter shows how long it was away.
        absent_until = max(last.until, consumer.deployed_at - RULE_DELAY_MS)
        checkpoint.spans = [*earlier, last._replace(until=absent_until)]
    checkpoint.spans = patterns.after_seeing(checkpoint.spans, pattern, now, consumer.deployed_at)


def _heir(gone: Checkpoint, watches: list[Watch]) -> Watch | None:
    """Of the consumers that have its name or its table, the last to be deployed."""

    def is_related(watch: Watch) -> bool:
        return gone.key in watch.checkpoint.former or any(
            gone.declared.subscription == checkpoint.declared.subscription
            or gone.declared.table == checkpoint.declared.table
            for checkpoint in watch.checkpoints
        )

    related = filter(is_related, watches)
    return max(related, key=lambda watch: watch.consumer.deployed_at, default=None)


def _inherit(heir: Watch, gone: Checkpoint) -> None:
    """The heir notes the former keys itself, since the old checkpoints will expire."""
    own = heir.checkpoint
    last_seen_at = max((span.until for span in gone.spans if span.pattern), default=0)
    left_at = own.former.get(gone.key, -1)
    if left_at < last_seen_at:  # it has been in use since the heir last noted a time for it
        left_at = max(last_seen_at, heir.consumer.deployed_at)
    former = gone.former | own.former | {gone.key: left_at}
    own.former = {key: at for key, at in former.items() if key != own.key}
    if heir.is_new:
        # Skip the rows from before the deploy that were read under the old checkpoint. Reading
        # them again could reopen a task that was closed.
        already_read = min(gone.read_until, heir.consumer.deployed_at - 1)
        own.read_until = max(own.read_until, already_read)
    gone.spans = patterns.extended_to(gone.spans, heir.consumer.deployed_at)
    heir.inherited.append(gone)
