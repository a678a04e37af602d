"""A consumer's records in DynamoDB.

They extend the format of Powertools' idempotency utility. An attempt that failed is stored as a
claim that has run out.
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
from .records import BAD_STATUS, KEY_ATTRIBUTE, OWN_ID, TTL_ATTRIBUTE, OwnHandler, Record, tries

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

BATCH_KEYS = 100
# How long an instance trusts its copy of `@own`. That item can change under it: another version of
# the function runs behind the same alias, or someone makes the table again.
NOTE_SECONDS = 180
# Many attempts, because a record that fails to say "done" can make the work run again.
_TIMEOUTS = aws.Timeouts(connect=1, read=2, attempts=5)
_RUNNING, _DONE = "INPROGRESS", "COMPLETED"
_DEADLINE = "in_progress_expiration"
_YEAR_2001 = 10**12  # in milliseconds, so a `finished_at` below this is in another unit
_TEXTS = ("redo", "holder", "function", "owner", "error", "note", "trigger")
_NUMBERS = ("attempts", "at", "finished_at")
_JSON = ("kept", "own")

# Every write that matters changes one of these three. A receipt by hand lacks the last two.
_UNCHANGED = (
    "#status = :status AND (#holder = :holder OR attribute_not_exists(#holder)) "
    "AND (#deadline = :deadline OR attribute_not_exists(#deadline))"
)


class Description(NamedTuple):
    created_at: int
    items: int  # DynamoDB counts them about every six hours


def default_client() -> "DynamoDBClient":
    import boto3  # its default session shares loaded models with the user's own clients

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
        """Make a first call, which costs many times the CPU of any later one."""
        # No retries: without a route to DynamoDB they would use up Lambda's init phase.
        self._client.meta.events.register_first("needs-retry.dynamodb", _give_up)
        try:
            self.own_handler()
        finally:
            self._client.meta.events.unregister("needs-retry.dynamodb", _give_up)

    def own_handler(self) -> OwnHandler:
        note = self._note()
        return decode_note(note) if note else OwnHandler()

    def _note(self) -> Record | None:
        if (now := time.time()) >= self._noted_until:
            self._noted, self._noted_until = self.get(OWN_ID), now + NOTE_SECONDS
        return self._noted

    def amend(self, change: Callable[[OwnHandler], OwnHandler]) -> None:
        """Change the item `@own`. If someone else got in first, start again from theirs."""
        for _ in tries(OWN_ID):
            note = self._note()  # read once, because another thread may write it meanwhile
            old = decode_note(note) if note else OwnHandler()
            if not note and self._has_records():
                old = OwnHandler(upgraded_at=LAST_DATE)
            if (new := change(old)) == old:
                return
            self._noted = self.swap(note, encode_note(new, os.urandom(8).hex()))

    def _has_records(self) -> bool:
        """If the table is empty at its first event, no earlier release can have written there.

        `@own` remembers that, which spares each later event the reads under former names.
        """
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
            # If the SDK retried a write that had succeeded, this is `new` itself.
            response: Any = error.response
            found = decode(response["Item"]) if response.get("Item") else None
            if found == old:  # nobody changed it, so every further try would fail as well
                raise VotinovaError(
                    f"The item {new.id} in {self.name} is no receipt that `once` can read. Give it "
                    f"the status {_DONE} if its work is done, and otherwise delete it."
                ) from None
            return found
        return new

    # Only the commands and the audit make the next two calls, so a consumer's role needs neither.

    def read(self, ids: Iterable[str]) -> dict[str, rows.Item]:
        found: dict[str, rows.Item] = {}
        left, wait = [key(id) for id in dict.fromkeys(ids)], 0.05
        while left:
            asked, left = left[:BATCH_KEYS], left[BATCH_KEYS:]
            try:
                answer = self._client.batch_get_item(
                    RequestItems={self.name: {"Keys": asked, "ConsistentRead": True}}
                )
            except ClientError as error:
                error.add_note(f"That is the table {self.name}, which has a consumer's receipts.")
                raise
            items = answer["Responses"].get(self.name, ())
            found |= {rows.text(each, KEY_ATTRIBUTE): each for each in items}
            if unread := answer.get("UnprocessedKeys", {}).get(self.name):
                left += unread["Keys"]
                time.sleep(wait := min(wait * 2, 2))
        return found

    def describe(self) -> Description:
        table = self._client.describe_table(TableName=self.name)["Table"]
        return Description(millis(table["CreationDateTime"].timestamp()), table.get("ItemCount", 0))


def encode(record: Record) -> rows.Item:
    fields = vars(record)
    optional = {name: fields[name] for name in (*_TEXTS, *_NUMBERS, "role", "redone", "event")}
    return key(record.id) | _encoded(
        {"status": _status(record), TTL_ATTRIBUTE: record.expires_at, _DEADLINE: record.deadline}
        | {name: value for name, value in optional.items() if value}
        | ({"left_open": 1} if record.left_open else {})
        | {name: json.dumps(fields[name]) for name in _JSON if fields[name]}
    )


def decode(item: rows.Item) -> Record:
    if _DEADLINE not in item:  # then it may be by hand, with attributes that mean something else
        published = (KEY_ATTRIBUTE, TTL_ATTRIBUTE, "status", "refused")
        is_timed = _YEAR_2001 <= rows.number(item, "finished_at") < LAST_DATE
        item = {
            it: item[it] for it in item if it in published or (is_timed and it == "finished_at")
        }
    plain: dict[str, Any] = {name: rows.text(item, name) for name in _TEXTS}
    plain |= {name: rows.number(item, name) for name in _NUMBERS}
    if rows.text(item, "status") not in (_RUNNING, _DONE):
        plain["note"] = BAD_STATUS
    return Record(
        id=rows.text(item, KEY_ATTRIBUTE),
        expires_at=rows.number(item, TTL_ATTRIBUTE),
        role=rows.text(item, "role") or legacy.role(item),
        finished=rows.text(item, "status") == _DONE,
        redone=rows.texts(item, "redone"),
        left_open="left_open" in item or legacy.left_open(item),
        event=rows.binary(item, "event"),
        deadline=rows.number(item, _DEADLINE),
        **plain | {name: json.loads(rows.text(item, name) or "{}") for name in _JSON},
    )


def encode_note(own: OwnHandler, holder: str) -> Record:
    """The item `@own`, in its released format.

    `upgraded_at` and `plain_function` go into the attributes `at` and `function`. The other fields
    are one JSON object, in which `after` is an object too.
    """
    fields: dict[str, Any] = vars(own) | {"after": dict.fromkeys(own.after)}
    upgraded_at, function = fields.pop("upgraded_at"), fields.pop("plain_function")
    return Record(OWN_ID, holder=holder, own=fields, at=upgraded_at, function=function)


def decode_note(note: Record) -> OwnHandler:
    fields: dict[str, Any] = {**note.own, "after": list(note.own["after"])}
    return OwnHandler(**fields, upgraded_at=legacy.upgraded_at(note), plain_function=note.function)


def key(id: str) -> rows.Item:
    return {KEY_ATTRIBUTE: {"S": id}}


def _status(record: Record) -> str:
    return _DONE if record.finished else _RUNNING


def _encoded(values: Mapping[str, Any]) -> rows.Item:
    return {name: rows.encode(value) for name, value in values.items()}


def _give_up(caught_exception: Exception | None, **_: Any) -> None:
    if caught_exception:
        raise caught_exception
