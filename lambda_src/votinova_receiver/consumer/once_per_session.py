"""Makes a consumer act once on a session, when certain events of it have all arrived."""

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

# An event is kept this much longer than the retention, so that it outlasts its row. The ledger
# keeps a row a day longer, DynamoDB deletes it some days late, and the bus retries for a day.
SPARE_DAYS = 7
RENEW_SECONDS = 3600  # so that a burst of events doesn't write a kept one again and again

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
    """Turn a function of a `Session` into a Lambda handler that acts once on each session.

    It runs when each awaited type has arrived, in any order. Other types are ignored. In all else
    it is like `once`.

    Args:
        after: The types to wait for, such as `["session.ended", "report.ready"]`.
        new_events: Types to wait for that are newer than this package, so can't be checked.
        subscription: A name for this function's records. Two such functions in one Lambda each
            need their own.
        table: As for `once`.
        client: As for `once`.

    Raises:
        VotinovaError: Votinova has no such type, or `once` would refuse the function.
    """
    awaited = _check(after, new_events)

    def decorate(function: Function) -> Handler[Function]:
        guard = Guard(UserFunction(function), Options(subscription, table, awaited), client)
        handler = make_handler(function, guard, lambda call: _handle(guard, call))
        return cast(Handler[Function], handler)

    return decorate


def _check(after: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    if isinstance(after, str) or isinstance(new, str) or not (after or new):
        raise VotinovaError('after must be a list of types, such as ["session.ended"].')
    for name in after:
        if name not in CATALOGUE:
            raise VotinovaError(
                f"Votinova has no event {name!r}. Did you mean {nearest(str(name), CATALOGUE)!r}? "
                "For a type that is newer than this package, use new_events=[...]."
            )
    return tuple(sorted({*after, *new}))


def _handle(guard: Guard, call: Call) -> LogOutcome:
    place, event, id = guard.locate(call), call.event, usable_session_id(call.event.data)
    # If another handler has called this one, its receipt must not say "done": it returns whether
    # or not the session has run.
    call.leave_callers_open()
    if event.type not in guard.options.after:
        if id:
            _advance(guard, call, place, id)
        if place.role == RECEIPT:  # or a lost event would look just like an ignored one
            guard.claim(place, event.delivery_id, call).finish_without_a_call(IGNORED)
        return "ignored"
    if id:
        return _advance(guard, call, place, id)
    if place.role != RECEIPT:  # commands don't report on steps, so only an error would show
        raise VotinovaError("This event is awaited, but has no session_id to tell whose it is.")
    # No retry could succeed, so raising would only leave a dead letter that no redrive can clear.
    # The receipt reports the failure instead.
    guard.claim(place, event.delivery_id, call).leave_note(NO_SESSION)
    return "no_session"


def _advance(guard: Guard, call: Call, place: Place, id: str) -> LogOutcome:
    """Note the event in its session, and run that if the event is awaited and none is missing."""
    event, after = call.event, guard.options.after
    claim, is_awaited = guard.claim(place, session_subject(id), call), event.type in after
    request = claim.attempt.redo if is_awaited else ""
    claim.attempt = replace(claim.attempt, redo=request, trigger=event.delivery_id)
    events = _gather(after, claim, event, id)
    if 0 < len(events) < len(after):
        claim.leave_note(WAITING)
        # If this is a redo, look again. The last event may have come meanwhile and run the session,
        # and no further event would then set the redo off.
        events = _gather(after, claim, event, id) if request else events
    if not is_awaited or len(events) < len(after):
        return "waiting"

    session = Session(id, event.endpoint, dict(sorted(events.items())), event.replay_id)
    try:
        return run(claim, call, events.values(), lambda: guard.function(session, call.context))
    except InProgress as error:
        match error.args:
            case [Record(id=claim.attempt.id, redo=claim.attempt.redo, trigger=other)]:
                # Another event of the session is running it. If that attempt fails, Lambda retries
                # that event, so this one needn't come back.
                if other != event.delivery_id:
                    return "waiting"
        raise


def _gather(after: Sequence[str], claim: Claim, event: Event, id: str) -> dict[str, Event]:
    """Keep the event if it is the first of an awaited type. Renew and return all that are kept."""
    days = int(os.environ.get(RETENTION_VARIABLE, DEFAULT_RETENTION_DAYS))
    expiry, kept = int(claim.now) + (days + SPARE_DAYS) * DAY, {}
    # Each event is stored before the others are read. Of two that come at the same moment, at least
    # one therefore sees both, and the session's claim lets only one of them act.
    for kind in sorted(after, key=lambda it: it != event.type):
        item_id = body_id(claim.attempt.name, event.endpoint, id, kind)
        stored = None if kind == event.type else claim.store.get(item_id)
        for _ in tries(item_id):
            if stored and stored.expires_at >= expiry - RENEW_SECONDS:
                kept[kind] = stored
                break
            # DynamoDB deletes expired items days late.
            is_alive = stored and stored.expires_at >= claim.now
            if not is_alive and kind != event.type:
                break
            body = stored.event if stored and is_alive else _freeze(event)
            new = Record(item_id, expiry, holder=claim.attempt.holder, event=body)
            stored = claim.store.swap(stored, new)
    # The commands aren't allowed to read kept events, since those hold bodies. So the session's
    # record says which types are kept, and until when.
    until = dict.fromkeys(after, 0) | {kind: it.expires_at for kind, it in kept.items()}
    claim.attempt = replace(claim.attempt, kept=until)
    return {kind: _thaw(it) for kind, it in kept.items()}


def _freeze(event: Event) -> bytes:
    fields = vars(event) | {"received_at": event.received_at.isoformat(), "replay_id": None}
    # Compressed, since JSON's escapes could take the largest body past an item's limit.
    return zlib.compress(json.dumps(fields).encode())


def _thaw(kept: Record) -> Event:
    fields = json.loads(zlib.decompress(kept.event))
    return Event(**fields | {"received_at": datetime.fromisoformat(fields["received_at"])})
