"""The `@once()` decorator, which makes a Lambda handler that skips duplicate events."""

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
    """A Lambda handler that `@once()` made from a function."""

    __wrapped__: Wrapped
    """The undecorated function. Calling it skips the check for duplicates."""

    def __call__(self, payload: Any, context: Any = None) -> Any:
        """Handle an EventBridge event, an SQS or SNS batch, or an `Event` from another handler."""


def once(
    *,
    max_age: timedelta | None = None,
    subscription: str | None = None,
    table: str | None = None,
    client: "DynamoDBClient | None" = None,
) -> Callable[[Function], Handler[Function]]:
    """Turn a function into a Lambda handler that runs once for each delivery.

    The function takes an `Event` and, optionally, the Lambda context. It can be an `async def`.
    If the function raises, the next retry runs it again.

    The handler accepts events from EventBridge, SQS and SNS, and logs one JSON line for each.
    Your own code can also call the handler with an `Event`.

    Args:
        max_age: Drop events that are older than this. Default: no limit.
        subscription: The name under which this function's finished deliveries are recorded. If two
            decorated functions in one Lambda get the same event, each needs its own name. Default:
            the name that `subscribe(consumer_api=True)` sets.
        table: The DynamoDB table for those records. Default: the table that `subscribe` makes.
        client: A DynamoDB client of your own.

    Raises:
        VotinovaError: The function is a generator or a method, or its signature isn't
            `(event)` or `(event, context)`.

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
                f"{guard.function.name} takes (event, context), but was called with "
                f"{', '.join(keywords)}=. Remove the batch processor, and let Lambda call the "
                "handler directly. @once() handles batches itself."
            )
        records = _split(payload)
        failed = _run_all(records, guard, handle, context)
        if not failed:
            return None
        # Return the failed records, so that Lambda retries only those. Raise instead if:
        # - every record failed, so that Lambda's Errors metric counts the failure; or
        # - Lambda would ignore the returned list.
        must_raise = len(failed) == len(records) or not _will_lambda_read_failures(handler, records)
        errors = [error for _, error in failed]
        # Log each error that won't be raised, because error trackers only see exceptions that are
        # raised or passed to `logging`.
        errors_to_log = errors[1:] if must_raise else errors
        for error in errors_to_log:
            logging.getLogger(__name__).error("A record of the batch failed", exc_info=error)
        if must_raise:
            raise errors[0]  # the whole batch is retried, and its finished records are then skipped
        failures = [{"itemIdentifier": record["messageId"]} for record, _ in failed]
        return {"batchItemFailures": failures}

    setattr(handler, steps.GUARD_ATTRIBUTE, guard)
    steps.by_name[guard.function.name] = guard
    return handler


def _run_all(
    records: list[Any], guard: Guard, handle: Callable[[Call], LogOutcome], context: Any
) -> list[tuple[Any, BaseException]]:
    """Handle and log each record of a batch. Return the records that failed, with their errors."""
    failed: list[tuple[Any, BaseException]] = []
    stopped_groups = set()
    for record in records:
        call = None
        failure = None
        group = _fifo_group(record)
        try:
            call = Call.of(record, context)
            if group and group in stopped_groups:
                raise VotinovaError(
                    "This message was skipped, because an earlier message of its FIFO group failed."
                )
            outcome = handle(call)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # includes SystemExit and asyncio's CancelledError
            outcome = "failed"
            failure = error
            failed.append((record, error))
            stopped_groups.add(group)
        if call:
            log_event(guard.title, call.event, outcome, failure, call.context)
        else:
            log_event(guard.title, None, outcome, failure, context)
    return failed


def _will_lambda_read_failures(handler: object, records: list[Any]) -> bool:
    """Return whether Lambda will read a list of failed records, if `handler` returns one.

    Two conditions must hold:
    - The queue's event source mapping has ReportBatchItemFailures.
    - Lambda calls `handler` directly. A wrapper might drop the list.
    """
    queues = os.environ.get(environment.REPORTING_VARIABLE, "").split(",")
    return steps.loaded(os.environ.get("_HANDLER", "")) is handler and all(
        isinstance(record, Mapping) and record.get("eventSourceARN") in queues for record in records
    )


def _split(payload: Any) -> list[Any]:
    batch = payload.get("Records") if isinstance(payload, Mapping) else payload
    return batch if isinstance(batch, list) else [payload]


def _fifo_group(record: Any) -> str | None:
    match record:
        case {"eventSourceARN": str(arn)} if not arn.endswith(".fifo"):
            return None  # in a standard queue, message groups don't imply an order
        case {"attributes": {"MessageGroupId": str(group)}}:
            return group
    return None
