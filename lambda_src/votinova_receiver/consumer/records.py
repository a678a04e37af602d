"""The records in which a consumer remembers its work (docs/development.md).

Each function that is decorated with `@once()` or `@once_per_session()` has one record for each
delivery or session. While an invocation is working, the record also serves as a lock.

The entry point's record covers all the work on a delivery, and is called a receipt. A step's record
covers only part of the work.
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
ENTRY_POINT_ID = "@own"  # the id of the item that says which handler Lambda calls; see `EntryPoint`
# The id prefix of items that hold an event's body. The command line's IAM policy excludes ids with
# this prefix, so that permission to check a consumer's progress doesn't expose its events.
BODY_PREFIX = "@body#"
# The default prefix of record ids. A subscription's name can't be the default, because an event
# doesn't say which of a Lambda's subscriptions delivered it.
DEFAULT_NAME = "@function"
SESSION_SUFFIX = "/session"  # added to a handler's name in the ids of its session records
NEVER = 32_503_680_000  # the year 3000, used as the TTL of a record that must not expire
# The values of a record's `role`: who wrote the record.
RECEIPT = "receipt"  # the Lambda's entry point, whose record covers all the work on a delivery
STEP = "step"  # a decorated helper function, whose record covers part of the work
GUEST = "guest"  # any handler that uses a table other than the one that `subscribe` set up
# The values of a record's `note`, which says why the user's function wasn't called.
WAITING = "waiting"
TOO_OLD = "too old"
IGNORED = "ignored"
NO_SESSION = "no session"
# `table.decode` sets this note when an item's `status` is neither INPROGRESS nor COMPLETED.
BAD_STATUS = "bad status"
# How many times to try a write that keeps conflicting with other writers.
MOST_TRIES = 100


@lru_cache(maxsize=4096)  # the command line computes the same ids again for each consumer
def record_id(name: str, endpoint: str, delivery_id: str, redo: str = "") -> str:
    """Return the id of the record that the handler called `name` keeps for a delivery.

    Pass `redo` to get the id of a separate record for that `replay --redo` request.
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
    # Who wrote the record: RECEIPT, STEP or GUEST. Empty if the user's own code or an earlier
    # release wrote it.
    role: str = ""
    finished: bool = False  # true once the work has succeeded, even if it is now being redone
    finished_at: int = 0  # epoch milliseconds: when the work first succeeded
    redone: tuple[str, ...] = ()  # ids of the `replay --redo` requests that are done
    # True if this handler returned, but a handler that it called may still have work to do.
    left_open: bool = False
    # In a session's record: maps each event type that the handler waits for to the expiry of the
    # stored event, in epoch seconds. The value is 0 until an event of that type arrives.
    kept: Mapping[str, int] = field(default_factory=dict)
    # The next ten fields describe the latest attempt.
    redo: str = ""  # the id of the `replay --redo` request being run; cleared when it finishes
    attempts: int = 0
    at: int = 0  # epoch milliseconds: when the attempt began, failed or finished
    deadline: int = 0  # epoch milliseconds: when the invocation times out; 0 after the attempt
    holder: str = ""  # a random id that identifies the attempt that locked the record
    function: str = ""  # the name of the decorated Python function that made the attempt
    owner: str = ""  # identifies the Lambda function that made the attempt
    error: str = ""  # the exception's type only, since its message may quote a body or a secret
    # Why the user's function wasn't called. For example, WAITING means that the session's other
    # events haven't all arrived.
    note: str = ""
    trigger: str = ""  # in a session's record: the id of the delivery that started the attempt
    # The table has two other kinds of item, and this class represents them too. Each kind uses one
    # of the fields below.
    event: bytes = b""  # a compressed event, stored until the rest of its session arrives
    # The fields of `EntryPoint`. Only the item ENTRY_POINT_ID has them.
    own: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.id.rpartition("#")[0]

    @property
    def is_from_a_step(self) -> bool:
        """Whether a step may have written the record.

        A GUEST record doesn't say whether its writer was a step, so it counts too.
        """
        return self.role in (STEP, GUEST)

    def lacking(self, now: float) -> list[str]:
        """Return the event types that the session still needs: never received, or expired."""
        return sorted(kind for kind, until in self.kept.items() if until < now)

    def expired(self, now: float) -> list[str]:
        """Return the types of the session's events that were stored and have since expired."""
        return [kind for kind in self.lacking(now) if self.kept[kind]]

    def has_finished(self, request: str) -> bool:
        return self.finished and (not request or request in self.redone)

    def was_begun_by(self, row: Row) -> bool:
        """Return whether this row's delivery started the latest attempt.

        Only a session's record can give False, because several deliveries share such a record.
        """
        return self.trigger in ("", row.delivery_id)

    def is_claimed(self, now: float) -> bool:
        return bool(self.redo or not self.finished) and self.deadline >= now * 1000


@dataclass(frozen=True)
class EntryPoint:
    """Describes a consumer's entry point: the handler that Lambda calls directly.

    The description is stored in the consumer's table, as the item ENTRY_POINT_ID.
    """

    name: str = ""  # the prefix of the handler's record ids; empty if the handler is undecorated
    after: Sequence[str] = ()  # the event types that `once_per_session` waits for, if it is used
    # The time from which the entry point has written receipts, in epoch milliseconds. It is 0 if
    # the entry point has written them from the start. An earlier delivery may be done even though
    # it has no receipt.
    since: int = 0
    first_at: int = 0  # when this description was first stored, in epoch milliseconds
    # Maps each name that the entry point has had to the prefix of its record ids, oldest first. The
    # name is what the user passes as `@once(subscription=...)`.
    names: Mapping[str, str] = field(default_factory=dict)
    # When the user upgraded from a release with an older record format; 0 if there was no upgrade.
    upgraded_at: int = 0
    # If Lambda calls an undecorated function: that function's name, if known.
    plain_function: str = ""

    def with_handler(self, declared: str, after: Sequence[str], now: int) -> Self:
        """Return a copy in which the Lambda's entry point is the handler named `declared`.

        A renamed handler keeps its old record id prefix, so that it still finds its records.
        """
        other_names = {old: name for old, name in self.names.items() if old != declared}
        name = self._name_for_records(declared, is_for_sessions=bool(after))
        upgraded_at = min(self.upgraded_at, now)
        since = self.since
        if self.first_at and name != self.name:
            # The entry point has changed. If the old entry point had no decorator, it wrote no
            # receipts, so receipts begin only now. Otherwise they began no earlier than the
            # upgrade.
            since = max(since, upgraded_at) if self.name else now
        names = other_names | {declared: name}
        return type(self)(name, list(after), since, self.first_at or now, names, upgraded_at)

    def _name_for_records(self, declared: str, *, is_for_sessions: bool) -> str:
        """Return the record id prefix for the handler named `declared`.

        The prefix is normally the name itself, but a renamed handler keeps its old prefix.
        """
        if declared in self.names:
            return self.names[declared]
        same_kind = [
            name for name in self.names.values() if name.endswith(SESSION_SUFFIX) == is_for_sessions
        ]
        # If the previous entry point was decorated too, treat the new name as a rename and keep the
        # old prefix. A session handler can only take over from another session handler.
        if same_kind and self.name:
            return same_kind[-1]
        return declared

    def with_plain_function(self, called: str, now: int) -> Self:
        first_at = self.first_at or now
        upgraded_at = min(self.upgraded_at, now)
        return type(self)("", [], self.since, first_at, self.names, upgraded_at, called)

    def without(self, declared: str) -> Self:
        """Return a copy that has forgotten the name `declared`.

        Call this when two handlers clash over that name. The handler that the user then renames
        gets new records, instead of still sharing the old ones.
        """
        return replace(
            self, names={old: name for old, name in self.names.items() if old != declared}
        )


def tries(id: str) -> Iterator[int]:
    """Yield once for each try of a retry loop. Raise when the tries run out."""
    yield from range(MOST_TRIES)
    raise VotinovaError(
        f"Couldn't update the DynamoDB item {id}. It was changed by others during each of "
        f"{MOST_TRIES} tries."
    )


class Store(Protocol):
    def get(self, id: str) -> Record | None: ...

    def swap(self, old: Record | None, new: Record) -> Record | None:
        """Store `new` only if the stored record is still `old`. Return the record now stored."""
