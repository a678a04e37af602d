"""Runs a handler's work, unless its records say that the work is done."""

import functools
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from ..errors import VotinovaError
from ..times import millis
from . import legacy, records, sandbox, steps
from .claims import Claim
from .environment import Variables
from .event import Event
from .log import LogOutcome, log_trouble
from .places import Options, Place, place
from .records import GUEST, RECEIPT, OwnHandler, Record, record_id
from .steps import Call
from .user_function import UserFunction

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

    from .table import TableStore

LONGEST_TIMEOUT_MS = 1_800_000  # Lambda's, for a call without a context


@dataclass(eq=False)
class Guard:
    """What one `@once()` or `@once_per_session()` puts around the user's function."""

    function: UserFunction
    options: Options
    client: "DynamoDBClient | None"

    @property
    def title(self) -> str | None:
        """For the log: the subscription, or all of the function's, as an event doesn't name one."""
        variables = Variables.read(os.environ)
        return (
            self.options.subscription or variables.subscriptions or variables.subscription or None
        )

    def set_up(self) -> None:
        """Do the slow part of the first event now: Lambda's init phase has a whole CPU."""
        try:
            self._table.connect()
        except VotinovaError:  # this module may also serve a Lambda that never calls this handler
            pass
        except Exception as error:
            log_trouble("can't reach its table", error)

    def handle(self, call: Call, too_old: bool) -> LogOutcome:
        place, event = self.locate(call), call.event
        claim = self.claim(place, event.delivery_id, call)
        former = (record_id(it, event.endpoint, event.delivery_id) for it in place.former_names)
        claim.former = [claim.store.get(id) for id in former]
        names = [place.name, *place.former_names]
        if event.replay_id and legacy.has_redone(claim.store, names, event, claim.now):
            claim.finish(millis(claim.now))
        if not too_old:
            return run(claim, call, [event], lambda: self.function(event, call.context))
        record = claim.leave_note(records.TOO_OLD)
        # If this is a step and an earlier attempt of it failed, no retry will finish it now. The
        # handlers that called it must then not be recorded as done.
        is_finished = record.has_finished(claim.attempt.redo)
        is_undone = record.left_open if is_finished else record.attempts > 0
        if is_undone:
            call.leave_callers_open()
        return "too_old"

    def locate(self, call: Call) -> Place:
        """Find where this call's record goes. On the way, note in the table what Lambda calls."""
        options, variables, noted = self.options, Variables.read(os.environ), OwnHandler()
        if sandbox.active:
            # A sandbox has one store for all tables, so the table's name goes into the record's.
            table = options.table or getattr(call.context, "function_name", "")
            return Place(f"{table}/{options.subscription or ''}{options.suffix}")
        own = steps.own_guard(variables)  # None if Lambda calls a plain function
        is_own = own is self and not call.callers and not isinstance(call.source, Event)
        if options.uses_own_table(variables):
            if not call.callers and own in (None, self):
                self._note_handler(variables, is_own)
            # Each handler keeps a copy of `@own`. The own handler has just brought its copy up to
            # date, so a step reads that one.
            reader = own if own and own.options.uses_own_table(variables) else self
            noted = reader._table.own_handler()
        received_at = millis(call.event.received_at.timestamp())
        return place(variables, noted, options, own and own.options, is_own, received_at)

    def _note_handler(self, variables: Variables, is_own: bool) -> None:
        now = millis(time.time())
        if is_own:
            name = self.options.declared_name(variables)
            self._table.amend(lambda noted: noted.with_handler(name, self.options.after, now))
        else:
            name = variables.handlers[0] if variables.handlers else ""
            self._table.amend(lambda noted: noted.with_plain_function(name, now))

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
        key = (sandbox.active, self.options.table, attempt.id)
        first, source = call.memory().setdefault(key, (self, call.source))
        # If another handler has used this record in this invocation, the two have the same name,
        # and this one would wrongly skip its work. But code can also decorate one function anew
        # for each record of a batch. If the batch then holds an event twice, that is no clash.
        is_same_function = first.function.name == self.function.name
        if first is not self and (not is_same_function or source == call.source):
            self._refuse_to_share(first, place)
        store = sandbox.active or self._table
        return Claim(store, attempt, now, functools.partial(self._check, place, call))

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
        # Within one invocation, `self.claim` notices if two handlers have the same name. It can't
        # if (1) they share a session, which spans invocations, (2) the call has no context, or (3)
        # a step wrote where the receipt belongs. Then compare the function that the record names.
        may_be_missed = (
            self.options.after
            or call.context is None
            or (place.role == RECEIPT and found.role != RECEIPT)
        )
        other = (
            steps.by_name.get(found.function, self) if found.finished and may_be_missed else self
        )
        has_our_name = other.options.subscription == self.options.subscription
        if has_our_name and other.function.name != self.function.name:
            self._refuse_to_share(other, place)

    def _refuse_to_share(self, other: "Guard", place: Place) -> NoReturn:
        variables = Variables.read(os.environ)
        if (
            place.role != GUEST
            and not sandbox.active
            and steps.own_guard(variables) in (self, other)
        ):
            self._table.amend(lambda noted: noted.without(self.options.declared_name(variables)))
        raise VotinovaError(
            f"{other.function.name} has taken this event, and {self.function.name} shares its "
            'records. Give the newer of the two its own name, as in @once(subscription="Second").'
        )

    @functools.cached_property
    def _table(self) -> "TableStore":
        # Imported here, so that importing a consumer needs neither AWS nor an environment.
        from .table import TableStore, default_client

        name = self.options.table_name(Variables.read(os.environ))
        return TableStore(self.client or default_client(), name)


def run(claim: Claim, call: Call, events: Iterable[Event], work: Callable[[], None]) -> LogOutcome:
    """Claim, work, and record how it went: the heart of `once`."""
    if (record := claim.take()).has_finished(claim.attempt.redo):
        if record.left_open:
            call.leave_callers_open()
        return "repeat"
    try:
        with call.running(events):
            work()
    except BaseException as error:
        _record("the failure", functools.partial(claim.fail, error, millis(time.time())))
        raise
    _record("that the work is done", lambda: claim.finish(millis(time.time()), call.left_open))
    return "done"


def _record(what: str, write: Callable[[], None]) -> None:
    """Raising would hide the function's own error, or bring back work that is done."""
    try:
        write()
    except Exception as error:
        log_trouble(f"couldn't record {what}", error)
