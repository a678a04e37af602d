"""What subscriptions have made of listed deliveries: `--to` and `--not-done-by`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from statistics import median

from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.declaration import BY_HAND
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.times import LAST_DATE
from votinova_receiver.tracking import Outcome, Remedy, Verdict

from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..terminal import duration, print_note
from .export import Columns, when


class Figures:
    """Finds some subscriptions' outcomes for each row, and sums up those that were listed."""

    def __init__(self, tracking: Tracking, names: list[str]) -> None:
        self._tracking = tracking
        self._rules = [tracking.rule(name) for name in dict.fromkeys(names)]
        self.names = [rule.name for rule in self._rules]
        self._unlisted = defaultdict[Key, dict[str, Columns]](dict)  # by row and subscription
        self._listed: dict[str, list[Columns]] = {name: [] for name in self.names}
        self._tests = 0

    def taken(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows that concern a subscription, or would if they weren't held."""
        ledger = self._tracking.deployment.ledger
        warned: set[str] = set()
        for batch in batches(rows, BATCH_KEYS):
            # Several rows and subscriptions can ask for the same session.
            of_session = cache(lambda id: list(select(ledger, Selection(session_id=id))))
            for rule in self._rules:
                found = self._tracking.verdicts(rule.name, batch, of_session)
                _warn_of_unknowns(found, warned)
                # Of several consumers, the least finished counts, or else the one that was last.
                found.sort(key=lambda it: (-it.outcome.rank, it.done_at or LAST_DATE))
                for verdict in found:
                    self._unlisted[verdict.row.key][rule.name] = self._columns(verdict)
                for row in batch:
                    if row.state is State.HELD and rule.matches(row):
                        self._unlisted[row.key][rule.name] = Columns(rule.name, row.state)
            yield from (row for row in batch if row.key in self._unlisted)

    def _columns(self, verdict: Verdict) -> Columns:
        receipt = verdict.progress.receipt
        declared = (watch.consumer.declared for watch in self._tracking.of(verdict.subscription))
        # Only `once` counts attempts. It has made none if it has left no sign of one.
        is_counted = any(
            each.function == verdict.function and each.written_by != BY_HAND for each in declared
        )
        may_have_run = verdict.outcome in (Outcome.DONE, Outcome.NOT_TRACKED) or not is_counted
        is_unknown = may_have_run or verdict.progress.remedy is Remedy.CHECK
        return Columns(
            verdict.subscription,
            verdict.outcome,
            when(verdict.done_at) if verdict.done_at else None,
            verdict.delay_ms,
            attempts=(receipt and receipt.attempts) or (None if is_unknown else 0),
            late=verdict.late,
        )

    def add(self, row: Row) -> list[Columns]:
        """Count a row of `taken` as it is listed."""
        found = list(self._unlisted.pop(row.key).values())
        self._tests += row.is_test()
        for columns in [] if row.is_test() else found:
            self._listed[columns.subscription].append(columns)
        return found

    def summary(self) -> Iterator[str]:
        for name, listed in self._listed.items():
            outcomes = Counter(columns.outcome for columns in listed)
            delays = [columns.delay_ms for columns in listed if columns.delay_ms is not None]
            counts = ", ".join(f"{size:,} {outcome}" for outcome, size in outcomes.most_common())
            if listed:
                yield f"{name}, of {len(listed):,} listed: {counts}."
            elif not self._tests:
                yield f"{name}: none."
            if (listed or self._tests) and not self._tracking.of(name):
                listing = self._tracking.deployment.address.quoted(f"redrive {name} --dry-run")
                yield (
                    '  "not tracked" means that the receiver can\'t see what the target did. '
                    f"To list the events that it failed on, run {listing}."
                )
            if late := sum(bool(columns.late) for columns in listed):
                yield f"  {late:,} missed the deadline."
            if delays:
                usual, longest = as_delay(median(delays)), as_delay(max(delays))
                yield f"  Delay: median {usual}, longest {longest}."
            if untimed := outcomes[Outcome.DONE] - len(delays):
                yield f"  No delay is known for {untimed:,} of those that are done."
        if self._tests:
            yield f"Tests aren't counted: {self._tests:,} listed."


def as_delay(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms < 10_000 else duration(ms / 1000)


def not_done(tracking: Tracking, names: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that some consumer of these subscriptions hasn't settled, `not sent` included."""
    rules, warned = [tracking.require_tracked(name) for name in names], set[str]()
    for batch in batches(rows, BATCH_KEYS):
        found = [verdict for rule in rules for verdict in tracking.verdicts(rule.name, batch)]
        _warn_of_unknowns(found, warned)
        keys = {verdict.row.key for verdict in found if not verdict.progress.is_settled}
        yield from (row for row in batch if row.key in keys)


def _warn_of_unknowns(found: Iterable[Verdict], warned: set[str]) -> None:
    """Once for each function, whose name it adds to `warned`."""
    for verdict in found:
        is_unsure = (
            verdict.progress.remedy is Remedy.CHECK or verdict.outcome is Outcome.NOT_TRACKED
        )
        if is_unsure and verdict.may_be_outstanding and verdict.function not in warned:
            warned.add(verdict.function)
            why = f"{verdict.function} has no receipts from the time of some of these"
            print_note(f"{why}, so it may have done them.", "yellow")
