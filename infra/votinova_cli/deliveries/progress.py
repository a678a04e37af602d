"""What subscriptions have made of listed deliveries: `--to` and `--not-done-by`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.times import LAST_DATE
from votinova_receiver.tracking.outcomes import Outcome, Remedy
from votinova_receiver.tracking.verdicts import Verdict

from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..terminal import count, print_note
from .export import Columns, when


class Figures:
    """Finds one subscription's outcome for each row, and sums up those that were listed."""

    def __init__(self, tracking: Tracking, name: str) -> None:
        self._tracking, self._rule = tracking, tracking.rule(name)
        self._unlisted: dict[tuple[str, str], Columns] = {}  # by the row's key
        self._outcomes: Counter[str] = Counter()
        self._delays: list[int] = []
        self._tests = 0

    def taken(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows that concern the subscription, or would if they weren't held."""
        warned: set[str] = set()
        for batch in batches(rows, BATCH_KEYS):
            found = self._tracking.verdicts(self._rule.name, batch)
            _warn_of_unknowns(found, warned)
            # Of several consumers, the least finished counts, or else the one that finished last.
            found.sort(key=lambda it: (-it.outcome.rank, it.done_at or LAST_DATE))
            self._unlisted |= {verdict.row.key: _progress(verdict) for verdict in found}
            for row in batch:
                if row.state is State.HELD and self._rule.matches(row):
                    self._unlisted[row.key] = Columns(row.state)
                if row.key in self._unlisted:
                    yield row

    def add(self, row: Row) -> Columns:
        """Count a row of `taken` as it is listed."""
        progress = self._unlisted.pop(row.key)
        if row.is_test():
            self._tests += 1
        else:
            self._outcomes[progress.outcome] += 1
            self._delays += [] if progress.delay_ms is None else [progress.delay_ms]
        return progress

    def summary(self) -> Iterator[str]:
        outcomes, delays = self._outcomes, self._delays
        if outcomes:
            counts = ", ".join(f"{size:,} {outcome}" for outcome, size in outcomes.most_common())
            yield f"{self._rule.name}, of {outcomes.total():,} listed: {counts}."
        if delays:
            yield f"Delay: median {median(delays):,.0f} ms, longest {max(delays):,} ms."
        if untimed := outcomes[Outcome.DONE] - len(delays):
            yield f"No delay is known for {untimed:,} of those that are done."
        if self._tests:
            yield f"Left out of these figures: {count(self._tests, 'test')}."


def _progress(verdict: Verdict) -> Columns:
    done_at = when(verdict.done_at) if verdict.done_at else None
    return Columns(verdict.outcome, done_at, verdict.delay_ms)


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
