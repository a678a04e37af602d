"""Every DynamoDB call, and the translation of its errors. The ledger decides what to write."""

import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from ..aws import AWS_ERRORS, Client, error_code
from ..errors import LedgerUnavailable
from .rows import Item, RowKey, encode

Request = dict[str, Any]

# Writes that meet a transaction on the same item are refused, and botocore doesn't retry them.
# Simultaneous copies of a delivery do just that, and all of them deserve a 200.
_CONFLICT_WAITS = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
_NAME = re.compile(r"#\w+")


class Table:
    def __init__(
        self, client: Client, name: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._client = client
        self._name = name
        self._sleep = sleep

    def get(self, key: RowKey) -> Item | None:
        request = {"TableName": self._name, "Key": key.encode(), "ConsistentRead": True}
        item: Item | None = self._call("get_item", request).get("Item")
        return item

    def update(self, write: Request, returning: str = "NONE") -> Item | None:
        """Apply an `update_item`. Return None if its condition failed."""
        request = write["Update"] | {"TableName": self._name, "ReturnValues": returning}
        answer = self._call("update_item", request)
        return None if "Error" in answer else answer.get("Attributes", {})

    def transact(self, *writes: Request) -> dict[int, Item]:
        """Apply all writes or none. Return, by position, the items whose condition failed."""
        common = {"TableName": self._name, "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
        items = [{kind: each | common} for write in writes for kind, each in write.items()]
        answer = self._call("transact_write_items", {"TransactItems": items})
        return {
            position: reason.get("Item", {})
            for position, reason in enumerate(answer.get("CancellationReasons", ()))
            if reason["Code"] == "ConditionalCheckFailed"
        }

    def pages(self, query: Request) -> Iterator[list[Item]]:
        request = query | {"TableName": self._name}
        while True:
            page = self._call("query", request)
            yield page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            request = request | {"ExclusiveStartKey": page["LastEvaluatedKey"]}

    def _call(self, operation: str, request: Request) -> dict[str, Any]:
        """Return the answer, or the error's body if only a condition stood in the way."""
        waits = iter(_CONFLICT_WAITS)
        while True:
            try:
                return dict(getattr(self._client, operation)(**request))
            except AWS_ERRORS as error:
                causes = _causes(error)
                if causes == {"ConditionalCheckFailed"}:
                    return dict(error.response)
                if "TransactionConflict" not in causes or (wait := next(waits, None)) is None:
                    raise LedgerUnavailable(", ".join(sorted(causes))) from error
                self._sleep(random.uniform(wait / 2, wait))


def put_item(item: Item, **parts: Any) -> Request:
    return {"Put": {"Item": item} | expressions(**parts)}


def update_item(key: RowKey, **parts: Any) -> Request:
    return {"Update": {"Key": key.encode()} | expressions(**parts)}


def expressions(
    *, update: str = "", condition: str = "", match: str = "", only: str = "", **values: Any
) -> Request:
    """Build a request's expressions. `#name` is that attribute; `:name` is the keyword argument."""
    texts = {
        "UpdateExpression": update,
        "ConditionExpression": condition,
        "KeyConditionExpression": match,
        "FilterExpression": only,
    }
    request = texts | {
        "ExpressionAttributeNames": {
            name: name[1:] for name in _NAME.findall(" ".join(texts.values()))
        },
        "ExpressionAttributeValues": {f":{name}": encode(value) for name, value in values.items()},
    }
    return {name: part for name, part in request.items() if part}


def _causes(error: Exception) -> set[str]:
    reasons = error.response.get("CancellationReasons") if isinstance(error, ClientError) else None
    if reasons:
        return {reason["Code"] for reason in reasons} - {"None"}
    code = error_code(error)
    shared = ("ConditionalCheckFailedException", "TransactionConflictException")
    return {code.removesuffix("Exception") if code in shared else code}
