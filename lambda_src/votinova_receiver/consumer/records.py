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
BODY_PREFIX = "@body#"  # these items hold bodies, so IAM denies them to the commands
# In its own table, a function's records go under this name and not under a subscription's. An event
# doesn't say which rule sent it, and a function must remember its work when its subscriptions
# change.
DEFAULT_NAME = "@function"
SESSION_SUFFIX = "/session"  # keeps the records of `once_per_session` apart from those of `once`
NEVER = 32_503_680_000  # the year 3000, as the expiry of a record that is to stay
# A record's `role` says who wrote it: the own handler, a step, or a handler in some other table
# than the one that `subscribe` gave its function.
RECEIPT, STEP, GUEST = "receipt", "step", "guest"
# A record's `note` says why the user's function wasn't called.
WAITING, TOO_OLD, IGNORED, NO_SESSION = "waiting", "too old", "ignored", "no session"
BAD_STATUS = "bad status"  # never stored; it stands for a receipt by hand with an unknown status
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

    Where a method takes a `request`, that is the id of a redo, or "" for the delivery itself.
    """

    id: str
    expires_at: int = NEVER  # epoch seconds
    role: str = ""  # empty in a receipt by hand, and in the records of earlier releases
    finished: bool = False  # an attempt has finished, though a redo may since have begun
    finished_at: int = 0  # epoch milliseconds: when the first attempt finished
    redone: tuple[str, ...] = ()  # the redos that count as done once it has finished
    # The handler returned, but some of its work may be undone: it had called a session handler, or
    # a step that failed and is now too old to be tried again.
    left_open: bool = False
    # In a session's record: until which epoch second each awaited type's event is kept, or 0 if it
    # hasn't come.
    kept: Mapping[str, int] = field(default_factory=dict)
    # The next ten are about the latest attempt.
    redo: str = ""  # the redo that it is for, until it finishes
    attempts: int = 0
    at: int = 0  # epoch milliseconds: when it began, failed or finished
    deadline: int = 0  # epoch milliseconds: when its invocation times out, or 0 once it has ended
    holder: str = ""  # random, and different in each claim
    function: str = ""  # which function under `@once()` made it
    owner: str = ""  # which Lambda made it
    error: str = ""  # only the type, since a message may quote a body or a secret
    note: str = ""  # such as WAITING, if the function was left uncalled on purpose
    trigger: str = ""  # in a session's record: the delivery that began the attempt
    # Two other kinds of item are stored as records, each with only one of these.
    event: bytes = b""  # an awaited event that is kept
    own: Mapping[str, Any] = field(default_factory=dict)  # the fields of the `OwnHandler`

    @property
    def name(self) -> str:
        return self.id.rpartition("#")[0]

    @property
    def is_from_a_step(self) -> bool:
        """Whether a step or a guest wrote it, so that it may cover only part of the work."""
        return self.role in (STEP, GUEST)

    def lacking(self, now: float) -> list[str]:
        """In a session's record: the awaited types that haven't come, or are no longer kept."""
        return sorted(kind for kind, until in self.kept.items() if until < now)

    def expired(self, now: float) -> list[str]:
        return [kind for kind in self.lacking(now) if self.kept[kind]]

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
    first_at: int = 0  # epoch milliseconds: when this note was first written
    # Each name that the own handler's decorator has given it, oldest first, with the name under
    # which its records were then stored.
    names: Mapping[str, str] = field(default_factory=dict)
    # Until this time, an earlier release may have written to the table. It is 0 if none ever did.
    upgraded_at: int = 0
    plain_function: str = ""  # if `name` is empty: the function that Lambda calls, if that is known

    def with_handler(self, declared: str, after: Sequence[str], now: int) -> Self:
        """Record which handler Lambda now calls.

        If the handler was only renamed, its records keep their old name, or it would do everything
        again. But if Lambda called a plain function until now, the old records are those of that
        function's steps, so the new handler starts with none.
        """
        others = {old: name for old, name in self.names.items() if old != declared}
        same_kind = [it for it in others.values() if it.endswith(SESSION_SUFFIX) == bool(after)]
        name = self.names.get(declared, same_kind[-1] if same_kind and self.name else declared)
        upgraded_at, since = min(self.upgraded_at, now), self.since
        if self.first_at and name != self.name:
            # The previous handler's receipts still count, back to the upgrade. If that was a plain
            # function, it left none, so receipts begin now.
            since = max(since, upgraded_at) if self.name else now
        names = others | {declared: name}
        return type(self)(name, list(after), since, self.first_at or now, names, upgraded_at)

    def with_plain_function(self, called: str, now: int) -> Self:
        first_at, upgraded_at = self.first_at or now, min(self.upgraded_at, now)
        return type(self)("", [], self.since, first_at, self.names, upgraded_at, called)

    def without(self, declared: str) -> Self:
        """Forget a name that the own handler turned out to share with a step.

        `guard.py` raises an error that tells the user to rename the handler. `with_handler` would
        then keep the old name for its records, and so mistake the step's records for receipts.
        """
        return replace(
            self, names={old: name for old, name in self.names.items() if old != declared}
        )


def tries(id: str) -> Iterator[int]:
    """Bounds a loop that tries to store an item. It raises if the loop never succeeds."""
    yield from range(MOST_TRIES)
    raise VotinovaError(f"The item {id} was changed by others {MOST_TRIES} times in a row.")


class Store(Protocol):
    def get(self, id: str) -> Record | None: ...

    def swap(self, old: Record | None, new: Record) -> Record | None:
        """Store `new` if `old` is still what is there. Return what is there afterwards."""
