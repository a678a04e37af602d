"""Writes and queries as values, which `Table` carries out.

In an expression, `#name` is the attribute of that name, and `:name` is the value of that name.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from .rows import FORMAT, Item, Row, Value, encode
from .schema import Index, Key

if TYPE_CHECKING:
    from types_boto3_dynamodb.type_defs import PutTypeDef, QueryInputTypeDef, UpdateTypeDef

_NAME = re.compile(r"#\w+")


class Insert(NamedTuple):
    """Stores a row, on the condition that its key is free."""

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
    """Stores an item that is only a key, whether or not it is there."""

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
    """Change a row, unless a later release has written it."""
    return Update(
        key, change, f"{condition} AND NOT #format > :format", values | {"format": FORMAT}
    )


class Query(NamedTuple):
    on: Index | None  # None reads the table itself, and consistently
    match: str
    values: Mapping[str, Value]
    only: str = ""  # a filter
    attributes: str = ""  # all by default
    newest_first: bool = False
    page: int = 0  # rows; a megabyte by default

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
