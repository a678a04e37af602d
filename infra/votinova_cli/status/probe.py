"""`status --probe`: a signed request, followed from the URL to the bus and into the logs."""

import time
from collections.abc import Iterator
from functools import partial

from votinova_receiver.names import REFUSALS_QUERY, STORY_QUERY, TIMELINE_QUERY
from votinova_receiver.protocol.contract import PROBE_TYPE
from votinova_receiver.times import millis

from ..deployed.deployment import Deployment
from ..deployed.logs import json_lines
from ..errors import UserError
from ..sending.votinova import Delivery, make_delivery
from .check import Check, Level, guarded
from .queries import LOOK_BACK, check_query


def probe(deployment: Deployment, wait: int) -> Iterator[Check]:
    delivery = make_delivery(PROBE_TYPE, {})
    [first] = guarded("Probe", partial(_post, "Probe", deployment, delivery, "accepted"))
    if first.level is Level.OK:
        [sent] = guarded("Probe", partial(_find_on_bus, deployment, delivery, wait))
        yield sent
        yield from guarded("Repeat", partial(_post, "Repeat", deployment, delivery, "duplicate"))
    else:
        yield (sent := first)
        yield Check("Repeat", Level.SKIPPED, "not sent, since the probe didn't get through")

    for title in (STORY_QUERY, TIMELINE_QUERY, REFUSALS_QUERY):
        to_find = delivery.id if title == STORY_QUERY and sent.level is Level.OK else None
        yield from guarded("Query", partial(check_query, deployment, title, to_find, wait), title)


def _find_on_bus(deployment: Deployment, delivery: Delivery, wait: int) -> Check:
    started = time.monotonic()
    group, since = deployment.manifest.event_log_group, millis(deployment.now() - LOOK_BACK)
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


def _post(name: str, deployment: Deployment, delivery: Delivery, expected: str) -> Check:
    try:
        answer = delivery.send(deployment.manifest.url, deployment.signing_key(), deployment.now())
    except UserError as failure:
        return Check(name, Level.PROBLEM, "not sent", str(failure))
    if answer.word == expected:
        return Check(name, Level.OK, f"answered {answer.status} {expected}")
    finding = f"answered {answer.status} {answer.word}, not {expected}"
    return Check(name, Level.PROBLEM, finding, answer.message)
