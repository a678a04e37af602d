"""What a consumer stores (docs/development.md), and what a place to store it must offer."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..bus.idempotency import idempotency_key

KEY_ATTRIBUTE, TTL_ATTRIBUTE = "id", "expiration"
WRITERS_ID = "@handlers"
BODY_PREFIX = "@body#"  # the grants leave out the items whose ids start so


def record_id(name: str, endpoint: str, delivery_id: str, replay_id: str | None = None) -> str:
    """Only releases up to 0.2.0 gave a redo a record of its own, under its replay id."""
    return f"{name}#{idempotency_key(endpoint, delivery_id, replay_id)}"


def session_subject(session_id: str) -> str:
    """What a session's record has in place of a delivery id, which never holds a space."""
    return f"session {session_id}"


def body_id(name: str, endpoint: str, session_id: str, event_type: str) -> str:
    return BODY_PREFIX + record_id(name, endpoint, f"{event_type} of {session_id}")


@dataclass(frozen=True)
class Record:
    """All that one handler knows of one delivery or session, so that each change is one write."""

    id: str
    expires_at: int = 0  # epoch seconds
    finished: bool = False  # some attempt has, though a redo may since have begun
    redone: tuple[str, ...] = ()  # the replay ids that it has finished
    # The rest is about the latest attempt.
    redo: str = ""  # its replay id, until it finishes
    attempts: int = 0
    at: int = 0  # epoch milliseconds
    deadline: int = 0  # likewise: when its invocation times out, or 0 once it has given up
    holder: str = ""  # random, so that a claim can be told from any other
    function: str = ""  # which function under `@once()` made it
    owner: str = ""  # and in which Lambda
    error: str = ""  # only the type, since a message may quote a body or a secret
    note: str = ""  # the outcome, if the function was left uncalled on purpose
    refused: str = ""  # another function that came for this record, and so couldn't act
    trigger: str = ""  # in a session's record: the delivery that began the attempt
    event: bytes = b""  # in an item that keeps an awaited event, and nothing else


class Writer(NamedTuple):
    """A handler that writes to a table."""

    since: int  # epoch milliseconds: its first event
    types: frozenset[str] = frozenset()  # those that it has had; kept up only among several
    after: tuple[str, ...] = ()  # the types that it awaits, if it acts on sessions
    loaded_at: int = 0  # when a Lambda last started with it in its code


class Store(Protocol):
    def register(self, name: str, writer: Writer) -> Writer:
        """Note that a handler writes here. If it did before, it keeps its first date."""

    def get(self, id: str) -> Record | None: ...

    def swap(self, old: Record | None, new: Record) -> Record | None:
        """Store `new` if `old` is still what is there. Return what is there afterwards."""
