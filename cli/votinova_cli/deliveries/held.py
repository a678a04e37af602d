"""The commands `deliveries release` and `deliveries discard`.

Both are for held deliveries, which the receiver stored but didn't publish to the bus.
"""

from dataclasses import replace

from votinova_receiver.bus.publisher import Publisher
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection

from ..deployed import operator
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.operator import NoLongerHeld, why_not_discard, why_not_release
from ..options import RowChoice, RunOptions, examples
from .bulk import Job, Result

_HELD = ("held row", "held rows")


@examples("deliveries release ID", "deliveries release --since 2h --dry-run")
def release(rows: RowChoice, options: RunOptions, stack: StackChoice) -> bool:
    """Publish held deliveries, which the receiver stored but didn't send to the bus."""
    chosen = _only_held(rows)
    deployment = find(stack)
    deployment.require_bus()
    job = Job(deployment, options, "release", "released", _HELD)
    return job.run(
        chosen, why_not_release, lambda held: (_release(deployment, row) for row in held)
    )


@examples("deliveries discard ID", "deliveries discard --all --yes")
def discard(rows: RowChoice, options: RunOptions, stack: StackChoice) -> bool:
    """Give up on held deliveries, without publishing them."""
    chosen = _only_held(rows)
    deployment = find(stack)
    job = Job(deployment, options, "discard", "discarded", _HELD)
    return job.run(
        chosen, why_not_discard, lambda held: (_discard(deployment, row) for row in held)
    )


def _only_held(rows: RowChoice) -> Selection | list[str]:
    chosen = rows.parse()
    return chosen if isinstance(chosen, list) else replace(chosen, state=State.HELD)


def _discard(deployment: Deployment, row: Row) -> Result:
    try:
        operator.discard(deployment.ledger, row, deployment.caller, deployment.now())
    except NoLongerHeld as error:
        return Result(row.ref, str(error))
    return Result(row.ref)


def _release(deployment: Deployment, row: Row) -> Result:
    try:
        fresh = operator.release(deployment.ledger, row, deployment.caller, deployment.now())
    except NoLongerHeld as error:
        return Result(row.ref, str(error))
    if fresh is None:
        remark = "a resent copy was already accepted; skipped this one so it isn't published twice"
        return Result(row.ref, remark=remark)
    endpoint = deployment.manifest.endpoint
    publisher = Publisher(deployment.ledger, deployment.bus, endpoint, deployment.now)
    [attempt] = publisher.publish([fresh])
    if attempt.state is State.HELD:
        return Result(row.ref, f"EventBridge rejected it ({attempt.error})")
    if attempt.error:
        return Result(
            row.ref,
            remark=f"pending ({attempt.error}); the sweeper will keep trying to publish it",
        )
    renamed = fresh.delivery_id != row.delivery_id
    return Result(
        row.ref,
        remark="published under a new id, as another delivery already has its id"
        if renamed
        else None,
    )
