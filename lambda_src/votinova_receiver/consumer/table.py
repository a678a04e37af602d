"""A consumer's records in DynamoDB."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from .. import aws
from .records import KEY_ATTRIBUTE, TTL_ATTRIBUTE, Record, Status

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_dynamodb.type_defs import TransactGetItemTypeDef

Item = dict[str, Any]

# Many attempts, because a record that fails to say "done" makes the work run again.
_TIMEOUTS = aws.Timeouts(connect=1, read=2, attempts=5)

_FREE = " OR ".join(
    [
        "attribute_not_exists(#id)",
        "#expiration < :seconds",  # DynamoDB deletes expired items days late
        "(#status = :running AND #deadline < :milliseconds)",  # its function timed out
        "#holder = :me",  # the SDK retried a claim that had succeeded
    ]
)


def default_client() -> "DynamoDBClient":
    import boto3  # its default session shares loaded models with the user's own clients

    return boto3.client("dynamodb", config=aws.config(_TIMEOUTS))


class TableStore:
    def __init__(self, client: "DynamoDBClient", name: str) -> None:
        self._client = client
        self._name = name

    def connect(self) -> None:
        """Make a first call, which costs many times the CPU of any later one."""
        # No retries: without a route to DynamoDB they would use up Lambda's init phase.
        self._client.meta.events.register_first("needs-retry.dynamodb", _give_up)
        try:
            self._client.get_item(TableName=self._name, Key=key("connect"))
        finally:
            self._client.meta.events.unregister("needs-retry.dynamodb", _give_up)

    def find(self, ids: Sequence[str]) -> list[Record]:
        # One consistent call that needs no other permission than GetItem.
        reads: list[TransactGetItemTypeDef] = [
            {"Get": {"TableName": self._name, "Key": key(id)}} for id in ids
        ]
        answers = self._client.transact_get_items(TransactItems=reads)["Responses"]
        return [decode(answer["Item"]) for answer in answers if answer.get("Item")]

    def claim(self, record: Record, now: float) -> Record | None:
        try:
            self._client.put_item(
                TableName=self._name,
                Item=encode(record),
                ConditionExpression=_FREE,
                ExpressionAttributeNames={
                    "#id": KEY_ATTRIBUTE,
                    "#expiration": TTL_ATTRIBUTE,
                    "#status": "status",
                    "#deadline": "in_progress_expiration",
                    "#holder": "holder",
                },
                ExpressionAttributeValues={
                    ":seconds": {"N": str(int(now))},
                    ":milliseconds": {"N": str(int(now * 1000))},
                    ":running": {"S": Status.RUNNING.value},
                    ":me": {"S": record.holder},
                },
                ReturnValuesOnConditionCheckFailure="ALL_OLD",
            )
        except ClientError as error:
            if aws.error_code(error) != "ConditionalCheckFailedException":
                raise
            response: Any = error.response
            return decode(response["Item"])
        return None

    def put(self, record: Record) -> None:
        self._client.put_item(TableName=self._name, Item=encode(record))

    def give_up(self, record: Record) -> None:
        with suppress(*aws.AWS_ERRORS):  # a claim that stays ends at its deadline
            self._client.delete_item(
                TableName=self._name,
                Key=key(record.id),
                ConditionExpression="#holder = :me",
                ExpressionAttributeNames={"#holder": "holder"},
                ExpressionAttributeValues={":me": {"S": record.holder}},
            )


def _give_up(caught_exception: Exception | None, **_: Any) -> None:
    if caught_exception:
        raise caught_exception


def encode(record: Record) -> Item:
    return key(record.id) | {
        "status": {"S": record.status.value},
        TTL_ATTRIBUTE: {"N": str(record.expires_at)},
        "in_progress_expiration": {"N": str(record.deadline)},
        "holder": {"S": record.holder},
        "function": {"S": record.function},
    }


def decode(item: Item) -> Record:
    return Record(
        id=item[KEY_ATTRIBUTE]["S"],
        status=Status(item["status"]["S"]),
        expires_at=int(item[TTL_ATTRIBUTE]["N"]),
        deadline=int(item.get("in_progress_expiration", {"N": "0"})["N"]),
        holder=item.get("holder", {"S": ""})["S"],
        function=item.get("function", {"S": ""})["S"],
    )


def key(id: str) -> Item:
    return {KEY_ATTRIBUTE: {"S": id}}
