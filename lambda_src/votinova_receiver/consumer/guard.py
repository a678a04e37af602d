"""Runs an action for one event, unless its record says that this was done."""

import functools
import os
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import VotinovaError
from ..settings import DAY, DEFAULT_RETENTION_DAYS
from . import environment, records
from .action import Action
from .event import Event
from .log import log_trouble
from .records import Record, Status, Store, record_id

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

    from .table import TableStore

# Beyond the retention: a row's spare day, the lag of its deletion, and a day of retries on the bus.
SPARE_DAYS = 7
LONGEST_TIMEOUT_MS = 900_000  # Lambda's, for a call without a context


class Place(NamedTuple):
    store: Store
    name: str
    former_names: list[str]


@dataclass
class Guard:
    action: Action
    subscription: str | None
    table: str | None
    client: "DynamoDBClient | None"

    @property
    def title(self) -> str | None:
        """The subscription, or all that it could be, for the log."""
        variables = (environment.SUBSCRIPTIONS_VARIABLE, environment.SUBSCRIPTION_VARIABLE)
        return self.subscription or next(filter(None, map(os.environ.get, variables)), None)

    def set_up(self) -> None:
        """Do the slow part of the first event now: Lambda's init phase has a whole CPU."""
        # This module may also serve a Lambda that never calls this handler. Any fault that
        # matters comes back at the first event.
        try:
            self._table.connect()
        except VotinovaError:
            pass
        except Exception as error:
            log_trouble("can't reach its table", error)

    def run(self, event: Event, context: Any) -> bool:
        """Act, and return True. Return False for a repeat."""
        store, name, former_names = self._place(context)
        now, key = time.time(), (event.endpoint, event.delivery_id, event.replay_id)
        left = context.get_remaining_time_in_millis() if context else LONGEST_TIMEOUT_MS
        claim = Record(
            record_id(name, *key),
            Status.RUNNING,
            expires_at=int(now) + _memory_seconds(),
            deadline=int(now * 1000 + left),
            holder=os.urandom(8).hex(),
            function=self.action.name,
        )
        older = store.find([record_id(each, *key) for each in former_names]) if former_names else []
        older = records.counting(None, older, now)
        known = older[0] if older else store.claim(claim, now)
        if known:
            self._require_repeat(known)
            return False

        try:
            self.action(event, context)
        except BaseException:
            store.give_up(claim)
            raise
        done = replace(claim, status=Status.DONE)
        if event.replay_id:  # the delivery itself is done too, should a plain copy still come
            store.put(replace(done, id=record_id(name, event.endpoint, event.delivery_id, None)))
        store.put(done)
        return True

    def _require_repeat(self, known: Record) -> None:
        if self.action.is_rival_of(known.function):
            raise VotinovaError(
                f"{known.function} has taken this event, and {self.action.name} shares its "
                'records. Give the second its own name, as in @once(subscription="Second"), or '
                "call both from one handler."
            )
        if known.status is Status.RUNNING:
            raise VotinovaError("Another copy of this event is in progress. A retry will tell.")

    def _place(self, context: Any) -> Place:
        if records.stand_ins:
            # One memory stands in for all the tables that would keep these apart.
            owner = self.table or getattr(context, "function_name", "")
            return Place(records.stand_ins[-1], f"{owner}/{self.subscription or ''}", [])
        subscriptions = os.environ.get(environment.SUBSCRIPTIONS_VARIABLE)
        if subscriptions and not self.subscription and not self.table:
            function_name = os.environ.get("AWS_LAMBDA_FUNCTION_NAME")
            former = environment.former_names(subscriptions.split(","), function_name)
            return Place(self._table, environment.OWN_NAME, former)
        name = self.subscription or _required(environment.SUBSCRIPTION_VARIABLE, "subscription")
        return Place(self._table, name, [])

    @functools.cached_property
    def _table(self) -> "TableStore":
        # Imported here, so that importing a consumer needs neither AWS nor an environment.
        from .table import TableStore, default_client

        name = self.table or _required(environment.TABLE_VARIABLE, "table")
        return TableStore(self.client or default_client(), name)


def _memory_seconds() -> int:
    days = int(os.environ.get(environment.RETENTION_VARIABLE, DEFAULT_RETENTION_DAYS))
    return (days + SPARE_DAYS) * DAY


def _required(variable: str, argument: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise VotinovaError(
        f"{variable} is not set. Subscribe with consumer_api=True, or pass {argument}= to once()."
    )
