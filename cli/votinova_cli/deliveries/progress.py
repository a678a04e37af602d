"""Finds what subscriptions did with each delivery, for the options `--to` and `--not-done-by`."""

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
    """Finds what each subscription in `names` did with each row, and keeps totals."""

    def __init__(self, tracking: Tracking, names: list[str]) -> None:
        self._tracking = tracking
        self._rules = [tracking.rule(name) for name in dict.fromkeys(names)]
        self.names = [rule.name for rule in self._rules]
        # The outcomes of the rows that haven't been printed yet, by row and subscription.
        self._unlisted = defaultdict[Key, dict[str, Columns]](dict)
        self._listed: dict[str, list[Columns]] = {name: [] for name in self.names}
        self._tests = 0

    def taken(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield each row that is meant for at least one of the subscriptions.

        Remember what each subscription did with the row, so that `add` can return that later.
        """
        ledger = self._tracking.deployment.ledger
        warned: set[str] = set()
        for batch in batches(rows, BATCH_KEYS):
            # Cache each session's rows, because several rows and subscriptions may need them.
            of_session = cache(lambda id: list(select(ledger, Selection(session_id=id))))
            for rule in self._rules:
                verdicts = self._tracking.verdicts(rule.name, batch, of_session)
                _warn_of_unknowns(verdicts, warned)
                # If a subscription has several consumers, show the one that is furthest behind. The
                # loop below keeps the last verdict for each row, so sort that consumer last.
                verdicts.sort(
                    key=lambda verdict: (-verdict.outcome.rank, verdict.done_at or LAST_DATE)
                )
                for verdict in verdicts:
                    self._unlisted[verdict.row.key][rule.name] = self._columns(verdict)
                for row in batch:
                    if row.state is State.HELD and rule.matches(row):
                        self._unlisted[row.key][rule.name] = Columns(rule.name, row.state)
            yield from (row for row in batch if row.key in self._unlisted)

    def _columns(self, verdict: Verdict) -> Columns:
        return Columns(
            verdict.subscription,
            verdict.outcome,
            when(verdict.done_at) if verdict.done_at else None,
            verdict.delay_ms,
            attempts=self._attempts(verdict),
            late=verdict.late,
        )

    def _attempts(self, verdict: Verdict) -> int | None:
        """Return how often the consumer has tried the delivery, or None if that isn't known."""
        receipt = verdict.progress.receipt
        if receipt and receipt.attempts:
            return receipt.attempts
        may_have_run = verdict.outcome in (Outcome.DONE, Outcome.NOT_TRACKED)
        if may_have_run or verdict.progress.remedy is Remedy.CHECK:
            return None
        # `@once()` records every attempt, so no record means 0 attempts. If the user's own code
        # writes the receipts, the number is unknown.
        for watch in self._tracking.of(verdict.subscription):
            declared = watch.consumer.declared
            if declared.function == verdict.function and declared.written_by != BY_HAND:
                return 0
        return None

    def add(self, row: Row) -> list[Columns]:
        """Add a row to the totals, and return what each subscription did with the row."""
        all_columns = list(self._unlisted.pop(row.key).values())
        if row.is_test():
            self._tests += 1
        else:
            for columns in all_columns:
                self._listed[columns.subscription].append(columns)
        return all_columns

    def summary(self) -> Iterator[str]:
        """Yield the lines of totals that follow the listing."""
        for name, listed in self._listed.items():
            outcomes = Counter(columns.outcome for columns in listed)
            counts = ", ".join(f"{size:,} {outcome}" for outcome, size in outcomes.most_common())
            if listed:
                yield f"{name}, of {len(listed):,} listed: {counts}."
            elif not self._tests:
                yield f"{name}: none."
            if (listed or self._tests) and not self._tracking.of(name):
                listing = self._tracking.deployment.address.quoted(f"redrive {name} --dry-run")
                yield (
                    '  "not tracked" means that the receiver can\'t see what the target did. '
                    f"To list the events that the target failed on, run {listing}."
                )
            yield from _timing(listed, done=outcomes[Outcome.DONE])
        if self._tests:
            yield f"The totals leave out test deliveries ({self._tests:,} listed)."


def _timing(listed: list[Columns], done: int) -> Iterator[str]:
    """Yield lines about missed deadlines and delays. `done` is the number of finished rows."""
    late = [columns for columns in listed if columns.late]
    if late:
        yield f"  {len(late):,} missed the deadline."
    delays = [columns.delay_ms for columns in listed if columns.delay_ms is not None]
    if delays:
        yield f"  Delay: median {as_delay(median(delays))}, longest {as_delay(max(delays))}."
    if untimed := done - len(delays):
        yield f"  The time taken is unknown for {untimed:,} of the finished deliveries."


def as_delay(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms < 10_000 else duration(ms / 1000)


def not_done(tracking: Tracking, names: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yield each row that one of the named subscriptions has neither finished nor dismissed."""
    rules = [tracking.require_tracked(name) for name in names]
    warned: set[str] = set()
    for batch in batches(rows, BATCH_KEYS):
        verdicts = [verdict for rule in rules for verdict in tracking.verdicts(rule.name, batch)]
        _warn_of_unknowns(verdicts, warned)
        keys = {verdict.row.key for verdict in verdicts if not verdict.progress.is_settled}
        yield from (row for row in batch if row.key in keys)


def _warn_of_unknowns(verdicts: Iterable[Verdict], warned: set[str]) -> None:
    """Warn once about each function that may have handled deliveries without recording them."""
    for verdict in verdicts:
        is_unsure = (
            verdict.progress.remedy is Remedy.CHECK or verdict.outcome is Outcome.NOT_TRACKED
        )
        if is_unsure and verdict.may_be_outstanding and verdict.function not in warned:
            warned.add(verdict.function)
            why = f"Some deliveries arrived while {verdict.function} wasn't recording its work"
            print_note(f"{why}. The function may already have handled those deliveries.", "yellow")
