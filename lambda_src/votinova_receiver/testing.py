"""Helpers for testing a consumer without AWS. The package never loads them in Lambda."""

import copy
import json
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple

from .bus import envelope
from .bus.envelope import as_delivered
from .consumer.sandbox import Sandbox, inside
from .ledger.rows import Row
from .ledger.schema import delivery_key
from .protocol.contract import TEST_ID_PREFIX
from .times import millis

__all__ = ["make_context", "make_event", "make_session", "make_sqs_batch", "sandbox"]
_FUNCTIONS = "arn:aws:lambda:us-east-1:123456789012:function"


@contextmanager
def sandbox() -> Iterator[None]:
    """Run `@once()` handlers without AWS, a table or environment variables.

    Inside the block, `@once()` remembers finished deliveries in memory and not in DynamoDB. Each
    block starts empty. If your own code calls AWS, also use moto's `mock_aws`, inside or outside
    this block.

    Example:
        with sandbox():
            for event in make_session(shuffle=True, repeat=True):
                handler(event, make_context())
    """
    with inside(Sandbox()):
        yield


class Planned(NamedTuple):
    """One delivery of a made-up session."""

    after: int  # seconds since the previous delivery
    event_type: str
    delivery_id: str
    data: dict[str, Any]


def session_script(rng: Random, questions: int, session_id: str | None = None) -> list[Planned]:
    """Plan a made-up session's deliveries, from importing the presentation to `report.ready`.

    Votinova documents only `session_id`, so the other id fields in the bodies are guesses.
    """
    script = []

    def new_id() -> str:
        return rng.randbytes(12).hex()

    def add(shortest: int, longest: int, event_type: str, data: dict[str, Any]) -> None:
        delivery_id = TEST_ID_PREFIX + rng.randbytes(6).hex()
        script.append(Planned(rng.randint(shortest, longest), event_type, delivery_id, data))

    presentation = {"presentation_id": new_id()}
    session = {"session_id": session_id or new_id()}
    add(0, 600, "presentation.import.failed", presentation)
    add(20, 90, "presentation.import.completed", presentation)
    add(60, 300, "session.started", session)
    for number in range(questions):
        question = session | {"question_id": new_id()}
        add(20, 120, "question.activated", question)
        add(15, 60, "question.closed", question)
        add(1, 3, "question.results.finalized", question)
        if number % 3 == 0:  # pause after every third question
            add(5, 60, "session.paused", session)
            add(60, 300, "session.resumed", session)
    add(10, 120, "session.ended", session)
    add(10, 60, "report.ready", session | {"report_id": new_id()})
    return script


def make_event(
    event_type: str,
    *,
    delivery_id: str | None = None,
    endpoint: str = "test",
    received_at: datetime | None = None,
    replay_id: str | None = None,
    **data: Any,
) -> dict[str, Any]:
    """Make an EventBridge event, in the form in which a consumer receives it.

    Args:
        event_type: Such as `session.ended`.
        delivery_id: Give two events the same id to make a duplicate. Default: a new id.
        endpoint: The name of the receiver.
        received_at: When the delivery arrived and was signed. Default: now.
        replay_id: Set this to imitate `replay --redo`, which makes a handler repeat its work.
        data: The body's other fields, such as `session_id`.
    """
    at = (received_at or datetime.now(UTC)).timestamp()
    row = Row(
        delivery_key(delivery_id or f"test-{uuid.uuid4()}"),
        event_type=event_type,
        timestamp=int(at),
        received_at=millis(at),
        body=json.dumps({"event": event_type} | data).encode(),
    )
    if replay_id:
        return as_delivered(envelope.entry_for("test", row, endpoint, replay_id))
    return as_delivered(envelope.entry(row, endpoint))


def make_sqs_batch(*events: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap events in the batch that Lambda passes to a handler from an SQS queue.

    Args:
        events: Events from `make_event` or `make_session`.
    """
    records = [
        {"eventSource": "aws:sqs", "messageId": str(uuid.uuid4()), "body": json.dumps(event)}
        for event in events
    ]
    return {"Records": records}


def make_session(
    session_id: str | None = None,
    *,
    questions: int = 3,
    shuffle: bool = False,
    repeat: bool = False,
    seed: int | None = None,
) -> list[dict[str, Any]]:
    """Make the events of a whole session, from importing the presentation to `report.ready`.

    There is no `presentation.import.failed` event. In the bodies, fields other than `event` and
    `session_id` are made up.

    Args:
        session_id: The session's id. Default: a new id.
        questions: How many questions are asked.
        shuffle: Put the events in random order, as EventBridge may.
        repeat: Include each event two or three times, as EventBridge may deliver duplicates.
        seed: The same seed gives the same ids and order. Default: different on every call.
    """
    rng = Random(seed)
    events = []
    for planned in session_script(rng, questions, session_id):
        if planned.event_type == "presentation.import.failed":
            continue
        event = make_event(planned.event_type, delivery_id=planned.delivery_id, **planned.data)
        for _ in range(rng.randint(2, 3) if repeat else 1):
            events.append(copy.deepcopy(event) | {"id": str(uuid.uuid4())})
    if shuffle:
        rng.shuffle(events)
    return events


class Context:
    """A stand-in for Lambda's context object, with all the same attributes and methods."""

    def __init__(self, function_name: str, timeout: float) -> None:
        self.function_name = function_name
        self.function_version = "$LATEST"
        self.invoked_function_arn = f"{_FUNCTIONS}:{function_name}"
        self.memory_limit_in_mb = "128"  # a string, as in Lambda's own context
        self.aws_request_id = str(uuid.uuid4())
        self.log_group_name = f"/aws/lambda/{function_name}"
        self.log_stream_name = f"{datetime.now(UTC):%Y/%m/%d}/[$LATEST]{uuid.uuid4().hex}"
        self.identity = SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None)
        self.client_context = None
        self.tenant_id = None
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)

    def log(self, message: object) -> None:
        sys.stdout.write(str(message))


def make_context(*, function_name: str = "local", timeout: float = 60) -> Context:
    """Make the context that Lambda passes to a handler.

    Args:
        function_name: The Lambda function's name. Inside `sandbox()`, finished deliveries are
            remembered separately for each name.
        timeout: The seconds from which `get_remaining_time_in_millis` counts down.
    """
    return Context(function_name, timeout)
