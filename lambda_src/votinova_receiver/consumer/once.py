"""Makes a consumer act once on each event, however many copies reach it."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from ..errors import VotinovaError
from ..settings import DAY, DEFAULT_RETENTION_DAYS
from .event import Event

TABLE_VARIABLE = "VOTINOVA_IDEMPOTENCY_TABLE"
SUBSCRIPTION_VARIABLE = "VOTINOVA_SUBSCRIPTION"
RETENTION_VARIABLE = "VOTINOVA_RETENTION_DAYS"
# Powertools' names for the idempotency table's key and TTL.
KEY_ATTRIBUTE, TTL_ATTRIBUTE = "id", "expiration"
# Beyond the retention: a row's spare day, the lag of its deletion, and a day of retries on the bus.
SPARE_DAYS = 7

Action = Callable[[Event], object]
Handler = Callable[[Mapping[str, Any], Any], None]


def once(
    *,
    max_age: timedelta | None = None,
    subscription: str | None = None,
    table: str | None = None,
    client: Any = None,
) -> Callable[[Action], Handler]:
    """Turn a function of an `Event` into a Lambda handler for EventBridge, SQS or SNS.

    The function completes once for each subscription, endpoint, delivery id and replay id. If it
    raises, the next copy or retry runs it again. Events older than `max_age` are dropped.
    `subscription` and `table` default to what `subscribe(consumer_api=True)` puts in the
    environment; `client` is a DynamoDB client. The bare function stays at `handler.__wrapped__`.
    """

    def decorate(action: Action) -> Handler:
        # Built on first use, so that importing a consumer needs neither AWS nor an environment.
        guarded = functools.cache(lambda: _guard(action, subscription, table, client))

        @functools.wraps(action)
        def handler(payload: Mapping[str, Any], context: Any) -> None:
            failures = []
            for record in payload.get("Records", [payload]):
                try:
                    event = Event.parse(record)
                    if max_age is None or event.age <= max_age:
                        guarded()(event, context)
                except Exception as error:
                    failures.append(error)
            # Listing the failed records instead would lose them, unless the event source mapping
            # happens to read such lists. The whole batch comes back, and what is done is skipped.
            if failures:
                raise failures[0]

        return handler

    return decorate


def _guard(
    action: Action, subscription: str | None, table: str | None, client: Any
) -> Callable[[Event, Any], None]:
    # Slow to import, and the receiver shares this package.
    from aws_lambda_powertools.utilities import idempotency

    name = subscription or _required(SUBSCRIPTION_VARIABLE, "subscription")
    store = idempotency.DynamoDBPersistenceLayer(
        table or _required(TABLE_VARIABLE, "table"), boto3_client=client
    )
    days = int(os.environ.get(RETENTION_VARIABLE, DEFAULT_RETENTION_DAYS)) + SPARE_DAYS
    config = idempotency.IdempotencyConfig(
        expires_after_seconds=days * DAY, raise_on_no_idempotency_key=True, hash_function="sha256"
    )

    def act(*, key: str, event: Event) -> None:
        action(event)

    # Powertools' default prefix is the function's name, and a rename would forget every record.
    act_once = idempotency.idempotent_function(
        act, data_keyword_argument="key", persistence_store=store, config=config, key_prefix=name
    )

    def run(event: Event, context: Any) -> None:
        # With the deadline on record, an event whose function timed out can be tried again.
        config.register_lambda_context(context)
        act_once(key=json.dumps([event.endpoint, event.delivery_id, event.replay_id]), event=event)

    return run


def _required(variable: str, argument: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise VotinovaError(
        f"{variable} is not set. Subscribe with consumer_api=True, or pass {argument}= to once()."
    )
