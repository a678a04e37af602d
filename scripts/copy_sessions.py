"""Copies a session handler's records to a new table.

See "Split a function" in docs/advanced-consumers.md.
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import boto3

from votinova_receiver.consumer import records
from votinova_receiver.consumer.records import BODY_PREFIX, RECEIPT, EntryPoint, Record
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
    """Rewrite the records as if the new function's entry point had written them.

    The result also includes the table's note that says which handler is the entry point.
    """
    copies = {}
    # If the handler has had several names, a session can have a record under each name. Finished
    # records sort last and overwrite the others, so a session finished under any name stays done.
    ordered = sorted(found, key=lambda record: (record.finished, record.at, record.expires_at))
    for record in ordered:
        id = record.id.replace(name_of(record), NEW_NAME, 1)
        copies[id] = replace(record, id=id, role=RECEIPT, owner="")
    latest = max(found, key=lambda record: record.at)
    after = sorted(latest.kept)
    # With this note, the handler inherits the records whatever name its decorator gives it.
    note = EntryPoint().with_handler(NEW_NAME, after, millis(time.time()))
    return [*copies.values(), encode_note(note, holder="copy")]


def make_table_like(dynamodb: Any, old: str, new: str) -> None:
    described = dynamodb.describe_table(TableName=old)["Table"]
    settings = {name: described[name] for name in ("KeySchema", "AttributeDefinitions")}
    if key := described.get("SSEDescription", {}).get("KMSMasterKeyArn"):
        settings["SSESpecification"] = {"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": key}
    dynamodb.create_table(TableName=new, BillingMode="PAY_PER_REQUEST", **settings)
    dynamodb.get_waiter("table_exists").wait(TableName=new)


def keep_like_the_ledger(dynamodb: Any, table: str) -> None:
    """Turn on TTL and point-in-time recovery for the table, as the ledger has them."""
    expiry = {"Enabled": True, "AttributeName": records.TTL_ATTRIBUTE}
    dynamodb.update_time_to_live(TableName=table, TimeToLiveSpecification=expiry)
    for _ in range(60):  # backups can't be turned on until a while after a table is created
        try:
            backups = {"PointInTimeRecoveryEnabled": True}
            dynamodb.update_continuous_backups(
                TableName=table, PointInTimeRecoverySpecification=backups
            )
            return
        except dynamodb.exceptions.ContinuousBackupsUnavailableException:
            time.sleep(5)
    print(
        f"Turn on point-in-time recovery for {table} yourself. DynamoDB still wasn't ready "
        "for it after five minutes."
    )


def choose_names(found: Sequence[Record], given: Sequence[str], table: str) -> set[str]:
    """Return the handler names whose records to copy, or exit with a list to choose from."""
    writers = Counter((name_of(record), record.function) for record in found if not record.event)
    known = {name for name, _ in writers}
    if not known:
        raise SystemExit(f"{table} has no session.")
    if not given and len(known) == 1:
        return known
    if given and known.issuperset(given):
        return set(given)
    lines = ["Add each name under which this handler has kept records:"]
    for (name, function), number in writers.items():
        lines.append(f"{name}: {number:,} records by {function}")
    raise SystemExit("\n  ".join(lines))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the table that has the handler's records; it isn't changed")
    parser.add_argument("new", help="the table to make")
    parser.add_argument(
        "names",
        nargs="*",
        help="the names under which the handler kept records, if the table has several names",
    )
    options = parser.parse_args(arguments)
    dynamodb = boto3.client("dynamodb")
    found = session_records(dynamodb, options.old)
    names = choose_names(found, options.names, options.old)
    copies = as_own_handlers([record for record in found if name_of(record) in names])
    make_table_like(dynamodb, options.old, options.new)
    for record in copies:
        dynamodb.put_item(TableName=options.new, Item=encode(record))
    keep_like_the_ledger(dynamodb, options.new)
    print(f"Copied the records of {' and '.join(sorted(names))} to {options.new}.")


if __name__ == "__main__":
    main()
