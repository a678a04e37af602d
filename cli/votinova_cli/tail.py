"""The command `tail`, which polls the ledger and shows new deliveries."""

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
# A row can appear in the ledger later than its timestamp, if the receiver was slow to write it.
# Each poll looks back this far, so that it doesn't miss such rows.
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

    This command only reads the ledger. Your --handler, however, runs with your real AWS
    credentials. With --since, you are asked before past deliveries go to your handler or URL.
    """
    selection = o.Filters(since, events=events, session=session).selection()
    deployment = find(stack)
    url, location = outlets.parse()
    print_note(deployment.title, "dim")
    if selection.since and (url or location):
        _ask_about_the_past(deployment, selection, yes)
    profile = deployment.aws.session.get_scoped_config()
    around = Surroundings(os.environ, {}, outlets.timeout, deployment.account, profile)
    # `Runner` records handled events only in memory. Recording them in DynamoDB would make the
    # deployed consumer skip those events as duplicates.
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
    """Pass a row's event to the user's URL and handler, as EventBridge would deliver it."""
    entry = envelope.entry(row, deployment.manifest.endpoint)
    event = as_delivered_text(entry, deployment.account, deployment.region)
    if url:
        url.send(event)
    if runner:
        _load(deployment, runner)
        run_and_show(runner, event)


def _load(deployment: Deployment, runner: Runner) -> None:
    """Give the handler fresh credentials, and start its process if that isn't running."""
    runner.around.identity = _identity(deployment)
    if runner.is_alive:
        return
    ending = runner.load()
    if ending.failure:
        show_failure(ending)
        raise UserError(f"Can't load {runner.location}.")


def _ask_about_the_past(deployment: Deployment, selection: Selection, yes: bool) -> None:
    past = sum(1 for row in select(deployment.ledger, selection) if row.is_for_consumers())
    if past:
        many = count(past, "past delivery", "past deliveries")
        print_note(
            f"Your code will run on {many}, with real side effects. A deployed consumer may "
            "already have done the same work."
        )
        confirm("Go ahead?", yes)


def _identity(deployment: Deployment) -> dict[str, str]:
    """Return the environment variables that give the handler the user's credentials and region."""
    keys: Any = deployment.aws.session.get_credentials()
    # `get_frozen_credentials` also refreshes credentials that are about to expire.
    keys = keys.get_frozen_credentials()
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
    """Polls the ledger, and yields each new row once.

    `now` should be AWS's clock, because this machine's clock may be wrong.
    """

    def __init__(self, ledger: Ledger, selection: Selection, now: Callable[[], float]) -> None:
        self._ledger = ledger
        self._selection = selection
        self._now = now
        self._cursor = selection.since
        # The rows already yielded, in order. Each entry is (row key, row timestamp).
        self._seen: dict[tuple[Key, int], None] = {}
        if not selection.since and (last := newest(ledger)):
            self._cursor = min(last.entered_at + 1, self._complete_until())
            for _ in self.poll():  # mark the existing rows as seen, so that they aren't shown
                pass

    def poll(self) -> Iterator[Row]:
        # Never move the cursor past `complete`, or later polls would miss rows that appear late.
        complete = self._complete_until()
        last = newest(self._ledger)
        if last is None:
            return
        window = replace(self._selection, since=self._cursor, until=last.entered_at)
        for row in select(self._ledger, window):
            if (row.key, row.entered_at) not in self._seen:
                self._seen[row.key, row.entered_at] = None
                yield row
                self._advance(min(row.entered_at, complete))
        self._advance(min(last.entered_at + 1, complete))

    def _complete_until(self) -> int:
        """Return the time before which no more rows can appear in the ledger's index."""
        return millis(self._now()) - OVERLAP_MS

    def _advance(self, reached: int) -> None:
        """Move the cursor forward, and forget the rows that are older than the cursor."""
        self._cursor = max(self._cursor, reached)
        while self._seen:
            key, entered_at = next(iter(self._seen))
            if entered_at >= self._cursor:
                break
            del self._seen[key, entered_at]
