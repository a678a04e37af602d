"""What a subscription's consumers have done, read from the records of `once`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from votinova_receiver.consumer.environment import OWN_NAME, former_names
from votinova_receiver.consumer.records import Record, Status, record_id
from votinova_receiver.consumer.table import TableStore
from votinova_receiver.ledger.rows import Row

from ..errors import UserError
from . import subscriptions
from .deployment import Deployment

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
        (parameter["Name"].split("/")[-2], json.loads(parameter["Value"]))
        for page in pages
        for parameter in page["Parameters"]
    ]
    sharing = defaultdict(set)
    for name, value in found:
        sharing[value["table"]].add(name)
    return [
        Consumer(
            name,
            it["function"],
            it["table"],
            former_names(sorted(sharing[it["table"]]), it["function"]),
        )
        for name, it in found
    ]


def progress(deployment: Deployment, consumer: Consumer, rows: Sequence[Row]) -> list[Progress]:
    endpoint, names = deployment.manifest.endpoint, [OWN_NAME, *consumer.former_names]
    ids = [[record_id(name, endpoint, row.delivery_id, None) for name in names] for row in rows]
    store = TableStore(deployment.aws.dynamodb, consumer.table)
    records = {it.id: it for it in store.find_many([id for each in ids for id in each])}
    return [_judge([records.get(id) for id in each], deployment.now()) for each in ids]


def _judge(records: list[Record | None], now: float) -> Progress:
    own, *former = records
    # As in `once`: under a former name, a record that names its function is another handler's.
    usable = [own, *(each for each in former if each and not each.function)]
    states = {each.status for each in usable if each and each.counts(now)}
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
