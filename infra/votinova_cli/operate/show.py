"""`deliveries show`: what happened to one delivery."""

import base64
import json
import shlex
from collections.abc import Iterator

from votinova_receiver.functions.sweeper import is_intact
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import Row, binding_key, flood_key
from votinova_receiver.ledger.search import named

from ..errors import UserError
from ..terminal import STYLES, count, print_grid, print_json, print_result, text
from .deployment import Deployment
from .listing import describe, when

_WHY_HELD = {
    "replay": "The same signed request came earlier under another id: a replayed capture, or a "
    "real twin that arrived late.",
    "conflict": "Its id already belongs to a delivery with another body.",
    "unroutable": "Its body is not a JSON object with a usable event.",
    "rejected": "EventBridge can't take it.",
}


def run(deployment: Deployment, name: str, as_json: bool) -> None:
    rows = named(deployment.ledger, name)
    if not rows:
        raise UserError(
            f"No delivery {name} in the ledger: it never got a 200, or it has expired. `status` "
            "lists the ids that were refused."
        )
    for position, row in enumerate(rows):
        if as_json:
            print_json(describe(row) | {"body_base64": base64.b64encode(row.body).decode()})
            continue
        if position:
            print_result("")
        print_result(text(f"{row.ref}  ", "bold") + text(row.state, STYLES.get(row.state, "dim")))
        facts = (fact for fact in _facts(deployment.ledger, row) if fact[1])
        print_grid([text(label, "dim"), text(value)] for label, value in facts)
        print_result("Body", "dim")
        print_result(row.body.decode(errors="backslashreplace"))


def _facts(ledger: Ledger, row: Row) -> Iterator[tuple[str, str]]:
    yield "Event", row.event_type
    yield "Session", row.session_id
    yield "Signed", when(row.timestamp * 1000)
    yield "Secret", f"version {row.secret_version}"
    yield "Received", f"{when(row.received_at)} from {row.source_ip}"
    if row.reason:
        yield "Held", f"{row.reason}. {_WHY_HELD.get(row.reason, '')} {row.error}"
        binding = ledger.table.get(binding_key(row.fingerprint))
        if binding and (first := binding["delivery_id"]["S"]) != row.delivery_id:
            yield "First id", first
        if "counted" in (flood := ledger.table.get(flood_key(row.fingerprint)) or {}):
            yield "Flood", f"{flood['counted']['N']} more came, which release 0.1.0 didn't store"
    if row.attempts:
        yield "Sweeper", count(row.attempts, "attempt")
    if row.state == "pending":
        yield "Last error", row.error
        yield "Next try", f"after {when(row.lease_until)}"
    if row.published_at:
        delay = max(0, row.published_at - row.received_at) / 1000
        yield "Published", f"{when(row.published_at)}, {delay:,.3f} s after receipt"
    for entry in map(json.loads, row.history):
        target = f" to {entry['to']}" if "to" in entry else ""
        yield entry["action"].capitalize(), f"{entry['at']}{target} by {entry['by']}"
    if row.expires_at:
        yield "Expires", when(row.expires_at * 1000)
    if row.state == "held":
        verbs = ("release", "discard") if can_release(row) else ("discard",)
        argument = shlex.join(["--", row.ref] if row.ref.startswith("-") else [row.ref])
        for verb in verbs:
            yield f"To {verb}", f"votinova-receiver deliveries {verb} {argument}"


def can_release(row: Row) -> bool:
    return is_intact(row)
