"""Stores tasks. A task is a ledger item saying that one consumer hasn't finished one delivery.

Tasks never expire. The `owner` argument identifies the consumer.
"""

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
    OPEN = "open"  # the work is unfinished, and its deadline hasn't passed
    OVERDUE = "overdue"  # the deadline has passed
    # The handler needs another event of the session, so no deadline applies yet.
    WAITING = "waiting"
    # The delivery may not have reached the consumer. Either the EventBridge rule was being changed,
    # or the row isn't published yet.
    UNCERTAIN = "uncertain"


@dataclass(frozen=True)
class Task:
    delivery_id: str
    # The next three fields are copied from the ledger row, so that the `status` command can
    # describe the delivery after the row has expired.
    session_id: str
    event_type: str
    entered_at: int
    table: str  # the name of the consumer's DynamoDB table when the delivery was sent
    stage: Stage
    owed_since: int  # when the delivery arrived or was replayed, in epoch milliseconds
    # When the countdown to the deadline starts. This is `owed_since`, or a later time if the
    # handler had to wait for another event of the session.
    deadline_from: int
    # The last result read from the consumer's table, kept in case that table is deleted.
    last_outcome: Outcome = Outcome.NO_RECORD
    # A copy of the subscription's `deadline` setting, in seconds. It is 0 if the subscription uses
    # the default deadline, and None if the setting hasn't been copied here yet.
    chosen_deadline: int | None = None
    # When the delivery was last replayed. The audit deletes a task only if the task is unchanged
    # since it was read. Each replay changes this field, so the audit can't delete the task of a
    # delivery that has just been replayed.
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
        """Build a minimal `Row` from this object's fields, for when the real row has expired."""
        return Row(
            delivery_key(self.delivery_id),
            event_type=self.event_type,
            session_id=self.session_id,
            entered_at=self.entered_at,
        )


class StoredTask(NamedTuple):
    owner: str  # identifies the consumer; part of the item's partition key
    task: Task
    as_read: str  # the stored JSON, which conditional writes use to detect a concurrent change


def write(owner: str, task: Task) -> Update:
    """Return the DynamoDB update that stores `task`, replacing any stored version."""
    # The index `Index.OPEN` sorts by an attribute called `entered_at`. Store the start of the
    # countdown there, so that a query can find the tasks whose deadline has passed.
    return update(
        _key(owner, task.delivery_id),
        "SET #task = :task, #queue = :queue, #entered_at = :deadline_from",
        task=json.dumps(vars(task)),
        queue=_queue(owner, task.stage),
        deadline_from=task.deadline_from,
    )


def write_if_unchanged(owner: str, task: Task, before: StoredTask | None) -> Update:
    """Return an update that stores `task` only if the stored item still matches `before`."""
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
    """Return one consumer's tasks in order of delivery id. The read is strongly consistent."""
    query = Query(None, "#pk = :pk", {"pk": TASK_PREFIX + owner}, page=page)
    if after_id:
        values = {**query.values, "sk": after_id}
        query = query._replace(match="#pk = :pk AND #sk > :sk", values=values)
    return map(_decode, chain.from_iterable(ledger.table.pages(query)))


def ids_in_stage(ledger: Ledger, owner: str, stage: Stage, until: int) -> Iterator[str]:
    """Return the delivery ids of one consumer's tasks in `stage`, earliest deadline first.

    Only tasks whose countdown started by the time `until` are included. The ids come from an index,
    so they may be slightly out of date.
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
