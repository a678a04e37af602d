"""The `deliveries show` command, which tells what happened to one delivery."""

import base64
import json
from collections.abc import Iterator
from typing import Annotated, Any

from botocore.exceptions import ClientError
from typer import Argument

from votinova_receiver.bus.envelope import idempotency_key
from votinova_receiver.ledger.rows import Action, HoldReason, Row, State
from votinova_receiver.times import to_the_second
from votinova_receiver.tracking import NotYetConverted, Outcome, Remedy, Verdict

from .. import options as o
from .. import terminal
from ..deployed import operator
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.tracking import Tracking
from ..errors import UserError, explain
from ..terminal import print_indented, print_result, styled, text
from .advice import Advice
from .export import print_row, when

_WHY_HELD = {
    HoldReason.REPLAY: "The same signed request came earlier with a different delivery id. Either "
    "someone captured the request and sent it again, or an identical delivery arrived late.",
    HoldReason.CONFLICT: "An earlier delivery has the same id but another body.",
    HoldReason.UNROUTABLE: "The request body is not a JSON object with a usable event type.",
    HoldReason.REJECTED: "EventBridge can't accept the event.",
}


@o.examples("deliveries show test-4f1c2a9b7d03")
def show_delivery(
    *, name: Annotated[str, Argument(metavar="ID")], as_json: o.Json = False, stack: StackChoice
) -> None:
    """Show what happened to one delivery, all the way to its consumers."""
    deployment = find(stack)
    rows = operator.named(deployment.ledger, name)
    if not rows:
        raise UserError(
            f"No delivery {name} in the ledger: it never got a 200 from the receiver, or it has "
            "expired. If you meant a test delivery, check that the id you gave starts with test-. "
            "To list the deliveries that the receiver refused, run "
            f"{deployment.address.quoted('status')}."
        )
    for position, row in enumerate(rows):
        handled = _outcomes(deployment, row)
        if as_json:
            body = base64.b64encode(row.body).decode()
            print_row(row, deployment.manifest.endpoint, body_base64=body, subscriptions=handled)
            continue
        if position > 0:
            print_result("")
        _print_delivery(deployment, row, handled)


def _print_delivery(deployment: Deployment, row: Row, handled: list[dict[str, Any]] | None) -> None:
    print_result(text(f"{row.ref}  ", "bold") + styled(row.state))
    facts = _facts(deployment, row)
    terminal.print_grid([text(label, "dim"), text(value)] for label, value in facts if value)
    if row.state is State.HELD:
        verbs = ["discard"] if operator.why_not_release(row) else ["release", "discard"]
        for verb in verbs:
            print_result(f"To {verb}", "dim")
            print_indented(deployment.address.command("deliveries", verb, ids=[row.ref]), 0)
    if handled is not None:
        _print_outcomes(handled)
    print_result("Body", "dim")
    print_result(row.body.decode(errors="backslashreplace"))


def _print_outcomes(outcomes: list[dict[str, Any]]) -> None:
    print_result("Subscriptions" if outcomes else "No subscription matches it.", "dim")
    for outcome in outcomes:
        print_result(text(f"  {outcome['subscription']}: ") + styled(outcome["progress"]))
        print_indented(outcome["detail"], 4)
        for line in outcome["advice"]:
            print_indented(line, 4, "cyan")


def _outcomes(deployment: Deployment, row: Row) -> list[dict[str, Any]] | None:
    """Describe what each consumer did with the delivery, or return None if that isn't possible."""
    if not row.is_for_consumers():
        return None
    try:
        tracking = Tracking(deployment)
    except ClientError as error:  # still show the row, even if the bus has been deleted
        terminal.print_note(f"Can't list the subscriptions: {explain(error)}", "yellow")
        return None
    verdicts = (verdict for name in tracking.names for verdict in _verdicts(tracking, name, row))
    return [_describe(tracking, verdict) for verdict in verdicts]


def _verdicts(tracking: Tracking, name: str, row: Row) -> list[Verdict]:
    try:
        return tracking.verdicts_if_readable(name, [row])
    except NotYetConverted as error:
        return tracking.unknown_verdicts(name, [row], str(error))


def _whether_it_is_owed(verdict: Verdict) -> str:
    """Return a remark if the delivery is overdue, may have been missed, or is no longer expected.

    Otherwise return an empty string.
    """
    if verdict.is_overdue:
        return " The delivery is overdue."
    if verdict.is_uncertain:
        return (
            " This delivery was published while the EventBridge rule was being updated, so the "
            "rule may have missed it."
        )
    if verdict.may_be_outstanding and not (verdict.is_outstanding or verdict.is_table_unread):
        return (
            " No alarm will fire for this delivery, because the ledger doesn't list it as "
            "unfinished work for this consumer."
        )
    return ""


def _detail(tracking: Tracking, verdict: Verdict) -> str:
    """Explain in a few sentences what one consumer did with a delivery."""
    name = verdict.subscription
    detail = verdict.progress.why
    if verdict.function:
        detail = f"In the function {verdict.function}. {detail}"
    elif _has_a_plain_target(tracking, name):
        detail = _about_a_plain_target(tracking, name)
    if verdict.redo and verdict.first_done_at:
        detail += (
            " Before `replay --redo` asked the consumer to repeat the work, the work was "
            f"first done at {to_the_second(verdict.first_done_at)}."
        )
    return detail + _whether_it_is_owed(verdict)


def _has_a_plain_target(tracking: Tracking, name: str) -> bool:
    return name not in tracking.tracked and name not in tracking.tracker.malformed


def _about_a_plain_target(tracking: Tracking, name: str) -> str:
    deployment = tracking.deployment
    targets = deployment.targets(tracking.rule(name).rule)
    arns = ", ".join(target["Arn"] for target in targets)
    where = f"The target is {arns}" if arns else "Its rule has no target"
    listing = deployment.address.quoted(f"redrive {name} --dry-run")
    return (
        f"{where}. The receiver can't see what a target does with an event. If the target "
        f"failed, {listing} shows the error."
    )


def _reported_outcome(verdict: Verdict) -> Outcome:
    """Return the outcome to print. This command never prints "ignored".

    An ignored delivery is shown as "done" if it has a receipt, and otherwise as "not tracked".
    """
    if verdict.outcome is not Outcome.IGNORED:
        return verdict.outcome
    return Outcome.DONE if verdict.progress.receipt else Outcome.NOT_TRACKED


def _describe(tracking: Tracking, verdict: Verdict) -> dict[str, Any]:
    """Return what one consumer did with a delivery, as the fields that --json prints."""
    progress = verdict.progress
    receipt = progress.receipt
    detail = _detail(tracking, verdict)
    at = (receipt.at or receipt.finished_at) if receipt else None
    endpoint = tracking.deployment.manifest.endpoint
    is_gap = verdict.may_be_outstanding and progress.remedy is Remedy.REPLAY
    # A tracked subscription's verdict names no function if its consumer couldn't be checked.
    is_known = verdict.function or _has_a_plain_target(tracking, verdict.subscription)
    return {
        "subscription": verdict.subscription,
        "progress": _reported_outcome(verdict),
        "outstanding": verdict.is_outstanding if is_known else None,
        "overdue": verdict.is_overdue if is_known else None,
        "function": verdict.function or None,
        "idempotency_key": idempotency_key(endpoint, verdict.row.delivery_id, verdict.redo or None),
        "at": when(at) if at else None,
        "done_at": when(verdict.first_done_at) if verdict.first_done_at else None,
        "attempts": receipt.attempts if receipt else 0,
        "error": receipt.error if receipt and receipt.error else None,
        "detail": detail,
        "advice": list(Advice(tracking).replay([verdict])) if is_gap else progress.warnings,
    }


def _history_line(entry: dict[str, Any]) -> tuple[str, str]:
    if entry["action"] == Action.DROPPED:
        return "Dismissed", (
            f"{entry['at']} by {entry['by']}, who deleted the delivery's dead letter "
            f"from the queue of {entry['to']}"
        )
    target = f" to {entry['to']}" if "to" in entry else ""
    return entry["action"].capitalize(), f"{entry['at']}{target} by {entry['by']}"


def _facts(deployment: Deployment, row: Row) -> Iterator[tuple[str, str]]:
    """Yield a label and a value for each fact about the row. A value may be empty."""
    ledger = deployment.ledger
    yield "Event", row.event_type
    yield "Session", row.session_id
    yield "Signed", when(row.timestamp * 1000)
    yield "Secret", f"version {row.secret_version}"
    yield "Received", f"{when(row.received_at)} from {row.source_ip}"
    if row.reason:
        yield "Held", f"{row.reason}. {_WHY_HELD[row.reason]} {row.error}"
        yield "First id", operator.first_id(ledger, row) or ""
        if lost := operator.unstored_copies(ledger, row):
            yield (
                "Flood",
                f"{lost} more requests had the same body. They got a 200 but weren't stored, "
                "because version 0.1.0 of the receiver dropped them as a flood of copies",
            )
    if row.attempts:
        yield "Sweeper", terminal.count(row.attempts, "attempt")
    if row.state is State.PENDING:
        yield "Last error", row.error
        yield "Next try", f"after {when(row.lease_until)}"
    if row.published_at:
        delay = max(0, row.published_at - row.received_at) / 1000
        yield "Published", f"{when(row.published_at)}, {delay:,.3f} s after it came"
    for entry in map(json.loads, row.history):
        yield _history_line(entry)
    if row.expires_at:
        yield "Expires", when(row.expires_at * 1000)
