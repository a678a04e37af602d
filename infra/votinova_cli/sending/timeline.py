"""When each request of some sessions arrives, under Votinova's rules for retries."""

from itertools import accumulate
from random import Random
from typing import NamedTuple

from votinova_receiver.protocol.contract import RETRY_WAITS
from votinova_receiver.testing.script import session_script

from .votinova import Delivery, make_delivery

_REQUEST_LOST, _ANSWER_LOST = 0.35, 0.3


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
        steps = session_script(rng, questions, session_id)
        for step, at in zip(steps, accumulate(step.after for step in steps), strict=True):
            delivery = make_delivery(step.event_type, step.data, step.delivery_id)
            own = _with_retries(weather, delivery, at) if chaos else [Arrival(at, delivery, 1, at)]
            attempts += (each._replace(session_id=steps[-1].data["session_id"]) for each in own)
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
