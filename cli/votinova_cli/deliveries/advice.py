"""Writes the advice and commands for finishing or dismissing a consumer's unfinished work."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from votinova_receiver.aws import AWS_ERRORS
from votinova_receiver.tracking import Outcome, Remedy, Verdict

from ..deployed import failures
from ..deployed.tracking import Tracking
from ..errors import UserError

MOST_IDS = 20  # the most delivery ids to list in a suggested command
_DISMISSAL = (
    "you have done the work yourself or don't need it, dismiss it. A dismissal ends any alarm "
    "about the work, but stops no handler. The handler still runs if the delivery is retried, or "
    "if a missing event of the session arrives."
)


@dataclass(frozen=True)
class Advice:
    """Tells the user what to do about unfinished deliveries.

    Each method takes the statuses of some deliveries, oldest first, and yields lines to print.
    """

    tracking: Tracking
    # Whether a suggested command may say --overdue instead of listing many ids. Set this only if
    # --overdue would select no extra deliveries.
    may_use_overdue: bool = False
    # True if the caller passes only some of the unfinished deliveries. Suggested commands then
    # select all of them with --overdue.
    is_partial: bool = False

    def replay(self, gaps: list[Verdict], lead: str = "Once the cause is fixed") -> Iterator[str]:
        """Yield the `replay` or `redrive` commands that would finish the deliveries in `gaps`."""
        yield from _warnings(gaps)
        yield f"{lead}, run:"
        for to in sorted({gap.replay_to for gap in gaps}):
            unfinished = [gap for gap in gaps if gap.replay_to == to]
            if self._can_be_redriven(unfinished, to):
                yield self.tracking.deployment.address.command("redrive", ids=[to])
                yield "Then check again, in case some of these deliveries had no dead letter."
            else:
                yield self._command(unfinished, "replay", "--to", to, "--skip-done")

    def _can_be_redriven(self, gaps: list[Verdict], to: str) -> bool:
        """Return whether every delivery in `gaps` has failed and probably has a dead letter.

        For such deliveries, `redrive` is better than `replay`, because it also empties the queue.
        """
        if self.is_partial or not all(gap.progress.has_failed for gap in gaps):
            return False
        # A consumer may handle several deliveries as one job. A failed job leaves one record
        # (`receipt`) and one dead letter, so count the records.
        receipt_ids = {gap.progress.receipt.id for gap in gaps if gap.progress.receipt}
        return self._letters(to) >= len(receipt_ids)

    def redo_sessions(self, waiting: list[Verdict]) -> Iterator[str]:
        """Yield commands that resend whole sessions, because the consumer's copies have expired."""
        yield (
            "The consumer's stored events for this session have expired. Replay the whole session "
            "from the ledger:"
        )
        by_session = {verdict.row.session_id: verdict for verdict in waiting}
        for id, verdict in by_session.items():
            words = "--to", verdict.replay_to, f"--replay-id={verdict.redo}", f"--session={id}"
            yield self.tracking.deployment.address.command("replay", *words)

    def dismissal_instead(self, undone: list[Verdict]) -> Iterator[str]:
        """Yield a command that gives up on the deliveries, as an alternative to replaying them.

        Yield nothing if there are too many ids to list, because no filter can replace the ids.
        """
        if not self._are_many(undone):
            yield f"Only if {_DISMISSAL}"
            yield self._command(undone, "deliveries", "dismiss", "--to", undone[0].subscription)

    def choice(self, stuck: list[Verdict]) -> Iterator[str]:
        """Yield advice for deliveries where a replay won't help, or could repeat finished work."""
        name = stuck[0].subscription
        if any(verdict.outcome is Outcome.WAITING for verdict in stuck):
            yield "Look for the missing event in Votinova's panel, and resend it from there."
        if unsure := [verdict for verdict in stuck if verdict.progress.remedy is Remedy.CHECK]:
            yield from _warnings(unsure)
            yield (
                "Replay these deliveries only if the consumer should handle them and hasn't. "
                "Fix the cause first, and then run:"
            )
            # Use ids, because a filter could also replay old deliveries that were finished.
            yield self._by_id(unsure, "replay", "--to", name, "--skip-done")
        yield f"If {_DISMISSAL}"
        yield self._command(stuck, "deliveries", "dismiss", "--to", name)

    def _command(self, chosen: list[Verdict], *words: str) -> str:
        if self._are_many(chosen):
            return self.tracking.deployment.address.command(*words, "--overdue")
        return self._by_id(chosen, *words)

    def _by_id(self, chosen: list[Verdict], *words: str) -> str:
        ids = dict.fromkeys(verdict.row.ref for verdict in chosen)
        return self.tracking.deployment.address.command(*words, ids=list(ids))

    def _are_many(self, chosen: list[Verdict]) -> bool:
        return self.is_partial or (self.may_use_overdue and len(chosen) > MOST_IDS)

    def _letters(self, to: str) -> int:
        """Count the subscription's dead letters. Return 0 if the queue can't be read."""
        with suppress(*AWS_ERRORS, UserError):
            return failures.of(self.tracking.deployment, self.tracking.rule(to)).letters
        return 0


def _warnings(verdicts: list[Verdict]) -> Iterator[str]:
    return counted(warning for verdict in verdicts for warning in verdict.progress.warnings)


def counted(sentences: Iterable[str]) -> Iterator[str]:
    """Yield each distinct sentence once, prefixed with the number of times that it occurs."""
    for sentence, number in Counter(sentences).items():
        yield f"For {number:,} of them: {sentence}"
