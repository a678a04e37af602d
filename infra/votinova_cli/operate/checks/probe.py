"""`status --probe`: a signed request, followed from the URL to the bus."""

import time

from votinova_receiver.protocol.contract import PROBE_TYPE
from votinova_receiver.times import millis

from ...errors import UserError
from ...sending.votinova import make_delivery
from ..deployment import Deployment
from ..logs import json_lines
from .check import Check, Level


def probe(deployment: Deployment, wait: int) -> Check:
    delivery, started = make_delivery(PROBE_TYPE, {}), time.monotonic()
    try:
        answer = delivery.send(deployment.manifest.url, deployment.signing_key(), deployment.now())
    except UserError as failure:
        return Check("Probe", Level.PROBLEM, "not sent", str(failure))
    if answer.word != "accepted":
        return Check(
            "Probe", Level.PROBLEM, f"answered {answer.status} {answer.word}", answer.message
        )

    group, since = deployment.manifest.event_log_group, millis(deployment.now() - 600)
    while not any(
        delivery.id in str(line) for line in json_lines(deployment, group, delivery.id, since)
    ):
        if time.monotonic() - started >= wait:
            fix = f"`deliveries show {delivery.id}` says whether it was published."
            return Check(
                "Probe", Level.PROBLEM, f"accepted, but not on the bus after {wait} s", fix
            )
        time.sleep(1)
    return Check(
        "Probe", Level.OK, f"accepted, and on the bus within {time.monotonic() - started:.1f} s"
    )
