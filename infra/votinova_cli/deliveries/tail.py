"""`tail`: follows the ledger by reading it, so that nothing has to be created in the account."""

import os
import time
from contextlib import suppress

from botocore.exceptions import ConnectionError, HTTPClientError

from votinova_receiver.bus import envelope
from votinova_receiver.bus.delivered import as_delivered_text
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.testing import sandbox

from ..choices import OutletChoice, StackChoice
from ..deployed.deployment import Deployment, find
from ..errors import UserError
from ..handlers.outlets import HandlerOutlet, UrlOutlet, show_failure, url_outlet
from ..terminal import confirm, count, print_note
from .follower import Follower, is_for_consumers
from .listing import Listing

POLL_SECONDS = 1


def run(
    stack: StackChoice, selection: Selection, choice: OutletChoice, yes: bool, as_json: bool
) -> None:
    deployment = find(stack)
    _prepare_environment(deployment)
    url = url_outlet(choice)
    function = HandlerOutlet(choice.handler) if choice.handler else None
    print_note(deployment.title, "dim")
    if selection.since and (url or function):
        _ask_about_the_past(deployment, selection, yes)
    if function and (failure := function.load()):
        show_failure(failure)
        raise UserError(f"Can't load {choice.handler}.")
    outlets: list[UrlOutlet | HandlerOutlet] = [each for each in (url, function) if each]
    follower, listing = Follower(deployment.ledger, selection, deployment.now), Listing(as_json)
    print_note("Following deliveries. Ctrl-C stops.", "dim")
    # A record in a real table would make the deployed consumer drop the event.
    with sandbox(), suppress(KeyboardInterrupt):
        while True:
            try:
                for row in follower.poll():
                    listing.show(row)
                    if is_for_consumers(row):
                        entry = envelope.entry(row, deployment.manifest.endpoint)
                        event = as_delivered_text(entry, deployment.account, deployment.region)
                        for outlet in outlets:
                            outlet.send(event)
            except LedgerUnavailable as error:
                if not isinstance(error.__cause__, ConnectionError | HTTPClientError):
                    raise
                print_note("Can't reach AWS. Trying again; nothing will be skipped.", "yellow")
            if url:
                url.retry()
            time.sleep(POLL_SECONDS)


def _ask_about_the_past(deployment: Deployment, selection: Selection, yes: bool) -> None:
    if past := sum(map(is_for_consumers, select(deployment.ledger, selection))):
        print_note(
            f"Your code will act, for real, on {count(past, 'past delivery', 'past deliveries')}, "
            "whatever a deployed consumer has already done."
        )
        confirm("Go ahead?", yes)


def _prepare_environment(deployment: Deployment) -> None:
    """Point a handler at the stack's account."""
    os.environ["AWS_DEFAULT_REGION"] = os.environ["AWS_REGION"] = deployment.region
    if profile := deployment.aws.session.profile:
        os.environ["AWS_PROFILE"] = profile
