"""The records that a consumer stores (docs/development.md).

Each handler has one record for each delivery or session. While an invocation is working, the record
is that invocation's claim on the work.

The entry point is the handler that Lambda calls. Its record is a receipt, which shows whether all
the work is done. Any other handler is a step, whose record covers only part of the work.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Protocol, Self

from ..bus.envelope import idempotency_key
from ..errors import VotinovaError
from ..ledger.rows import Row

KEY_ATTRIBUTE = "id"
TTL_ATTRIBUTE = "expiration"
OWN_ID = "@own"  # the id of the item that describes the entry point; see `OwnHandler`
# Starts the id of each item that holds an event's body. IAM denies the command line these items.
BODY_PREFIX = "@body#"
# In a function's own table, record ids start with this name and not with a subscription's name. An
# event doesn't say which rule delivered it, and the records must stay valid when the function's
# subscriptions change.
DEFAULT_NAME = "@function"
SESSION_SUFFIX = "/session"  # keeps the records of `once_per_session` apart from those of `once`
NEVER = 32_503_680_000  # the year 3000, as the expiry of a record that is to stay
# The values of a record's `role`, which says what kind of handler wrote the record.
RECEIPT = "receipt"  # the entry point
STEP = "step"  # any other handler that uses the function's own table
GUEST = "guest"  # a handler that uses a table other than the one from `subscribe`
# The values of a record's `note`, which says why the user's function wasn't called.
WAITING = "waiting"
TOO_OLD = "too old"
IGNORED = "ignored"
NO_SESSION = "no session"
# This note is never stored. It is added on reading a receipt that the user's own code wrote with an
# unknown status.
BAD_STATUS = "bad status"
# The most tries to change one item. A try fails only when another writer changed the item first.
MOST_TRIES = 100


@lru_cache(maxsize=4096)  # a command asks for the same ids in each consumer's table
def record_id(name: str, endpoint: str, delivery_id: str, redo: str = "") -> str:
    """Return the id of the record that the handler called `name` keeps for a delivery.

    Pass `redo` only to find a separate record of a redo, such as the user's own code writes. `once`
    notes a redo in the delivery's record instead.
    """
    return f"{name}#{idempotency_key(endpoint, delivery_id, redo or None)}"


def session_subject(session_id: str) -> str:
    """Return the text that a session's record uses in place of a delivery id.

    The text contains a space, so it can't equal any delivery id.
    """
    return f"session {session_id}"


def body_id(name: str, endpoint: str, session_id: str, event_type: str) -> str:
    return BODY_PREFIX + record_id(name, endpoint, f"{event_type} of {session_id}")


@dataclass(frozen=True)
class Record:
    """Everything that one handler knows about one delivery or session.

    It is a single item, so that each change is one write. A method's `request` argument is the id
    of a redo (`replay --redo`), or "" for the original delivery.
    """

    id: str
    expires_at: int = NEVER  # epoch seconds
    role: str = ""  # empty if the user's own code or an earlier release wrote the record
    finished: bool = False  # an attempt has finished, though a redo may since have begun
    finished_at: int = 0  # epoch milliseconds: when the first attempt finished
    redone: tuple[str, ...] = ()  # the ids of the redos that count as done once `finished` is true
    # True if the handler returned but some of its work may not be done. That happens if it called a
    # `once_per_session` handler, or a step that failed earlier and whose event is now too old to
    # retry.
    left_open: bool = False
    # Only in a session's record. For each awaited type: the epoch second at which its stored event
    # expires, or 0 if no such event has arrived.
    kept: Mapping[str, int] = field(default_factory=dict)
    # The next ten fields describe the latest attempt.
    redo: str = ""  # the id of the redo being attempted; cleared when the redo finishes
    attempts: int = 0
    at: int = 0  # epoch milliseconds: when the attempt began, failed or finished
    deadline: int = 0  # epoch milliseconds: when the invocation times out; 0 after the attempt
    holder: str = ""  # a random id, different for each claim
    function: str = ""  # the name of the decorated Python function that made the attempt
    owner: str = ""  # identifies the Lambda function that made the attempt
    error: str = ""  # the exception's type only, since its message may quote a body or a secret
    note: str = ""  # why the user's function wasn't called, such as WAITING
    trigger: str = ""  # in a session's record: the delivery that began the attempt
    # Two other kinds of item reuse this class. Each kind sets one of the next two fields.
    event: bytes = b""  # a compressed event, stored until the rest of its session arrives
    own: Mapping[str, Any] = field(default_factory=dict)  # the fields of the `OwnHandler`

    @property
    def name(self) -> str:
        return self.id.rpartition("#")[0]

    @property
    def is_from_a_step(self) -> bool:
        """Whether the record's role is STEP or GUEST, so it may cover only part of the work."""
        return self.role in (STEP, GUEST)

    def lacking(self, now: float) -> list[str]:
        """Return the awaited types whose event hasn't arrived for this session, or has expired."""
        return sorted(kind for kind, until in self.kept.items() if until < now)

    def expired(self, now: float) -> list[str]:
        """Return the awaited types whose event arrived for this session, but has expired."""
        return [kind for kind in self.lacking(now) if self.kept[kind]]

    def has_finished(self, request: str) -> bool:
        return self.finished and (not request or request in self.redone)

    def was_begun_by(self, row: Row) -> bool:
        """Return whether this row's delivery started the work.

        The answer is False only for a session's record, when another delivery of the session
        started the work.
        """
        return self.trigger in ("", row.delivery_id)

    def is_claimed(self, now: float) -> bool:
        return bool(self.redo or not self.finished) and self.deadline >= now * 1000


@dataclass(frozen=True)
class OwnHandler:
    """What a consumer's table records about the entry point: the handler that Lambda calls."""

    name: str = ""  # starts the ids of its receipts; empty if Lambda calls a plain function
    after: Sequence[str] = ()  # the awaited event types, if it uses `once_per_session`
    since: int = 0  # epoch milliseconds from which its receipts are known; 0 means always
    first_at: int = 0  # epoch milliseconds: when this item was first written
    # Maps each name that the entry point's decorator has declared, oldest first, to the name under
    # which the records were stored at the time.
    names: Mapping[str, str] = field(default_factory=dict)
    # An earlier release may have written to the table until this time. 0 means that none ever did.
    upgraded_at: int = 0
    # the name of the plain function that Lambda calls, if any and if known
    plain_function: str = ""

    def with_handler(self, declared: str, after: Sequence[str], now: int) -> Self:
        """Return a copy that names the handler that Lambda now calls.

        If the handler was only renamed, its records keep their old name. Otherwise the handler
        would repeat all its work. But if Lambda called a plain function until now, the old records
        belong to that function's steps, so the new handler starts with no records.
        """
        other_names = {old: name for old, name in self.names.items() if old != declared}
        name = self._name_for_records(declared, is_for_sessions=bool(after))
        upgraded_at = min(self.upgraded_at, now)
        since = self.since
        if self.first_at and name != self.name:
            # If the previous entry point wrote receipts, they still count, back to the upgrade. A
            # plain function wrote no receipts, so in that case receipts begin now.
            since = max(since, upgraded_at) if self.name else now
        names = other_names | {declared: name}
        return type(self)(name, list(after), since, self.first_at or now, names, upgraded_at)

    def _name_for_records(self, declared: str, *, is_for_sessions: bool) -> str:
        """Return the name under which an entry point that declares this name stores records."""
        if declared in self.names:
            return self.names[declared]
        same_kind = [
            name for name in self.names.values() if name.endswith(SESSION_SUFFIX) == is_for_sessions
        ]
        if same_kind and self.name:  # the entry point was only renamed
            return same_kind[-1]
        return declared

    def with_plain_function(self, called: str, now: int) -> Self:
        first_at = self.first_at or now
        upgraded_at = min(self.upgraded_at, now)
        return type(self)("", [], self.since, first_at, self.names, upgraded_at, called)

    def without(self, declared: str) -> Self:
        """Return a copy without a name that the entry point turned out to share with a step.

        `guard.py` then tells the user to rename the handler. If the shared name were remembered,
        `with_handler` would keep using it after the rename, and would mistake the step's records
        for receipts.
        """
        return replace(
            self, names={old: name for old, name in self.names.items() if old != declared}
        )


def tries(id: str) -> Iterator[int]:
    """Yield once for each try to store an item, and raise if the caller uses up all the tries."""
    yield from range(MOST_TRIES)
    raise VotinovaError(f"The item {id} was changed by others {MOST_TRIES} times in a row.")


class Store(Protocol):
    def get(self, id: str) -> Record | None: ...

    def swap(self, old: Record | None, new: Record) -> Record | None:
        """Store `new` only if the stored record is still `old`. Return the record now stored."""
