"""Keeps a consumer's records in memory, for tests and the `dev` and `tail` commands."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .records import Record


class Sandbox:
    """An in-memory store that stands in for every consumer's DynamoDB table."""

    # If set, this callback receives each log line, and the line isn't printed.
    on_line: Callable[[Mapping[str, Any]], object] | None = None

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self._lock = threading.Lock()

    def get(self, id: str) -> Record | None:
        return self.records.get(id)

    def swap(self, old: Record | None, new: Record) -> Record | None:
        with self._lock:
            if self.records.get(new.id) == old:
                self.records[new.id] = new
            return self.records.get(new.id)


# The sandbox in use. This is a plain global, so that every thread sees it. A new thread wouldn't
# see a context variable, and would write to the real table.
active: Sandbox | None = None


@contextmanager
def inside(sandbox: Sandbox) -> Iterator[None]:
    global active
    outer = active
    active = sandbox
    try:
        yield
    finally:
        active = outer
