"""How a command that changes many things fixes its rows, asks, and says how it went."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.search import select

from ..choices import RunOptions
from ..deliveries.listing import Listing
from ..deployed.deployment import Deployment
from ..deployed.operator import named
from ..errors import UserError, explain_code
from ..options import RowChoice, near_miss
from ..terminal import confirm, count, print_json, print_note, print_result, progress

WhyNot = Callable[[Row], str | None]  # says why a command can't act on a row


class Result(NamedTuple):
    id: str
    failure: str | None = None
    remark: str | None = None


class Wording(NamedTuple):
    verb: str  # "replay"
    past: str  # "replayed"
    noun: tuple[str, str]  # singular, plural
    destination: str = ""  # " to Sessions"
    scope: str = ""  # said when there is nothing to do


@dataclass
class Report:
    wording: Wording
    options: RunOptions
    done: int = 0
    failed: int = 0

    def approve(self, deployment: Deployment, total: int, effects: Iterable[str] = ()) -> bool:
        """Show where and how many, and ask. False if there is nothing to go on with."""
        verb = self.wording.verb
        print_note(deployment.title, "dim")
        if not total:
            print_note(f"Nothing to {verb}. {self.wording.scope}".strip())
            return False
        print_note(
            f"{'Would' if self.options.dry_run else 'About to'} {verb} {self._amount(total)}."
        )
        for effect in effects:
            print_note(effect, "yellow")
        if self.options.dry_run:
            return False
        confirm("Go ahead?", self.options.yes)
        return True

    def add(self, result: Result) -> None:
        self.failed += bool(result.failure)
        self.done += not result.failure
        if self.options.as_json:
            outcome = "failed" if result.failure else self.wording.past
            print_json({"id": result.id, "result": outcome, "why": result.failure or result.remark})
        elif result.failure:
            print_note(f"Failed: {result.id}: {result.failure}", "red")
        elif result.remark:
            print_note(f"{result.id}: {result.remark}")

    def follow(self, total: int, results: Iterable[Result]) -> None:
        try:
            with progress(self.wording.verb.capitalize(), total) as advance:
                for result in results:
                    self.add(result)
                    advance(1)
        finally:  # how far it got matters most when it was cut short
            ending = f"; {self.failed:,} failed." if self.failed else "."
            summary = f"{self.wording.past.capitalize()} {self._amount(self.done)}{ending}"
            write = print_note if self.options.as_json else print_result
            write(summary, "red" if self.failed else "green")

    def _amount(self, number: int) -> str:
        return count(number, *self.wording.noun) + self.wording.destination


def stop_if_locked_out(errors: Iterable[str | None]) -> None:
    """A denied permission or an expired session would fail every further entry the same way."""
    for error in errors:
        if error and (advice := explain_code(error, "PutEvents")):
            raise UserError(advice)


class Snapshot:
    """The rows that were counted, on disk so that memory stays flat.

    A second look at the ledger could find rows that the user never agreed to.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = 0

    def add(self, row: Row) -> None:
        pickle.dump(row, self._file)
        self.size += 1

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self.size))


@contextmanager
def chosen_rows(
    deployment: Deployment, choice: RowChoice, why_not: WhyNot, report: Report
) -> Iterator[Snapshot]:
    """Collect the rows, oldest first, and say which are left out. A dry run lists them."""
    ledger = deployment.ledger
    found = (
        _by_id(ledger, choice.ids, why_not, report)
        if choice.ids
        else select(ledger, choice.selection)
    )
    left_out: Counter[str] = Counter()
    with tempfile.TemporaryFile() as file:
        rows = Snapshot(file)
        for row in found:
            if why := why_not(row):
                left_out[why] += 1
            else:
                rows.add(row)
        if report.options.dry_run:
            Listing(report.options.as_json, deployment.manifest.endpoint).show_all(iter(rows))
        for why, number in left_out.items():
            print_note(f"Leaving out {count(number, 'row')}: {why}.", "yellow")
        yield rows


def _by_id(ledger: Ledger, names: Iterable[str], why_not: WhyNot, report: Report) -> Iterable[Row]:
    """A row that was asked for by name and can't be acted on is a failure."""
    chosen = {}
    for name in names:
        rows = named(ledger, name)
        fit = [row for row in rows if not why_not(row)]
        fit = [row for row in fit if row.ref == name] or fit
        if len(fit) == 1:
            chosen[fit[0].key] = fit[0]
        elif fit:
            report.add(Result(name, f"name one of {', '.join(row.ref for row in fit)}"))
        elif rows:
            report.add(Result(name, why_not(rows[-1])))
        else:
            report.add(Result(name, f"not in the ledger. {near_miss(ledger, name)}".strip(". ")))
    return sorted(chosen.values(), key=lambda row: row.entered_at)
