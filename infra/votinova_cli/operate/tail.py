"""`tail`: follows the ledger by reading it, so that nothing has to be created in the account."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from botocore.exceptions import ConnectionError, HTTPClientError

from votinova_receiver.bus import envelope
from votinova_receiver.consumer import records
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.functions.sweeper import is_intact
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import Row, RowKey, millis
from votinova_receiver.ledger.search import Selection, newest, select
from votinova_receiver.settings import RECEIVER_LEASE
from votinova_receiver.testing import as_delivered_text

from ..local import handler as consumers
from ..terminal import print_note
from .deployment import Deployment
from .listing import Listing

POLL_SECONDS = 1
# A row carries the time when its request began, so it can show up behind newer ones.
OVERLAP_MS = RECEIVER_LEASE * 1000


class Follower:
    """Gives each row once. It keeps time by AWS's clock, since this machine's may be off."""

    def __init__(self, ledger: Ledger, selection: Selection, now: Callable[[], float]) -> None:
        self._ledger = ledger
        self._selection = selection
        self._now = now
        self._cursor = selection.since
        self._seen: dict[tuple[RowKey, int], None] = {}  # an ordered set; a release re-enters a row
        if not selection.since and (last := newest(ledger)):
            self._cursor = min(last.entered_at + 1, self._settled())
            for _ in self.poll():
                pass

    def poll(self) -> Iterator[Row]:
        # Fixing the ends first keeps a slow consumer from running ahead of a shard already read.
        settled = self._settled()
        if (last := newest(self._ledger)) is None:
            return
        window = replace(self._selection, since=self._cursor, until=last.entered_at)
        for row in select(self._ledger, window):
            if (row.key, row.entered_at) not in self._seen:
                self._seen[row.key, row.entered_at] = None
                yield row
                self._advance(min(row.entered_at, settled))
        self._advance(min(last.entered_at + 1, settled))

    def _settled(self) -> int:
        """No row from before this time is still to show up."""
        return millis(self._now()) - OVERLAP_MS

    def _advance(self, reached: int) -> None:
        self._cursor = max(self._cursor, reached)
        while self._seen and (first := next(iter(self._seen)))[1] < self._cursor:
            del self._seen[first]


def run(
    deployment: Deployment,
    selection: Selection,
    forward_to: str | None,
    handler: str | None,
    as_json: bool,
) -> None:
    _prepare_environment(deployment)
    outlets = consumers.load(forward_to, handler)
    follower, listing = Follower(deployment.ledger, selection, deployment.now), Listing(as_json)
    deployment.announce()
    print_note("Following deliveries. Ctrl-C stops.", "dim")
    # A record in a real table would make the deployed consumer drop the event.
    with records.in_memory(), suppress(KeyboardInterrupt):
        while True:
            try:
                for row in follower.poll():
                    listing.show(row)
                    if row.state in ("pending", "published") and is_intact(row):
                        entry = envelope.entry(row, deployment.manifest.endpoint)
                        for outlet in outlets:
                            outlet(as_delivered_text(entry, deployment.account, deployment.region))
            except LedgerUnavailable as error:
                if not isinstance(error.__cause__, ConnectionError | HTTPClientError):
                    raise
                print_note("Can't reach AWS. Trying again; nothing will be skipped.", "yellow")
            time.sleep(POLL_SECONDS)


def _prepare_environment(deployment: Deployment) -> None:
    """Point a handler at the stack's account."""
    os.environ["AWS_DEFAULT_REGION"] = os.environ["AWS_REGION"] = deployment.region
    if profile := deployment.session.profile:
        os.environ["AWS_PROFILE"] = profile
