"""Runs a function once for each session, after all the chosen event types have arrived."""

import json
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..errors import InProgress, VotinovaError
from ..protocol.contract import CATALOGUE, nearest
from ..protocol.routing import usable_session_id
from ..settings import DAY, DEFAULT_RETENTION_DAYS
from .claims import Claim
from .environment import RETENTION_VARIABLE
from .event import Event, Session
from .guard import Guard, run
from .log import LogOutcome
from .once import Handler, TakesKeyword, make_handler
from .places import Options, Place
from .records import IGNORED, NO_SESSION, RECEIPT, WAITING, Record, body_id, session_subject, tries
from .steps import Call
from .user_function import UserFunction

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

# Keep a session's events this many days longer than the ledger keeps deliveries. A late replay of
# one delivery still needs the session's other events.
SPARE_DAYS = 7
# Extend a stored event's expiry at most this often, so that a burst of events doesn't rewrite it.
RENEW_SECONDS = 3600

Function = TypeVar(
    "Function",
    bound=Callable[[Session], object] | Callable[[Session, Any], object] | TakesKeyword[Session],
)


def once_per_session(
    *,
    after: Sequence[str] = (),
    new_events: Sequence[str] = (),
    subscription: str | None = None,
    table: str | None = None,
    client: "DynamoDBClient | None" = None,
) -> Callable[[Function], Handler[Function]]:
    """Turn a function into a Lambda handler that runs once for each `Session`.

    The function runs when an event of each type in `after` has arrived, in any order. Other types
    are ignored. In every other way, this decorator works like `@once()`.

    Args:
        after: The types to wait for, such as `["session.ended", "report.ready"]`.
        new_events: More types to wait for. Use this for types that Votinova added after this
            package was released, because `after` rejects unknown types.
        subscription: A label for the DynamoDB records that say which sessions are finished. It
            needn't match a name given to `subscribe()`. If you decorate two Python functions in
            the same Lambda, give each a different label.
        table: The DynamoDB table for the records. Default: the table that `subscribe` makes.
        client: A DynamoDB client of your own.

    Raises:
        VotinovaError: A type in `after` is unknown. Or the function is a generator or a method, or
            doesn't take `(session)` or `(session, context)`.
    """
    awaited = _check(after, new_events)

    def decorate(function: Function) -> Handler[Function]:
        guard = Guard(UserFunction(function), Options(subscription, table, awaited), client)
        handler = make_handler(function, guard, lambda call: _handle(guard, call))
        return cast(Handler[Function], handler)

    return decorate


def _check(after: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    if isinstance(after, str) or isinstance(new, str) or not (after or new):
        raise VotinovaError('after= must be a list of event types, such as ["session.ended"].')
    for name in after:
        if name not in CATALOGUE:
            raise VotinovaError(
                f"Votinova has no event {name!r}. Did you mean {nearest(str(name), CATALOGUE)!r}? "
                "For a type that is newer than this package, use new_events=[...]."
            )
    return tuple(sorted({*after, *new}))


def _handle(guard: Guard, call: Call) -> LogOutcome:
    place = guard.locate(call)
    event = call.event
    id = usable_session_id(event.data)
    # Another decorated function may have called this handler. That caller can't know whether the
    # session's work has run yet, so it must not report the delivery as done.
    call.leave_callers_open()
    if event.type not in guard.options.after:
        if id:
            _advance(guard, call, place, id)
        # Record the ignored event as finished. Without a record, the command line would report
        # that this consumer never received the event.
        if place.role == RECEIPT:
            guard.claim(place, event.delivery_id, call).finish_without_a_call(IGNORED)
        return "ignored"
    if id:
        return _advance(guard, call, place, id)
    # The event has no session id. Normally we note that in the receipt, where `status` finds it. A
    # step writes no receipt, so it must raise, or the problem would go unnoticed.
    if place.role != RECEIPT:
        raise VotinovaError(
            "This event has no session_id, so @once_per_session can't tell which session it "
            "belongs to."
        )
    # Record the problem instead of raising, because no retry could succeed.
    guard.claim(place, event.delivery_id, call).leave_note(NO_SESSION)
    return "no_session"


def _advance(guard: Guard, call: Call, place: Place, id: str) -> LogOutcome:
    """Add the event to its session, and run the user's function if the session is complete.

    An event whose type isn't in `after` never starts the function.
    """
    event = call.event
    after = guard.options.after
    claim = guard.claim(place, session_subject(id), call)
    is_awaited = event.type in after
    request = claim.attempt.redo if is_awaited else ""
    claim.attempt = replace(claim.attempt, redo=request, trigger=event.delivery_id)
    events = _gather(after, claim, event, id)
    if 0 < len(events) < len(after):
        claim.leave_note(WAITING)
        # For a redo, look again. Another invocation may have stored the last event a moment ago.
        # That invocation doesn't know about the redo, so this one must run it.
        if request:
            events = _gather(after, claim, event, id)
    if not is_awaited or len(events) < len(after):
        return "waiting"

    session = Session(id, event.endpoint, dict(sorted(events.items())), event.replay_id)
    try:
        return run(claim, call, events.values(), lambda: guard.function(session, call.context))
    except InProgress as error:
        match error.args:
            case [Record(id=claim.attempt.id, redo=claim.attempt.redo, trigger=other)]:
                # Another delivery of this session is already running the function, and will be
                # retried if it fails. So our delivery needs no retry of its own.
                if other != event.delivery_id:
                    return "waiting"
        raise


def _gather(after: Sequence[str], claim: Claim, event: Event, id: str) -> dict[str, Event]:
    """Return the session's stored events by type, and extend their expiry.

    Also store `event`, if its type is in `after` and the session has no event of that type yet.
    """
    days = int(os.environ.get(RETENTION_VARIABLE, DEFAULT_RETENTION_DAYS))
    expiry = int(claim.now) + (days + SPARE_DAYS) * DAY
    kept: dict[str, Record] = {}
    # Store this event before reading the others. Then, if two events arrive at the same moment, at
    # least one of the two invocations sees both events.
    own_type_first = sorted(after, key=lambda kind: kind != event.type)
    for kind in own_type_first:
        item_id = body_id(claim.attempt.name, event.endpoint, id, kind)
        stored = None if kind == event.type else claim.store.get(item_id)
        for _ in tries(item_id):
            if stored and stored.expires_at >= expiry - RENEW_SECONDS:
                kept[kind] = stored
                break
            # Check the expiry here, because DynamoDB can take days to delete an expired item.
            is_alive = stored and stored.expires_at >= claim.now
            if not is_alive and kind != event.type:
                break
            body = stored.event if stored and is_alive else _freeze(event)
            new = Record(item_id, expiry, holder=claim.attempt.holder, event=body)
            stored = claim.store.swap(stored, new)
    # Copy the expiry times into the session's record, where the command line can read them.
    # The command line isn't allowed to read the stored events.
    until = dict.fromkeys(after, 0) | {kind: record.expires_at for kind, record in kept.items()}
    claim.attempt = replace(claim.attempt, kept=until)
    return {kind: _thaw(record) for kind, record in kept.items()}


def _freeze(event: Event) -> bytes:
    fields = vars(event) | {"received_at": event.received_at.isoformat(), "replay_id": None}
    # Without compression, a large event could exceed DynamoDB's item size limit.
    return zlib.compress(json.dumps(fields).encode())


def _thaw(kept: Record) -> Event:
    fields = json.loads(zlib.decompress(kept.event))
    return Event(**fields | {"received_at": datetime.fromisoformat(fields["received_at"])})
