"""Stores a consumer's records in DynamoDB.

The items extend the format of Powertools' idempotency utility. A failed attempt is stored as an
in-progress item whose deadline has passed.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from botocore.exceptions import ClientError

from .. import aws
from ..errors import VotinovaError
from ..ledger import rows
from ..times import LAST_DATE, millis
from . import legacy
from .records import (
    BAD_STATUS,
    ENTRY_POINT_ID,
    KEY_ATTRIBUTE,
    TTL_ATTRIBUTE,
    EntryPoint,
    Record,
    tries,
)

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

BATCH_KEYS = 100
# How long to cache the item that describes the entry point. A deploy can change that item.
NOTE_SECONDS = 180
# Give each DynamoDB call several attempts. If the write that marks work as finished fails, a
# duplicate event can repeat the work.
_TIMEOUTS = aws.Timeouts(connect=1, read=2, attempts=5)
_RUNNING = "INPROGRESS"
_DONE = "COMPLETED"
_DEADLINE = "in_progress_expiration"
_YEAR_2001 = 10**12  # in epoch milliseconds; a smaller timestamp is probably in seconds
_TEXTS = ("redo", "holder", "function", "owner", "error", "note", "trigger")
_NUMBERS = ("attempts", "at", "finished_at")
_JSON = ("kept", "own")

# True if the record hasn't changed since it was read. Comparing three attributes is enough,
# because starting or ending an attempt to handle an event always changes one of them.
_UNCHANGED = (
    "#status = :status AND (#holder = :holder OR attribute_not_exists(#holder)) "
    "AND (#deadline = :deadline OR attribute_not_exists(#deadline))"
)


class Description(NamedTuple):
    created_at: int
    items: int  # approximate: DynamoDB updates the count about every six hours


def default_client() -> "DynamoDBClient":
    # Use boto3's default session, which the user's code probably uses too. A separate botocore
    # session would load DynamoDB's service model a second time, and slow down the cold start.
    import boto3

    return boto3.client("dynamodb", config=aws.config(_TIMEOUTS))


class TableStore:
    def __init__(self, client: "DynamoDBClient", name: str) -> None:
        self._client = client
        self.name = name
        self._noted: Record | None = None
        self._noted_until = 0.0

    def named(self, name: str) -> "TableStore":
        return TableStore(self._client, name)

    def connect(self) -> None:
        """Warm up the client. Its first call takes far more CPU than later calls."""
        # Don't retry. If DynamoDB is unreachable, retries would use up Lambda's init phase.
        self._client.meta.events.register_first("needs-retry.dynamodb", _give_up)
        try:
            self.entry_point()
        finally:
            self._client.meta.events.unregister("needs-retry.dynamodb", _give_up)

    def entry_point(self) -> EntryPoint:
        note = self._note()
        return decode_note(note) if note else EntryPoint()

    def _note(self) -> Record | None:
        now = time.time()
        if now >= self._noted_until:
            self._noted = self.get(ENTRY_POINT_ID)
            self._noted_until = now + NOTE_SECONDS
        return self._noted

    def amend(self, change: Callable[[EntryPoint], EntryPoint]) -> None:
        """Apply `change` to the stored `EntryPoint`, which describes the function's entry point.

        Retry if another writer changes the item at the same time.
        """
        for _ in tries(ENTRY_POINT_ID):
            note = self._note()  # keep this copy, because another thread may replace the cache
            old = decode_note(note) if note else EntryPoint()
            # If the table has records but no description of the entry point, an older release wrote
            # them. Note that this is an upgrade. `change` replaces LAST_DATE with the current time.
            if not note and self._has_records():
                old = EntryPoint(upgraded_at=LAST_DATE)
            new = change(old)
            if new == old:
                return
            self._noted = self.swap(note, encode_note(new, os.urandom(8).hex()))

    def _has_records(self) -> bool:
        return self._client.scan(TableName=self.name, Limit=1, ConsistentRead=True)["Count"] > 0

    def get(self, id: str) -> Record | None:
        answer = self._client.get_item(TableName=self.name, Key=key(id), ConsistentRead=True)
        return decode(answer["Item"]) if "Item" in answer else None

    def swap(self, old: Record | None, new: Record) -> Record | None:
        condition: dict[str, Any] = {
            "ConditionExpression": "attribute_not_exists(#id)",
            "ExpressionAttributeNames": {"#id": KEY_ATTRIBUTE},
        }
        if old:
            names = {"#status": "status", "#holder": "holder", "#deadline": _DEADLINE}
            values = {":status": _status(old), ":holder": old.holder, ":deadline": old.deadline}
            condition = {
                "ConditionExpression": _UNCHANGED,
                "ExpressionAttributeNames": names,
                "ExpressionAttributeValues": _encoded(values),
            }
        try:
            self._client.put_item(
                TableName=self.name,
                Item=encode(new),
                ReturnValuesOnConditionCheckFailure="ALL_OLD",
                **condition,
            )
        except ClientError as error:
            if aws.error_code(error) != "ConditionalCheckFailedException":
                raise
            # The condition failed. DynamoDB's error includes the item that is stored now.
            response: Any = error.response
            found = decode(response["Item"]) if response.get("Item") else None
            # If the item is the same as when we read it, no other writer caused the failure. The
            # item must have an unexpected format, so a retry wouldn't help.
            if found == old:
                raise VotinovaError(
                    f"The item {new.id} in {self.name} isn't a record that `once` can read. Other "
                    "code probably wrote it. If the item's work is done, set its status to "
                    f"{_DONE}. Otherwise delete the item."
                ) from None
            return found  # may equal `new`, if the SDK retried a successful write
        return new

    # Only the command line and the sweeper call the next two methods, so a consumer's IAM role
    # needs no permission for them.

    def read(self, ids: Iterable[str]) -> dict[str, rows.Item]:
        found: dict[str, rows.Item] = {}
        left = [key(id) for id in dict.fromkeys(ids)]
        wait = 0.05
        while left:
            asked = left[:BATCH_KEYS]
            left = left[BATCH_KEYS:]
            try:
                answer = self._client.batch_get_item(
                    RequestItems={self.name: {"Keys": asked, "ConsistentRead": True}}
                )
            except ClientError as error:
                error.add_note(
                    f"The error came from the table {self.name}, where a consumer records its work."
                )
                raise
            items = answer["Responses"].get(self.name, ())
            found |= {rows.text(item, KEY_ATTRIBUTE): item for item in items}
            if unread := answer.get("UnprocessedKeys", {}).get(self.name):
                left += unread["Keys"]
                wait = min(wait * 2, 2)
                time.sleep(wait)
        return found

    def describe(self) -> Description:
        table = self._client.describe_table(TableName=self.name)["Table"]
        return Description(millis(table["CreationDateTime"].timestamp()), table.get("ItemCount", 0))


def encode(record: Record) -> rows.Item:
    fields = vars(record)
    optional = {name: fields[name] for name in (*_TEXTS, *_NUMBERS, "role", "redone", "event")}
    values: dict[str, Any] = {
        "status": _status(record),
        TTL_ATTRIBUTE: record.expires_at,
        _DEADLINE: record.deadline,
    }
    values |= {name: value for name, value in optional.items() if value}
    if record.left_open:
        values["left_open"] = 1
    values |= {name: json.dumps(fields[name]) for name in _JSON if fields[name]}
    return key(record.id) | _encoded(values)


def _trusted_attributes(item: rows.Item) -> rows.Item:
    """Keep only the attributes that are safe to read from an item that the user's code wrote."""
    trusted = [KEY_ATTRIBUTE, TTL_ATTRIBUTE, "status", "refused"]
    if _YEAR_2001 <= rows.number(item, "finished_at") < LAST_DATE:
        trusted.append("finished_at")
    return {name: value for name, value in item.items() if name in trusted}


def decode(item: rows.Item) -> Record:
    # Every item that this package writes has the attribute `in_progress_expiration` (_DEADLINE). An
    # item without it may come from the user's own code, which could use our attribute names, such
    # as `owner`, for something else.
    if _DEADLINE not in item:
        item = _trusted_attributes(item)
    plain: dict[str, Any] = {name: rows.text(item, name) for name in _TEXTS}
    plain |= {name: rows.number(item, name) for name in _NUMBERS}
    if rows.text(item, "status") not in (_RUNNING, _DONE):
        plain["note"] = BAD_STATUS
    plain |= {name: json.loads(rows.text(item, name) or "{}") for name in _JSON}
    return Record(
        id=rows.text(item, KEY_ATTRIBUTE),
        expires_at=rows.number(item, TTL_ATTRIBUTE),
        role=rows.text(item, "role") or legacy.role(item),
        finished=rows.text(item, "status") == _DONE,
        redone=rows.texts(item, "redone"),
        left_open="left_open" in item or legacy.left_open(item),
        event=rows.binary(item, "event"),
        deadline=rows.number(item, _DEADLINE),
        **plain,
    )


def encode_note(own: EntryPoint, holder: str) -> Record:
    """Convert an `EntryPoint` to the record that is stored in the table."""
    # Store the awaited event types as a dict, and not as a list. Release 0.4.0 stored a list, and
    # `legacy.upgraded_at` relies on that difference to recognise its items.
    fields: dict[str, Any] = vars(own) | {"after": dict.fromkeys(own.after)}
    upgraded_at = fields.pop("upgraded_at")
    function = fields.pop("plain_function")
    return Record(ENTRY_POINT_ID, holder=holder, own=fields, at=upgraded_at, function=function)


def decode_note(note: Record) -> EntryPoint:
    fields: dict[str, Any] = {**note.own, "after": list(note.own["after"])}
    return EntryPoint(**fields, upgraded_at=legacy.upgraded_at(note), plain_function=note.function)


def key(id: str) -> rows.Item:
    return {KEY_ATTRIBUTE: {"S": id}}


def _status(record: Record) -> str:
    return _DONE if record.finished else _RUNNING


def _encoded(values: Mapping[str, Any]) -> rows.Item:
    return {name: rows.encode(value) for name, value in values.items()}


def _give_up(caught_exception: Exception | None, **_: Any) -> None:
    """Stop botocore from retrying a call, by raising the call's error from the retry hook."""
    if caught_exception:
        raise caught_exception
