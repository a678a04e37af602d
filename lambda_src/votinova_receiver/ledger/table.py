"""Every DynamoDB call to the ledger's table.

Tuples such as `Update` and `Query` describe a request, and `Table` sends it. In an expression,
`#name` stands for the attribute called `name`, and `:name` for `values["name"]`.
"""

import heapq
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from botocore.exceptions import ClientError

from ..aws import AWS_ERRORS, error_code
from ..errors import LedgerUnavailable
from .rows import FORMAT, Item, Row, Value, encode, number, require_known_format
from .schema import INDEX_PARTITION_KEYS, INDEX_SORT_KEY, Index, Key

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_dynamodb.type_defs import (
        DeleteTypeDef,
        PutTypeDef,
        QueryInputTypeDef,
        TransactWriteItemTypeDef,
        UpdateTypeDef,
    )

_NAME = re.compile(r"#\w+")
T = TypeVar("T")
PAGE_ROWS = 250
MOST_ITEMS = 100  # DynamoDB's limit for one BatchGetItem call, and for one transaction
# The seconds to wait before each retry of a transaction conflict, which botocore doesn't retry.
# Conflicts happen when duplicates of a delivery arrive together.
_CONFLICT_WAITS = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)


class Insert(NamedTuple):
    """Stores a row, unless an item with the same key already exists."""

    row: Row

    def request(self, table: str) -> "PutTypeDef":
        return {
            "TableName": table,
            "Item": self.row.encode(),
            "ConditionExpression": "attribute_not_exists(#pk)",
            "ExpressionAttributeNames": {"#pk": "pk"},
            "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
        }


class Touch(NamedTuple):
    """Stores an item that has only a key, replacing any item with that key."""

    key: Key

    def request(self, table: str) -> "PutTypeDef":
        return {"TableName": table, "Item": self.key.encode()}


class Update(NamedTuple):
    key: Key
    change: str
    condition: str
    values: Mapping[str, Value]

    def request(self, table: str) -> "UpdateTypeDef":
        request: UpdateTypeDef = {
            "TableName": table,
            "Key": self.key.encode(),
            "UpdateExpression": self.change,
            "ExpressionAttributeNames": _names(self.change, self.condition),
            "ExpressionAttributeValues": _values(self.values),
            "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
        }
        if self.condition:
            request["ConditionExpression"] = self.condition
        return request


def update(key: Key, change: str, *, condition: str = "", **values: Value) -> Update:
    return Update(key, change, condition, values)


def update_row(key: Key, change: str, *, condition: str, **values: Value) -> Update:
    """Return a write that changes a row. The write fails if the row has a newer format."""
    condition += " AND NOT #format > :format"
    return Update(key, change, condition, values | {"format": FORMAT})


class Delete(NamedTuple):
    key: Key
    condition: str
    values: Mapping[str, Value]

    def request(self, table: str) -> "DeleteTypeDef":
        return {
            "TableName": table,
            "Key": self.key.encode(),
            "ConditionExpression": self.condition,
            "ExpressionAttributeNames": _names(self.condition),
            "ExpressionAttributeValues": _values(self.values),
        }


Write = Update | Delete


class Query(NamedTuple):
    on: Index | None  # the index to query; None queries the table itself, with consistent reads
    match: str
    values: Mapping[str, Value]
    only: str = ""  # a filter expression
    attributes: str = ""  # a projection expression; empty returns all attributes
    newest_first: bool = False
    page: int = 0  # the page size in rows; 0 means DynamoDB's limit of 1 MB

    def request(self, table: str) -> "QueryInputTypeDef":
        request: QueryInputTypeDef = {
            "TableName": table,
            "KeyConditionExpression": self.match,
            "ExpressionAttributeNames": _names(self.match, self.only, self.attributes),
            "ExpressionAttributeValues": _values(self.values),
            "ScanIndexForward": not self.newest_first,
            "ConsistentRead": self.on is None,
        }
        if self.on:
            request["IndexName"] = self.on.value
        if self.only:
            request["FilterExpression"] = self.only
        if self.attributes:
            request["ProjectionExpression"] = self.attributes
        if self.page:
            request["Limit"] = self.page
        return request


def _names(*expressions: str) -> dict[str, str]:
    return {name: name[1:] for name in _NAME.findall(" ".join(expressions))}


def _values(values: Mapping[str, Value]) -> Item:
    return {f":{name}": encode(value) for name, value in values.items()}


class _ConditionFailed(Exception):
    def __init__(self, response: Any) -> None:
        self.response = response


class Table:
    """Carries out reads and writes on the ledger's table.

    Methods raise `LedgerUnavailable` if DynamoDB fails, and `NewerFormat` if a write finds a row
    in a newer format than this release knows.
    """

    def __init__(
        self, client: "DynamoDBClient", name: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._client = client
        self._name = name
        self._sleep = sleep

    def get(self, key: Key) -> Item | None:
        read = partial(self._client.get_item, TableName=self._name, ConsistentRead=True)
        return self._call(lambda: read(Key=key.encode())).get("Item")

    def get_many(self, keys: Iterable[Key]) -> Iterator[Item]:
        """Yield the items that exist for these keys, read consistently, in no particular order."""
        unread = [key.encode() for key in dict.fromkeys(keys)]
        wait = 0.05
        while unread:
            asked: Any = {self._name: {"Keys": unread[:MOST_ITEMS], "ConsistentRead": True}}
            del unread[:MOST_ITEMS]
            answer: Any = self._call(partial(self._client.batch_get_item, RequestItems=asked))
            yield from answer["Responses"].get(self._name, ())
            if unprocessed := answer.get("UnprocessedKeys", {}).get(self._name):
                unread += unprocessed["Keys"]
                wait = min(wait * 2, 2)
                self._sleep(wait)

    def update(self, write: Update, *, read_back: bool = False) -> Item | None:
        """Apply an update, and return None if its condition failed.

        On success, return the updated item if `read_back` is set, and otherwise an empty dict.
        """
        change = partial(self._client.update_item, **write.request(self._name))
        try:
            answer = self._call(lambda: change(ReturnValues="ALL_NEW" if read_back else "NONE"))
        except _ConditionFailed as failure:
            require_known_format(failure.response.get("Item", {}))
            return None
        return answer.get("Attributes", {})

    def transact(self, **writes: Insert | Touch | Update | Delete) -> dict[str, Item]:
        """Apply the writes in one transaction, and return those whose condition failed.

        The result maps each failed write's keyword to the existing item. It is empty on success.
        """
        items = [self._in_a_transaction(write) for write in writes.values()]
        try:
            self._call(lambda: self._client.transact_write_items(TransactItems=items))
        except _ConditionFailed as failure:
            reasons = zip(writes, failure.response["CancellationReasons"], strict=True)
            failed = {name: why.get("Item", {}) for name, why in reasons if why["Code"] != "None"}
            for item in failed.values():
                require_known_format(item)
            return failed
        return {}

    def _in_a_transaction(self, write: Insert | Touch | Write) -> "TransactWriteItemTypeDef":
        if isinstance(write, Update):
            return {"Update": write.request(self._name)}
        if isinstance(write, Delete):
            return {"Delete": write.request(self._name)}
        return {"Put": write.request(self._name)}

    def write_groups(self, groups: Iterable[Sequence[Write]], most: int = MOST_ITEMS) -> None:
        """Apply each group of writes atomically, and skip any group in which a condition fails.

        Several groups share one transaction, of up to `most` items.
        """
        batch: list[Sequence[Write]] = []
        keys: set[Key] = set()
        for group in filter(None, groups):
            group_keys = {write.key for write in group}
            is_full = len(keys) + len(group_keys) > most
            # A transaction may write to each item only once.
            if is_full or keys & group_keys:
                self._write_those_that_can(batch)
                batch = []
                keys = set()
            batch.append(group)
            keys |= group_keys
        self._write_those_that_can(batch)

    def _write_those_that_can(self, groups: list[Sequence[Write]]) -> None:
        """Write the groups in one transaction, leaving out each group whose condition fails.

        One failed condition cancels the whole transaction, so the other groups are sent again.
        """
        while groups:
            failed = self.transact(**{str(write.key): write for group in groups for write in group})
            if not failed:
                return
            groups = [
                group for group in groups if not any(str(write.key) in failed for write in group)
            ]

    def pages(self, query: Query) -> Iterator[list[Item]]:
        request = query.request(self._name)
        while True:
            page = self._call(lambda: self._client.query(**request))
            yield page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def in_time_order(
        self,
        index: Index,
        partitions: Iterable[str],
        since: int,
        until: int,
        *,
        only: str = "",
        newest_first: bool = False,
        page: int = PAGE_ROWS,
        **values: Value,
    ) -> Iterator[Item]:
        """Yield the items of several index partitions, merged in time order.

        Only one page of each partition is in memory at a time.
        """
        match = (
            f"#{INDEX_PARTITION_KEYS[index]} = :partition "
            f"AND #{INDEX_SORT_KEY} BETWEEN :since AND :until"
        )
        values |= {"since": since, "until": until}
        queries = (
            Query(index, match, values | {"partition": partition}, only, "", newest_first, page)
            for partition in partitions
        )
        return heapq.merge(
            *(chain.from_iterable(self.pages(query)) for query in queries),
            key=lambda item: number(item, INDEX_SORT_KEY),
            reverse=newest_first,
        )

    def _call(self, call: Callable[[], T]) -> T:
        waits = iter(_CONFLICT_WAITS)
        while True:
            try:
                return call()
            except AWS_ERRORS as error:
                causes = _causes(error)
                if isinstance(error, ClientError) and causes == {"ConditionalCheckFailed"}:
                    raise _ConditionFailed(error.response) from None
                wait = next(waits, None) if "TransactionConflict" in causes else None
                if wait is None:
                    raise LedgerUnavailable(", ".join(sorted(causes))) from error
                self._sleep(random.uniform(wait / 2, wait))


def _causes(error: Exception) -> set[str]:
    """Return the error codes of a failed write or transaction, in one common spelling."""
    reasons = error.response.get("CancellationReasons") if isinstance(error, ClientError) else None
    if reasons:
        return {reason["Code"] for reason in reasons} - {"None"}
    code = error_code(error)
    shared = ("ConditionalCheckFailedException", "TransactionConflictException")
    return {code.removesuffix("Exception") if code in shared else code}
