"""Votinova's webhooks on AWS. These names are the consumer API; the rest is the receiver's own."""

from .consumer.event import Event
from .consumer.once import once
from .errors import NotAVotinovaEvent, VotinovaError

__all__ = ["Event", "NotAVotinovaEvent", "VotinovaError", "once"]
