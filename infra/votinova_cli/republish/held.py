"""`deliveries release` and `deliveries discard`."""

from dataclasses import replace

from votinova_receiver.bus.publisher import Publisher
from votinova_receiver.errors import NoLongerHeld
from votinova_receiver.ledger.rows import Row, State

from ..choices import RunOptions, StackChoice
from ..deployed import operator
from ..deployed.deployment import Deployment, find
from ..options import RowChoice
from .bulk import Report, Result, Wording, chosen_rows


def release(stack: StackChoice, choice: RowChoice, options: RunOptions) -> bool:
    choice, deployment = _held(choice), find(stack)
    deployment.require_bus()
    report = Report(_wording("release", "released"), options)
    with chosen_rows(deployment, choice, operator.why_not_release, report) as rows:
        if report.approve(deployment, rows.size):
            report.follow(rows.size, (_release(deployment, row) for row in rows))
    return not report.failed


def discard(stack: StackChoice, choice: RowChoice, options: RunOptions) -> bool:
    choice, deployment = _held(choice), find(stack)
    report = Report(_wording("discard", "discarded"), options)
    with chosen_rows(deployment, choice, operator.why_not_discard, report) as rows:
        if report.approve(deployment, rows.size):
            report.follow(rows.size, (_discard(deployment, row) for row in rows))
    return not report.failed


def _wording(verb: str, past: str) -> Wording:
    scope = f"`{verb}` only settles held rows, and leaves pending and published ones as they are."
    return Wording(verb, past, ("held row", "held rows"), scope=scope)


def _held(choice: RowChoice) -> RowChoice:
    return RowChoice(choice.ids, replace(choice.selection, state=State.HELD))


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
