"""Finds where a handler keeps its records, and runs its work unless they say that it is done."""

import functools
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from ..errors import VotinovaError
from ..times import millis
from . import environment, legacy, records, sandbox, steps
from .claims import Claim
from .event import Event
from .log import LogOutcome, log_trouble
from .records import GUEST, RECEIPT, STEP, Record, Store, record_id
from .steps import Call
from .user_function import UserFunction

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

    from .table import TableStore

LONGEST_TIMEOUT_MS = 1_800_000  # Lambda's, for a call without a context


class Place(NamedTuple):
    """Where a handler's records are."""

    store: Store
    name: str  # with which their ids start
    role: str = STEP
    owner: str = ""  # the Lambda, or empty if the user chose a name that Lambdas may share
    former_names: Iterable[str] = ()  # under which an earlier release may have recorded this event


@dataclass(eq=False)
class Guard:
    """What one `@once()` or `@once_per_session()` puts around the user's function."""

    function: UserFunction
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
        try:
            self._table.connect()
        except VotinovaError:  # this module may also serve a Lambda that never calls this handler
            pass
        except Exception as error:
            log_trouble("can't reach its table", error)

    def handle(self, call: Call, too_old: bool) -> LogOutcome:
        place, event = self.place(call), call.event
        claim = self.claim(place, event.delivery_id, call)
        former = (record_id(it, event.endpoint, event.delivery_id) for it in place.former_names)
        claim.former = [place.store.get(id) for id in former]
        names = [place.name, *place.former_names]
        if event.replay_id and legacy.has_redone(place.store, names, event, claim.now):
            claim.finish({}, millis(claim.now))
        if not too_old:
            return run(claim, call, [event], lambda: self.function(event, call.context))
        record = claim.leave_note(records.TOO_OLD)
        if record.has_finished(claim.attempt.redo):
            call.tell_callers(record.steps_of(claim.attempt.redo))
        elif record.attempts:  # an earlier attempt failed, and the receipt must not hide that
            call.tell_callers({record.id: []})
        return "too_old"

    def place(self, call: Call) -> Place:
        if sandbox.active:
            # One memory stands in for all the tables that would keep these apart.
            table = self.table or getattr(call.context, "function_name", "")
            return Place(sandbox.active, f"{table}/{self.subscription or ''}{self._suffix}")
        store, name, variables = self._table, self._declared_name, os.environ
        function = variables.get("AWS_LAMBDA_FUNCTION_NAME", "")
        owner = "" if self.subscription else variables.get(environment.OWNER_VARIABLE, function)
        subscriptions = variables.get(environment.SUBSCRIPTIONS_VARIABLE)
        given = variables.get(environment.OWNER_VARIABLE, variables.get(environment.TABLE_VARIABLE))
        if not subscriptions or store.name != given:  # only the function's own table has receipts
            return Place(store, name, GUEST, owner)

        own = steps.own_guard()  # None if Lambda calls a plain function
        is_own = own is self and not call.callers and not isinstance(call.source, Event)
        if not call.callers and own in (None, self):  # tell the commands what Lambda calls
            declared, after = (name, self.after) if is_own else ("", ())
            store.amend(lambda it: it.with_handler(declared, after, millis(time.time())))
        # Each handler caches this item. A step uses the own handler's, which may just have changed.
        noted = (own._table if own and own.table in (None, given) else store).own_handler()
        name = noted.names.get(name, name)
        # If this step used to be the own handler, today's own handler has inherited its records.
        # That one drops all that was done before, so the step can start afresh and repeat nothing.
        if name == noted.name and own and own.subscription != self.subscription:
            name += "/step"
        is_older = legacy.is_older(noted, name, millis(call.event.received_at.timestamp()))
        former = legacy.former_names(subscriptions.split(","), function) if is_older else ()
        return Place(store, name, RECEIPT if is_own else STEP, owner, former)

    def claim(self, place: Place, subject: str, call: Call) -> Claim:
        now, context = time.time(), call.context
        left = context.get_remaining_time_in_millis() if context else LONGEST_TIMEOUT_MS
        attempt = Record(
            record_id(place.name, call.event.endpoint, subject),
            role=place.role,
            redo=call.event.replay_id or "",
            at=millis(now),
            deadline=millis(now) + int(left),
            holder=os.urandom(8).hex(),
            function=self.function.name,
            owner=place.owner,
        )
        key = (sandbox.active, self.table, attempt.id)
        first, source = call.memory().setdefault(key, (self, call.source))
        # Two handlers with one name meet here, and the second would skip its work. The exception
        # is one function that is decorated anew for each record of a batch, and now has a copy.
        is_same_function = first.function.name == self.function.name
        if first is not self and (not is_same_function or source == call.source):
            self._refuse_to_share(first, place)
        return Claim(place.store, attempt, now, functools.partial(self._check, place, call))

    def _check(self, place: Place, call: Call, found: Record) -> None:
        """Raise rather than take another handler's record for this one's, and skip the work."""
        is_foreign = place.owner and found.owner not in ("", place.owner)
        # In a function's own table, another owner only means that the table was restored.
        if is_foreign and GUEST in (place.role, found.role):
            raise VotinovaError(
                f"Another Lambda ({found.owner}) has taken this event in the same table. Give each "
                'its own table, or its own name, as in @once(subscription="Second"). If this one '
                f"replaces that, pass the name that it had: {place.name!r}."
            )
        # `claim` catches two handlers with one name within one invocation. It can miss them if
        # a session spans several, if there is no context, or if a step wrote the receipt's place.
        missed = self.after or call.context is None or (place.role == RECEIPT != found.role)
        other = steps.by_name.get(found.function, self) if found.finished and missed else self
        if other.function.name != self.function.name and other.subscription == self.subscription:
            self._refuse_to_share(other, place)

    def _refuse_to_share(self, other: "Guard", place: Place) -> NoReturn:
        if place.role != GUEST and not sandbox.active and steps.own_guard() in (self, other):
            self._table.amend(lambda it: it.without(self._declared_name))
        raise VotinovaError(
            f"{other.function.name} has taken this event, and {self.function.name} shares its "
            'records. Give the newer of the two its own name, as in @once(subscription="Second").'
        )

    @property
    def _suffix(self) -> str:
        return records.SESSION_SUFFIX if self.after else ""

    @property
    def _declared_name(self) -> str:
        has_default = os.environ.get(environment.SUBSCRIPTIONS_VARIABLE) and not self.table
        name = self.subscription or (records.DEFAULT_NAME if has_default else None)
        return (name or _required(environment.SUBSCRIPTION_VARIABLE)) + self._suffix

    @functools.cached_property
    def _table(self) -> "TableStore":
        # Imported here, so that importing a consumer needs neither AWS nor an environment.
        from .table import TableStore, default_client

        name = self.table or _required(environment.TABLE_VARIABLE)
        return TableStore(self.client or default_client(), name)


def run(claim: Claim, call: Call, events: Iterable[Event], work: Callable[[], None]) -> LogOutcome:
    """Claim, work, and record how it went: the heart of `once`."""
    record, request = claim.take(), claim.attempt.redo
    if record.has_finished(request):
        call.tell_callers(record.steps_of(request))
        return "repeat"
    try:
        with call.running(events):
            work()
    except BaseException as error:
        _record("the failure", functools.partial(claim.fail, error, millis(time.time())))
        raise
    _record("that the work is done", lambda: claim.finish(call.steps, millis(time.time())))
    return "done"


def _record(what: str, write: Callable[[], None]) -> None:
    """Raising would hide the function's own error, or bring back work that is done."""
    try:
        write()
    except Exception as error:
        log_trouble(f"couldn't record {what}", error)


def _required(variable: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise VotinovaError(
        f"{variable} is not set. Subscribe with consumer_api=True, or pass table= and "
        "subscription= to once()."
    )
