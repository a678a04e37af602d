"""A consumer's records in DynamoDB.

They extend the format of Powertools' idempotency utility, which release 0.1.0 used. An attempt that
failed is stored as a claim that has run out, so every release reads it as free.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from .. import aws
from ..ledger import rows
from .records import KEY_ATTRIBUTE, TTL_ATTRIBUTE, WRITERS_ID, Record, Writer

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

# Many attempts, because a record that fails to say "done" can make the work run again.
_TIMEOUTS = aws.Timeouts(connect=1, read=2, attempts=5)
_RUNNING, _DONE = "INPROGRESS", "COMPLETED"
_DEADLINE = "in_progress_expiration"
_TEXTS = ("redo", "holder", "function", "owner", "error", "note", "refused", "trigger")

# Each change of a record changes one of these. Release 0.1.0 left out the last two.
_UNCHANGED = (
    "#status = :status AND (#holder = :holder OR attribute_not_exists(#holder)) "
    "AND (#deadline = :deadline OR attribute_not_exists(#deadline))"
)


def default_client() -> "DynamoDBClient":
    import boto3  # its default session shares loaded models with the user's own clients

    return boto3.client("dynamodb", config=aws.config(_TIMEOUTS))


class TableStore:
    def __init__(self, client: "DynamoDBClient", name: str) -> None:
        self._client = client
        self._name = name
        self._writers: dict[str, Writer] = {}

    def connect(self, name: str, now: int) -> None:
        """Make a first call, which costs many times the CPU of any later one."""
        # No retries: without a route to DynamoDB they would use up Lambda's init phase.
        self._client.meta.events.register_first("needs-retry.dynamodb", _give_up)
        try:
            self._announce(name, "SET #loaded = :loaded", loaded=rows.encode(now))
        finally:
            self._client.meta.events.unregister("needs-retry.dynamodb", _give_up)

    def register(self, name: str, writer: Writer) -> Writer:
        known = self._writers.get(name)
        is_listed = known and (len(self._writers) == 1 or writer.types <= known.types)
        if not known or not is_listed or known.after != writer.after:
            try:
                self._announce(
                    name,
                    "SET #since = if_not_exists(#since, :since), #after = :after ADD #types :types",
                    since=rows.encode(writer.since),
                    after=rows.encode(writer.after),
                    types={"SS": sorted(writer.types)},
                )
            except ClientError as error:
                # Names that are made up for each event can fill the item, which mustn't stop work.
                if aws.error_code(error) != "ValidationException":
                    raise
        return self._writers.get(name, writer)

    def _announce(self, name: str, change: str, **values: Any) -> None:
        answer = self._client.update_item(
            TableName=self._name,
            Key=key(WRITERS_ID),
            UpdateExpression=change,
            ExpressionAttributeNames={f"#{each}": f"{each}:{name}" for each in values},
            ExpressionAttributeValues={f":{each}": value for each, value in values.items()},
            ReturnValues="ALL_NEW",
        )
        self._writers = decode_writers(answer["Attributes"])

    def get(self, id: str) -> Record | None:
        answer = self._client.get_item(TableName=self._name, Key=key(id), ConsistentRead=True)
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
                TableName=self._name,
                Item=encode(new),
                ReturnValuesOnConditionCheckFailure="ALL_OLD",
                **condition,
            )
        except ClientError as error:
            if aws.error_code(error) != "ConditionalCheckFailedException":
                raise
            # If the SDK retried a write that had succeeded, this is `new` itself.
            response: Any = error.response
            return decode(response["Item"]) if response.get("Item") else None
        return new


def encode(record: Record) -> rows.Item:
    optional = {
        name: getattr(record, name) for name in (*_TEXTS, "redone", "attempts", "at", "event")
    }
    return key(record.id) | _encoded(
        {"status": _status(record), TTL_ATTRIBUTE: record.expires_at, _DEADLINE: record.deadline}
        | {name: value for name, value in optional.items() if value}
    )


def decode(item: rows.Item) -> Record:
    return Record(
        id=rows.text(item, KEY_ATTRIBUTE),
        expires_at=rows.number(item, TTL_ATTRIBUTE),
        finished=rows.text(item, "status") == _DONE,
        redone=rows.texts(item, "redone"),
        attempts=rows.number(item, "attempts"),
        at=rows.number(item, "at"),
        event=item.get("event", {}).get("B", b""),
        deadline=rows.number(item, _DEADLINE),
        **{name: rows.text(item, name) for name in _TEXTS},
    )


def decode_writers(item: rows.Item) -> dict[str, Writer]:
    names = (each.removeprefix("since:") for each in item if each.startswith("since:"))
    return {
        name: Writer(
            rows.number(item, f"since:{name}"),
            frozenset(item.get(f"types:{name}", {}).get("SS", ())),
            rows.texts(item, f"after:{name}"),
            rows.number(item, f"loaded:{name}"),
        )
        for name in sorted(names)
    }


def key(id: str) -> rows.Item:
    return {KEY_ATTRIBUTE: {"S": id}}


def _status(record: Record) -> str:
    return _DONE if record.finished else _RUNNING


def _encoded(values: Mapping[str, Any]) -> rows.Item:
    return {name: rows.encode(value) for name, value in values.items()}


def _give_up(caught_exception: Exception | None, **_: Any) -> None:
    if caught_exception:
        raise caught_exception
