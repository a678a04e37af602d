"""Tells a function's own handler from its steps, and ties a step to the handler that called it.

The own handler is the one that Lambda calls. Only it can know that all the work has returned, so
only its record is a receipt. Every other handler is a step, which just drops copies.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

from .environment import Variables
from .event import Event

GUARD_ATTRIBUTE = "_votinova_guard"  # `functools.wraps` copies it from a handler to its wrapper
by_name: dict[str, Any] = {}  # each handler's guard, for a wrapper that doesn't copy that attribute
# Not a context variable, since a handler may call a step in a thread.
_running: dict["Call", list[Event]] = {}  # the handlers at work, and the events that each has
_without_context = SimpleNamespace(event=None)


@dataclass(eq=False)
class Call:
    """One handler at work on one event."""

    event: Event
    context: Any
    source: Any  # what it came as: Lambda's payload, one record of a batch, or an Event
    callers: Sequence["Call"] = ()  # the handlers that are at work on this event already
    left_open: bool = False  # it called a step whose work may not be done when it returns

    @classmethod
    def of(cls, source: Any, context: Any) -> Self:
        """If a handler is at work on this delivery already, the new call is a step of that one."""
        event = source if isinstance(source, Event) else Event.parse(source)
        # The handlers at work on this delivery, and whether each has this very `Event` object.
        callers = {
            call: any(each is event for each in events)
            for call, events in _running.copy().items()
            if any(each.delivery_id == event.delivery_id for each in events)
            and (context is None or context is call.context)
        }
        if not callers:
            return cls(event, context, source)
        caller = max(callers, key=callers.__getitem__)
        # A session's stored events lack `replay_id`, so take the caller's.
        event = replace(event, replay_id=caller.event.replay_id)
        # Leave out the handlers of another invocation, which may be at work on a copy in a thread.
        same = [each for each in callers if each.context is caller.context]
        return cls(event, caller.context, caller.source, same)

    @contextmanager
    def running(self, events: Iterable[Event]) -> Iterator[None]:
        """Inside, a handler that is called with one of these events is a step of this call."""
        _running[self] = list(events)
        try:
            yield
        finally:
            del _running[self]

    def leave_callers_open(self) -> None:
        for caller in self.callers:
            caller.left_open = True

    def memory(self) -> dict[object, Any]:
        """A dict that lasts for one invocation. Without a context, it lasts for one `Event`."""
        scope = self.context
        if scope is None and isinstance(self.source, Event):
            scope = _without_context
            if scope.event is not self.source:
                scope.event, scope._votinova = self.source, {}
        found: dict[object, Any] = getattr(scope, "__dict__", {}).setdefault("_votinova", {})
        return found


def own_guard(variables: Variables) -> Any:
    """The guard of the function's own handler, or None if that is a plain function."""
    return next(filter(None, map(_guard_of, variables.handlers)), None)


def _guard_of(name: str) -> Any:
    if handler := loaded(name):
        return getattr(handler, GUARD_ATTRIBUTE, None) or by_name.get(name.replace("/", "."))
    # Sentry's layer runs `src/reports.handler` as a module `reports` that is not in `sys.modules`.
    return by_name.get(name.rpartition("/")[2])


def loaded(name: str) -> object:
    """What a name such as `shop.jobs.handler` stands for in this process, if anything."""
    module, _, attribute = name.replace("/", ".").rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)
