"""The course of every command that changes many things: count, ask, do, report each failure."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, NamedTuple, Self

from votinova_receiver.bus.client import BATCH_ENTRIES
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.search import Selection, named, select

from ..errors import UserError, explain_code
from ..terminal import confirm, count, print_json, print_note, print_result, progress
from .deployment import Deployment
from .listing import Listing


class RunOptions(NamedTuple):
    yes: bool
    dry_run: bool
    as_json: bool


class Result(NamedTuple):
    id: str
    failure: str | None = None
    remark: str | None = None


class Job(NamedTuple):
    verb: str  # "replay"
    past: str  # "replayed"
    noun: tuple[str, str]  # singular, plural
    aim: str = ""  # " to Sessions"
    scope: str = ""  # said when there is nothing to do


class Choice(NamedTuple):
    ids: tuple[str, ...]
    selection: Selection

    @classmethod
    def parse(cls, ids: list[str] | None, selection: Selection, everything: bool) -> Self:
        filtered = selection != Selection()
        if ids and (filtered or everything):
            raise UserError("Give ids or filters, not both.")
        if not (ids or filtered or everything):
            raise UserError("Say which rows: give ids, a filter such as --since 2h, or --all.")
        return cls(tuple(dict.fromkeys(ids or ())), selection)


@dataclass
class Report:
    job: Job
    options: RunOptions
    done: int = 0
    failed: int = 0

    def approve(self, deployment: Deployment, total: int) -> bool:
        """Show where and how many, and ask. False if there is nothing to go on with."""
        deployment.announce()
        amount = f"{count(total, *self.job.noun)}{self.job.aim}"
        if self.options.dry_run or not total:
            nothing = f"Nothing to {self.job.verb}. {self.job.scope}".strip()
            print_note(f"Would {self.job.verb} {amount}." if total else nothing)
            return False
        print_note(f"About to {self.job.verb} {amount}.")
        confirm("Go ahead?", self.options.yes)
        return True

    def add(self, result: Result) -> None:
        self.failed += bool(result.failure)
        self.done += not result.failure
        if self.options.as_json:
            outcome = "failed" if result.failure else self.job.past
            print_json({"id": result.id, "result": outcome, "why": result.failure or result.remark})
        elif result.failure:
            print_note(f"Failed: {result.id}: {result.failure}", "red")
        elif result.remark:
            print_note(f"{result.id}: {result.remark}")

    def follow(self, total: int, results: Iterable[Result]) -> None:
        try:
            with progress(self.job.verb.capitalize(), total) as advance:
                for result in results:
                    self.add(result)
                    advance()
        finally:  # how far it got matters most when it was cut short
            summary = f"{self.job.past.capitalize()} {count(self.done, *self.job.noun)}"
            summary += (
                f"{self.job.aim}; {self.failed:,} failed." if self.failed else f"{self.job.aim}."
            )
            (print_note if self.options.as_json else print_result)(
                summary, "red" if self.failed else "green"
            )


def run_on_rows(
    deployment: Deployment,
    choice: Choice,
    report: Report,
    obstacle: Callable[[Row], str | None],
    act: Callable[[list[Row]], Iterable[Result]],
) -> bool:
    """Act on the chosen rows, oldest first. `obstacle` says why a row can't be acted on."""
    if choice.ids:
        chosen: Iterable[Row] = _look_up(deployment, choice.ids, report, obstacle)
    else:
        chosen = select(deployment.ledger, choice.selection)
    obstacles: Counter[str] = Counter()
    with tempfile.TemporaryFile() as file:
        ready = Snapshot(file)
        for row in chosen:
            if why := obstacle(row):
                obstacles[why] += 1
            else:
                ready.add(row)
        if report.options.dry_run:
            Listing(report.options.as_json).show_all(iter(ready))
        for why, number in obstacles.items():
            print_note(f"Leaving out {count(number, 'row')}: {why}.", "yellow")

        if report.approve(deployment, ready.size):
            rows = iter(ready)
            batches = iter(lambda: list(islice(rows, BATCH_ENTRIES)), [])
            report.follow(ready.size, (result for batch in batches for result in act(batch)))
    return not report.failed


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


def _look_up(
    deployment: Deployment,
    names: Iterable[str],
    report: Report,
    obstacle: Callable[[Row], str | None],
) -> list[Row]:
    chosen = {}
    for name in names:
        rows = named(deployment.ledger, name)
        fit = [row for row in rows if not obstacle(row)]
        fit = [row for row in fit if row.ref == name] or fit
        if len(fit) == 1:
            chosen[fit[0].key] = fit[0]
        elif fit:
            report.add(Result(name, f"name one of {', '.join(row.ref for row in fit)}"))
        else:
            report.add(Result(name, obstacle(rows[-1]) if rows else "not in the ledger"))
    return sorted(chosen.values(), key=lambda row: row.entered_at)


def stop_if_locked_out(errors: Iterable[str | None]) -> None:
    """A denied permission or an expired session would fail every further entry the same way."""
    for error in errors:
        if error and (advice := explain_code(error, "PutEvents")):
            raise UserError(advice)
