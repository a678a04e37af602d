"""What subscriptions have made of listed deliveries: `--to` and `--not-done-by`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from votinova_receiver.consumer.records import IGNORED
from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.times import LAST_DATE
from votinova_receiver.tracking.outcomes import Finding, Outcome

from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Consumers, batches
from ..terminal import count, print_note
from .export import Progress, when


class Tally:
    """Finds one subscription's outcome for each row, and sums up those that were listed."""

    def __init__(self, deployment: Deployment, name: str) -> None:
        self._consumers = Consumers(deployment)
        self._rule = self._consumers.rule(name)
        self._unlisted: dict[tuple[str, str], Progress] = {}  # by the row's key
        self._outcomes: Counter[str] = Counter()
        self._delays: list[int] = []
        self._tests = 0

    def taken(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows that the subscription takes, or would take if they weren't held."""
        warned: set[str] = set()
        for batch in batches(rows, BATCH_KEYS):
            sent = filter(Row.is_for_consumers, batch)
            found = list(self._consumers.all_findings([self._rule], sent))
            _warn_of_unknowns(found, warned)
            # Of several consumers, the least finished counts, or else the one that finished last.
            found.sort(
                key=lambda it: (not it.is_ignored, -it.outcome.rank, it.done_at or LAST_DATE)
            )
            self._unlisted |= {finding.row.key: _progress(finding) for finding in found}
            for row in batch:
                if row.state is State.HELD and self._rule.matches(row):
                    self._unlisted[row.key] = Progress(row.state)
                if row.key in self._unlisted:
                    yield row

    def add(self, row: Row) -> Progress:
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


def _progress(finding: Finding) -> Progress:
    if finding.is_ignored:  # "done" would suggest that the session's handler has run
        return Progress(IGNORED)
    done_at = when(finding.done_at) if finding.done_at else None
    return Progress(finding.outcome, done_at, finding.delay_ms)


def not_done(deployment: Deployment, names: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that some consumer of these subscriptions should get, and hasn't finished."""
    consumers = Consumers(deployment)
    rules = [consumers.require_tracked(name) for name in names]
    warned: set[str] = set()
    for batch in batches(rows, BATCH_KEYS):
        found = list(consumers.all_findings(rules, batch))
        _warn_of_unknowns(found, warned)
        keys = {finding.row.key for finding in found if not finding.is_settled}
        yield from (row for row in batch if row.key in keys)


def _warn_of_unknowns(found: Iterable[Finding], warned: set[str]) -> None:
    """Once for each function, whose name it adds to `warned`."""
    for finding in found:
        is_unsure = finding.is_unknown or finding.outcome is Outcome.NOT_TRACKED
        if is_unsure and not finding.is_settled and finding.function not in {"", *warned}:
            warned.add(finding.function)
            why = f"{finding.function} has no receipts from the time of some of these"
            print_note(f"{why}, so it may have done them.", "yellow")
