"""`status --probe`: a signed request, followed from the URL to the bus and into the logs."""

import time
from collections.abc import Iterator
from functools import partial

from votinova_receiver.manifest import REFUSALS_QUERY, STORY_QUERY, TIMELINE_QUERY
from votinova_receiver.protocol.contract import PROBE_TYPE
from votinova_receiver.times import millis

from ...errors import UserError
from ...sending.votinova import Delivery, make_delivery
from .. import subscriptions
from ..deployment import Deployment
from ..logs import json_lines
from .check import Check, Level, unless_refused
from .patterns import check_pattern
from .queries import LOOK_BACK, check_query


def probe(deployment: Deployment, wait: int) -> Iterator[Check]:
    delivery = make_delivery(PROBE_TYPE, {})
    yield (sent := unless_refused("Probe", partial(_send, deployment, delivery, wait)))
    if sent.level is Level.OK:
        yield unless_refused("Repeat", partial(_repeat, deployment, delivery))
    else:
        yield Check("Repeat", Level.SKIPPED, "not sent, since the probe didn't get through")

    for title in (STORY_QUERY, TIMELINE_QUERY, REFUSALS_QUERY):
        to_find = delivery.id if title == STORY_QUERY and sent.level is Level.OK else None
        yield unless_refused("Query", partial(check_query, deployment, title, to_find, wait))
    for subscription in () if deployment.bus.is_missing() else subscriptions.find(deployment):
        yield unless_refused("Pattern", partial(check_pattern, deployment, subscription))


def _send(deployment: Deployment, delivery: Delivery, wait: int) -> Check:
    started = time.monotonic()
    if failure := _post("Probe", deployment, delivery, "accepted"):
        return failure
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


def _repeat(deployment: Deployment, delivery: Delivery) -> Check:
    failure = _post("Repeat", deployment, delivery, "duplicate")
    return failure or Check("Repeat", Level.OK, "the same probe again is a duplicate")


def _post(name: str, deployment: Deployment, delivery: Delivery, expected: str) -> Check | None:
    """Return the problem, if there is one."""
    try:
        answer = delivery.send(deployment.manifest.url, deployment.signing_key(), deployment.now())
    except UserError as failure:
        return Check(name, Level.PROBLEM, "not sent", str(failure))
    if answer.word == expected:
        return None
    finding = f"answered {answer.status} {answer.word}, not {expected}"
    return Check(name, Level.PROBLEM, finding, answer.message)
