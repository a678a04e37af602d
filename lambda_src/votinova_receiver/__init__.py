"""Votinova's webhooks on AWS. These names are the consumer API; the rest is the receiver's own."""

from .consumer import once
from .errors import NotAVotinovaEvent, VotinovaError
from .event import Event

__all__ = ["Event", "NotAVotinovaEvent", "VotinovaError", "once"]
