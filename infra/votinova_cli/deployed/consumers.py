"""What a subscription's consumers have done, read from the records of `once`."""

import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from votinova_receiver.consumer.environment import OWN_NAME, former_names
from votinova_receiver.consumer.records import Record, Status, counting, record_id
from votinova_receiver.consumer.table import decode, key
from votinova_receiver.ledger.rows import Row
from votinova_receiver.names import ConsumerParameter

from ..errors import UserError
from . import subscriptions
from .deployment import Deployment

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

BATCH_ROWS = 100


class Progress(StrEnum):
    DONE = "done"
    RUNNING = "running"
    NO_RECORD = "no record"
    NOT_TRACKED = "not tracked"


class Consumer(NamedTuple):
    """A function that has the consumer API."""

    subscription: str
    function: str
    table: str
    former_names: list[str]


def find(deployment: Deployment) -> list[Consumer]:
    path = deployment.manifest.consumers_path
    if not path:
        return []
    pages = deployment.aws.ssm.get_paginator("get_parameters_by_path").paginate(
        Path=path, Recursive=True
    )
    found = [
        ConsumerParameter.parse(each["Name"], each["Value"])
        for page in pages
        for each in page["Parameters"]
    ]
    return [
        Consumer(
            it.subscription,
            it.function,
            it.table,
            former_names(
                [each.subscription for each in found if each.table == it.table], it.function
            ),
        )
        for it in found
    ]


def read_records(client: "DynamoDBClient", table: str, ids: Sequence[str]) -> list[Record]:
    """In batches and with no transaction, which would get in the way of a consumer's writes."""
    found, left, wait = [], [key(id) for id in ids], 0.05
    while left:
        asked, left = left[:BATCH_ROWS], left[BATCH_ROWS:]
        answer = client.batch_get_item(
            RequestItems={table: {"Keys": asked, "ConsistentRead": True}}
        )
        found += [decode(item) for item in answer["Responses"].get(table, ())]
        if unread := answer.get("UnprocessedKeys", {}).get(table):
            left += unread["Keys"]
            time.sleep(wait := min(wait * 2, 2))
    return found


def progress(deployment: Deployment, consumer: Consumer, rows: Sequence[Row]) -> list[Progress]:
    endpoint, names = deployment.manifest.endpoint, [OWN_NAME, *consumer.former_names]
    ids = [[record_id(name, endpoint, row.delivery_id, None) for name in names] for row in rows]
    wanted = [id for each in ids for id in each]
    records = {it.id: it for it in read_records(deployment.aws.dynamodb, consumer.table, wanted)}
    return [_judge([records.get(id) for id in each], deployment.now()) for each in ids]


def _judge(records: list[Record | None], now: float) -> Progress:
    own, *former = records
    states = {each.status for each in counting(own, filter(None, former), now)}
    if Status.DONE in states:
        return Progress.DONE
    return Progress.RUNNING if states else Progress.NO_RECORD


def not_done_by(deployment: Deployment, name: str, rows: Iterator[Row]) -> Iterator[Row]:
    """The rows that match the subscription, and that one of its consumers hasn't finished."""
    subscription = subscriptions.named(deployment, name)
    consumers = [each for each in find(deployment) if each.subscription == name]
    if not consumers:
        raise UserError(
            f"What {name} has done isn't tracked. That takes a function with consumer_api=True or "
            "add_consumer_api, and a deploy of both stacks with this version."
        )
    matching = (row for row in rows if subscription.matches(row, deployment))
    while batch := list(islice(matching, BATCH_ROWS)):
        answers = [progress(deployment, each, batch) for each in consumers]
        for row, *found in zip(batch, *answers, strict=True):
            if any(each is not Progress.DONE for each in found):
                yield row
