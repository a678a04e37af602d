"""Gives the command that ends a consumer's undone work, and says what a replay will make it do."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking.outcomes import Finding, Outcome
from votinova_receiver.tracking.subscriptions import Rule

from ..deployed import failures, subscriptions
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError
from .export import when

MOST_IDS = 20  # with more ids than this, a command names a span of time if it safely can
IDS_A_COMMAND = 200
# Says whether a span of time holds no other row that a command for that span would touch.
IsSafe = Callable[[int, int], bool]


def fill(
    deployment: Deployment, to: str, gaps: list[Finding], is_safe: IsSafe | None = None
) -> Iterator[str]:
    """Warnings, then commands."""
    if not gaps:
        return
    yield from _counted(doubt for gap in gaps for doubt in gap.doubts)
    yield "Once the cause is fixed, run:"
    # Failures become dead letters. A replay would do their work, but leave them and their alarm.
    failed = {gap.record.id for gap in gaps if gap.record}  # a session's rows share one
    if all(gap.has_failed for gap in gaps) and _letters(deployment, to) >= len(failed):
        yield deployment.address.command("redrive", ids=[to])
        yield "If the letters prove to be others, ask again once they are gone."
    else:
        yield from _replays(deployment, to, gaps, is_safe)


def _replays(
    deployment: Deployment, to: str, gaps: list[Finding], is_safe: IsSafe | None
) -> Iterator[str]:
    tables, by_redo = Consumers(deployment).tables(to), dict[str, list[Finding]]()
    for gap in gaps:
        # `--skip-done` sends the redo that is on the row. Any other redo has to be named.
        is_on_row = gap.request.id == gap.row.request(to, tables).id
        by_redo.setdefault("" if is_on_row else gap.request.id, []).append(gap)
    for redo, same in by_redo.items():
        how = ["--replay-id", redo] if redo else ["--skip-done"]
        yield from with_rows(
            deployment, ["replay", "--to", to, *how], same, None if redo else is_safe
        )


def with_rows(
    deployment: Deployment, words: list[str], chosen: list[Finding], is_safe: IsSafe | None
) -> Iterator[str]:
    times = {finding.row.ref: finding.row.entered_at for finding in chosen}
    first, last = min(times.values()), max(times.values())
    if len(times) > MOST_IDS and is_safe and is_safe(first, last):
        yield deployment.address.command(*words, "--since", when(first), "--until", when(last))
    else:
        yield from (
            deployment.address.command(*words, ids=ids) for ids in batches(times, IDS_A_COMMAND)
        )


def _letters(deployment: Deployment, to: str) -> int:
    # A queue that can't be read counts as empty here, since `status` has a check of its own for
    # that.
    with suppress(*AWS_ERRORS, UserError):
        return failures.of(deployment, subscriptions.named(deployment, to)).letters
    return 0


def forecast(
    deployment: Deployment, to: Rule | None, redo: str | None, rows: Iterable[Row]
) -> Iterator[str]:
    """What a replay of these rows will do, for the user who is about to confirm it."""
    if to is None:
        yield "A consumer acts on each, unless it deduplicates and has had it before."
        return
    total, acting, doubts = 0, 0, Counter[str]()
    try:
        consumers = Consumers(deployment)
        for batch in batches(rows, BATCH_KEYS):
            found = consumers.findings(to, batch)
            total += len(batch)
            acting += len({it.row.key for it in found if _acts(it, redo)})
            doubts.update(each for it in found for each in it.doubts)
            doubts.update(
                f"The kept {kind} has expired, so the session is redone only if that is sent too."
                for finding in found
                for kind in (finding.expired(deployment.now()) if redo else ())
            )
        if not consumers.of(to.name):
            yield f"{total:,} may be done twice: this target keeps no receipts."
        elif not all(each.own.name for each in consumers.of(to.name)):
            yield "Lambda calls a plain function there, so work outside `once` may be done twice."
        elif redo:
            yield f"Done already, and will act again: {acting:,} of {total:,}."
        else:
            drops = "" if doubts else " The consumer drops what it has done."
            yield f"Outstanding: {acting:,} of {total:,}.{drops}"
        yield from _counted(doubts)
    except AWS_ERRORS as error:
        yield f"Its receipts can't be read ({error_code(error)}), so what is done is unknown."
    if any(":sns:" in each["Arn"] for each in deployment.targets(to.rule)):
        yield "The target is a topic, so its other subscribers get copies too."


def _acts(finding: Finding, redo: str | None) -> bool:
    if redo:
        receipt = finding.record
        return bool(receipt and receipt.finished and redo not in receipt.redone)
    return finding.outcome is Outcome.DISMISSED or not finding.is_settled


def _counted(sentences: Iterable[str]) -> Iterator[str]:
    return (f"For {number:,} of them: {each}" for each, number in Counter(sentences).items())
