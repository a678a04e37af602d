"""`deliveries show`: what happened to one delivery."""

import base64
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from botocore.exceptions import ClientError
from typer import Argument

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.bus.envelope import idempotency_key
from votinova_receiver.errors import VotinovaError
from votinova_receiver.ledger.rows import HoldReason, Row, State
from votinova_receiver.tracking.outcomes import Finding

from .. import options as o
from .. import terminal
from ..deployed import operator, subscriptions
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.subscriptions import Consumers
from ..errors import UserError, explain
from ..terminal import print_indented, print_result, styled, text
from . import advice
from .export import print_row, when

_WHY_HELD = {
    HoldReason.REPLAY: "The same signed request came earlier under another id: a captured "
    "request, or an identical delivery that arrived late.",
    HoldReason.CONFLICT: "Its id already belongs to a delivery with another body.",
    HoldReason.UNROUTABLE: "Its body is not a JSON object with a usable event.",
    HoldReason.REJECTED: "EventBridge can't take it.",
}


@o.examples("deliveries show test-4f1c2a9b7d03")
def show_delivery(
    *, name: Annotated[str, Argument(metavar="ID")], as_json: o.Json = False, stack: StackChoice
) -> None:
    """Show what happened to one delivery, all the way to its consumers."""
    deployment = find(stack)
    if not (rows := operator.named(deployment.ledger, name)):
        raise UserError(
            f"No delivery {name} in the ledger: it never got a 200, or it has expired. A test's id "
            f"starts with test-. For the ids that were refused, run "
            f"{deployment.address.quoted('status')}."
        )
    for position, row in enumerate(rows):
        handled = _outcomes(deployment, row)
        if as_json:
            endpoint, body = deployment.manifest.endpoint, base64.b64encode(row.body).decode()
            print_row(row, endpoint, body_base64=body, subscriptions=handled)
            continue
        if position:
            print_result("")
        print_result(text(f"{row.ref}  ", "bold") + styled(row.state))
        facts = (fact for fact in _facts(deployment, row) if fact[1])
        terminal.print_grid([text(label, "dim"), text(value)] for label, value in facts)
        if handled is not None:
            print_result("Subscriptions" if handled else "No subscription matches it.", "dim")
        for outcome in handled or ():
            print_result(text(f"  {outcome['subscription']}: ") + styled(outcome["progress"]))
            print_indented(outcome["detail"], 4)
            for line in outcome["advice"]:
                print_indented(line, 4, "cyan")
        print_result("Body", "dim")
        print_result(row.body.decode(errors="backslashreplace"))


def _outcomes(deployment: Deployment, row: Row) -> list[dict[str, Any]] | None:
    """One for each consumer of each subscription that matches. None if that can't be said."""
    if not row.is_for_consumers():
        return None
    try:
        rules = [it for it in subscriptions.find(deployment) if it.matches(row)]
    except ClientError as error:  # the row itself matters most when the bus is gone
        terminal.print_note(f"Can't list the subscriptions: {explain(error)}", "yellow")
        return None
    consumers, described = None, []
    for rule in rules:
        try:
            found = (consumers := consumers or Consumers(deployment)).findings(rule, [row])
            if not found[0].function:
                arns = ", ".join(each["Arn"] for each in deployment.targets(rule.rule))
                status = deployment.address.quoted("status")
                where = f"Look at {arns}" if arns else "Its rule has no target"
                found = [replace(found[0], why=f"{where}. For its dead letters, run {status}.")]
        except (*AWS_ERRORS, VotinovaError) as error:
            why = f"Its receipts can't be read: {error_code(error)}."
            found = [Finding(row, row.request(rule.name), why=why)]
        described += [_describe(deployment, it) for it in found]
    return described


def _describe(deployment: Deployment, finding: Finding) -> dict[str, Any]:
    receipt, request, detail = finding.record, finding.request, finding.why
    if finding.function:
        detail = f"In the function {finding.function}. {detail}"
    if request.id and finding.first_done_at:
        detail += f" The delivery was first done at {when(finding.first_done_at)[:19]}Z."
    endpoint, delivery_id = deployment.manifest.endpoint, finding.row.delivery_id
    cure = advice.fill(deployment, request.to, [finding]) if finding.is_gap else finding.doubts
    at = receipt and (receipt.at or receipt.finished_at)
    return {
        "subscription": request.to,
        "progress": finding.outcome,
        "function": finding.function or None,
        "idempotency_key": idempotency_key(endpoint, delivery_id, request.id or None),
        "at": when(at) if at else None,
        "done_at": when(finding.first_done_at) if finding.first_done_at else None,
        "attempts": receipt.attempts if receipt else 0,
        "error": (receipt and receipt.error) or None,
        "detail": detail,
        "advice": list(cure),
    }


def _facts(deployment: Deployment, row: Row) -> Iterator[tuple[str, str]]:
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
            yield "Flood", f"{lost} more came, which release 0.1.0 didn't store"
    if row.attempts:
        yield "Sweeper", terminal.count(row.attempts, "attempt")
    if row.state is State.PENDING:
        yield "Last error", row.error
        yield "Next try", f"after {when(row.lease_until)}"
    if row.published_at:
        delay = max(0, row.published_at - row.received_at) / 1000
        yield "Published", f"{when(row.published_at)}, {delay:,.3f} s after it came"
    for entry in map(json.loads, row.history):
        target = f" to {entry['to']}" if "to" in entry else ""
        yield entry["action"].capitalize(), f"{entry['at']}{target} by {entry['by']}"
    if row.expires_at:
        yield "Expires", when(row.expires_at * 1000)
    if row.state is State.HELD:
        verbs = ("release", "discard") if not operator.why_not_release(row) else ("discard",)
        for verb in verbs:
            yield f"To {verb}", deployment.address.command("deliveries", verb, ids=[row.ref])
