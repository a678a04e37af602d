"""Copies a session handler's memory to a table: see "Split a function" in docs/consumers.md."""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import boto3

from votinova_receiver.consumer import records
from votinova_receiver.consumer.records import BODY_PREFIX, RECEIPT, OwnHandler, Record
from votinova_receiver.consumer.table import decode, encode, encode_note
from votinova_receiver.times import millis

NEW_NAME = records.DEFAULT_NAME + records.SESSION_SUFFIX


def name_of(record: Record) -> str:
    return record.name.removeprefix(BODY_PREFIX)


def session_records(dynamodb: Any, table: str) -> list[Record]:
    pages = dynamodb.get_paginator("scan").paginate(TableName=table, ConsistentRead=True)
    items = (item for page in pages for item in page["Items"])
    return [decode(item) for item in items if records.SESSION_SUFFIX in item["id"]["S"]]


def as_own_handlers(found: Sequence[Record]) -> list[Record]:
    """The records as the function's own handler would have written them, and the note of that."""
    copies = {}
    # If the handler has had several names, a session that it finished under any of them is done.
    for record in sorted(found, key=lambda it: (it.finished, it.at, it.expires_at)):
        id = record.id.replace(name_of(record), NEW_NAME, 1)
        copies[id] = replace(record, id=id, role=RECEIPT, owner="")
    # With this note, the handler inherits the records whatever its decorator calls it.
    after = sorted(max(found, key=lambda it: it.at).kept)
    note = OwnHandler().with_handler(NEW_NAME, after, millis(time.time()))
    return [*copies.values(), encode_note(note, holder="copy")]


def make_table_like(dynamodb: Any, old: str, new: str) -> None:
    described = dynamodb.describe_table(TableName=old)["Table"]
    settings = {name: described[name] for name in ("KeySchema", "AttributeDefinitions")}
    if key := described.get("SSEDescription", {}).get("KMSMasterKeyArn"):
        settings["SSESpecification"] = {"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": key}
    dynamodb.create_table(TableName=new, BillingMode="PAY_PER_REQUEST", **settings)
    dynamodb.get_waiter("table_exists").wait(TableName=new)


def keep_like_the_ledger(dynamodb: Any, table: str) -> None:
    expiry = {"Enabled": True, "AttributeName": records.TTL_ATTRIBUTE}
    dynamodb.update_time_to_live(TableName=table, TimeToLiveSpecification=expiry)
    for _ in range(60):  # a new table takes a while before it can have backups
        try:
            backups = {"PointInTimeRecoveryEnabled": True}
            dynamodb.update_continuous_backups(
                TableName=table, PointInTimeRecoverySpecification=backups
            )
            return
        except dynamodb.exceptions.ContinuousBackupsUnavailableException:
            time.sleep(5)
    print(f"Turn on point-in-time recovery for {table} yourself: DynamoDB isn't ready for that.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the table that has the handler's records; it is only read")
    parser.add_argument("new", help="the table to make")
    parser.add_argument("names", nargs="*", help="the names of its records, if there are several")
    options, dynamodb = parser.parse_args(arguments), boto3.client("dynamodb")
    found = session_records(dynamodb, options.old)
    writers = Counter((name_of(record), record.function) for record in found if not record.event)
    known = {name for name, _ in writers}
    names = set(options.names) or (known if len(known) == 1 else set())
    if not names or names - known:
        listed = [f"{name}: {n:,} records by {function}" for (name, function), n in writers.items()]
        ask = "Add each name under which this handler has kept records:"
        raise SystemExit(
            "\n  ".join([ask, *listed]) if listed else f"{options.old} has no session."
        )

    copies = as_own_handlers([record for record in found if name_of(record) in names])
    make_table_like(dynamodb, options.old, options.new)
    for record in copies:
        dynamodb.put_item(TableName=options.new, Item=encode(record))
    keep_like_the_ledger(dynamodb, options.new)
    print(f"Copied the records of {' and '.join(sorted(names))} to {options.new}.")


if __name__ == "__main__":
    main()
