"""Makes a consumer act once on a session, when certain events of it have all arrived."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..errors import InProgress, VotinovaError
from ..protocol.contract import CATALOGUE
from ..protocol.event_types import nearest
from ..protocol.routing import MAX_SESSION_ID_LENGTH
from .action import Action
from .claims import Turn
from .event import Event
from .guard import Guard, Shelf, run
from .handler import make_handler
from .log import EventOutcome
from .once import Handler, TakesKeyword
from .outcomes import Progress, in_force
from .records import Record, body_id, session_subject
from .session import Session

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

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
        guard = Guard(Action(function), subscription, table, client, awaited)
        handler = make_handler(function, guard, lambda *given: _handle(guard, *given))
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


def _handle(guard: Guard, event: Event, context: Any) -> EventOutcome:
    shelf = guard.shelf(context)
    guard.register(shelf, event)
    if event.type not in guard.after:
        return EventOutcome.IGNORED
    delivery, id = guard.turn(shelf, event.delivery_id, event, context), event.session_id
    if not id or len(id) > MAX_SESSION_ID_LENGTH:
        return run(delivery, _fail_without_a_session)

    # Each event is stored before the others are read. Of two that come at the same moment, at least
    # one therefore sees both, and the session's claim lets only one of them act.
    events = {event.type: _keep(shelf, delivery, event, id)}
    for kind in set(guard.after) - {event.type}:
        kept = shelf.store.get(body_id(shelf.name, event.endpoint, id, kind))
        if not (kept := in_force(kept, (), delivery.now)):
            delivery.leave_note(Progress.WAITING)
            return EventOutcome.WAITING
        events[kind] = _thaw(kept)

    session = Session(id, event.endpoint, dict(sorted(events.items())), event.replay_id)
    turn = guard.turn(shelf, session_subject(id), event, context)
    turn.attempt = replace(turn.attempt, trigger=event.delivery_id)
    try:
        return run(turn, lambda: guard.action(session, context))
    except InProgress as error:
        match error.args:
            case [Record(id=turn.attempt.id, redo=turn.attempt.redo, trigger=other)]:
                if other != event.delivery_id:  # should that attempt fail, its own event comes back
                    return EventOutcome.WAITING
        raise


def _fail_without_a_session() -> None:
    raise VotinovaError("This event is awaited, but has no session_id to tell whose it is.")


def _keep(shelf: Shelf, delivery: Turn, event: Event, session_id: str) -> Event:
    """Store the event unless one of its type is there, and return the one that is."""
    fields = vars(event) | {"received_at": event.received_at.isoformat(), "replay_id": None}
    # Compressed, since JSON's escapes could take the largest body past an item's limit.
    new = Record(
        body_id(shelf.name, event.endpoint, session_id, event.type),
        delivery.attempt.expires_at,
        holder=delivery.attempt.holder,
        event=zlib.compress(json.dumps(fields).encode()),
    )
    stored = None
    while not (kept := in_force(stored, (), delivery.now)):
        stored = shelf.store.swap(stored, new)
    return _thaw(kept)


def _thaw(kept: Record) -> Event:
    fields = json.loads(zlib.decompress(kept.event))
    return Event(**fields | {"received_at": datetime.fromisoformat(fields["received_at"])})
