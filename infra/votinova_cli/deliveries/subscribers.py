"""For `deliveries show`: what became of a delivery in each subscription that matches it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.consumer.outcomes import Progress
from votinova_receiver.ledger.rows import Row

from ..deployed import consumers, outcomes, subscriptions
from ..deployed.deployment import Deployment
from . import advice
from .export import when


class Fate(NamedTuple):
    subscription: str
    progress: Progress
    detail: str
    handlers: tuple[dict[str, Any], ...] = ()
    advice: tuple[str, ...] = ()


def of_row(deployment: Deployment, row: Row) -> Iterator[Fate]:
    matching = [it for it in subscriptions.find(deployment) if it.matches(row, deployment)]
    known = None  # read once, and inside the try, since an older grant doesn't allow it
    for rule in sorted(matching, key=lambda it: it.name):
        try:
            known = consumers.find(deployment) if known is None else known
            tracked = consumers.of(known, rule.name)
            for handlings in outcomes.stream(deployment, tracked, [row]):
                yield from (_fate(deployment, each) for each in handlings)
            if not tracked:
                arns = [each["Arn"] for each in subscriptions.targets(deployment, rule.rule)]
                where = f"Look at {', '.join(arns)}" if arns else "Its rule has no target"
                detail = f"{where}. `status` counts its dead letters."
                yield Fate(rule.name, Progress.NOT_TRACKED, detail)
        except AWS_ERRORS as error:
            detail = f"Its records can't be read: {error_code(error)}."
            yield Fate(rule.name, Progress.NOT_TRACKED, detail)


def _fate(deployment: Deployment, it: outcomes.Handling) -> Fate:
    handlers = tuple(
        {"name": each.name, "progress": each.progress, "detail": advice.story(each)}
        | {
            "error": record and (record.error or None),
            "attempts": record and record.attempts,
            "at": when(record.at) if record and record.at else None,
            "redo": record and (record.redo or None),
        }
        for each in it.handlers
        for record in [each.record]
    )
    fill = advice.fill(deployment, [it], advice.can_be_filled)
    return Fate(it.consumer.subscription, it.progress, advice.describe(it), handlers, tuple(fill))
