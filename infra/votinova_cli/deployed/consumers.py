"""Finds the functions that have the consumer API, and reads their tables."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from votinova_receiver.consumer.environment import former_names
from votinova_receiver.consumer.records import KEY_ATTRIBUTE, WRITERS_ID, Writer
from votinova_receiver.consumer.table import decode_writers, key
from votinova_receiver.ledger.rows import Item, Row, text
from votinova_receiver.names import ConsumerParameter
from votinova_receiver.times import millis

from .deployment import Deployment

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

BATCH_KEYS = 100
INIT_MS = 30_000  # one start of a function loads all its handlers well within this


@dataclass
class Consumer:
    subscription: str
    function: str
    table: str
    former_names: list[str]
    subscribed_at: int  # since when the subscription has sent it what its pattern takes today
    client: "DynamoDBClient" = field(repr=False)

    @cached_property
    def writers(self) -> dict[str, Writer]:
        return decode_writers(self.read([WRITERS_ID]).get(WRITERS_ID, {}))

    @property
    def loaded_at(self) -> int:
        """The function's latest start that a handler has recorded, or 0."""
        return max((each.loaded_at for each in self.writers.values()), default=0)

    def awaits(self, name: str, row: Row) -> bool:
        after = self.writers[name].after if name in self.writers else ()
        return not after or row.event_type in after

    @property
    def session_handlers(self) -> dict[str, tuple[str, ...]]:
        """The types that each awaits."""
        found = self.writers.items()
        return {name: it.after for name, it in found if it.after and not self.is_retired(name)}

    def is_retired(self, name: str) -> bool:
        """Whether the function has started with other handlers and without this one."""
        return name not in self.writers or self.writers[name].loaded_at < self.loaded_at - INIT_MS

    def read(self, ids: Iterable[str]) -> dict[str, Item]:
        found: dict[str, Item] = {}
        left, wait = [key(id) for id in dict.fromkeys(ids)], 0.05
        while left:
            asked, left = left[:BATCH_KEYS], left[BATCH_KEYS:]
            answer = self._batch_get(asked)
            found |= {text(it, KEY_ATTRIBUTE): it for it in answer["Responses"].get(self.table, ())}
            if unread := answer.get("UnprocessedKeys", {}).get(self.table):
                left += unread["Keys"]
                time.sleep(wait := min(wait * 2, 2))
        return found

    def _batch_get(self, keys: list[Item]) -> Any:
        try:
            return self.client.batch_get_item(
                RequestItems={self.table: {"Keys": keys, "ConsistentRead": True}}
            )
        except ClientError as error:
            error.add_note(f"That is the table {self.table}, of the function {self.function}.")
            raise


def of(known: Iterable[Consumer], subscription: str) -> list[Consumer]:
    return [each for each in known if each.subscription == subscription]


def find(deployment: Deployment) -> list[Consumer]:
    path = deployment.manifest.consumers_path
    if not path:
        return []
    pages = deployment.aws.ssm.get_paginator("get_parameters_by_path").paginate(
        Path=path, Recursive=True
    )
    found = {
        ConsumerParameter.parse(each["Name"], each["Value"]): each["LastModifiedDate"]
        for page in pages
        for each in page["Parameters"]
    }
    return [
        Consumer(
            it.subscription,
            it.function,
            it.table,
            former_names([at.subscription for at in found if at.table == it.table], it.function),
            millis(changed.timestamp()),
            deployment.aws.dynamodb,
        )
        for it, changed in sorted(found.items())
    ]
