"""Gives the command that fills a consumer's gaps, and says what a replay will make it do."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.consumer.table import BATCH_KEYS
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking.outcomes import Finding
from votinova_receiver.tracking.subscriptions import Rule

from ..deployed import subscriptions
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Consumers, batches
from .export import when

MOST_IDS = 20


def fill(
    deployment: Deployment,
    gaps: Sequence[Finding],
    around: Iterable[Finding],
    by_time: bool = False,
) -> Iterator[str]:
    """Sentences and commands. `around` is all that the subscription hasn't settled."""
    if not gaps:
        return
    to, around, refs = gaps[0].request.to, list(around), {each.row.ref for each in gaps}
    yield from _counted(doubt for it in around if it.row.ref in refs for doubt in it.doubts)
    yield "Once the cause is fixed, run:"
    by_request: dict[str, dict[str, int]] = {}
    for each in gaps:
        # A redo that an earlier release began isn't on the row, so it has to be named.
        unnoted = "" if each.request == each.row.request(to) else each.request.id
        by_request.setdefault(unnoted, {})[each.row.ref] = each.row.entered_at
    for redo, times in by_request.items():
        how = ["--replay-id", redo] if redo else ["--skip-done"]
        start, ids = deployment.command("replay", "--to", to, *how), list(times)
        first, last = min(times.values()), max(times.values())
        # A span of time also sends what lies between, which must not be able to act twice.
        doubted = (it.row.entered_at for it in around if it.doubts and it.row.ref not in refs)
        if (
            by_time
            and len(ids) > MOST_IDS
            and not (redo or any(first <= at <= last for at in doubted))
        ):
            yield f"{start} --since {when(first)} --until {when(last)}"
            continue
        for position in range(0, len(ids), MOST_IDS):
            some = ids[position : position + MOST_IDS]
            dashes = ["--"] if any(each.startswith("-") for each in some) else []
            yield f"{start} {shlex.join(dashes + some)}"


def forecast(
    deployment: Deployment, to: Rule | None, redo: str | None, rows: Iterable[Row]
) -> Iterator[str]:
    """It is said before a replay asks, and holds nothing back: only `once` skips work."""
    if to is None:
        yield "A consumer that doesn't deduplicate, or is newer than they are, acts on them all."
        return
    total, acting, doubts = 0, 0, Counter[str]()
    try:
        consumers = Consumers(deployment)
        for batch in batches(rows, BATCH_KEYS):
            found, now = consumers.findings(to, batch), deployment.now()
            total += len(batch)
            acting += len({it.row.key for it in found if _acts(it, redo)})
            doubts.update(each for it in found for each in it.doubts)
            doubts.update(
                f"The kept {kind} has expired, so the session is redone only if that is sent too."
                for it in found
                for kind in (it.expired(now) if redo else ())
            )
        if not consumers.of(to):
            yield f"{total:,} may be done twice: this target keeps no receipts."
        elif not all(each.own.name for each in consumers.of(to)):
            yield "A function isn't tracked. Only its steps with `once` drop what they have done."
        elif redo:
            yield f"Done already, and will act again: {acting:,} of {total:,}."
        else:
            yield f"Outstanding: {acting:,} of {total:,}. `once` drops what it has done."
        yield from _counted(doubts)
    except AWS_ERRORS as error:
        yield f"Its receipts can't be read ({error_code(error)}), so what is done is unknown."
    if any(":sns:" in each["Arn"] for each in subscriptions.targets(deployment, to.rule)):
        yield "The target is a topic, so its other subscribers get copies too."


def _acts(it: Finding, redo: str | None) -> bool:
    if redo:
        return bool(it.record and it.record.finished and redo not in it.record.redone)
    return not (it.is_settled or it.is_unknown)


def _counted(sentences: Iterable[str]) -> Iterator[str]:
    return (f"For {number:,} of them: {each}" for each, number in Counter(sentences).items())
