"""Gives the command that fills a consumer's gaps, and says what a replay will make it do."""

from collections import Counter
from collections.abc import Iterable, Iterator

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking.outcomes import Finding
from votinova_receiver.tracking.subscriptions import Rule

from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Consumers, batches
from ..terminal import as_arguments
from .export import when

MOST_IDS = 20


def fill(
    deployment: Deployment, gaps: list[Finding], others: list[Finding], by_time: bool = False
) -> Iterator[str]:
    """Warnings, then commands. `others` is all that the subscription hasn't settled, gaps too."""
    if not gaps:
        return
    to, refs = gaps[0].request.to, {each.row.ref for each in gaps}
    yield from _counted(doubt for it in others if it.row.ref in refs for doubt in it.doubts)
    yield "Once the cause is fixed, run:"
    by_redo: dict[str, dict[str, int]] = {}
    for each in gaps:
        # `--skip-done` sends the redo that is on the row. Any other redo has to be named.
        named = "" if each.request == each.row.request(to) else each.request.id
        by_redo.setdefault(named, {})[each.row.ref] = each.row.entered_at
    doubted = [it.row.entered_at for it in others if it.doubts and it.row.ref not in refs]
    for redo, times in by_redo.items():
        how = ["--replay-id", redo] if redo else ["--skip-done"]
        start = deployment.command("replay", "--to", to, *how)
        first, last = min(times.values()), max(times.values())
        # A span of time also sends what lies between the gaps, so none of that may act twice.
        is_safe = not redo and not any(first <= at <= last for at in doubted)
        if by_time and len(times) > MOST_IDS and is_safe:
            yield f"{start} --since {when(first)} --until {when(last)}"
        else:
            yield from (f"{start} {as_arguments(*ids)}" for ids in batches(times, MOST_IDS))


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
                for it in found
                for kind in (it.expired(deployment.now()) if redo else ())
            )
        if not consumers.of(to):
            yield f"{total:,} may be done twice: this target keeps no receipts."
        elif not all(each.own.name for each in consumers.of(to)):
            yield "Lambda calls a plain function there, so work outside `once` may be done twice."
        elif redo:
            yield f"Done already, and will act again: {acting:,} of {total:,}."
        else:
            yield f"Outstanding: {acting:,} of {total:,}. The consumer drops what it has done."
        yield from _counted(doubts)
    except AWS_ERRORS as error:
        yield f"Its receipts can't be read ({error_code(error)}), so what is done is unknown."
    if any(":sns:" in each["Arn"] for each in deployment.targets(to.rule)):
        yield "The target is a topic, so its other subscribers get copies too."


def _acts(it: Finding, redo: str | None) -> bool:
    if redo:
        return bool(it.record and it.record.finished and redo not in it.record.redone)
    return not (it.is_settled or it.is_unknown)


def _counted(sentences: Iterable[str]) -> Iterator[str]:
    return (f"For {number:,} of them: {each}" for each, number in Counter(sentences).items())
