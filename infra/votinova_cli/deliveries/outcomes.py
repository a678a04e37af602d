"""For `deliveries show`: what became of a delivery in each subscription that matches it."""

from collections.abc import Iterator
from typing import NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.ledger.rows import Row

from ..deployed import consumers, subscriptions
from ..deployed.consumers import Consumer, Progress
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Rule
from ..terminal import as_argument


class Handling(NamedTuple):
    subscription: str
    progress: Progress
    detail: str


def of_row(deployment: Deployment, row: Row) -> Iterator[Handling]:
    matching = [it for it in subscriptions.find(deployment) if it.matches(row, deployment)]
    known = None  # read once, and inside the try, since an older grant doesn't allow it
    for subscription in sorted(matching, key=lambda it: it.name):
        try:
            known = consumers.find(deployment) if known is None else known
            yield from _in_subscription(deployment, subscription, known, row)
        except ClientError as error:
            cause = f"{error.operation_name} gave {error_code(error)}"
            yield Handling(
                subscription.name, Progress.NOT_TRACKED, f"Its records can't be read: {cause}."
            )


def _in_subscription(
    deployment: Deployment, it: Rule, known: list[Consumer], row: Row
) -> Iterator[Handling]:
    tracked = [each for each in known if each.subscription == it.name]
    for consumer in tracked:
        [progress] = consumers.progress(deployment, consumer, [row])
        yield Handling(it.name, progress, _explain(consumer, progress, row))
    if not tracked:
        arns = [target["Arn"] for target in subscriptions.targets(deployment, it.rule)]
        where = f"Look at {', '.join(arns)}" if arns else "Its rule has no target"
        yield Handling(it.name, Progress.NOT_TRACKED, f"{where}. `status` counts its dead letters.")


def _explain(consumer: Consumer, progress: Progress, row: Row) -> str:
    if progress is not Progress.NO_RECORD:
        return f"In the function {consumer.function}."
    again = f"replay --to {consumer.subscription} --skip-done {as_argument(row.ref)}"
    return (
        f"The function {consumer.function} failed on it, dropped it as too old, or hasn't got it. "
        f"Its log says which. To send it again: votinova-receiver {again}"
    )
