"""A task says that one consumer hasn't finished one delivery. It is a ledger item with no TTL."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from typing import NamedTuple, Self

from ..ledger.deliveries import Ledger
from ..ledger.rows import Item, Row, key_of, text
from ..ledger.schema import TASK_PREFIX, Index, Key, delivery_key
from ..ledger.table import Delete, Query, Update, update
from .outcomes import Outcome

BATCH_TASKS = 100  # the most items that one BatchGetItem or one transaction allows


class Stage(StrEnum):
    OPEN = "open"  # the deadline is running
    OVERDUE = "overdue"  # the deadline has passed
    WAITING = "waiting"  # the session waits for an event, so the deadline isn't running
    # The delivery may never have been sent: the rule was changing, or the row is still pending.
    UNCERTAIN = "uncertain"


@dataclass(frozen=True)
class Task:
    delivery_id: str
    # These three are copied from the row, so that `status` can describe the delivery even after the
    # row has expired.
    session_id: str
    event_type: str
    entered_at: int
    table: str  # the consumer's table at the time when the work was sent
    stage: Stage
    owed_since: int  # when the delivery came, or was replayed
    deadline_from: int  # `owed_since`, or later if the deadline waited for the session's last event
    last_outcome: Outcome = Outcome.NO_RECORD  # kept in case the consumer's table is deleted
    # The subscription's `deadline` at the last check, in seconds. 0 is the default deadline.
    chosen_deadline: int | None = None
    # When the delivery was last replayed. The audit closes a task only if the task hasn't changed
    # since it was read, so setting this field keeps the audit from closing a replayed task.
    replayed_at: int = 0

    @classmethod
    def new(cls, row: Row, table: str, since: int, stage: Stage = Stage.OPEN) -> Self:
        return cls(
            delivery_id=row.delivery_id,
            session_id=row.session_id,
            event_type=row.event_type,
            entered_at=row.entered_at,
            table=table,
            stage=stage,
            owed_since=since,
            deadline_from=since,
        )

    def in_place_of_its_row(self) -> Row:
        """Return a stand-in for the task's row, for use when the row has left the ledger."""
        return Row(
            delivery_key(self.delivery_id),
            event_type=self.event_type,
            session_id=self.session_id,
            entered_at=self.entered_at,
        )


class StoredTask(NamedTuple):
    owner: str  # the key of the checkpoint under which the task is stored
    task: Task
    as_read: str  # the task's JSON as it was read; the audit writes only if this is unchanged


def write(owner: str, task: Task) -> Update:
    """Return the write that stores a task, replacing any stored version.

    The audit finds due tasks through the same index that the sweeper uses for pending rows. That
    index is keyed by `queue` and `entered_at`. So a task's item has its owner and stage in `queue`,
    and the start of its deadline in `entered_at`.
    """
    return update(
        _key(owner, task.delivery_id),
        "SET #task = :task, #queue = :queue, #entered_at = :deadline_from",
        task=json.dumps(vars(task)),
        queue=_queue(owner, task.stage),
        deadline_from=task.deadline_from,
    )


def write_if_unchanged(owner: str, task: Task, before: StoredTask | None) -> Update:
    """Return a write that stores a task, unless a replay has changed it since it was read."""
    change = write(owner, task)
    if not before:
        return change._replace(condition="attribute_not_exists(#task)")
    values = {**change.values, "as_read": before.as_read}
    return change._replace(condition="#task = :as_read", values=values)


def delete_if_unchanged(stored: StoredTask) -> Delete:
    key = _key(stored.owner, stored.task.delivery_id)
    return Delete(key, "#task = :as_read", {"as_read": stored.as_read})


def find(ledger: Ledger, owners: Sequence[str], delivery_ids: Iterable[str]) -> list[StoredTask]:
    keys = (_key(owner, delivery_id) for delivery_id in delivery_ids for owner in owners)
    return [_decode(item) for item in ledger.table.get_many(keys)]


def all_of(
    ledger: Ledger, owner: str, after_id: str = "", page: int = BATCH_TASKS
) -> Iterator[StoredTask]:
    """Return a checkpoint's tasks in the order of their delivery ids, with a consistent read."""
    query = Query(None, "#pk = :pk", {"pk": TASK_PREFIX + owner}, page=page)
    if after_id:
        values = {**query.values, "sk": after_id}
        query = query._replace(match="#pk = :pk AND #sk > :sk", values=values)
    return map(_decode, chain.from_iterable(ledger.table.pages(query)))


def ids_in_stage(ledger: Ledger, owner: str, stage: Stage, until: int) -> Iterator[str]:
    """Return the delivery ids of a stage's tasks whose deadlines started by `until`.

    The oldest come first. The ids come from an index, which can lag behind the table.
    """
    queue = _queue(owner, stage)
    items = ledger.table.in_time_order(Index.OPEN, [queue], 0, until)
    return (key_of(item).sk for item in items)


def _key(owner: str, delivery_id: str) -> Key:
    return Key(TASK_PREFIX + owner, delivery_id)


def _queue(owner: str, stage: Stage) -> str:
    return f"{TASK_PREFIX}{owner}#{stage}"


def _decode(item: Item) -> StoredTask:
    as_read = text(item, "task")
    fields = json.loads(as_read)
    fields["stage"] = Stage(fields["stage"])
    fields["last_outcome"] = Outcome(fields["last_outcome"])
    return StoredTask(key_of(item).pk.removeprefix(TASK_PREFIX), Task(**fields), as_read)
