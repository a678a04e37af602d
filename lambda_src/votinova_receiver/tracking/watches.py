"""Builds a `Watch` for each consumer: the consumer, its EventBridge rules and its checkpoint.

A checkpoint is what the audit remembers about a consumer. Its key is "<subscription name>/<table
name>". If a deploy changes one of those names, the consumer gets a new checkpoint, and takes over
the unfinished work of the old checkpoint.

If a deploy removes a consumer, its unfinished work is still reported, but raises no alarm.

This module writes nothing to AWS.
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
    """One consumer, with its EventBridge rules and its checkpoint."""

    consumer: Consumer
    origin: Origin
    rules: list[Rule]  # the rules that target the function, with the consumer's own rule first
    checkpoint: Checkpoint
    is_new: bool = False  # the checkpoint hasn't been saved yet
    is_removed: bool = False
    inherited: list[Checkpoint] = field(default_factory=list)
    # Returns the earliest time at which the rule may have been created, or 0 if unknown.
    rule_made_at: Callable[[], int] = lambda: 0

    @property
    def name(self) -> str:
        return self.consumer.subscription

    @property
    def rule(self) -> Rule | None:
        """The consumer's rule, or None if the consumer was removed or the rule was deleted."""
        return self.rules[0] if self.rules and self.rules[0].name == self.name else None

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [self.checkpoint, *self.inherited]

    @property
    def names(self) -> list[str]:
        """Every name that the consumer's subscription has had, with the current name first."""
        return [self.name, *(key.partition("/")[0] for key in self.checkpoint.former)]

    @cached_property
    def tables(self) -> dict[str, int]:
        """Map each table name to the time when the consumer stopped using the table.

        The current table comes first, with a time in the far future.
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
        """Return the tables that the consumer has had since the row arrived."""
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
        """The event types that must all arrive before a `once_per_session` handler runs.

        The list is read from the consumer's table. If that table is new and has no list, a former
        table is read instead.
        """
        if not self.consumer.is_handler_known:
            for table in reversed(self.former_tables):
                if former := self.consumer.with_former_table(table):
                    return former.entry_point.after
        return self.consumer.entry_point.after

    @property
    def why_untracked(self) -> str:
        """Why the function writes no receipts. Empty if it does write them."""
        return "" if self.consumer.entry_point.name else why_untracked(self.consumer)

    def matches_today(self, row: Row) -> bool:
        return bool(self.rule and self.rule.matches(row))

    def rule_for(self, row: Row) -> Rule | None:
        """Return a rule through which a replay of the row would reach the function, or None."""
        return next((rule for rule in self.rules if rule.matches(row)), None)

    def last_instruction(self, row: Row) -> Instruction:
        return last_instruction(row, self.names, self.tables)

    def task_to_open(self, row: Row, now: int) -> Task | None:
        """Return a task for a row that the audit hasn't read yet, if the rule may match the row."""
        unread = [
            checkpoint for checkpoint in self.checkpoints if row.entered_at > checkpoint.read_until
        ]
        return self.task_by_pattern(row, now, unread)

    def task_by_pattern(
        self, row: Row, now: int, among: Sequence[Checkpoint] | None = None
    ) -> Task | None:
        """Return a new task for the row, if the rule may have sent the row to this consumer.

        This doesn't check whether the consumer has already handled the row.
        """
        checkpoints = self.checkpoints if among is None else among
        if not checkpoints:
            return None
        matches = {checkpoint.key: self._match(checkpoint, row, now) for checkpoint in checkpoints}
        best = max(matches.values())
        # The rule may change before a pending row is published. So a pending row gets a task even
        # if the rule doesn't match it now.
        may_match_later = row.state is State.PENDING and not self.is_removed
        if best is Match.NO and not may_match_later:
            return None
        # The task must name the table in which to look for the receipt. If a deploy replaced the
        # table at about this time, prefer the table that was already in use when the row arrived.
        candidates = (checkpoint for checkpoint in checkpoints if matches[checkpoint.key] is best)
        likeliest = min(
            candidates, key=lambda checkpoint: max(_began_at(checkpoint), row.entered_at)
        )
        table = likeliest.declared.table
        stage = Stage.OPEN if best is Match.YES else Stage.UNCERTAIN
        return Task.new(row, table, row.entered_at, stage)

    def _match(self, checkpoint: Checkpoint, row: Row, now: int) -> Match:
        times = [row.entered_at]
        # This row may reach the bus well after it arrived, and the rule can change in between. So
        # also test the pattern that the rule had at the time of publishing (or has now).
        if row.state is State.PENDING or row.attempts:
            times.append(row.published_at or now)
        return max(patterns.match(checkpoint.spans, row, at, self.origin) for at in times)

    def knows_its_rule_at(self, at: int) -> bool:
        """Whether it is certain which pattern the consumer's rule had at the time `at`."""
        if not all(patterns.is_known_at(checkpoint.spans, at) for checkpoint in self.checkpoints):
            return False
        # We know the rule's patterns only since the consumer's table was created. For an earlier
        # time, we can be sure only if the rule didn't exist yet either.
        return at >= self.consumer.table_made_at or at < self.rule_made_at()

    def was_subscribed(self, row: Row, now: float) -> bool:
        """Whether the consumer existed, and was recording its work, when the row arrived."""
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
    """Pair each consumer with its EventBridge rules and its checkpoint, as a `Watch`.

    A removed consumer is included for as long as the ledger has its checkpoint.
    """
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
    # Match the newest checkpoint first. Suppose that one deploy replaced a consumer's table, and
    # the next renamed its subscription. The oldest checkpoint then shares no name with the
    # consumer, and can be matched only through the checkpoint in between.
    for checkpoint in sorted(gone, key=lambda checkpoint: -checkpoint.spans[-1].since):
        if heir := _heir(checkpoint, watches):
            _inherit(heir, checkpoint)
        else:
            consumer = _as_last_declared(declared, checkpoint)
            removed.append(Watch(consumer, origin, [], checkpoint, is_removed=True))
    return watches + removed


def _consumers(declared: Declared, stored: Iterable[Checkpoint]) -> list[Consumer]:
    """Return the deployed consumers.

    If a consumer's SSM parameter is malformed, use the last good copy. Otherwise the consumer would
    seem to have been removed.
    """
    keys = {key_for(consumer.declared) for consumer in declared.consumers}
    malformed = [
        _as_last_declared(declared, checkpoint)
        for checkpoint in stored
        if checkpoint.declared.subscription in declared.malformed and checkpoint.key not in keys
    ]
    return declared.consumers + malformed


def _as_last_declared(declared: Declared, checkpoint: Checkpoint) -> Consumer:
    """Rebuild a consumer whose SSM parameter is gone or malformed.

    Each consumer is declared in an SSM parameter, and `checkpoint` holds the last good copy.
    """
    consumer = declared.make_consumer(checkpoint.declared, _began_at(checkpoint))
    return replace(consumer, has_shown_a_receipt=checkpoint.has_receipts)


def _began_at(checkpoint: Checkpoint) -> int:
    """Return the earliest time at which the consumer's rule is known to have been active."""
    return next((span.since for span in checkpoint.spans if span.pattern), 0)


def _new_checkpoint(consumer: Consumer, stored: Iterable[Checkpoint]) -> Checkpoint:
    # The rule can start to deliver a little before the recorded time of the deploy.
    start = consumer.deployed_at - RULE_DELAY_MS
    # Before its first deploy, the consumer had no rule. We know the time of that deploy only if the
    # SSM parameter has never been updated. Otherwise use 0, which means unknown.
    absent_until = start if consumer.is_unchanged else 0
    if all(checkpoint.declared.table != consumer.table.name for checkpoint in stored):
        # The table may be older than the SSM parameter, for example if tracking was turned on
        # later. The rule may then have existed for as long as the table has.
        with suppress(*AWS_ERRORS):
            absent_until = min(absent_until, consumer.table_made_at)
    return Checkpoint(consumer.declared, [Span(0, absent_until, NO_RULE)], read_until=start)


def _bring_up_to_date(watch: Watch, now: int) -> None:
    """Copy the consumer's current settings and event pattern into `watch.checkpoint`, in memory."""
    checkpoint = watch.checkpoint
    consumer = watch.consumer
    # New settings may change the deadline, and so change which tasks are overdue. Make the audit
    # check all the tasks again right away.
    if checkpoint.declared != consumer.declared:
        checkpoint.declared = consumer.declared
        checkpoint.next_round_at = 0
        checkpoint.round_after_id = ""
    # If the rule was deleted outside CloudFormation, keep its last pattern. Deliveries that match
    # the pattern then become overdue, instead of being missed silently.
    pattern = watch.rule.pattern_text if watch.rule else checkpoint.spans[-1].pattern
    *earlier, last = checkpoint.spans
    if earlier and last.pattern == NO_RULE and consumer.is_unchanged:
        # The consumer was removed and has been deployed again. Record that it had no rule until
        # shortly before the new deploy.
        absent_until = max(last.until, consumer.deployed_at - RULE_DELAY_MS)
        checkpoint.spans = [*earlier, last._replace(until=absent_until)]
    checkpoint.spans = patterns.after_seeing(checkpoint.spans, pattern, now, consumer.deployed_at)


def _heir(gone: Checkpoint, watches: list[Watch]) -> Watch | None:
    """Return the consumer that takes over an old checkpoint, or None if it was removed.

    That is the consumer with the same subscription name or the same table. If several consumers
    qualify, the most recently deployed one is chosen.
    """

    def is_related(watch: Watch) -> bool:
        return gone.key in watch.checkpoint.former or any(
            gone.declared.subscription == checkpoint.declared.subscription
            or gone.declared.table == checkpoint.declared.table
            for checkpoint in watch.checkpoints
        )

    related = filter(is_related, watches)
    return max(related, key=lambda watch: watch.consumer.deployed_at, default=None)


def _inherit(heir: Watch, gone: Checkpoint) -> None:
    """Let a consumer take over the checkpoint that it had before a rename or a new table.

    `heir` is the consumer as it is now, and `gone` is its old checkpoint.
    """
    own = heir.checkpoint
    last_seen_at = max((span.until for span in gone.spans if span.pattern), default=0)
    left_at = own.former.get(gone.key, -1)
    # `left_at` is when the consumer gave up its old name or table. Work it out if it isn't stored
    # yet, or if the consumer has used the old name or table again since then.
    if left_at < last_seen_at:
        left_at = max(last_seen_at, heir.consumer.deployed_at)
    # The old checkpoint will expire, but we will still need the old subscription name and table
    # name. So copy them into the new checkpoint.
    former = gone.former | own.former | {gone.key: left_at}
    own.former = {key: at for key, at in former.items() if key != own.key}
    if heir.is_new:
        # Go on reading the ledger from where the old checkpoint stopped. Reading earlier rows again
        # would open tasks for work that is recorded only in the old table.
        already_read = min(gone.read_until, heir.consumer.deployed_at - 1)
        own.read_until = max(own.read_until, already_read)
    gone.spans = patterns.extended_to(gone.spans, heir.consumer.deployed_at)
    heir.inherited.append(gone)
