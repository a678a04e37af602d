"""Finds a receiver's consumers, and reads what each consumer's table says about its handler."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from botocore.exceptions import ClientError

from ..aws import error_code
from ..consumer.legacy import former_names
from ..consumer.records import (
    DEFAULT_NAME,
    ENTRY_POINT_ID,
    EntryPoint,
    Record,
    record_id,
    session_subject,
)
from ..consumer.table import Description, TableStore, decode, decode_note
from ..declaration import BY_HAND, ConsumerParameter, subscription_of
from ..errors import VotinovaError
from ..ledger.rows import Item, Row
from ..settings import DEFAULT_DEADLINE
from ..times import millis
from .earlier_records import WRITERS_ID, EarlierRecords, writers

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_ssm import SSMClient


@dataclass
class Consumer:
    """A Lambda function or IAM role that handles deliveries and records its work in a table."""

    declared: ConsumerParameter
    deployed_at: int  # when a deploy last wrote this consumer's SSM parameter
    is_unchanged: bool  # True if the SSM parameter has never been updated
    endpoint: str
    table: TableStore
    subscriptions: Sequence[str]  # the names of all subscriptions that share this table
    has_shown_a_receipt: bool = False
    _former: "dict[str, Consumer | None]" = field(default_factory=dict)

    @property
    def subscription(self) -> str:
        return self.declared.subscription

    @property
    def deadline_ms(self) -> int:
        return (self.declared.deadline or DEFAULT_DEADLINE) * 1000

    @cached_property
    def entry_point(self) -> EntryPoint:
        """The Lambda handler's name and the events it waits for, read from the consumer's table."""
        note = self._notes.get(ENTRY_POINT_ID)
        own = self.earlier.entry_point(decode_note(decode(note)) if note else None)
        if self.declared.written_by == BY_HAND and own.name != DEFAULT_NAME:
            # The user has replaced `@once` with their own code, so ignore what `@once` stored.
            return EntryPoint(DEFAULT_NAME, since=self.deployed_at, first_at=self.deployed_at)
        return own

    @property
    def is_handler_known(self) -> bool:
        """Whether we know which prefix the ids of the consumer's receipts have.

        `@once()` stores its prefix in the table on its first run. Receipts that the user's own code
        writes always have the prefix DEFAULT_NAME.
        """
        return bool(self._notes) or self.declared.written_by == BY_HAND

    @property
    def uses_once(self) -> bool:
        """Whether the consumer has run a handler decorated with `@once` or `@once_per_session`."""
        return self.declared.written_by != BY_HAND and ENTRY_POINT_ID in self._notes

    def has_receipts(self, has_just_shown_one: bool) -> bool:
        """Whether the consumer is known to write receipts."""
        if self._notes and self.declared.written_by != BY_HAND:
            return self.uses_once
        return has_just_shown_one or self.has_shown_a_receipt or self._described.items > 0

    @property
    def table_made_at(self) -> int:
        return self._described.created_at

    @property
    def receipts_since(self) -> int:
        """The time at which the consumer began to write receipts to its current table."""
        return max(self.entry_point.since, self.table_made_at)

    @property
    def had_records_at_first(self) -> bool:
        """Whether the table already held records when this release's `@once()` first ran.

        If so, an earlier release probably wrote those records.
        """
        return bool(self._notes and self.entry_point.upgraded_at)

    def would_have_a_receipt(self, row: Row, asked_at: int, now: float) -> bool:
        """Whether we would find a receipt, if the consumer had handled this delivery.

        `asked_at` is when the delivery arrived, or was last replayed or dismissed. The answer is
        False if the consumer wrote no receipts at that time, or if the receipt may have expired.
        """
        is_forgotten = self.earlier.may_have_expired(self.entry_point, row, asked_at, now)
        return asked_at >= self.receipts_since and not is_forgotten

    def require_readable(self) -> None:
        """Raise the AWS error if the consumer's table can't be read."""
        _ = self._notes

    @cached_property
    def is_readable(self) -> bool:
        """Whether the consumer's table exists, and the caller has permission to read it."""
        try:
            self.require_readable()
        except ClientError as error:
            if error_code(error) not in ("ResourceNotFoundException", "AccessDeniedException"):
                raise
            return False
        return True

    def with_former_table(self, name: str) -> "Consumer | None":
        """Return a copy of this consumer that uses an old table, or None if it can't be read."""
        if name not in self._former:
            former = replace(self, table=self.table.named(name), has_shown_a_receipt=False)
            self._former[name] = former if former.is_readable else None
        return self._former[name]

    def may_forget(self, row: Row) -> bool:
        """Whether the receipt for this row may expire, as receipts did up to release 0.3.0."""
        return self.earlier.may_expire(self.entry_point, row)

    def session_record_id(self, row: Row) -> str:
        """Return the id of a session handler's receipt for the row's session."""
        return record_id(self.entry_point.name, self.endpoint, session_subject(row.session_id))

    def read(self, ids: Iterable[str]) -> dict[str, Record]:
        return {id: decode(item) for id, item in self.table.read(ids).items()}

    @cached_property
    def earlier(self) -> EarlierRecords:
        listed = writers(self._notes.get(WRITERS_ID, {}))
        names = former_names(self.subscriptions, self.declared.function)
        return EarlierRecords(listed, names, self.uses_once, self.deployed_at)

    @cached_property
    def _notes(self) -> dict[str, Item]:
        return self.table.read([ENTRY_POINT_ID, WRITERS_ID])

    @cached_property
    def _described(self) -> Description:
        return self.table.describe()


class Declared(NamedTuple):
    """The consumers found in SSM, where a stack writes one parameter for each of its consumers."""

    consumers: list[Consumer]
    # The error for each subscription whose SSM parameter is malformed. These errors aren't raised,
    # so that the other consumers can still be checked.
    malformed: dict[str, VotinovaError]
    endpoint: str
    dynamodb: "DynamoDBClient"

    def make_consumer(self, parameter: ConsumerParameter, deployed_at: int) -> Consumer:
        """Build a consumer from its SSM parameter, or from a saved copy of that parameter."""
        table = TableStore(self.dynamodb, parameter.table)
        subscriptions = [parameter.subscription]
        return Consumer(parameter, deployed_at, False, self.endpoint, table, subscriptions)


def find_consumers(
    ssm: "SSMClient", dynamodb: "DynamoDBClient", path: str, endpoint: str
) -> Declared:
    """Read the consumers from SSM, where each has a parameter below `path`."""
    pages = ssm.get_paginator("get_parameters_by_path").paginate(Path=path, Recursive=True)
    parameters = []
    if path:
        for page in pages:
            parameters += page["Parameters"]
    declared = Declared([], {}, endpoint, dynamodb)
    # Two stacks can declare the same consumer while it moves from one to the other. Sort by date,
    # so that the newer SSM parameter wins.
    latest = {}
    for stored in sorted(parameters, key=lambda stored: stored["LastModifiedDate"]):
        try:
            parameter = ConsumerParameter.parse(stored["Name"], stored["Value"])
        except VotinovaError as error:
            declared.malformed[subscription_of(stored["Name"])] = error
            continue
        consumer = declared.make_consumer(parameter, millis(stored["LastModifiedDate"].timestamp()))
        consumer.is_unchanged = stored["Version"] == 1
        latest[parameter.subscription, parameter.table] = consumer
    for (_, table), consumer in sorted(latest.items()):
        consumer.subscriptions = [name for name, fed_table in latest if fed_table == table]
        declared.consumers.append(consumer)
    return declared
