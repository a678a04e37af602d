"""Gives the commands that settle a consumer's undone work."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from votinova_receiver.aws import AWS_ERRORS
from votinova_receiver.tracking import Outcome, Remedy, Verdict

from ..deployed import failures
from ..deployed.tracking import Tracking
from ..errors import UserError

MOST_IDS = 20  # with more rows than this, a command takes a filter in place of their ids
_DISMISSAL = (
    "the work is done by hand or isn't needed, dismiss it. That ends any alarm, but stops no "
    "handler: a retry, or an event that a session still awaits, makes it act."
)


@dataclass(frozen=True)
class Advice:
    """Each method takes verdicts, oldest first, and gives lines: each a sentence or a command."""

    tracking: Tracking
    # The verdicts are all of one consumer's problems that have their remedy. So --overdue would
    # take the same rows, and can stand for a long list of ids.
    may_use_overdue: bool = False
    is_partial: bool = False  # there may be later problems, which the commands must cover too

    def replay(self, gaps: list[Verdict], lead: str = "Once the cause is fixed") -> Iterator[str]:
        """For work that is known not to be done, and that a copy would do."""
        yield from counted(warning for gap in gaps for warning in gap.progress.warnings)
        yield f"{lead}, run:"
        for to in sorted({gap.replay_to for gap in gaps}):
            through_it = [gap for gap in gaps if gap.replay_to == to]
            # Failures become dead letters. A replay would do their work, but leave the letters and
            # their alarm. The rows of a session share one receipt, and leave one letter.
            failed = {gap.progress.receipt.id for gap in through_it if gap.progress.receipt}
            have_failed = all(gap.progress.has_failed for gap in through_it)
            if have_failed and not self.is_partial and self._letters(to) >= len(failed):
                yield self.tracking.deployment.address.command("redrive", ids=[to])
                yield "The dead letters may be of other deliveries, so check again afterwards."
            else:
                yield self._command(through_it, "replay", "--to", to, "--skip-done")

    def redo_sessions(self, waiting: list[Verdict]) -> Iterator[str]:
        yield "The ledger still has what has expired, so send the redo to the whole session:"
        for id, verdict in {verdict.row.session_id: verdict for verdict in waiting}.items():
            words = "--to", verdict.replay_to, f"--replay-id={verdict.redo}", f"--session={id}"
            yield self.tracking.deployment.address.command("replay", *words)

    def dismissal_instead(self, undone: list[Verdict]) -> Iterator[str]:
        """After a command that does the work. --overdue would dismiss other rows than these."""
        if not self._are_many(undone):
            yield f"Only if {_DISMISSAL}"
            yield self._command(undone, "deliveries", "dismiss", "--to", undone[0].subscription)

    def choice(self, stuck: list[Verdict]) -> Iterator[str]:
        """For work that may be done already, or that no copy would finish."""
        name = stuck[0].subscription
        if any(verdict.outcome is Outcome.WAITING for verdict in stuck):
            yield "Look for the missing event in Votinova's panel, and resend it from there."
        if unsure := [verdict for verdict in stuck if verdict.progress.remedy is Remedy.CHECK]:
            yield from counted(warning for it in unsure for warning in it.progress.warnings)
            yield "Only if it is meant to do them and hasn't, fix the cause and then run:"
            # No filter can tell these from finished work whose receipts are gone, so give ids.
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
        """A queue that can't be read counts as empty, since `status` reports that apart."""
        with suppress(*AWS_ERRORS, UserError):
            return failures.of(self.tracking.deployment, self.tracking.rule(to)).letters
        return 0


def counted(sentences: Iterable[str]) -> Iterator[str]:
    return (f"For {number:,} of them: {each}" for each, number in Counter(sentences).items())
