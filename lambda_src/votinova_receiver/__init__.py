"""Votinova's webhooks on AWS.

The names in `__all__` are the public API for consumers. Everything else here is internal, except
the `testing` module.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import NotAVotinovaEvent, VotinovaError

__all__ = ["Event", "NotAVotinovaEvent", "Session", "VotinovaError", "once", "once_per_session"]

if TYPE_CHECKING:
    from .consumer.event import Event, Session
    from .consumer.once import once
    from .consumer.once_per_session import once_per_session
else:
    # Import the consumer API on first use. The receiver function imports this package too, and its
    # cold start shouldn't pay for code that it never runs.
    def __getattr__(name: str) -> object:
        if name in __all__:
            module = name if name.startswith("once") else "event"
            return getattr(import_module(f".consumer.{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
