"""`deliveries list --not-done-by`."""

from collections.abc import Iterator, Sequence
from itertools import islice

from votinova_receiver.ledger.rows import Row

from ..deployed import consumers, outcomes, subscriptions
from ..deployed.deployment import Deployment
from ..errors import UserError
from ..terminal import print_note


def not_done_by(deployment: Deployment, names: Sequence[str], rows: Iterator[Row]) -> Iterator[Row]:
    """The rows that some consumer of these subscriptions should get, and hasn't finished."""
    rules, known = [subscriptions.named(deployment, it) for it in names], consumers.find(deployment)
    tracked = {name: consumers.of(known, name) for name in names}
    for name in names:
        if not tracked[name]:
            raise UserError(
                f"What {name} has done isn't tracked. That takes a function with consumer_api=True "
                "or add_consumer_api, and a deploy of both stacks with this version."
            )
    doubted: set[str] = set()
    while batch := list(islice(rows, consumers.BATCH_KEYS)):
        gaps = [
            each
            for rule in rules
            for handlings in outcomes.stream(
                deployment, tracked[rule.name], (it for it in batch if rule.matches(it, deployment))
            )
            for each in handlings
            if not each.is_settled
        ]
        for function in {each.consumer.function for each in gaps if each.is_unknown} - doubted:
            doubted.add(function)
            print_note(
                f"Some of these are from a time of which {function} has no records, so it may "
                "have done them. `deliveries show` says which.",
                "yellow",
            )
        keys = {each.row.key for each in gaps}
        yield from (row for row in batch if row.key in keys)
