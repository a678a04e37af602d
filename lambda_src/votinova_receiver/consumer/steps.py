"""Finds out which decorated handler has called which.

The entry point may call steps. Each step needs to know its callers, so that it can tell them if it
has left work unfinished.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

from .environment import Variables
from .event import Event

# Each decorated handler keeps its `Guard` in an attribute with this name.
GUARD_ATTRIBUTE = "_votinova_guard"
# Each handler's `Guard`, by handler name. Used when another decorator hides GUARD_ATTRIBUTE.
by_name: dict[str, Any] = {}
# The calls in progress, and the events that each is handling. This is a global and not a context
# variable, because one handler may call another in a different thread.
_running: dict["Call", list[Event]] = {}
# Nested handlers share data by storing it on the Lambda context. If there is no context, they use
# this object instead. Its `event` says which event the data is about.
_without_context = SimpleNamespace(event=None)


@dataclass(eq=False)
class Call:
    """One call of one handler, for one event."""

    event: Event
    context: Any
    source: Any  # the event as it was passed in: Lambda's payload, a batch's record, or an Event
    callers: Sequence["Call"] = ()  # the outer calls, if this call is nested
    left_open: bool = False  # whether a nested handler may have unfinished work

    @classmethod
    def of(cls, source: Any, context: Any) -> Self:
        """Create a `Call` for the event in `source`.

        If another handler is running for the same delivery, treat that handler as the caller.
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
        # Choose the outer handler that called this one. If two threads are handling duplicates of
        # one delivery, the delivery id matches a call in each thread. So prefer a call that holds
        # this very `Event` object.
        caller = (callers_with_this_object or callers)[0]
        # If the caller is running a redo, this step must repeat its work too. The event that the
        # step was given may lack the redo's id, so copy the id from the caller's event.
        event = replace(event, replay_id=caller.event.replay_id)
        # Keep only the callers from the same Lambda invocation. Without a context, the search above
        # may also have found calls from other invocations.
        same_invocation = [call for call in callers if call.context is caller.context]
        return cls(event, caller.context, caller.source, same_invocation)

    @contextmanager
    def running(self, events: Iterable[Event]) -> Iterator[None]:
        """Mark this call as in progress, so that nested handlers can find their caller."""
        _running[self] = list(events)
        try:
            yield
        finally:
            del _running[self]

    def leave_callers_open(self) -> None:
        """Tell the decorated handlers that called this one that some work may be unfinished.

        Each of them saves `left_open` in its record when it finishes. The command line then doesn't
        report the delivery as done.
        """
        for caller in self.callers:
            caller.left_open = True

    def memory(self) -> dict[object, Any]:
        """Return a dict that all calls in one Lambda invocation share."""
        scope = self.context
        # Without a context, consecutive calls with the same `Event` count as one invocation.
        if scope is None and isinstance(self.source, Event):
            scope = _without_context
            if scope.event is not self.source:
                scope.event = self.source
                scope._votinova = {}
        found: dict[object, Any] = getattr(scope, "__dict__", {}).setdefault("_votinova", {})
        return found


def entry_point_guard(variables: Variables) -> Any:
    """Return the `Guard` of the entry point, or None if the entry point isn't decorated."""
    return next(filter(None, map(_guard_of, variables.handlers)), None)


def _guard_of(name: str) -> Any:
    if handler := loaded(name):
        return getattr(handler, GUARD_ATTRIBUTE, None) or by_name.get(name.replace("/", "."))
    # The handler's module isn't in `sys.modules`. This happens with Sentry's Lambda layer, which
    # also drops the folder: `src/reports.handler` becomes `reports.handler`.
    return by_name.get(name.rpartition("/")[2])


def loaded(name: str) -> object:
    """Return the object with a name such as `shop.jobs.handler`, or None if it isn't loaded."""
    module, _, attribute = name.replace("/", ".").rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)
