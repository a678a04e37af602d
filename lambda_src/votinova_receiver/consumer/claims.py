"""One invocation's turn at one record: each way in which `once` changes it.

Every change is worked out from the record as it was last seen, and stored only if that still holds.
The first try assumes that there is none, so a usual event takes two writes and no read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..errors import InProgress
from .outcomes import Progress, in_force, judge
from .records import Record, Store


@dataclass
class Turn:
    store: Store
    attempt: Record  # what this invocation would write, if the record were new
    now: float
    rival: Callable[[Record], Exception | None]  # says if the record is another handler's
    former: Sequence[Record | None] = ()
    _stored: Record | None = field(default=None, init=False)

    def claim(self) -> bool:
        """False for a repeat."""

        def take(found: Record) -> Record | None:
            if self._has_done(found):
                return None
            if self._is_claimed(found):
                raise InProgress(found)
            earlier = found.attempts if found.redo == self.attempt.redo else 0
            return replace(self._after(found), attempts=earlier + 1)

        if self._change(take, check=True):
            return True
        # If the other function still shares this name, it is about to say so again.
        self._change(lambda found: replace(found, refused="") if found.refused else None)
        return False

    def leave_note(self, outcome: Progress) -> None:
        """Say why the function wasn't called. That hides neither finished work nor a claim."""

        def note(found: Record) -> Record | None:
            if self._has_done(found) or self._is_claimed(found):
                return None
            return replace(self._after(found), deadline=0, redo="", note=outcome)

        self._change(note, check=True)

    def finish(self) -> None:
        def close(found: Record) -> Record:
            redone = tuple(dict.fromkeys(filter(None, [*found.redone, self.attempt.redo])))
            done = replace(found, finished=True, redone=redone)
            # The work is done even if the claim ran out. A redo that has begun since stays open.
            if found.redo != self.attempt.redo:
                return done
            return replace(done, redo="", deadline=0, error="", note="")

        self._change(close)

    def fail(self, error: BaseException, at: int) -> None:
        def give_up(found: Record) -> Record | None:
            if found.holder != self.attempt.holder:
                return None
            return replace(found, deadline=0, at=at, error=type(error).__name__)

        self._change(give_up)

    def _is_claimed(self, found: Record) -> bool:
        return judge(replace(found, refused=""), self.now) is Progress.RUNNING

    def _has_done(self, found: Record) -> bool:
        return self.attempt.redo in found.redone if self.attempt.redo else found.finished

    def _after(self, found: Record) -> Record:
        return replace(self.attempt, finished=found.finished, redone=found.redone)

    def _change(self, step: Callable[[Record], Record | None], check: bool = False) -> bool:
        """Return whether `step` wanted a change."""
        while True:
            found = in_force(self._stored, self.former, self.now)
            if found and check and (error := self.rival(found)):
                # Or the other's work would pass for this one's, and the delivery for done.
                marked = replace(found, id=self.attempt.id, refused=self.attempt.function)
                self.store.swap(self._stored, marked)
                raise error
            if not (new := step(found or Record(self.attempt.id, self.attempt.expires_at))):
                return False
            new = replace(new, id=self.attempt.id)
            self._stored = self.store.swap(self._stored, new)
            if self._stored == new:
                return True
