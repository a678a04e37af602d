"""Imitates Votinova: makes, signs and sends deliveries, and plans their retries."""

import json
import os
from collections.abc import Mapping
from itertools import accumulate
from random import Random
from typing import Any, NamedTuple

from votinova_receiver.protocol import contract
from votinova_receiver.protocol.contract import RETRY_WAITS, TEST_ID_PREFIX
from votinova_receiver.protocol.signature import sign
from votinova_receiver.testing import session_script

from . import http

SAMPLE_SESSION = "68b2e3d4c5f607182930a5bc"
# The probabilities of the two faults that --chaos simulates.
_REQUEST_LOST = 0.35
_ANSWER_LOST = 0.3


class Reply(NamedTuple):
    status: int
    word: str  # the "status" or "error" in the receiver's JSON; "" if the reply has neither
    message: str

    def __str__(self) -> str:
        return f"{self.status or ''} {self.word}".strip()


class Recipient(NamedTuple):
    url: str
    secret: str
    trust: str | None = None  # the path of a CA bundle


class Delivery(NamedTuple):
    id: str
    event_type: str
    body: bytes

    def headers(self, secret: str, now: float) -> dict[str, str]:
        timestamp = str(int(now))
        return {
            contract.EVENT_HEADER: self.event_type.encode("unicode_escape").decode(),
            contract.DELIVERY_ID_HEADER: self.id,
            contract.TIMESTAMP_HEADER: timestamp,
            contract.SIGNATURE_HEADER: sign(secret, timestamp, self.body),
        }

    def send(self, to: Recipient, now: float) -> Reply:
        status, body = http.post(to.url, self.body, self.headers(to.secret, now), to.trust)
        try:
            fields = json.loads(body)
            word = fields.get("status") or fields.get("error") or ""
            return Reply(status, str(word), str(fields.get("message", "")))
        except (ValueError, AttributeError):
            return Reply(status, "", body[:200].decode(errors="replace"))


def make_delivery(
    event_type: str, data: Mapping[str, Any] | None = None, delivery_id: str | None = None
) -> Delivery:
    if data is None:
        data = {"session_id": SAMPLE_SESSION}
    fields = {"event": event_type, **data}
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    return Delivery(delivery_id or TEST_ID_PREFIX + os.urandom(6).hex(), event_type, body)


class Arrival(NamedTuple):
    """One delivery attempt that reaches the receiver.

    `at` and `signed_at` are in seconds since the start of the simulation.
    """

    at: int
    delivery: Delivery
    number: int  # which attempt this is, from 1 to 8
    signed_at: int
    session_id: str = ""  # kept here, because some event types have no session_id in their body


def plan(
    sessions: int, questions: int, chaos: bool, seed: int, session_id: str | None = None
) -> list[Arrival]:
    """Make up some sessions, and return the requests that reach the receiver, earliest first."""
    # The simulated network faults use a separate random generator, so that a seed gives the same
    # sessions with and without --chaos.
    session_rng = Random(f"{seed} {session_id}" if session_id else seed)
    chaos_rng = Random(f"chaos {seed}")
    attempts: list[Arrival] = []
    for _ in range(sessions):
        script = session_script(session_rng, questions, session_id)
        played_session = script[-1].data["session_id"]
        at = 0
        for planned in script:
            at += planned.after
            delivery = make_delivery(planned.event_type, planned.data, planned.delivery_id)
            if chaos:
                arrivals = _with_retries(chaos_rng, delivery, at)
            else:
                arrivals = [Arrival(at, delivery, number=1, signed_at=at)]
            attempts += [arrival._replace(session_id=played_session) for arrival in arrivals]
    return sorted(attempts, key=lambda attempt: attempt.at)


def _with_retries(rng: Random, delivery: Delivery, first: int) -> list[Arrival]:
    """Simulate random network faults for one delivery, and return the requests that get through.

    If the first requests are lost, the delivery arrives late. If an answer is lost, Votinova
    retries, and the receiver gets a duplicate.
    """
    signs_again = rng.random() < 0.5  # Votinova doesn't document whether it signs a retry anew
    times = list(accumulate(RETRY_WAITS, initial=first))
    lost_requests = rng.randrange(1, len(times)) if rng.random() < _REQUEST_LOST else 0
    arrived = []
    for number, at in list(enumerate(times, 1))[lost_requests:]:
        arrived.append(Arrival(at, delivery, number, at if signs_again else first))
        if rng.random() >= _ANSWER_LOST:
            break
    return arrived
