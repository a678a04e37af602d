"""The stored format of what a consumer has done (docs/development.md), and where it is kept.

It is the format of Powertools' idempotency utility, which release 0.1.0 used. That utility can't
finish two records at once, and its keys depend on which version of it a function bundles.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from ..bus.idempotency import idempotency_key

KEY_ATTRIBUTE, TTL_ATTRIBUTE = "id", "expiration"


class Status(StrEnum):
    RUNNING = "INPROGRESS"
    DONE = "COMPLETED"


def record_id(name: str, endpoint: str, delivery_id: str, replay_id: str | None) -> str:
    return f"{name}#{idempotency_key(endpoint, delivery_id, replay_id)}"


@dataclass(frozen=True)
class Record:
    id: str
    status: Status
    expires_at: int  # epoch seconds
    deadline: int = 0  # epoch milliseconds: when the invocation that runs it times out
    holder: str = ""  # random, so that a claim can be told from any other
    function: str = ""  # which function under `@once()` took the event

    def counts(self, now: float) -> bool:
        """False once it has expired, or the invocation that was running it has died."""
        alive = self.status is Status.DONE or self.deadline >= now * 1000
        return alive and self.expires_at >= now


def counting(own: Record | None, former: Iterable[Record], now: float) -> list[Record]:
    """Under a former name, a record that names its function is another handler's."""
    usable = [own, *(each for each in former if not each.function)]
    return [each for each in usable if each and each.counts(now)]


class Store(Protocol):
    def find(self, ids: Sequence[str]) -> list[Record]: ...

    def claim(self, record: Record, now: float) -> Record | None:
        """Store the record, unless one that still counts has its id. Return that one."""

    def put(self, record: Record) -> None: ...

    def give_up(self, record: Record) -> None:
        """Take a claim back, unless someone else has replaced it."""


class MemoryStore:
    """Remembers for as long as the process lives. For a handler that runs outside AWS."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}

    def find(self, ids: Sequence[str]) -> list[Record]:
        return [self._records[id] for id in ids if id in self._records]

    def claim(self, record: Record, now: float) -> Record | None:
        known = self._records.setdefault(record.id, record)
        if known is not record and known.counts(now):
            return known
        self.put(record)
        return None

    def put(self, record: Record) -> None:
        self._records[record.id] = record

    def give_up(self, record: Record) -> None:
        if self._records.get(record.id) is record:
            del self._records[record.id]


stand_ins: list[Store] = []


@contextmanager
def in_memory() -> Iterator[None]:
    """Inside, every handler keeps its records in one fresh memory, whatever its table."""
    stand_ins.append(store := MemoryStore())
    try:
        yield
    finally:
        stand_ins.remove(store)
