"""The steps shared by commands such as `replay`: choose rows, confirm, process, and report."""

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

WhyNot = Callable[[Row], str | None]  # returns why a command can't act on a row, or None if it can


class Result(NamedTuple):
    """What happened to one row or dead letter."""

    id: str
    failure: str | None = None
    remark: str | None = None
    is_dropped: bool = False  # true if a dead letter was deleted without being sent


@dataclass
class Snapshot:
    """A copy of the chosen rows, kept in a file to save memory.

    The user confirms this copy, so the command never acts on rows that arrive later.
    """

    file: IO[bytes]
    size: int = 0

    def __iter__(self) -> Iterator[Row]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.size))


@dataclass
class Job:
    """Runs a command such as `replay` on many rows, and counts the results."""

    deployment: Deployment
    options: RunOptions
    verb: str  # such as "replay"
    past: str  # the past tense of the verb, such as "replayed"
    noun: tuple[str, str]  # what the command acts on, in the singular and the plural
    destination: str = ""  # the end of a message, such as " to Crm" in "3 deliveries to Crm"
    done: int = 0
    failed: int = 0
    dropped: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # skipped rows, counted by reason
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
        """Collect the rows, ask the user to confirm, and call `act`. Return True if none failed.

        - `chosen`: the ids or filters that the user gave.
        - `why_not`: returns a reason to skip a row, or None.
        - `forecast`: returns the warnings to show before asking.
        - `sift`: takes the rows, and yields the ones to keep.
        - `candidates`: the rows to filter. The default is the whole ledger.
        """
        self._is_by_id = isinstance(chosen, list)
        rows = (
            self._named(chosen, why_not)
            if isinstance(chosen, list)
            else self._selected(chosen, why_not, candidates)
        )
        return self.run_on(sift(rows), act, forecast)

    def run_on(
        self,
        chosen: Iterable[Row],
        act: Callable[[Snapshot], Iterable[Result]],
        forecast: Callable[[], Iterable[str]],
    ) -> bool:
        """Ask the user to confirm, and pass the rows to `act`. Return True if nothing failed."""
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
        """Skip a row. Count a failure if the user asked for the row by id."""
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
        """Say what is about to happen, and ask the user to confirm.

        Return False for a dry run, or if there is nothing to do. Raise if the user declines.
        """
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
        """Show a progress bar while the results come in, and then print the totals."""
        try:
            with progress(self.verb.capitalize(), total) as advance:
                for result in results:
                    self.add(result)
                    advance(1)
        finally:  # print the totals even after an interruption, so the user knows how far it got
            others = {"dropped": self.dropped, "failed": self.failed}
            ending = "".join(f"; {number:,} {word}" for word, number in others.items() if number)
            summary = f"{self.past.capitalize()} {self._amount(self.done)}{ending}."
            write = print_note if self.options.as_json else print_result
            write(summary, "red" if self.failed else "green")

    def add(self, result: Result) -> None:
        """Add one result to the totals, and print any failure or remark."""
        if result.failure:
            self.failed += 1
            word = "failed"
        elif result.is_dropped:
            self.dropped += 1
            word = "dropped"
        else:
            self.done += 1
            word = self.past
        if self.options.as_json:
            print_json({"id": result.id, "result": word, "why": result.failure or result.remark})
        elif result.failure:
            print_note(f"Failed: {result.id}: {result.failure}", "red")
        elif result.remark:
            prefix = "Dropped: " if result.is_dropped else ""
            print_note(f"{prefix}{result.id}: {result.remark}")

    def _named(self, names: list[str], why_not: WhyNot) -> Iterable[Row]:
        """Return the row for each id in `names`, oldest first. Report unusable ids as failures."""
        chosen = {}
        for name in names:
            rows = named(self.deployment.ledger, name)
            usable = [row for row in rows if not why_not(row)]
            exact = [row for row in usable if row.ref == name]
            matches = exact or usable
            if len(matches) == 1:
                chosen[matches[0].key] = matches[0]
            elif matches:
                refs = ", ".join(row.ref for row in matches)
                self.add(Result(name, f"several rows have this id, so pass a full id: {refs}"))
            else:
                self.add(Result(name, why_not(rows[-1]) if rows else "not in the ledger"))
        return sorted(chosen.values(), key=lambda row: row.entered_at)

    def _amount(self, number: int) -> str:
        return count(number, *self.noun) + self.destination


def stop_if_locked_out(errors: Iterable[str | None]) -> None:
    """Raise `UserError` if PutEvents failed because of bad credentials or permissions."""
    for error in errors:
        if error and (advice := explain_code(error, "PutEvents")):
            raise UserError(advice)
