"""Deliveries that were refused and never arrived."""

from typing import NamedTuple

from votinova_receiver.ledger import search
from votinova_receiver.protocol.contract import TEST_ID_PREFIX

from ..deployed.deployment import Deployment
from ..deployed.logs import json_lines
from ..terminal import count
from .check import Check, Level

MOST_REFUSED_IDS = 1000


class RefusedId(NamedTuple):
    id: str
    at: int
    reason: str


def never_arrived(deployment: Deployment, since: int) -> tuple[Check, list[RefusedId]]:
    """The ids that were refused and aren't in the ledger. Anyone can put an id on this list."""
    group = deployment.manifest.receiver_log_group
    missing: dict[str, RefusedId] = {}
    arrived: set[str] = set()
    latest = None
    for at, line in json_lines(deployment, group, "Failed", since):
        name = line.get("delivery_id") or ""
        if "Failed" not in line or name in arrived or name.startswith(TEST_ID_PREFIX):
            continue
        if name and name not in missing and search.under_id(deployment.ledger, name):
            arrived.add(name)
            continue
        refusal = RefusedId(name, at, line["reason"])
        latest = refusal if not latest or at >= latest.at else latest
        if name:
            missing[name] = refusal
        if len(missing) == MOST_REFUSED_IDS:
            break
    if not latest:
        return Check("Refused", Level.OK, "none that are still missing"), []

    finding = f"{count(len(missing), 'delivery', 'deliveries')} never arrived"
    fix = "Once the cause is fixed, resend the ids below from Votinova's panel."
    if len(missing) == MOST_REFUSED_IDS:  # the log wasn't read to its end, so don't say all is well
        check = Check(
            "Refused", Level.PROBLEM, f"the first {finding}; a later --since shows more", fix
        )
    elif any(
        "Delivered" in line for _, line in json_lines(deployment, group, "Delivered", latest.at + 1)
    ):
        check = Check("Refused", Level.NOTE, finding, fix if missing else "")
    else:
        finding += f", and none got a 200 since the last refusal ({latest.reason})"
        fix = f"See DeliveriesFailing in docs/runbook.md. {fix if missing else ''}".strip()
        check = Check("Refused", Level.PROBLEM, finding, fix)
    return check, list(missing.values())
