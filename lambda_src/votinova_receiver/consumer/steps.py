"""Tells a function's entry point from its steps, and links each step to its callers.

The entry point is the handler that Lambda calls. Only the entry point can know that all the work
has returned, so only its record is a receipt for the delivery. Every other decorated handler is a
step, whose records serve only to drop duplicates.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

from .environment import Variables
from .event import Event

# The attribute that holds a handler's guard. `functools.wraps` copies it to the handler's wrappers.
GUARD_ATTRIBUTE = "_votinova_guard"
# Each guard by its function's name, for finding a guard when a wrapper didn't copy the attribute.
by_name: dict[str, Any] = {}
# The calls in progress, and the events that each is handling. This is a global and not a context
# variable, because a handler may call a step in another thread.
_running: dict["Call", list[Event]] = {}
# Stands in for Lambda's context in `Call.memory`, when a call has no context.
_without_context = SimpleNamespace(event=None)


@dataclass(eq=False)
class Call:
    """One call of one handler, for one event."""

    event: Event
    context: Any
    source: Any  # the event as it was passed in: Lambda's payload, a batch's record, or an Event
    callers: Sequence["Call"] = ()  # the calls in progress that this call is a step of
    left_open: bool = False  # whether the handler called a step whose work may still not be done

    @classmethod
    def of(cls, source: Any, context: Any) -> Self:
        """Create the call for a payload, a batch's record or an `Event`.

        If a handler is already working on the same delivery, the new call is a step of that
        handler.
        """
        event = source if isinstance(source, Event) else Event.parse(source)
        callers = []
        callers_with_this_object = []
        for call, events in _running.copy().items():
            if context is not None and context is not call.context:
                continue
            if any(handled.delivery_id == event.delivery_id for handled in events):
                callers.append(call)
            if any(handled is event for handled in events):
                callers_with_this_object.append(call)
        if not callers:
            return cls(event, context, source)
        # Prefer a caller that has this very `Event` object to one that has only a duplicate.
        caller = (callers_with_this_object or callers)[0]
        # A session's stored events lack `replay_id`, so take the caller's.
        event = replace(event, replay_id=caller.event.replay_id)
        # Leave out calls from other invocations, which may be handling a duplicate in another
        # thread.
        same_invocation = [call for call in callers if call.context is caller.context]
        return cls(event, caller.context, caller.source, same_invocation)

    @contextmanager
    def running(self, events: Iterable[Event]) -> Iterator[None]:
        """Mark this call as in progress.

        Inside the block, any handler that is called with one of these events becomes a step of this
        call.
        """
        _running[self] = list(events)
        try:
            yield
        finally:
            del _running[self]

    def leave_callers_open(self) -> None:
        """Mark every caller as having work that may not be done when the caller returns."""
        for caller in self.callers:
            caller.left_open = True

    def memory(self) -> dict[object, Any]:
        """Return a dict that lasts for one invocation or, without a context, for one `Event`."""
        scope = self.context
        if scope is None and isinstance(self.source, Event):
            scope = _without_context
            if scope.event is not self.source:
                scope.event = self.source
                scope._votinova = {}
        found: dict[object, Any] = getattr(scope, "__dict__", {}).setdefault("_votinova", {})
        return found


def own_guard(variables: Variables) -> Any:
    """Return the guard of the Lambda's entry point, or None if Lambda calls a plain function."""
    return next(filter(None, map(_guard_of, variables.handlers)), None)


def _guard_of(name: str) -> Any:
    if handler := loaded(name):
        return getattr(handler, GUARD_ATTRIBUTE, None) or by_name.get(name.replace("/", "."))
    # Sentry's layer runs `src/reports.handler` as a module `reports` that is not in `sys.modules`.
    return by_name.get(name.rpartition("/")[2])


def loaded(name: str) -> object:
    """Return the object with a name such as `shop.jobs.handler`, or None if it isn't loaded."""
    module, _, attribute = name.replace("/", ".").rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)
