"""`tail`: follows the ledger by reading it, so that nothing has to be created in the account."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from botocore.exceptions import ConnectionError, HTTPClientError

from votinova_receiver.bus import envelope
from votinova_receiver.bus.envelope import as_delivered_text
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.settings import RECEIVER_LEASE
from votinova_receiver.times import millis

from . import options as o
from .deliveries.listing import Listing
from .deployed.deployment import Deployment, StackChoice, find
from .deployed.operator import newest
from .errors import UserError
from .local.user_code.outlets import OutletChoice, UrlOutlet, run_and_show, show_failure
from .local.user_code.runner import Runner, Surroundings
from .terminal import confirm, count, print_note

POLL_SECONDS = 1
# A row carries the time when its request began, so it can show up behind newer ones.
OVERLAP_MS = RECEIVER_LEASE * 1000


@o.examples(
    "tail --event 'session.*'",
    "tail --since 15m --handler consumer:handler",
    "tail --forward-to http://127.0.0.1:3000/events",
)
def tail(
    *,
    since: o.Since = None,
    events: o.Events = None,
    session: o.Session = None,
    outlets: OutletChoice,
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: StackChoice,
) -> None:
    """Follow deliveries live.

    It only reads the ledger. A --handler runs with your real AWS credentials. With --since,
    it asks before it hands on past deliveries.
    """
    selection = o.Filters(since, events=events, session=session).selection()
    deployment, (url, location) = find(stack), outlets.parse()
    print_note(deployment.title, "dim")
    if selection.since and (url or location):
        _ask_about_the_past(deployment, selection, yes)
    profile = deployment.aws.session.get_scoped_config()
    around = Surroundings(os.environ, {}, outlets.timeout, deployment.account, profile)
    # The runner keeps the records of `once` in memory. One in a real table would make the deployed
    # consumer drop the event.
    runner = Runner(location, around) if location else None
    with suppress(KeyboardInterrupt), runner or nullcontext():
        if runner:
            _load(deployment, runner)
        follower = Follower(deployment.ledger, selection, deployment.now)
        listing = Listing(as_json, deployment.manifest.endpoint)
        print_note("Following deliveries. Ctrl-C stops.", "dim")
        while True:
            try:
                for row in follower.poll():
                    listing.show(row)
                    if row.is_for_consumers():
                        _hand_on(deployment, row, url, runner)
            except LedgerUnavailable as error:
                if not isinstance(error.__cause__, ConnectionError | HTTPClientError):
                    raise
                print_note("Can't reach AWS. Trying again; nothing will be skipped.", "yellow")
            if url:
                url.retry()
            time.sleep(POLL_SECONDS)


def _hand_on(
    deployment: Deployment, row: Row, url: UrlOutlet | None, runner: Runner | None
) -> None:
    entry = envelope.entry(row, deployment.manifest.endpoint)
    event = as_delivered_text(entry, deployment.account, deployment.region)
    if url:
        url.send(event)
    if runner:
        _load(deployment, runner)
        run_and_show(runner, event)


def _load(deployment: Deployment, runner: Runner) -> None:
    runner.around.identity = _identity(deployment)
    if not runner.is_alive and (ending := runner.load()).failure:
        show_failure(ending)
        raise UserError(f"Can't load {runner.location}.")


def _ask_about_the_past(deployment: Deployment, selection: Selection, yes: bool) -> None:
    if past := sum(map(Row.is_for_consumers, select(deployment.ledger, selection))):
        many = count(past, "past delivery", "past deliveries")
        print_note(f"Your code will act, for real, on {many}, even if a consumer has already.")
        confirm("Go ahead?", yes)


def _identity(deployment: Deployment) -> dict[str, str]:
    keys: Any = deployment.aws.session.get_credentials()
    keys = keys.get_frozen_credentials()  # this refreshes them, some minutes before they expire
    variables = {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.token,
        "AWS_ACCOUNT_ID": os.environ.get("AWS_ACCOUNT_ID") and deployment.account,
        "AWS_REGION": deployment.region,
        "AWS_DEFAULT_REGION": deployment.region,
    }
    return {name: value for name, value in variables.items() if value}


class Follower:
    """Gives each row once. It keeps time by AWS's clock, since this machine's may be off."""

    def __init__(self, ledger: Ledger, selection: Selection, now: Callable[[], float]) -> None:
        self._ledger = ledger
        self._selection = selection
        self._now = now
        self._cursor = selection.since
        self._seen: dict[tuple[Key, int], None] = {}  # an ordered set; a release re-enters a row
        if not selection.since and (last := newest(ledger)):
            self._cursor = min(last.entered_at + 1, self._complete_until())
            for _ in self.poll():
                pass

    def poll(self) -> Iterator[Row]:
        # The index has several partitions, and one that has been read can still gain an older row.
        # So the cursor may only go as far as the index was complete before this poll began.
        complete = self._complete_until()
        if (last := newest(self._ledger)) is None:
            return
        window = replace(self._selection, since=self._cursor, until=last.entered_at)
        for row in select(self._ledger, window):
            if (row.key, row.entered_at) not in self._seen:
                self._seen[row.key, row.entered_at] = None
                yield row
                self._advance(min(row.entered_at, complete))
        self._advance(min(last.entered_at + 1, complete))

    def _complete_until(self) -> int:
        """No row from before this time is still to show up."""
        return millis(self._now()) - OVERLAP_MS

    def _advance(self, reached: int) -> None:
        self._cursor = max(self._cursor, reached)
        while self._seen and (first := next(iter(self._seen)))[1] < self._cursor:
            del self._seen[first]
