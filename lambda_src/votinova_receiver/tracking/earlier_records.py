"""Translates what releases up to 0.4.0 left in a consumer's table into the current format.

The sweeper and the commands use this module. The `@once` decorator uses `consumer/legacy.py` for
the same job.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..consumer import legacy
from ..consumer.records import DEFAULT_NAME, NEVER, STEP, OwnHandler, Record
from ..ledger.rows import Item, Row, number, texts
from ..settings import DAY
from ..times import LAST_DATE

# Up to release 0.3.0, a consumer's records had a TTL. It was at least this long: the ledger's
# shortest retention, plus a week.
_SHORTEST_MEMORY = 14 * DAY


WRITERS_ID = "@handlers"  # the item in which 0.3.0 listed a table's handlers


class Writer(NamedTuple):
    """A handler that release 0.3.0 listed in a consumer's table.

    The list doesn't say whether Lambda called the handler directly.
    """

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
    has_a_note: bool  # a newer release has recorded in the table which handler Lambda calls
    deployed_at: int  # the function has run a release newer than 0.4.0 since this time

    def own_handler(self, own: OwnHandler | None) -> OwnHandler:
        """Describe the handler that Lambda calls, including since when its records can be trusted.

        If release 0.3.0 listed just one handler, Lambda called that handler, so its old records
        count. If the release listed several, nothing shows which one Lambda called, so only records
        written since the upgrade count.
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
        """Return the handler names under which release 0.1.0 may have recorded the row."""
        return self.former_names if legacy.is_older(own, own.name, row.received_at) else ()

    def translated(self, own: OwnHandler, row: Row, record: Record) -> Record:
        """Return the record with the fields filled in that release 0.3.0 didn't write."""
        # Only release 0.3.0 wrote records with an expiry and no role. If that release also listed
        # other handlers, the record may come from a helper function and not from the Lambda
        # handler. So mark it as a helper's record (STEP), which doesn't prove that all the work was
        # done.
        if not record.role and record.expires_at and self.listed.keys() - {own.name}:
            record = replace(record, role=STEP)
        # `kept` lists the session's events that have arrived. Release 0.3.0 wrote one record for
        # each delivery and had no `kept`, so such a record shows only that this row's event
        # arrived.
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
