"""Translates a consumer's old records (release 0.4.0 or earlier) into the current format.

`consumer/legacy.py` does the same job inside the consumer's own Lambda function.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..consumer import legacy
from ..consumer.records import DEFAULT_NAME, NEVER, STEP, EntryPoint, Record
from ..ledger.rows import Item, Row, number, texts
from ..settings import DAY
from ..times import LAST_DATE

# Up to release 0.3.0, a consumer's records expired. They lasted at least this long.
_SHORTEST_MEMORY = 14 * DAY


WRITERS_ID = "@handlers"  # the id of the item in which release 0.3.0 listed a table's handlers


class Writer(NamedTuple):
    """A Python function that wrote to a consumer's table under release 0.3.0."""

    since: int  # when the handler got its first event, in epoch milliseconds
    after: tuple[str, ...]


def writers(item: Item) -> dict[str, Writer]:
    names = (field.removeprefix("since:") for field in item if field.startswith("since:"))
    return {
        name: Writer(number(item, f"since:{name}"), texts(item, f"after:{name}")) for name in names
    }


@dataclass(frozen=True)
class EarlierRecords:
    """What releases up to 0.4.0 may have left in one consumer's table."""

    listed: Mapping[str, Writer]  # the handlers that release 0.3.0 listed in the table
    former_names: Sequence[str]  # the handler names that release 0.1.0 used in record ids
    has_a_note: bool  # true if the table has the item that describes the entry point
    deployed_at: int  # the time of the consumer's latest deploy

    def entry_point(self, own: EntryPoint | None) -> EntryPoint:
        """Return the description of the entry point, completed from what release 0.3.0 stored.

        `own` is the description that later releases store, or None if the table has none yet.
        """
        # Release 0.3.0 listed every decorated function that wrote to the table. If only one
        # function is listed, it must be the entry point.
        lone = next(iter(self.listed)) if len(self.listed) == 1 else ""
        if own is None:
            after = self.listed[lone].after if lone else ()
            own = EntryPoint(lone or DEFAULT_NAME, after, first_at=LAST_DATE, upgraded_at=LAST_DATE)
        if not self.listed or own.since:
            return own
        earlier = self.listed[lone].since if lone and lone == own.name else LAST_DATE
        return replace(own, since=min(earlier, own.first_at, self.deployed_at))

    def names(self, own: EntryPoint, row: Row) -> Sequence[str]:
        """Return the handler names under which release 0.1.0 may have recorded the row."""
        return self.former_names if legacy.is_older(own, own.name, row.received_at) else ()

    def translated(self, own: EntryPoint, row: Row, record: Record) -> Record:
        """Return `record`, filling in the fields that release 0.3.0 didn't write."""
        # Release 0.3.0 didn't record whether the entry point or a step wrote a record. If several
        # decorated functions used this table, assume that a step wrote it. The opposite guess could
        # make a failed delivery look done.
        if not record.role and record.expires_at and self.listed.keys() - {own.name}:
            record = replace(record, role=STEP)
        # `kept` lists the session's events that the handler has received. Release 0.3.0 didn't
        # write it, so assume that the handler received this row's event.
        if own.after and not record.kept:
            record = replace(record, kept={row.event_type: NEVER})
        return record

    def left_no_receipt_if_ignored(self, own: EntryPoint, row: Row, asked_at: int) -> bool:
        """Whether the handler could have ignored this delivery without writing a record.

        Releases up to 0.4.0 wrote no record for an ignored event. If such a release may have
        received the delivery, a missing record doesn't prove that the consumer missed it.
        """
        return asked_at < own.upgraded_at and (self.has_a_note or row.entered_at < self.deployed_at)

    def may_expire(self, own: EntryPoint, row: Row) -> bool:
        """Whether the consumer's record of this delivery may expire.

        Only records written by releases up to 0.3.0 have a TTL.
        """
        return bool(self.listed) and row.entered_at < own.first_at

    def may_have_expired(self, own: EntryPoint, row: Row, asked_at: int, now: float) -> bool:
        return self.may_expire(own, row) and asked_at / 1000 < now - _SHORTEST_MEMORY
