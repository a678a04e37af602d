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

MOST_IDS = 20  # for more rows than this, a suggested command uses --overdue in place of ids
_DISMISSAL = (
    "the work is done by hand or isn't needed, dismiss it. A dismissal ends any alarm, but stops "
    "no handler: the handler still runs on a retry, or when an event that it waits for arrives."
)


@dataclass(frozen=True)
class Advice:
    """Tells the user what to do about unfinished deliveries.

    Each method takes a list of `Verdict`s (a delivery and how far a consumer has got with it),
    oldest first. It yields the lines to print.
    """

    tracking: Tracking
    # Whether a suggested command may say --overdue in place of a long list of ids. Set this only if
    # you pass every delivery that --overdue would select.
    may_use_overdue: bool = False
    is_partial: bool = False  # the lists of deliveries were cut short, so commands use --overdue

    def replay(self, gaps: list[Verdict], lead: str = "Once the cause is fixed") -> Iterator[str]:
        """Yield the `replay` or `redrive` commands that would finish the deliveries in `gaps`."""
        yield from _warnings(gaps)
        yield f"{lead}, run:"
        for to in sorted({gap.replay_to for gap in gaps}):
            unfinished = [gap for gap in gaps if gap.replay_to == to]
            if self._can_be_redriven(unfinished, to):
                yield self.tracking.deployment.address.command("redrive", ids=[to])
                yield "The dead letters may belong to other deliveries, so check again afterwards."
            else:
                yield self._command(unfinished, "replay", "--to", to, "--skip-done")

    def _can_be_redriven(self, gaps: list[Verdict], to: str) -> bool:
        """Whether all of these deliveries have failed, and the queue has enough dead letters.

        A redrive is then the better advice. A replay would do the work too, but would leave the
        dead letters in the queue and their alarm firing.
        """
        if self.is_partial or not all(gap.progress.has_failed for gap in gaps):
            return False
        # Several deliveries of a session can share one receipt (the consumer's record of the work)
        # and one dead letter. So count the receipts, not the deliveries.
        receipt_ids = {gap.progress.receipt.id for gap in gaps if gap.progress.receipt}
        return self._letters(to) >= len(receipt_ids)

    def redo_sessions(self, waiting: list[Verdict]) -> Iterator[str]:
        """Yield a command to replay each whole session, to finish an earlier `replay --redo`.

        The consumer can't run its handler again until it is sent the session's other events,
        because its stored copies of them have expired.
        """
        yield (
            "The consumer's stored events for this session have expired. Replay the whole session "
            "from the ledger:"
        )
        by_session = {verdict.row.session_id: verdict for verdict in waiting}
        for id, verdict in by_session.items():
            words = "--to", verdict.replay_to, f"--replay-id={verdict.redo}", f"--session={id}"
            yield self.tracking.deployment.address.command("replay", *words)

    def dismissal_instead(self, undone: list[Verdict]) -> Iterator[str]:
        """Yield a `deliveries dismiss` command, for a user who would rather give up than replay.

        Yield nothing if there are too many ids to list. `dismiss --overdue` is no substitute,
        because it skips the deliveries that a replay would finish.
        """
        if not self._are_many(undone):
            yield f"Only if {_DISMISSAL}"
            yield self._command(undone, "deliveries", "dismiss", "--to", undone[0].subscription)

    def choice(self, stuck: list[Verdict]) -> Iterator[str]:
        """Yield advice for deliveries that may already be done, or that a replay can't finish."""
        name = stuck[0].subscription
        if any(verdict.outcome is Outcome.WAITING for verdict in stuck):
            yield "Look for the missing event in Votinova's panel, and resend it from there."
        if unsure := [verdict for verdict in stuck if verdict.progress.remedy is Remedy.CHECK]:
            yield from _warnings(unsure)
            yield (
                "Replay these deliveries only if the consumer should handle them and hasn't. "
                "Fix the cause first, and then run:"
            )
            # List the ids. A filter could also select finished deliveries that the consumer no
            # longer has a record of, and the handler would run again for those.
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
        """Return the number of the subscription's dead letters.

        A queue that can't be read counts as empty, because another check of `status` reports it.
        """
        with suppress(*AWS_ERRORS, UserError):
            return failures.of(self.tracking.deployment, self.tracking.rule(to)).letters
        return 0


def _warnings(verdicts: list[Verdict]) -> Iterator[str]:
    return counted(warning for verdict in verdicts for warning in verdict.progress.warnings)


def counted(sentences: Iterable[str]) -> Iterator[str]:
    """Yield each distinct sentence once, with the number of deliveries that it applies to."""
    for sentence, number in Counter(sentences).items():
        yield f"For {number:,} of them: {sentence}"
