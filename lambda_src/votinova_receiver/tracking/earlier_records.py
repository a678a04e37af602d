"""Translates what releases up to 0.4.0 left in a consumer's table into the current format.

This module serves the audit and the commands. `consumer/legacy.py` does the same job for `once`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..consumer import legacy
from ..consumer.records import DEFAULT_NAME, NEVER, STEP, OwnHandler, Record
from ..ledger.rows import Item, Row, number, texts
from ..settings import DAY
from ..times import LAST_DATE

# Up to release 0.3.0, records expired. Each lasted at least this long: the ledger's shortest
# retention, plus a week.
_SHORTEST_MEMORY = 14 * DAY


WRITERS_ID = "@handlers"  # the item in which 0.3.0 listed a table's handlers


class Writer(NamedTuple):
    """A handler that 0.3.0 listed in its table. The list doesn't say which one Lambda calls."""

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

    listed: Mapping[str, Writer]  # the handlers that 0.3.0 listed there
    former_names: Sequence[str]  # the names under which release 0.1.0 kept records
    has_a_note: bool  # a later release has since described the entry point in the table
    deployed_at: int  # from this time on, the function has had a later release

    def own_handler(self, own: OwnHandler | None) -> OwnHandler:
        """Return the table's description of the entry point, with the time its receipts began.

        If release 0.3.0 listed just one handler, that handler was the entry point, and its records
        are receipts. If it listed several, nothing shows which of them Lambda called, so receipts
        begin at the upgrade.
        """
        lone = next(iter(self.listed)) if len(self.listed) == 1 else ""
        if own is None:  # no event has come since the upgrade
            after = self.listed[lone].after if lone else ()
            own = OwnHandler(lone or DEFAULT_NAME, after, first_at=LAST_DATE, upgraded_at=LAST_DATE)
        if not self.listed or own.since:
            return own
        earlier = self.listed[lone].since if lone and lone == own.name else LAST_DATE
        return replace(own, since=min(earlier, own.first_at, self.deployed_at))

    def names(self, own: OwnHandler, row: Row) -> Sequence[str]:
        """Return the names from release 0.1.0 under which the row may have a record."""
        return self.former_names if legacy.is_older(own, own.name, row.received_at) else ()

    def translated(self, own: OwnHandler, row: Row, record: Record) -> Record:
        """Return the record with the fields filled in that release 0.3.0 didn't write."""
        # A record with an expiry and no role comes from release 0.3.0. (A receipt written by the
        # user's own code has neither.) If the function had several handlers, the record may come
        # from a step that the entry point called, so treat it as a step's record.
        if not record.role and record.expires_at and self.listed.keys() - {own.name}:
            record = replace(record, role=STEP)
        # Release 0.3.0 kept a record for each waiting delivery, and not for the whole session. Such
        # a record shows only that this row's event arrived.
        if own.after and not record.kept:
            record = replace(record, kept={row.event_type: NEVER})
        return record

    def left_no_receipt_if_ignored(self, own: OwnHandler, row: Row, asked_at: int) -> bool:
        """Whether the row may have been handled by a release up to 0.4.0.

        In those releases, a session handler wrote no receipt for a type that it didn't await.
        """
        return asked_at < own.upgraded_at and (self.has_a_note or row.entered_at < self.deployed_at)

    def may_expire(self, own: OwnHandler, row: Row) -> bool:
        """Whether the row may have been handled by a release whose records expire."""
        return bool(self.listed) and row.entered_at < own.first_at

    def may_have_expired(self, own: OwnHandler, row: Row, asked_at: int, now: float) -> bool:
        return self.may_expire(own, row) and asked_at / 1000 < now - _SHORTEST_MEMORY
