"""Makes a consumer act once on each event, however many copies reach it."""

import functools
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from ..errors import VotinovaError
from . import records
from .action import Action
from .event import Event
from .guard import Guard
from .log import EventOutcome, log_event

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient


class _TakesKeyword(Protocol):
    def __call__(self, event: Event, /, *, context: Any) -> object: ...


Function = TypeVar(
    "Function", bound=Callable[[Event], object] | Callable[[Event, Any], object] | _TakesKeyword
)


class Handler(Protocol[Function]):
    """A Lambda handler that `once` made from a function."""

    __wrapped__: Function
    """The bare function, which needs no AWS."""

    def __call__(self, payload: Any, context: Any) -> None:
        """Handle an EventBridge event, or a batch from SQS or SNS."""


def once(
    *,
    max_age: timedelta | None = None,
    subscription: str | None = None,
    table: str | None = None,
    client: "DynamoDBClient | None" = None,
) -> Callable[[Function], Handler[Function]]:
    """Turn a function of an `Event` into a Lambda handler that acts once on each delivery.

    The handler takes events from EventBridge, SQS and SNS, and logs one JSON line for each. The
    function takes `(event)` or `(event, context)`, and can be an `async def`. If it raises or times
    out, the next retry runs it again.

    Args:
        max_age: Drop events that are older than this. Default: no limit.
        subscription: A name for this function's records. Two functions that get the same event in
            one Lambda each need their own. Default: what `subscribe(consumer_api=True)` sets.
        table: The DynamoDB table for the records. Default: the one that `subscribe` makes.
        client: A DynamoDB client of your own.

    Raises:
        VotinovaError: The function is a generator, or takes other arguments.

    Example:
        @once()
        def handler(event: Event) -> None:
            print(event.type, event.session_id)
    """

    def decorate(function: Function) -> Handler[Function]:
        guard = Guard(Action(function), subscription, table, client)
        if "AWS_LAMBDA_FUNCTION_NAME" in os.environ and not records.stand_ins:
            guard.set_up()

        @functools.wraps(cast(Callable[..., object], function))
        def handler(payload: Any, context: Any) -> None:
            _handle(guard, max_age, payload, context)

        return cast(Handler[Function], handler)

    return decorate


def _handle(guard: Guard, max_age: timedelta | None, payload: Any, context: Any) -> None:
    failures: list[BaseException] = []
    stopped_groups = set()
    for record in _split(payload):
        event, group, failure = None, _message_group(record), None
        try:
            event = Event.parse(record)
            if group and group in stopped_groups:
                raise VotinovaError("Not run, since an earlier message of its group failed.")
            if max_age is not None and event.age > max_age:
                outcome = EventOutcome.TOO_OLD
            else:
                outcome = EventOutcome.DONE if guard.run(event, context) else EventOutcome.REPEAT
        except (Exception, SystemExit) as error:
            outcome, failure = EventOutcome.FAILED, error
            failures.append(error)
            stopped_groups.add(group)
        log_event(guard.title, event, outcome, failure, context)
    # Listing the failed records instead would lose them, unless the event source mapping happens
    # to read such lists. The whole batch comes back, and what is done is skipped.
    if failures:
        raise failures[0]


def _split(payload: Any) -> list[Any]:
    batch = payload.get("Records") if isinstance(payload, Mapping) else payload
    return batch if isinstance(batch, list) else [payload]


def _message_group(record: Any) -> str | None:
    match record:
        case {"attributes": {"MessageGroupId": str(group)}}:
            return group
    return None
