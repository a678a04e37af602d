"""How a command that changes many things chooses its rows, asks, and says how it went."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.search import Selection, select

from ..deployed.deployment import Deployment
from ..deployed.operator import named
from ..errors import UserError, explain_code
from ..options import RunOptions, warn_if_it_outlasts_the_ledger
from ..terminal import confirm, count, print_json, print_note, print_result, progress
from .listing import Listing

WhyNot = Callable[[Row], str | None]  # says why a command can't act on a row


class Result(NamedTuple):
    id: str
    failure: str | None = None
    remark: str | None = None
    is_dropped: bool = False  # a dead letter that was deleted without being sent


@dataclass
class Snapshot:
    """The rows that were counted, on disk so that memory stays flat.

    A second look at the ledger could find rows that the user never agreed to.
    """

    file: IO[bytes]
    size: int = 0

    def __iter__(self) -> Iterator[Row]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.size))


@dataclass
class Job:
    deployment: Deployment
    options: RunOptions
    verb: str  # "replay"
    past: str  # "replayed"
    noun: tuple[str, str]  # singular and plural
    destination: str = ""  # " to Sessions"
    done: int = 0
    failed: int = 0
    dropped: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # by the reason
    _is_by_id: bool = False

    def run(
        self,
        chosen: Selection | list[str],
        why_not: WhyNot,
        act: Callable[[Snapshot], Iterable[Result]],
        forecast: Callable[[], Iterable[str]] = tuple,
        sift: Callable[[Iterable[Row]], Iterable[Row]] = iter,
        candidates: Iterable[Row] | None = None,
    ) -> bool:
        """Collect the rows, oldest first, ask, and act. Return whether nothing failed.

        `why_not` goes by a row alone. `sift` gets the rows that pass it, and can read more to
        decide which are taken. With `candidates`, filters choose among those and not the ledger.
        """
        self._is_by_id = isinstance(chosen, list)
        found = (
            self._named(chosen, why_not)
            if isinstance(chosen, list)
            else self._selected(chosen, why_not, candidates)
        )
        return self.run_on(sift(found), act, forecast)

    def run_on(
        self,
        chosen: Iterable[Row],
        act: Callable[[Snapshot], Iterable[Result]],
        forecast: Callable[[], Iterable[str]],
    ) -> bool:
        """Ask, and act on exactly these rows. Return whether nothing failed."""
        with tempfile.TemporaryFile() as file:
            rows = Snapshot(file)
            for row in chosen:
                pickle.dump(row, file)
                rows.size += 1
            if self.options.dry_run:
                Listing(self.options.as_json, self.deployment.manifest.endpoint).show_all(rows)
            for why, number in self.left_out.items():
                print_note(f"Leaving out {count(number, 'row')}: {why}.", "yellow")
            if self.approve(rows.size, forecast()):
                self.follow(rows.size, act(rows))
        return not self.failed

    def refuse(self, row: Row, why: str) -> None:
        """A row that can't be acted on is a failure if it was named, and otherwise left out."""
        if self._is_by_id:
            self.add(Result(row.ref, why))
        else:
            self.left_out[why] += 1

    def _selected(
        self, selection: Selection, why_not: WhyNot, candidates: Iterable[Row] | None
    ) -> Iterator[Row]:
        if candidates is None:
            warn_if_it_outlasts_the_ledger(selection, self.deployment)
            candidates = select(self.deployment.ledger, selection)
        for row in filter(selection.includes, candidates):
            if why := why_not(row):
                self.refuse(row, why)
            else:
                yield row

    def approve(self, total: int, forecast: Iterable[str] = ()) -> bool:
        """Show where and how many, and ask. False if there is nothing to go on with."""
        print_note(self.deployment.title, "dim")
        if not total:
            print_note(f"There are no {self.noun[1]} to {self.verb}.")
            return False
        will = "Would" if self.options.dry_run else "About to"
        print_note(f"{will} {self.verb} {self._amount(total)}.")
        for sentence in forecast:
            print_note(sentence, "yellow")
        if not self.options.dry_run:
            confirm("Go ahead?", self.options.yes)
        return not self.options.dry_run

    def follow(self, total: int, results: Iterable[Result]) -> None:
        try:
            with progress(self.verb.capitalize(), total) as advance:
                for result in results:
                    self.add(result)
                    advance(1)
        finally:  # how far it got matters most when it was cut short
            others = {"dropped": self.dropped, "failed": self.failed}
            ending = "".join(f"; {number:,} {word}" for word, number in others.items() if number)
            summary = f"{self.past.capitalize()} {self._amount(self.done)}{ending}."
            write = print_note if self.options.as_json else print_result
            write(summary, "red" if self.failed else "green")

    def add(self, result: Result) -> None:
        self.failed += bool(result.failure)
        self.dropped += result.is_dropped
        self.done += not (result.failure or result.is_dropped)
        if self.options.as_json:
            word = "failed" if result.failure else "dropped" if result.is_dropped else self.past
            print_json({"id": result.id, "result": word, "why": result.failure or result.remark})
        elif result.failure:
            print_note(f"Failed: {result.id}: {result.failure}", "red")
        elif result.remark:
            print_note(f"{'Dropped: ' * result.is_dropped}{result.id}: {result.remark}")

    def _named(self, names: list[str], why_not: WhyNot) -> Iterable[Row]:
        """Several rows can share an id, since held ones stand beside the delivery."""
        chosen = {}
        for name in names:
            rows = named(self.deployment.ledger, name)
            fit = [row for row in rows if not why_not(row)]
            fit = [row for row in fit if row.ref == name] or fit
            if len(fit) == 1:
                chosen[fit[0].key] = fit[0]
            elif fit:
                self.add(Result(name, f"name one of {', '.join(row.ref for row in fit)}"))
            else:
                self.add(Result(name, why_not(rows[-1]) if rows else "not in the ledger"))
        return sorted(chosen.values(), key=lambda row: row.entered_at)

    def _amount(self, number: int) -> str:
        return count(number, *self.noun) + self.destination


def stop_if_locked_out(errors: Iterable[str | None]) -> None:
    """A denied permission or an expired session would fail every further entry the same way."""
    for error in errors:
        if error and (advice := explain_code(error, "PutEvents")):
            raise UserError(advice)
