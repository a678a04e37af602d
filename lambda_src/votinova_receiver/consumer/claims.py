"""The writes with which the `@once()` decorator marks work as started, finished or failed.

A write succeeds only if the record hasn't changed since it was last seen. The first write assumes
that no record exists, which saves a read for each new event.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..errors import InProgress
from .legacy import in_force
from .records import NEVER, WAITING, Record, Store, tries


@dataclass
class Claim:
    """Locks and updates the record of one delivery or session, for one invocation."""

    store: Store
    attempt: Record  # this invocation's attempt, without any data from earlier attempts
    now: float
    check: Callable[[Record], None]  # raises if the record belongs to another handler
    former: Sequence[Record | None] = ()  # records that earlier releases stored under other ids
    stored: Record | None = None  # the record as it was last seen

    def take(self) -> Record:
        """Mark the record as in progress in this invocation, and return it.

        If the work is already done, return the finished record. If another invocation is working on
        it, raise `InProgress`.
        """

        def begin(found: Record) -> Record:
            if found.has_finished(self.attempt.redo):
                return self._renewed(found)
            if found.is_claimed(self.now):
                raise InProgress(found)
            earlier = found.attempts if found.redo == self.attempt.redo else 0
            return replace(self._carried_over(found), attempts=earlier + 1)

        return self._change(begin, check=True)

    def leave_note(self, note: str) -> Record:
        """Record why the user's function wasn't called, unless the work is finished or running."""
        request = self.attempt.redo

        def write(found: Record) -> Record:
            if found.has_finished(request) or found.is_claimed(self.now):
                return self._renewed(found)
            new = replace(self._carried_over(found), deadline=0, note=note)
            is_open = found.redo or not found.finished
            # If an earlier attempt failed, keep its count, error and time.
            if is_open and (found.attempts or found.deadline):
                new = replace(new, attempts=found.attempts or 1, error=found.error, at=found.at)
            # If the session has never run, there is nothing to repeat, and its first run will serve
            # as the redo. Mark the redo as done now, so that it can't cause a second run later.
            if note == WAITING and not found.finished:
                new = replace(new, redone=_with(found.redone, request))
            return new

        return self._change(write, check=True)

    def finish_without_a_call(self, note: str) -> None:
        """Record an event that needs no work as finished, in a single write."""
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
        """Record that the work finished at the time `at`, in epoch milliseconds."""
        request = self.attempt.redo

        def close(found: Record) -> Record:
            first = found.finished_at if found.finished else at
            done = replace(found, finished=True, finished_at=first, left_open=left_open)
            done = replace(done, redone=_with(found.redone, request))
            # If another invocation has since claimed the record for a different redo, leave that
            # claim in place.
            if found.redo != request:
                return done
            return replace(done, redo="", deadline=0, at=at, error="", note="")

        self._change(close)

    def fail(self, error: BaseException, at: int) -> None:
        """Record the error and unlock the record, unless another invocation has taken it over."""

        def give_up(found: Record) -> Record:
            if found.holder != self.attempt.holder:
                return found
            return replace(found, deadline=0, at=at, error=type(error).__name__)

        self._change(give_up)

    def _renewed(self, found: Record) -> Record:
        """Return a copy of `found` that never expires.

        For a session, the copy also has the latest expiry time of each stored event.
        """
        kept = {kind: max(at, found.kept.get(kind, 0)) for kind, at in self.attempt.kept.items()}
        return replace(found, expires_at=NEVER, kept=kept)

    def _carried_over(self, found: Record) -> Record:
        """Return `self.attempt`, with the results of earlier attempts copied in from `found`."""
        new = replace(self.attempt, finished=found.finished, finished_at=found.finished_at)
        kept = self._renewed(found).kept
        return replace(new, redone=found.redone, left_open=found.left_open, kept=kept)

    def _change(self, change: Callable[[Record], Record], check: bool = False) -> Record:
        """Apply a change to the record, and return the result.

        If another writer changed the record first, apply the change again to the new version.
        """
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
