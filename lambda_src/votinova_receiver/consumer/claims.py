"""One invocation's claim on one record: each way in which `once` changes it.

Every change is worked out from the record as it was last seen, and stored only if that still holds.
The first try assumes that there is none, so a usual event takes two writes and no read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..errors import InProgress
from .legacy import in_force
from .records import NEVER, WAITING, Record, Store, tries


@dataclass
class Claim:
    store: Store
    attempt: Record  # what this invocation would write, if the record were new
    now: float
    check: Callable[[Record], None]  # raises if the record is another handler's
    former: Sequence[Record | None] = ()  # what earlier releases stored under other names
    stored: Record | None = None  # the record as it was last seen

    def take(self) -> Record:
        """Claim the record and return it. A record that shows the work done isn't claimed."""

        def begin(found: Record) -> Record:
            if found.has_finished(self.attempt.redo):
                return self._renewed(found)
            if found.is_claimed(self.now):
                raise InProgress(found)
            earlier = found.attempts if found.redo == self.attempt.redo else 0
            return replace(self._carried_over(found), attempts=earlier + 1)

        return self._change(begin, check=True)

    def leave_note(self, note: str) -> Record:
        """Store why the function wasn't called, unless the work is finished or running."""
        request = self.attempt.redo

        def write(found: Record) -> Record:
            if found.has_finished(request) or found.is_claimed(self.now):
                return self._renewed(found)
            new = replace(self._carried_over(found), deadline=0, note=note)
            is_open = found.redo or not found.finished
            if is_open and (found.attempts or found.deadline):  # an attempt failed; keep its error
                new = replace(new, attempts=found.attempts or 1, error=found.error, at=found.at)
            # If the session has never run, its first run will also serve as this redo. Otherwise it
            # would act twice: once when its last event comes, and once more for the redo.
            if note == WAITING and not found.finished:
                new = replace(new, redone=_with(found.redone, request))
            return new

        return self._change(write, check=True)

    def finish_without_a_call(self, note: str) -> None:
        """Record as finished, in one write, an event for which there is nothing to do."""
        request = self.attempt.redo

        def write(found: Record) -> Record:
            if found.has_finished(request):
                return found
            done = replace(
                self._carried_over(found), finished=True, redone=_with(found.redone, request)
            )
            return replace(done, redo="", deadline=0, note=note)

        self._change(write)

    def finish(self, at: int, left_open: bool = False) -> None:
        request = self.attempt.redo

        def close(found: Record) -> Record:
            first = found.finished_at if found.finished else at
            done = replace(found, finished=True, finished_at=first, left_open=left_open)
            done = replace(done, redone=_with(found.redone, request))
            # The work is done even if the claim ran out. A redo that has begun since stays open.
            if found.redo != request:
                return done
            return replace(done, redo="", deadline=0, at=at, error="", note="")

        self._change(close)

    def fail(self, error: BaseException, at: int) -> None:
        def give_up(found: Record) -> Record:
            if found.holder != self.attempt.holder:
                return found
            return replace(found, deadline=0, at=at, error=type(error).__name__)

        self._change(give_up)

    def _renewed(self, found: Record) -> Record:
        """The same record, but without an expiry, and with the latest times of the kept events."""
        kept = {kind: max(at, found.kept.get(kind, 0)) for kind, at in self.attempt.kept.items()}
        return replace(found, expires_at=NEVER, kept=kept)

    def _carried_over(self, found: Record) -> Record:
        """This attempt, with all that the record remembers of earlier ones."""
        new = replace(self.attempt, finished=found.finished, finished_at=found.finished_at)
        kept = self._renewed(found).kept
        return replace(new, redone=found.redone, left_open=found.left_open, kept=kept)

    def _change(self, change: Callable[[Record], Record], check: bool = False) -> Record:
        """Apply a change to the record. If another writer got in first, apply it to theirs."""
        for _ in tries(self.attempt.id):
            found = in_force(self.stored, self.former, self.now)
            if found and check:
                self.check(found)
            new = replace(change(found or Record(self.attempt.id)), id=self.attempt.id)
            if new != self.stored:
                self.stored = self.store.swap(self.stored, new)
            if new == self.stored:
                break
        return new


def _with(redone: tuple[str, ...], request: str) -> tuple[str, ...]:
    return (*redone, request) if request and request not in redone else redone
