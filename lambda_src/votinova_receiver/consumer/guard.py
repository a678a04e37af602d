"""Finds where a handler keeps its records, and runs its work unless they say that it is done."""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import InProgress, VotinovaError
from ..settings import DAY, DEFAULT_RETENTION_DAYS
from ..times import millis
from . import environment, rivals, sandbox
from .action import Action
from .claims import Turn
from .event import Event
from .log import EventOutcome, log_trouble
from .outcomes import Progress, in_force, judge
from .records import Record, Store, Writer, record_id

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

    from .table import TableStore

# Beyond the retention: a row's spare day, the lag of its deletion, and a day of retries on the bus.
SPARE_DAYS = 7
LONGEST_TIMEOUT_MS = 900_000  # Lambda's, for a call without a context


class Shelf(NamedTuple):
    """Where a handler's records are."""

    store: Store
    name: str
    former_names: list[str]
    owner: str = ""  # none if the user chose the name, and so chose who shares it


@dataclass
class Guard:
    action: Action
    subscription: str | None
    table: str | None
    client: "DynamoDBClient | None"
    after: tuple[str, ...] = ()  # the types that it awaits, if it acts on sessions

    @property
    def title(self) -> str | None:
        """The subscription, or all that it could be, for the log."""
        variables = (environment.SUBSCRIPTIONS_VARIABLE, environment.SUBSCRIPTION_VARIABLE)
        return self.subscription or next(filter(None, map(os.environ.get, variables)), None)

    def set_up(self) -> None:
        """Do the slow part of the first event now: Lambda's init phase has a whole CPU."""
        # This module may also serve a Lambda that never calls this handler. So it counts as a
        # writer only from its first event, when any fault that matters comes back too.
        try:
            self._table.connect(self.shelf(None).name, millis(time.time()))
        except VotinovaError:
            pass
        except Exception as error:
            log_trouble("can't reach its table", error)

    def handle(self, event: Event, context: Any, too_old: bool) -> EventOutcome:
        shelf = self.shelf(context)
        since = self.register(shelf, event)
        former: list[Record | None] = []
        if millis(event.received_at.timestamp()) <= since:  # an earlier release may have had it
            if event.replay_id and _was_redone(shelf, event, time.time()):
                return EventOutcome.REPEAT
            former = _read(shelf, shelf.former_names, event, None)
        turn = self.turn(shelf, event.delivery_id, event, context)
        turn.former = former
        if too_old:
            turn.leave_note(Progress.TOO_OLD)
            return EventOutcome.TOO_OLD
        return run(turn, lambda: self.action(event, context))

    def register(self, shelf: Shelf, event: Event) -> int:
        """Return since when this handler has written its records."""
        writer = Writer(millis(time.time()), frozenset([event.type]), self.after)
        return shelf.store.register(shelf.name, writer).since

    def turn(self, shelf: Shelf, subject: str, event: Event, context: Any) -> Turn:
        now = time.time()
        left = context.get_remaining_time_in_millis() if context else LONGEST_TIMEOUT_MS
        days = int(os.environ.get(environment.RETENTION_VARIABLE, DEFAULT_RETENTION_DAYS))
        attempt = Record(
            record_id(shelf.name, event.endpoint, subject),
            expires_at=int(now) + (days + SPARE_DAYS) * DAY,
            redo=event.replay_id or "",
            at=millis(now),
            deadline=millis(now) + int(left),
            holder=os.urandom(8).hex(),
            function=self.action.name,
            owner=shelf.owner,
        )
        rivals.invocation(context).note(attempt, self.action)
        check = functools.partial(
            rivals.objection, mine=attempt, action=self.action, context=context
        )
        return Turn(shelf.store, attempt, now, check)

    def shelf(self, context: Any) -> Shelf:
        shelf = self._shelf(context)
        # So one function of each kind can share a Lambda, and neither needs a name.
        return shelf._replace(name=f"{shelf.name}/session") if self.after else shelf

    def _shelf(self, context: Any) -> Shelf:
        if sandbox.active:
            # One memory stands in for all the tables that would keep these apart.
            table = self.table or getattr(context, "function_name", "")
            return Shelf(sandbox.active, f"{table}/{self.subscription or ''}", [])
        if self.subscription:
            return Shelf(self._table, self.subscription, [])
        function = os.environ.get("AWS_LAMBDA_FUNCTION_NAME", "")
        owner = os.environ.get(environment.OWNER_VARIABLE, function)
        subscriptions = os.environ.get(environment.SUBSCRIPTIONS_VARIABLE)
        if subscriptions and not self.table:
            former = environment.former_names(subscriptions.split(","), function)
            return Shelf(self._table, environment.OWN_NAME, former, owner)
        name = _required(environment.SUBSCRIPTION_VARIABLE, "subscription")
        return Shelf(self._table, name, [], owner)

    @functools.cached_property
    def _table(self) -> "TableStore":
        # Imported here, so that importing a consumer needs neither AWS nor an environment.
        from .table import TableStore, default_client

        name = self.table or _required(environment.TABLE_VARIABLE, "table")
        return TableStore(self.client or default_client(), name)


def run(turn: Turn, work: Callable[[], None]) -> EventOutcome:
    if not turn.claim():
        return EventOutcome.REPEAT
    try:
        work()
    except BaseException as error:
        _record("the failure", functools.partial(turn.fail, error, millis(time.time())))
        raise
    _record("that the work is done", turn.finish)
    return EventOutcome.DONE


def _record(what: str, write: Callable[[], None]) -> None:
    """Raising would hide the function's own error, or bring back work that is done."""
    try:
        write()
    except Exception as error:
        log_trouble(f"couldn't record {what}", error)


def _was_redone(shelf: Shelf, event: Event, now: float) -> bool:
    own, *former = _read(shelf, [shelf.name, *shelf.former_names], event, event.replay_id)
    progress = judge(in_force(own, former, now), now)
    if progress is Progress.RUNNING:
        raise InProgress
    return progress is Progress.DONE


def _read(shelf: Shelf, names: list[str], event: Event, redo: str | None) -> list[Record | None]:
    return [shelf.store.get(record_id(it, event.endpoint, event.delivery_id, redo)) for it in names]


def _required(variable: str, argument: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise VotinovaError(
        f"{variable} is not set. Subscribe with consumer_api=True, or pass {argument}= to once()."
    )
