"""Gives the commands that settle a consumer's undone work."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from votinova_receiver.aws import AWS_ERRORS
from votinova_receiver.tracking.outcomes import Remedy
from votinova_receiver.tracking.verdicts import Verdict

from ..deployed import failures
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from .export import when

MOST_IDS = 20  # with more ids than this, a command takes --overdue if that gives the same rows
IDS_A_COMMAND = 200


def replays(
    tracking: Tracking, found: Iterable[Verdict], may_use_overdue: bool = False
) -> Iterator[str]:
    """Warnings and commands for those of one consumer's verdicts that a copy would settle.

    `may_use_overdue` says that these are the very rows that the option --overdue would take.
    """
    gaps = [it for it in found if it.may_be_outstanding and it.progress.remedy is Remedy.REPLAY]
    if gaps:
        yield from counted(warning for gap in gaps for warning in gap.progress.warnings)
        yield "Once the cause is fixed, run:"
    for to in sorted({gap.request.to for gap in gaps}):
        through_it = [gap for gap in gaps if gap.request.to == to]
        # Failures become dead letters. A replay would do their work, but leave the letters and
        # their alarm. The rows of a session share one receipt, and leave one letter.
        failed = {gap.progress.receipt.id for gap in through_it if gap.progress.receipt}
        have_failed = all(gap.progress.has_failed for gap in through_it)
        if have_failed and _letters(tracking, to) >= len(failed):
            yield tracking.deployment.address.command("redrive", ids=[to])
            yield "The dead letters may be of other deliveries, so check again afterwards."
        else:
            words, is_own = ["replay", "--to", to, "--skip-done"], to == gaps[0].subscription
            yield from with_rows(tracking.deployment, words, through_it, may_use_overdue and is_own)


def with_rows(
    deployment: Deployment, words: list[str], chosen: list[Verdict], may_use_overdue: bool
) -> Iterator[str]:
    times = {verdict.row.ref: verdict.row.entered_at for verdict in chosen}
    if len(times) > MOST_IDS and may_use_overdue:
        yield deployment.address.command(*words, "--overdue", "--since", when(min(times.values())))
    else:
        for ids in batches(sorted(times, key=times.__getitem__), IDS_A_COMMAND):
            yield deployment.address.command(*words, ids=ids)


def _letters(tracking: Tracking, to: str) -> int:
    """A queue that can't be read counts as empty, since `status` reports that apart."""
    with suppress(*AWS_ERRORS, UserError):
        return failures.of(tracking.deployment, tracking.rule(to)).letters
    return 0


def counted(sentences: Iterable[str]) -> Iterator[str]:
    return (f"For {number:,} of them: {each}" for each, number in Counter(sentences).items())
