"""A session as a consumer sees it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..bus.idempotency import idempotency_key
from .event import Event
from .records import session_subject


@dataclass(frozen=True)
class Session:
    """A session of which every awaited type of event has arrived."""

    id: str
    """Votinova's `session_id`."""
    endpoint: str
    """The name of the receiver that published its events."""
    events: Mapping[str, Event]
    """For each awaited type, the first event that arrived. A retry gets the same ones."""
    replay_id: str | None = None
    """Set when `replay --redo` asks for the work to be done again."""

    @property
    def idempotency_key(self) -> str:
        """64 hex digits that every attempt at this session shares. A redo gives a new one."""
        return idempotency_key(self.endpoint, session_subject(self.id), self.replay_id)
