"""A stand-in for Votinova: makes, signs and sends deliveries, and plans their retries."""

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
_REQUEST_LOST, _ANSWER_LOST = 0.35, 0.3


class Reply(NamedTuple):
    status: int
    word: str  # the receiver's status or error; "" if something else answered
    message: str

    def __str__(self) -> str:
        return f"{self.status or ''} {self.word}".strip()


class Recipient(NamedTuple):
    url: str
    secret: str
    trust: str | None = None  # a file of certificates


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
    fields = {"event": event_type, **({"session_id": SAMPLE_SESSION} if data is None else data)}
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    return Delivery(delivery_id or TEST_ID_PREFIX + os.urandom(6).hex(), event_type, body)


class Arrival(NamedTuple):
    """Times are seconds on the sessions' own clock."""

    at: int
    delivery: Delivery
    number: int  # 1 to 8
    signed_at: int
    session_id: str = ""  # the one that is being played; an import's body doesn't name it


def plan(
    sessions: int, questions: int, chaos: bool, seed: int, session_id: str | None = None
) -> list[Arrival]:
    # Two generators, so that --chaos plays the same sessions as the seed does without it.
    rng, weather = Random(f"{seed} {session_id}" if session_id else seed), Random(f"chaos {seed}")
    attempts: list[Arrival] = []
    for _ in range(sessions):
        script = session_script(rng, questions, session_id)
        for planned, at in zip(script, accumulate(it.after for it in script), strict=True):
            delivery = make_delivery(planned.event_type, planned.data, planned.delivery_id)
            own = _with_retries(weather, delivery, at) if chaos else [Arrival(at, delivery, 1, at)]
            attempts += (each._replace(session_id=script[-1].data["session_id"]) for each in own)
    return sorted(attempts, key=lambda attempt: attempt.at)


def _with_retries(rng: Random, delivery: Delivery, first: int) -> list[Arrival]:
    """The attempts that arrive. A lost request makes it late, and a lost answer makes a repeat."""
    signs_again = rng.random() < 0.5  # Votinova doesn't say
    times = list(accumulate(RETRY_WAITS, initial=first))
    down_until = rng.randrange(1, len(times)) if rng.random() < _REQUEST_LOST else 0
    arrived = []
    for number, at in list(enumerate(times, 1))[down_until:]:
        arrived.append(Arrival(at, delivery, number, at if signs_again else first))
        if rng.random() >= _ANSWER_LOST:
            break
    return arrived
