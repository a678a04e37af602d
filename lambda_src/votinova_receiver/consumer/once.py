"""`once`, and the Lambda handler that it makes of a function: one that takes batches, and logs."""

import functools
import logging
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from ..errors import VotinovaError
from . import environment, sandbox, steps
from .event import Event
from .guard import Guard
from .log import LogOutcome, log_event
from .places import Options
from .steps import Call
from .user_function import UserFunction

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

Subject = TypeVar("Subject", contravariant=True)
Wrapped = TypeVar("Wrapped")


class TakesKeyword(Protocol[Subject]):
    def __call__(self, event: Subject, /, *, context: Any) -> object: ...


Function = TypeVar(
    "Function",
    bound=Callable[[Event], object] | Callable[[Event, Any], object] | TakesKeyword[Event],
)


class Handler(Protocol[Wrapped]):
    """A Lambda handler that `once` made from a function."""

    __wrapped__: Wrapped
    """The bare function, which needs no AWS."""

    def __call__(self, payload: Any, context: Any = None) -> Any:
        """Handle an EventBridge event or a batch from SQS or SNS, or, as a step, an `Event`."""


def once(
    *,
    max_age: timedelta | None = None,
    subscription: str | None = None,
    table: str | None = None,
    client: "DynamoDBClient | None" = None,
) -> Callable[[Function], Handler[Function]]:
    """Turn a function of an `Event` into a Lambda handler that acts once on each delivery.

    The handler takes events from EventBridge, SQS and SNS, and logs one JSON line for each. The
    function takes `(event)` or `(event, context)`, and can be an `async def`. If it raises, the
    next retry runs it again. Another handler can call it with its `Event`, as a step.

    Args:
        max_age: Drop events that are older than this. Default: no limit.
        subscription: A name for this function's records. Two functions that get the same event in
            one Lambda each need their own. Default: what `subscribe(consumer_api=True)` sets.
        table: The DynamoDB table for the records. Default: the one that `subscribe` makes.
        client: A DynamoDB client of your own.

    Raises:
        VotinovaError: The function is a generator or a method, or takes other arguments.

    Example:
        @once()
        def handler(event: Event) -> None:
            print(event.type, event.session_id)
    """

    def decorate(function: Function) -> Handler[Function]:
        guard = Guard(UserFunction(function), Options(subscription, table), client)

        def handle(call: Call) -> LogOutcome:
            return guard.handle(call, max_age is not None and call.event.age > max_age)

        return cast(Handler[Function], make_handler(function, guard, handle))

    return decorate


def make_handler(function: Any, guard: Guard, handle: Callable[[Call], LogOutcome]) -> Any:
    if "AWS_LAMBDA_FUNCTION_NAME" in os.environ and not sandbox.active:
        guard.set_up()

    @functools.wraps(function)
    def handler(payload: Any = None, context: Any = None, **keywords: Any) -> dict[str, Any] | None:
        if keywords:  # Powertools' batch processor passes `record=`
            raise VotinovaError(
                f"{guard.function.name} takes (event, context), not {', '.join(keywords)}=. It "
                "needs no batch processor: have Lambda call it directly, with the whole batch."
            )
        records = _split(payload)
        if not (failed := _run_all(records, guard, handle, context)):
            return None
        # If all failed, raising is the same to the queue, and it counts among Lambda's errors.
        must_raise = len(failed) == len(records) or not _will_lambda_read_failures(handler, records)
        # An error tracker hears only of what is raised or goes through `logging`.
        for _, error in failed[1:] if must_raise else failed:
            logging.getLogger(__name__).error("A record of the batch failed", exc_info=error)
        if must_raise:
            raise failed[0][1]  # the whole batch comes back, and what is done is skipped
        return {"batchItemFailures": [{"itemIdentifier": it["messageId"]} for it, _ in failed]}

    setattr(handler, steps.GUARD_ATTRIBUTE, guard)
    steps.by_name[guard.function.name] = guard
    return handler


def _run_all(
    records: list[Any], guard: Guard, handle: Callable[[Call], LogOutcome], context: Any
) -> list[tuple[Any, BaseException]]:
    failed: list[tuple[Any, BaseException]] = []
    stopped_groups = set()
    for record in records:
        call, group, failure = None, _fifo_group(record), None
        try:
            call = Call.of(record, context)
            if group and group in stopped_groups:
                raise VotinovaError("Not run, since an earlier message of its group failed.")
            outcome = handle(call)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit() and a cancelled task fail only their record
            outcome, failure = "failed", error
            failed.append((record, error))
            stopped_groups.add(group)
        event, its_context = (call.event, call.context) if call else (None, context)
        log_event(guard.title, event, outcome, failure, its_context)
    return failed


def _will_lambda_read_failures(handler: object, records: list[Any]) -> bool:
    """Whether Lambda will read a list of failed records, if `handler` returns one.

    If it doesn't, it deletes the whole batch, failures included. It does only if the queue's
    mapping asks for such a list, and if it calls `handler` directly, with no wrapper to drop it.
    """
    queues = os.environ.get(environment.REPORTING_VARIABLE, "").split(",")
    return steps.loaded(os.environ.get("_HANDLER", "")) is handler and all(
        isinstance(each, Mapping) and each.get("eventSourceARN") in queues for each in records
    )


def _split(payload: Any) -> list[Any]:
    batch = payload.get("Records") if isinstance(payload, Mapping) else payload
    return batch if isinstance(batch, list) else [payload]


def _fifo_group(record: Any) -> str | None:
    match record:
        case {"eventSourceARN": str(arn)} if not arn.endswith(".fifo"):
            return None  # a standard queue's groups are about fairness, not order
        case {"attributes": {"MessageGroupId": str(group)}}:
            return group
    return None
