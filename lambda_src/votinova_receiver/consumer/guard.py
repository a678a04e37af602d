"""Runs a decorated function, and skips the deliveries that the function has already finished."""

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
from .records import GUEST, RECEIPT, EntryPoint, Record, record_id
from .steps import Call
from .user_function import UserFunction

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

    from .table import TableStore

LONGEST_TIMEOUT_MS = 1_800_000  # the timeout to assume when there is no Lambda context


@dataclass(eq=False)
class Guard:
    """Keeps a decorated function from repeating its work. Each decorated function has a guard."""

    function: UserFunction
    options: Options
    client: "DynamoDBClient | None"

    @property
    def title(self) -> str | None:
        """The subscription name to show in the log.

        Unless the user passed `subscription=`, this lists all of the Lambda's subscriptions,
        because an event doesn't say which one delivered it.
        """
        variables = Variables.read(os.environ)
        return (
            self.options.subscription or variables.subscriptions or variables.subscription or None
        )

    def set_up(self) -> None:
        """Connect to the table during Lambda's init phase, when Lambda provides extra CPU."""
        try:
            self._table.connect()
        # VotinovaError means that no table is configured. That is harmless here: a Lambda may
        # import the handler and never call it.
        except VotinovaError:
            pass
        except Exception as error:
            log_trouble("can't reach its table", error)

    def handle(self, call: Call, too_old: bool) -> LogOutcome:
        place = self.locate(call)
        event = call.event
        claim = self.claim(place, event.delivery_id, call)
        claim.former = [
            claim.store.get(record_id(name, event.endpoint, event.delivery_id))
            for name in place.former_names
        ]
        names = [place.name, *place.former_names]
        if event.replay_id and legacy.has_redone(claim.store, names, event, claim.now):
            claim.finish(millis(claim.now))
        if not too_old:
            return run(claim, call, [event], lambda: self.function(event, call.context))
        record = claim.leave_note(records.TOO_OLD)
        # This handler may be a step, and an earlier attempt at it may have failed. Skipping the
        # event now leaves that work undone, so tell the callers not to report the delivery as done.
        is_finished = record.has_finished(claim.attempt.redo)
        is_undone = record.left_open if is_finished else record.attempts > 0
        if is_undone:
            call.leave_callers_open()
        return "too_old"

    def locate(self, call: Call) -> Place:
        """Return where to store the record for this call.

        Also save which Python function is the Lambda's entry point, for the command line to read.
        """
        options = self.options
        variables = Variables.read(os.environ)
        noted = EntryPoint()
        if sandbox.active:
            # In tests and local runs, one in-memory store replaces all tables. Put the table's name
            # in the record's id, to keep the tables' records apart.
            table = options.table or getattr(call.context, "function_name", "")
            return Place(f"{table}/{options.subscription or ''}{options.suffix}")
        own = steps.entry_point_guard(
            variables
        )  # the guard of the handler that Lambda calls, or None
        is_own = own is self and not call.callers and not isinstance(call.source, Event)
        if options.uses_own_table(variables):
            if not call.callers and own in (None, self):
                self._note_handler(variables, is_own)
            # Each guard caches the description of the entry point. Only the entry point's own guard
            # updates that description, so read it from that guard if we can.
            reader = own if own and own.options.uses_own_table(variables) else self
            noted = reader._table.entry_point()
        received_at = millis(call.event.received_at.timestamp())
        own_options = own.options if own else None
        return place(variables, noted, options, own_options, is_own, received_at)

    def _note_handler(self, variables: Variables, is_own: bool) -> None:
        now = millis(time.time())
        if is_own:
            name = self.options.declared_name(variables)
            self._table.amend(lambda noted: noted.with_handler(name, self.options.after, now))
        else:
            name = variables.handlers[0] if variables.handlers else ""
            self._table.amend(lambda noted: noted.with_plain_function(name, now))

    def claim(self, place: Place, subject: str, call: Call) -> Claim:
        """Return an object that can lock and update the record of a delivery or session."""
        now = time.time()
        context = call.context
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
        # If two decorated functions used the same record, the second would skip its work as a
        # duplicate, so raise. It is fine to decorate one function again for each message of a
        # batch.
        is_same_function = first.function.name == self.function.name
        if first is not self and (not is_same_function or source == call.source):
            self._refuse_to_share(first, place)
        store = sandbox.active or self._table
        return Claim(store, attempt, now, functools.partial(self._check, place, call))

    def _check(self, place: Place, call: Call, found: Record) -> None:
        """Raise if the record belongs to another handler.

        Otherwise this handler would mistake the record for its own, and skip its work.
        """
        is_foreign = place.owner and found.owner not in ("", place.owner)
        # Only a table that the user supplied (GUEST) can be shared with another Lambda function. In
        # any other table, a different owner just means that the table was restored from a backup.
        if is_foreign and GUEST in (place.role, found.role):
            raise VotinovaError(
                f"Another Lambda function ({found.owner}) has already recorded this event, in the "
                "same table and under the same name. This function would therefore skip its "
                "work. If both functions should handle the event, give each its own table or its "
                'own name, as in @once(subscription="Second"). If this function replaces the '
                "other, write the shared name out to show that you mean it: "
                f"@once(subscription={place.name!r})."
            )
        # Two decorated functions in this Lambda may be using the same name. `self.claim` notices
        # that if both run in one invocation. In the three cases below they may run in separate
        # invocations, so check which function wrote the record.
        may_be_missed = (
            self.options.after
            or call.context is None
            or (place.role == RECEIPT and found.role != RECEIPT)
        )
        if not (found.finished and may_be_missed):
            return
        other = steps.by_name.get(found.function, self)
        has_our_name = other.options.subscription == self.options.subscription
        if has_our_name and other.function.name != self.function.name:
            self._refuse_to_share(other, place)

    def _refuse_to_share(self, other: "Guard", place: Place) -> NoReturn:
        """Raise an error, because two handlers store their records under the same name."""
        variables = Variables.read(os.environ)
        if (
            place.role != GUEST
            and not sandbox.active
            and steps.entry_point_guard(variables) in (self, other)
        ):
            self._table.amend(lambda noted: noted.without(self.options.declared_name(variables)))
        raise VotinovaError(
            f"{other.function.name} and {self.function.name} record their work under the same "
            "name, so one would skip this event as a duplicate. Give the newer function its own "
            'name in the decorator, as in @once(subscription="Second"). Any name will do.'
        )

    @functools.cached_property
    def _table(self) -> "TableStore":
        # Imported here, so that importing a consumer doesn't load the AWS SDK.
        from .table import TableStore, default_client

        name = self.options.table_name(Variables.read(os.environ))
        return TableStore(self.client or default_client(), name)


def run(claim: Claim, call: Call, events: Iterable[Event], work: Callable[[], None]) -> LogOutcome:
    """Lock the record, do the work, and store the result. Skip work that is already done."""
    record = claim.take()
    if record.has_finished(claim.attempt.redo):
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
    """Call `write`. If it fails, log a warning instead of raising.

    Raising would hide the user's own error, or cause a retry of work that is already done.
    """
    try:
        write()
    except Exception as error:
        log_trouble(f"couldn't record {what}", error)
