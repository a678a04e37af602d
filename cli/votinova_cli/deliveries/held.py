"""`deliveries release` and `deliveries discard`."""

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
    """Publish held rows."""
    chosen, deployment = _only_held(rows), find(stack)
    deployment.require_bus()
    job = Job(deployment, options, "release", "released", _HELD)
    return job.run(chosen, why_not_release, lambda rows: (_release(deployment, it) for it in rows))


@examples("deliveries discard ID", "deliveries discard --all --yes")
def discard(rows: RowChoice, options: RunOptions, stack: StackChoice) -> bool:
    """Give up on held rows, without publishing them."""
    chosen, deployment = _only_held(rows), find(stack)
    job = Job(deployment, options, "discard", "discarded", _HELD)
    return job.run(chosen, why_not_discard, lambda rows: (_discard(deployment, it) for it in rows))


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
        return Result(row.ref, remark="a resend got in meanwhile, so it isn't published twice")
    endpoint = deployment.manifest.endpoint
    publisher = Publisher(deployment.ledger, deployment.bus, endpoint, deployment.now)
    [attempt] = publisher.publish([fresh])
    if attempt.state is State.HELD:
        return Result(row.ref, f"EventBridge rejected it ({attempt.error})")
    if attempt.error:
        return Result(row.ref, remark=f"pending ({attempt.error}); the sweeper will publish it")
    renamed = fresh.delivery_id != row.delivery_id
    return Result(row.ref, remark="published under this longer id" if renamed else None)
