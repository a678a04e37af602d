"""Keeps moto's time and memory flat, however long `dev` runs."""

import functools
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError
from botocore.session import Session

from votinova_receiver.bus.envelope import Entry
from votinova_receiver.ledger.rows import key_of


class LeanSession(Session):
    """Its clients spare moto two jobs that grow with each delivery.

    Transactions go as single writes, since moto would copy the whole table for each. That is
    atomic because `Cloud` lets in one request at a time. Events go to `on_entry` as they are.
    """

    def __init__(self, on_entry: Callable[[Entry], None]) -> None:
        super().__init__()
        self._on_entry = on_entry
        self.set_config_variable("region", "af-south-1")  # away from what the handler creates

    def create_client(self, service_name: str, *arguments: Any, **keywords: Any) -> Any:
        client: Any = super().create_client(service_name, *arguments, **keywords)
        if service_name == "dynamodb":
            client.transact_write_items = functools.partial(_one_by_one, client)
        if service_name == "events":
            client.put_events = self._put_events
        return client

    def _put_events(self, Entries: list[dict[str, str]]) -> dict[str, Any]:
        for each in Entries:
            self._on_entry(Entry(each["Source"], each["DetailType"], each["Detail"]))
        return {"FailedEntryCount": 0, "Entries": [{"EventId": "local"} for _ in Entries]}


def _one_by_one(client: Any, TransactItems: list[dict[str, Any]]) -> dict[str, Any]:
    reasons, undo = [], []
    for [(kind, request)] in map(dict.items, TransactItems):
        write = client.put_item if kind == "Put" else client.update_item
        try:
            old = write(**request, ReturnValues="ALL_OLD").get("Attributes")
        except client.exceptions.ConditionalCheckFailedException as error:
            reasons.append(
                {"Code": "ConditionalCheckFailed", "Item": error.response.get("Item", {})}
            )
        else:
            reasons.append({"Code": "None"})
            undo.append(
                (request["TableName"], request.get("Key") or key_of(request["Item"]).encode(), old)
            )
    if len(undo) == len(reasons):
        return {}
    for table, key, old in undo:
        if old:
            client.put_item(TableName=table, Item=old)
        else:
            client.delete_item(TableName=table, Key=key)
    failure: Any = {
        "Error": {"Code": "TransactionCanceledException"},
        "CancellationReasons": reasons,
    }
    raise ClientError(failure, "TransactWriteItems")
