"""A believable session, as `make_session`, `simulate` and `demo` all play it.

Votinova documents only `event` and `session_id`. The other ids here are illustrative.
"""

from random import Random
from typing import Any, NamedTuple

from ..protocol.contract import TEST_ID_PREFIX


class Step(NamedTuple):
    after: int  # seconds since the step before
    event_type: str
    delivery_id: str
    data: dict[str, Any]


def session_script(rng: Random, questions: int, session_id: str | None = None) -> list[Step]:
    steps = []

    def new_id() -> str:
        return rng.randbytes(12).hex()

    def add(shortest: int, longest: int, event_type: str, data: dict[str, Any]) -> None:
        delivery_id = TEST_ID_PREFIX + rng.randbytes(6).hex()
        steps.append(Step(rng.randint(shortest, longest), event_type, delivery_id, data))

    presentation, session = {"presentation_id": new_id()}, {"session_id": session_id or new_id()}
    add(0, 600, "presentation.import.failed", presentation)
    add(20, 90, "presentation.import.completed", presentation)
    add(60, 300, "session.started", session)
    for number in range(questions):
        question = session | {"question_id": new_id()}
        add(20, 120, "question.activated", question)
        add(15, 60, "question.closed", question)
        add(1, 3, "question.results.finalized", question)
        if number % 3 == 0:  # each pause has the same body as the one before
            add(5, 60, "session.paused", session)
            add(60, 300, "session.resumed", session)
    add(10, 120, "session.ended", session)
    add(10, 60, "report.ready", session | {"report_id": new_id()})
    return steps
