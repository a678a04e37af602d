"""What a consumer stores (docs/development.md).

Each handler has one record for each delivery or session. While an invocation is at work, the record
is its claim. The record of the function's own handler is its receipt; any other is a step's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Protocol, Self

from ..bus.envelope import idempotency_key
from ..errors import VotinovaError
from ..ledger.rows import Row

KEY_ATTRIBUTE, TTL_ATTRIBUTE = "id", "expiration"
OWN_ID = "@own"  # the item that holds the `OwnHandler`
BODY_PREFIX = "@body#"  # the grants leave out the items whose ids start so
# In its own table a function's records go under this name, which no subscription can have. An
# event doesn't say which rule sent it, and subscriptions come and go.
DEFAULT_NAME = "@function"
SESSION_SUFFIX = "/session"  # so a Lambda can have one handler of each kind, and name neither
NEVER = 32_503_680_000  # the year 3000. Earlier releases ignore a record that has no expiration.
# The role of a record's writer. A guest is a step in a table that its function wasn't given.
RECEIPT, STEP, GUEST = "receipt", "step", "guest"
# Why a record's function was left uncalled. The last is never stored: it marks a bad item by hand.
WAITING, TOO_OLD, IGNORED, NO_SESSION = "waiting", "too old", "ignored", "no session"
BAD_STATUS = "bad status"
MOST_TRIES = 100  # to change one item; each try that fails means that another writer got through


@lru_cache(maxsize=4096)  # a command asks for the same ids in each consumer's table
def record_id(name: str, endpoint: str, delivery_id: str, redo: str = "") -> str:
    """`once` keeps a redo in the delivery's own record, so `redo` is for receipts by hand."""
    return f"{name}#{idempotency_key(endpoint, delivery_id, redo or None)}"


def session_subject(session_id: str) -> str:
    """What a session's record has in place of a delivery id, which never holds a space."""
    return f"session {session_id}"


def body_id(name: str, endpoint: str, session_id: str, event_type: str) -> str:
    return BODY_PREFIX + record_id(name, endpoint, f"{event_type} of {session_id}")


@dataclass(frozen=True)
class Record:
    """All that one handler knows of one delivery or session, so that each change is one write.

    A request is the id of a redo, or "" for the delivery itself.
    """

    id: str
    expires_at: int = NEVER  # epoch seconds
    role: str = ""  # empty in a receipt by hand, and in the records of earlier releases
    finished: bool = False  # an attempt has finished, though a redo may since have begun
    finished_at: int = 0  # epoch milliseconds: when the first attempt finished
    redone: tuple[str, ...] = ()  # the redos that count as done once it has finished
    # It returned, but had called a session handler, or a step that failed and is now too old.
    left_open: bool = False
    # In a session's record: until when each awaited type is kept, or 0 if it hasn't come.
    kept: Mapping[str, int] = field(default_factory=dict)
    # These are about the latest attempt.
    redo: str = ""  # the redo that it is for, until it finishes
    attempts: int = 0
    at: int = 0  # epoch milliseconds: when it began, failed or finished
    deadline: int = 0  # likewise: when its invocation times out, or 0 once it has ended
    holder: str = ""  # random, so that a claim can be told from any other
    function: str = ""  # which function under `@once()` made it
    owner: str = ""  # and in which Lambda
    error: str = ""  # only the type, since a message may quote a body or a secret
    note: str = ""  # such as WAITING, if the function was left uncalled on purpose
    trigger: str = ""  # in a session's record: the delivery that began the attempt
    # Two other kinds of item are stored as records, each with only one of these.
    event: bytes = b""  # an awaited event that is kept
    own: Mapping[str, Any] = field(default_factory=dict)  # the fields of the `OwnHandler`

    @property
    def name(self) -> str:
        return self.id.rpartition("#")[0]

    def has_finished(self, request: str) -> bool:
        return self.finished and (not request or request in self.redone)

    def was_begun_by(self, row: Row) -> bool:
        """False in a session's record, if another of its deliveries set the work off."""
        return self.trigger in ("", row.delivery_id)

    def is_claimed(self, now: float) -> bool:
        return bool(self.redo or not self.finished) and self.deadline >= now * 1000


@dataclass(frozen=True)
class OwnHandler:
    """What a table notes of its function's own handler, the one that Lambda calls."""

    name: str = ""  # the name in its receipts' ids; empty if Lambda calls a plain function
    after: Sequence[str] = ()  # the types that it awaits, if it acts on sessions
    since: int = 0  # epoch milliseconds: since when its receipts are known, or 0 for always
    first_at: int = 0  # likewise: the function's first event under a release that notes this
    # From each `subscription=` that the own handler has had to the name in its ids; latest last.
    names: Mapping[str, str] = field(default_factory=dict)
    # Until this time, an earlier release may have used the table. It is 0 if none ever did.
    upgraded_at: int = 0
    plain_function: str = ""  # without a name: what it was told that Lambda calls, if anything

    def with_handler(self, declared: str, after: Sequence[str], now: int) -> Self:
        """Record which handler Lambda now calls.

        A renamed handler keeps the name that it had, or it would do everything again. One that
        follows a plain function starts afresh, since the earlier names are now its steps'.
        """
        others = {old: name for old, name in self.names.items() if old != declared}
        same_kind = [it for it in others.values() if it.endswith(SESSION_SUFFIX) == bool(after)]
        name = self.names.get(declared, same_kind[-1] if same_kind and self.name else declared)
        upgraded_at, since = min(self.upgraded_at, now), self.since
        if self.first_at and name != self.name:
            # The receipts of the handler before still count, but a plain function left none, and
            # an earlier release left none for what it ignored.
            since = max(since, upgraded_at) if self.name else now
        names = others | {declared: name}
        return type(self)(name, list(after), since, self.first_at or now, names, upgraded_at)

    def with_plain_function(self, called: str, now: int) -> Self:
        first_at, upgraded_at = self.first_at or now, min(self.upgraded_at, now)
        return type(self)("", [], self.since, first_at, self.names, upgraded_at, called)

    def without(self, declared: str) -> Self:
        """Forget a name that a step has too, or the renamed handler would inherit its records."""
        return replace(self, names={its: it for its, it in self.names.items() if its != declared})


def tries(id: str) -> Iterator[int]:
    """For a loop that ends once it has stored an item."""
    yield from range(MOST_TRIES)
    raise VotinovaError(f"The item {id} was changed by others {MOST_TRIES} times in a row.")


class Store(Protocol):
    def get(self, id: str) -> Record | None: ...

    def swap(self, old: Record | None, new: Record) -> Record | None:
        """Store `new` if `old` is still what is there. Return what is there afterwards."""
