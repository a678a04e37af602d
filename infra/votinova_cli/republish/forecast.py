"""What a replay will make its consumers do, said before it asks. It holds nothing back."""

from collections import Counter
from collections.abc import Iterator

from votinova_receiver.aws import AWS_ERRORS, error_code

from ..deliveries.advice import can_be_filled, ran_out
from ..deployed import consumers, outcomes, subscriptions
from ..deployed.deployment import Deployment
from ..deployed.outcomes import Handling
from ..deployed.subscriptions import Rule
from .bulk import Snapshot


def forecast(
    deployment: Deployment, to: Rule | None, redo: str | None, rows: Snapshot
) -> Iterator[str]:
    if to is None:
        yield "A consumer that doesn't deduplicate, or is newer than they are, acts on them all."
        return
    counts: Counter[str] = Counter()
    why = "its target isn't tracked"
    try:
        tracked = consumers.of(consumers.find(deployment), to.name)
        for all_ in outcomes.stream(deployment, tracked, rows):
            counts["seen"] += 1
            counts["again"] += any(_acts_again(each, redo) for each in all_)
            counts["open"] += any(map(_is_outstanding, all_))
            counts["unknown"] += any(each.is_unknown for each in all_)
            counts["ran out"] += any(ran_out(each) for each in all_)
            why = "a handler has no records from their time"
    except AWS_ERRORS as error:
        why = f"its records can't be read ({error_code(error)})"
    unknown = counts["unknown"] + rows.size - counts["seen"]

    if counts["seen"] and redo:
        yield f"Done already, and will act again: {counts['again']:,} of {rows.size:,}."
    elif counts["seen"]:
        yield f"Outstanding: {counts['open']:,} of {rows.size:,}. `once` drops what it has done."
    if unknown and redo:
        yield f"May be done already, since {why}: {unknown:,}. These will act too."
    elif unknown:
        yield f"Nothing is known to drop the copies of {unknown:,}, since {why}."
    if counts["ran out"]:
        yield f"Timed out or crashed, and may have finished all the same: {counts['ran out']:,}."
    if any(":sns:" in each["Arn"] for each in subscriptions.targets(deployment, to.rule)):
        yield "The target is a topic, so its other subscribers get copies too."


def _is_outstanding(it: Handling) -> bool:
    """A plain copy doesn't finish a redo."""
    unfinished = any(record and not record.finished for _, _, record in it.handlers)
    return not it.is_settled and (unfinished or (can_be_filled(it) and not it.failures))


def _acts_again(it: Handling, redo: str | None) -> bool:
    return any(
        record and record.finished and redo not in record.redone for _, _, record in it.handlers
    )
