"""The records in which a consumer remembers its work (docs/development.md).

Each decorated handler has one record for each delivery or session. While an invocation is working,
the record also acts as a lock, called a claim.

The handler that Lambda calls is the "entry point". Its record is called a receipt, and shows
whether all the work is done. Any other decorated handler is a "step", whose record covers only part
of the work.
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
OWN_ID = "@own"  # the id of the item that says which handler Lambda calls; see `OwnHandler`
# The id prefix of items that hold an event's body. IAM stops the command line from reading them.
BODY_PREFIX = "@body#"
# The default prefix of record ids, in the table that `subscribe` makes for a function. The
# subscription's name can't be the prefix: an event doesn't say which subscription delivered it, and
# a function's subscriptions can change.
DEFAULT_NAME = "@function"
SESSION_SUFFIX = "/session"  # keeps the records of `once_per_session` apart from those of `once`
NEVER = 32_503_680_000  # the year 3000, as the expiry of a record that is to stay
# The values of a record's `role`, which says what kind of handler wrote the record.
RECEIPT = "receipt"  # the handler that Lambda calls
STEP = "step"  # a handler that the user's code calls, and that uses the table from `subscribe`
GUEST = "guest"  # a handler that uses a table other than the one from `subscribe`
# The values of a record's `note`, which says why the user's function wasn't called.
WAITING = "waiting"
TOO_OLD = "too old"
IGNORED = "ignored"
NO_SESSION = "no session"
# This note is never stored. `decode` adds it when the user's own code wrote an item with an unknown
# `status`.
BAD_STATUS = "bad status"
# The most tries to change one item. A try fails only when another writer changed the item first.
MOST_TRIES = 100


@lru_cache(maxsize=4096)  # the command line computes the same ids again for each consumer
def record_id(name: str, endpoint: str, delivery_id: str, redo: str = "") -> str:
    """Return the id of the record that the handler called `name` keeps for a delivery.

    `redo` is the id of a `replay --redo` request. Pass it only for records that the user's own code
    writes, one for each request. The `once` decorator keeps a single record for the delivery.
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
    """One handler's progress on one delivery or session, stored as a single DynamoDB item.

    In the methods, `request` is the id of a `replay --redo` request, or "" for the original
    delivery.
    """

    id: str
    expires_at: int = NEVER  # epoch seconds
    role: str = ""  # empty if the user's own code or an earlier release wrote the record
    finished: bool = False  # stays true while `replay --redo` repeats the work
    finished_at: int = 0  # epoch milliseconds: when the first attempt finished
    redone: tuple[str, ...] = ()  # `replay --redo` ids that count as done if `finished` is true
    # True if the handler returned, but another decorated handler that it called may have work left.
    # Either that handler uses `once_per_session`, or it failed earlier and the event is now too old
    # to retry.
    left_open: bool = False
    # Only in a session's record. Maps each event type that the handler waits for to the epoch
    # second at which the stored event of that type expires, or to 0 if none has arrived.
    kept: Mapping[str, int] = field(default_factory=dict)
    # The next ten fields describe the latest attempt.
    redo: str = ""  # the id of the `replay --redo` request being run; cleared when it finishes
    attempts: int = 0
    at: int = 0  # epoch milliseconds: when the attempt began, failed or finished
    deadline: int = 0  # epoch milliseconds: when the invocation times out; 0 after the attempt
    holder: str = ""  # a random id, different for each attempt
    function: str = ""  # the name of the decorated Python function that made the attempt
    owner: str = ""  # identifies the Lambda function that made the attempt
    error: str = ""  # the exception's type only, since its message may quote a body or a secret
    note: str = ""  # why the user's function wasn't called, such as WAITING
    trigger: str = ""  # in a session's record: the id of the delivery that started the attempt
    # The next two fields are only for the table's other items: stored events, and the item `@own`.
    event: bytes = b""  # a compressed event, stored until the rest of its session arrives
    own: Mapping[str, Any] = field(default_factory=dict)  # the fields of the `OwnHandler`

    @property
    def name(self) -> str:
        return self.id.rpartition("#")[0]

    @property
    def is_from_a_step(self) -> bool:
        """Whether the record may cover only part of the Lambda function's work on a delivery."""
        return self.role in (STEP, GUEST)

    def lacking(self, now: float) -> list[str]:
        """Return the event types that the session still needs: never received, or expired."""
        return sorted(kind for kind, until in self.kept.items() if until < now)

    def expired(self, now: float) -> list[str]:
        """Return the event types that arrived for this session, but whose stored event expired."""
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
    """What a consumer's table stores about the handler that Lambda calls."""

    name: str = ""  # the prefix of the handler's record ids; empty if the handler is undecorated
    after: Sequence[str] = ()  # the event types that `once_per_session` waits for, if it is used
    since: int = 0  # epoch milliseconds since which the handler has kept records; 0 means always
    first_at: int = 0  # epoch milliseconds: when this item was first written
    # Lets a renamed handler find its records. Maps each name that the handler has had, oldest
    # first, to the prefix of the record ids that it used under that name.
    names: Mapping[str, str] = field(default_factory=dict)
    # The time until which an earlier release of this package may have written here; 0 if none did.
    upgraded_at: int = 0
    # If Lambda calls an undecorated function: that function's name, if known.
    plain_function: str = ""

    def with_handler(self, declared: str, after: Sequence[str], now: int) -> Self:
        """Return a copy that says that Lambda now calls the handler named `declared`.

        A renamed handler keeps the prefix of its record ids, so that it doesn't repeat its work. A
        handler that replaces an undecorated function doesn't take over records in this way, because
        the existing records cover only parts of that function's work.
        """
        other_names = {old: name for old, name in self.names.items() if old != declared}
        name = self._name_for_records(declared, is_for_sessions=bool(after))
        upgraded_at = min(self.upgraded_at, now)
        since = self.since
        if self.first_at and name != self.name:
            # `self.name` is set if Lambda already called a decorated handler, whose records since
            # the package's upgrade still count. Otherwise, records of whole deliveries begin now.
            since = max(since, upgraded_at) if self.name else now
        names = other_names | {declared: name}
        return type(self)(name, list(after), since, self.first_at or now, names, upgraded_at)

    def _name_for_records(self, declared: str, *, is_for_sessions: bool) -> str:
        """Return the prefix of record ids for a handler that is now named `declared`."""
        if declared in self.names:
            return self.names[declared]
        same_kind = [
            name for name in self.names.values() if name.endswith(SESSION_SUFFIX) == is_for_sessions
        ]
        if same_kind and self.name:  # the handler was only renamed
            return same_kind[-1]
        return declared

    def with_plain_function(self, called: str, now: int) -> Self:
        first_at = self.first_at or now
        upgraded_at = min(self.upgraded_at, now)
        return type(self)("", [], self.since, first_at, self.names, upgraded_at, called)

    def without(self, declared: str) -> Self:
        """Return a copy with `declared` removed from `names`.

        This is used when two handlers turn out to share that name, and the user is told to rename
        one. If the name stayed, `with_handler` would let the renamed handler keep using the other
        handler's records.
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
