"""`deliveries release` and `deliveries discard`."""

from collections.abc import Iterator
from dataclasses import replace

from votinova_receiver.bus.publisher import Publisher
from votinova_receiver.errors import AlreadySettled
from votinova_receiver.ledger import operator
from votinova_receiver.ledger.rows import Row

from .bulk import Choice, Job, Report, Result, RunOptions, run_on_rows
from .deployment import Deployment
from .show import can_release


def run(deployment: Deployment, verb: str, choice: Choice, options: RunOptions) -> bool:
    releasing = verb == "release"
    if releasing:
        deployment.require_bus()

    def obstacle(row: Row) -> str | None:
        if row.state != "held":
            return f"{row.state}, not held"
        if releasing and not can_release(row):
            return "its body can't be published, only read and discarded"
        return None

    def act(rows: list[Row]) -> Iterator[Result]:
        for row in rows:
            try:
                yield _release(deployment, row) if releasing else _discard(deployment, row)
            except AlreadySettled as error:
                yield Result(row.ref, str(error))

    scope = f"`{verb}` only settles held rows, and leaves pending and published ones as they are."
    job = Job(
        verb, "released" if releasing else "discarded", ("held row", "held rows"), scope=scope
    )
    held = choice._replace(selection=replace(choice.selection, state="held"))
    return run_on_rows(deployment, held, Report(job, options), obstacle, act)


def _discard(deployment: Deployment, row: Row) -> Result:
    operator.discard(deployment.ledger, row, deployment.caller, deployment.now())
    return Result(row.ref)


def _release(deployment: Deployment, row: Row) -> Result:
    fresh = operator.release(deployment.ledger, row, deployment.caller, deployment.now())
    if fresh is None:
        return Result(row.ref, remark="a resend got in meanwhile, so it isn't published twice")
    endpoint = deployment.manifest.endpoint
    [attempt] = Publisher(deployment.ledger, deployment.bus, endpoint, deployment.now).publish(
        [fresh]
    )
    if attempt.state == "held":
        return Result(row.ref, f"EventBridge rejected it ({attempt.error})")
    if attempt.error:
        return Result(row.ref, remark=f"pending ({attempt.error}); the sweeper will publish it")
    renamed = fresh.delivery_id != row.delivery_id
    return Result(row.ref, remark="published under this longer id" if renamed else None)
