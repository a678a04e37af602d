"""Builds a `Watch` for each consumer, which joins the consumer to its rule and its checkpoint.

A checkpoint and its tasks are stored under a subscription's name and a table's name. A deploy that
changes either name leaves the old checkpoint without a consumer.

If a consumer still has the old subscription name or the old table, that consumer is the *heir*, and
*inherits* the old checkpoint. The heir owes the old tasks too. The audit moves each task to the
heir's checkpoint when it next checks the task.

If there is no heir, the old consumer was *removed*. Its tasks stay and are still checked, but their
deadlines stop.

This module writes nothing to AWS, so a command gets the same watches as the audit's next run will.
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
    rules: list[Rule]  # the rules of all the function's subscriptions, with this one's first
    checkpoint: Checkpoint
    is_new: bool = False  # the consumer has no stored checkpoint yet
    is_removed: bool = False
    inherited: list[Checkpoint] = field(default_factory=list)
    # Returns the earliest time at which the rule can have been created, or 0 if that is unknown. It
    # is used only to decide the outcome `not sent`.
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
        """Every table that the consumer has had, current first, with when it stopped using each.

        The time matters because another function can go on using a former table. Later records in
        that table are not this consumer's.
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
        """The event types that the consumer's session handler awaits.

        A new table lists the types only after its first event. Until then, a former table is asked.
        """
        if not self.consumer.is_handler_known:
            for table in reversed(self.former_tables):
                if former := self.consumer.with_former_table(table):
                    return former.own.after
        return self.consumer.own.after

    @property
    def why_untracked(self) -> str:
        """Why the function's entry point writes no receipts, or "" if no such fault is known."""
        return "" if self.consumer.own.name else why_untracked(self.consumer)

    def matches_today(self, row: Row) -> bool:
        return bool(self.rule and self.rule.matches(row))

    def rule_for(self, row: Row) -> Rule | None:
        """Return a rule through which a replay of the row would reach the function, or None."""
        return next((rule for rule in self.rules if rule.matches(row)), None)

    def last_instruction(self, row: Row) -> Instruction:
        return last_instruction(row, self.names, self.tables)

    def task_to_open(self, row: Row, now: int) -> Task | None:
        """Return the task for a row that the audit hasn't read yet, or None if it needs none."""
        unread = [
            checkpoint for checkpoint in self.checkpoints if row.entered_at > checkpoint.read_until
        ]
        return self.task_by_pattern(row, now, unread)

    def task_by_pattern(
        self, row: Row, now: int, among: Sequence[Checkpoint] | None = None
    ) -> Task | None:
        """Return the task that the rule's pattern gives the row, even if the work is done."""
        checkpoints = self.checkpoints if among is None else among
        if not checkpoints:
            return None
        matches = {checkpoint.key: self._match(checkpoint, row, now) for checkpoint in checkpoints}
        best = max(matches.values())
        # A pending row isn't on the bus yet, and the pattern may change before it gets there. So
        # the row gets an uncertain task, which makes the audit look at it again.
        may_match_later = row.state is State.PENDING and not self.is_removed
        if best is Match.NO and not may_match_later:
            return None
        # If several checkpoints match equally well, prefer one that was in use when the row came.
        candidates = (checkpoint for checkpoint in checkpoints if matches[checkpoint.key] is best)
        likeliest = max(candidates, key=lambda checkpoint: _began_at(checkpoint) <= row.entered_at)
        table = likeliest.declared.table
        stage = Stage.OPEN if best is Match.YES else Stage.UNCERTAIN
        return Task.new(row, table, row.entered_at, stage)

    def _match(self, checkpoint: Checkpoint, row: Row, now: int) -> Match:
        times = [row.entered_at]
        if row.state is State.PENDING or row.attempts:  # the row was not published when it arrived
            times.append(row.published_at or now)
        return max(patterns.match(checkpoint.spans, row, at, self.origin) for at in times)

    def knows_its_rule_at(self, at: int) -> bool:
        """Whether it is certain which pattern the consumer's rule had at the time `at`."""
        if not all(patterns.is_known_at(checkpoint.spans, at) for checkpoint in self.checkpoints):
            return False
        # Before the consumer's table existed, the function may have been subscribed without the
        # audit knowing. That is ruled out only for times before the rule was created.
        return at >= self.consumer.table_made_at or at < self.rule_made_at()

    def was_subscribed(self, row: Row, now: float) -> bool:
        """Whether the consumer already existed, and wrote receipts, when the row arrived."""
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
    """Return a watch for each consumer, including removed consumers that still have a checkpoint.

    A removed consumer gets no watch if another consumer inherits its checkpoint.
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
    # Start with the most recently abandoned checkpoint. A consumer that has changed twice then
    # inherits both of its old checkpoints.
    for checkpoint in sorted(gone, key=lambda checkpoint: -checkpoint.spans[-1].since):
        if heir := _heir(checkpoint, watches):
            _inherit(heir, checkpoint)
        else:
            consumer = _as_last_declared(declared, checkpoint)
            removed.append(Watch(consumer, origin, [], checkpoint, is_removed=True))
    return watches + removed


def _consumers(declared: Declared, stored: Iterable[Checkpoint]) -> list[Consumer]:
    """Return the declared consumers, plus the known consumers whose parameter is malformed.

    A consumer with a malformed SSM parameter still exists, so it must not count as removed.
    """
    keys = {key_for(consumer.declared) for consumer in declared.consumers}
    malformed = [
        _as_last_declared(declared, checkpoint)
        for checkpoint in stored
        if checkpoint.declared.subscription in declared.malformed and checkpoint.key not in keys
    ]
    return declared.consumers + malformed


def _as_last_declared(declared: Declared, checkpoint: Checkpoint) -> Consumer:
    """Rebuild a consumer from the copy of its SSM parameter in its checkpoint."""
    consumer = declared.make_consumer(checkpoint.declared, _began_at(checkpoint))
    return replace(consumer, has_shown_a_receipt=checkpoint.has_receipts)


def _began_at(checkpoint: Checkpoint) -> int:
    """Return the earliest time at which the checkpoint's rule is known to have been in force."""
    return next((span.since for span in checkpoint.spans if span.pattern), 0)


def _new_checkpoint(consumer: Consumer, stored: Iterable[Checkpoint]) -> Checkpoint:
    # The rule can start to deliver a little before the stack writes the consumer's SSM parameter.
    start = consumer.deployed_at - RULE_DELAY_MS
    # If the parameter has been changed, `deployed_at` is the time of that change, and nothing shows
    # when the consumer was first deployed.
    absent_until = start if consumer.is_unchanged else 0
    if all(checkpoint.declared.table != consumer.table.name for checkpoint in stored):
        # An older table may have been fed by a subscription that no audit saw.
        with suppress(*AWS_ERRORS):
            absent_until = min(absent_until, consumer.table_made_at)
    return Checkpoint(consumer.declared, [Span(0, absent_until, NO_RULE)], read_until=start)


def _bring_up_to_date(watch: Watch, now: int) -> None:
    """Update the checkpoint, in memory, with the consumer's current parameter and pattern."""
    checkpoint = watch.checkpoint
    consumer = watch.consumer
    if checkpoint.declared != consumer.declared:  # a new deadline can change the stage of any task
        checkpoint.declared = consumer.declared
        checkpoint.next_round_at = 0
        checkpoint.round_after_id = ""
    # If the rule was deleted outside CloudFormation, keep its last pattern. The consumer still owes
    # the deliveries that match that pattern.
    pattern = watch.rule.pattern_text if watch.rule else checkpoint.spans[-1].pattern
    *earlier, last = checkpoint.spans
    if earlier and last.pattern == NO_RULE and consumer.is_unchanged:
        # The consumer was removed and has been deployed again. It was absent until shortly before
        # its new parameter was written.
        absent_until = max(last.until, consumer.deployed_at - RULE_DELAY_MS)
        checkpoint.spans = [*earlier, last._replace(until=absent_until)]
    checkpoint.spans = patterns.after_seeing(checkpoint.spans, pattern, now, consumer.deployed_at)


def _heir(gone: Checkpoint, watches: list[Watch]) -> Watch | None:
    """Return the consumer that inherits an abandoned checkpoint, or None if there is none.

    That is the most recently deployed consumer with the checkpoint's subscription name or table.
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
    """Give an abandoned checkpoint to the consumer that takes over its tasks.

    The heir's checkpoint keeps a list of the former keys, because the old checkpoints will expire.
    """
    own = heir.checkpoint
    last_seen_at = max((span.until for span in gone.spans if span.pattern), default=0)
    left_at = own.former.get(gone.key, -1)
    if left_at < last_seen_at:  # the old checkpoint was in use after the time that the heir noted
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
