"""Hands events to a consumer on the developer's machine: a Python function, or a URL.

A consumer's failure is shown, and doesn't stop the events that follow.
"""

import json
import time
from datetime import UTC, datetime
from typing import NamedTuple

from rich.text import Text

from votinova_receiver.bus import envelope

from ..choices import OutletChoice
from ..errors import UserError
from ..sending import http
from ..terminal import STYLES, print_note, text
from .child import Ending
from .runner import Runner

LONGEST_WAIT = 15


def event_line(
    outcome: str, event_type: str, delivery_id: str, seconds: float | None = None
) -> Text:
    """80 columns hold the longest type and an id from `send`."""
    took = (
        ""
        if seconds is None
        else f"{seconds * 1000:.0f} ms"
        if seconds < 10
        else f"{seconds:.0f} s"
    )
    line = text(f"{datetime.now(UTC):%H:%M:%S} ", "dim") + text(
        f"{outcome:<9} ", STYLES.get(outcome, "dim")
    )
    return line + text(f"{took:>7} ", "dim") + text(f"{event_type:<29} ") + text(delivery_id, "dim")


def show_event(event: str, outcome: str, seconds: float | None = None) -> None:
    fields = json.loads(event)
    print_note(
        event_line(
            outcome, fields["detail-type"], fields["detail"]["metadata"]["delivery_id"], seconds
        )
    )


def run_and_show(runner: Runner, event: str) -> bool:
    """Return whether the handler got through the event."""
    ending = runner.run(event)
    show_event(event, ending.outcome, ending.seconds)
    show_failure(ending)
    return not ending.failure


def show_failure(ending: Ending) -> None:
    for line in ending.failure:
        print_note(f"  {line}")


class _Retry(NamedTuple):
    event: str
    due: float
    wait: float


class UrlOutlet:
    """Posts each event as an HTTPS subscription does, and tries again until it gets a 2xx."""

    def __init__(self, url: str, headers: list[str]) -> None:
        self._url = http.check_url("--forward-to", url)
        self._headers = http.parse_headers(headers)
        self._retries: list[_Retry] = []

    def send(self, event: str, wait: float = 1) -> bool:
        """Return whether anything answered."""
        key = json.loads(event)["detail"]["metadata"]["idempotency_key"]
        started, status = time.perf_counter(), None
        try:
            status = http.post(
                self._url, event.encode(), self._headers | {envelope.KEY_HEADER: key}
            ).status
            failure = None if 200 <= status < 300 else f"{self._url} answered {status}."
            if status in (401, 407):
                failure = f"{failure} On AWS that de-authorises the connection, so answer 403."
        except UserError as error:
            failure = str(error)
        show_event(event, "failed" if failure else "forwarded", time.perf_counter() - started)
        if failure:
            print_note(f"  {failure} Trying again in {wait:.0f} s.")
            self._retries.append(_Retry(event, time.monotonic() + wait, wait))
        return status is not None

    def retry(self) -> bool:
        """Send what is due, if anything is. While nothing answers, only one event is tried."""
        now = time.monotonic()
        due = [each for each in self._retries if each.due <= now]
        self._retries = [each for each in self._retries if each.due > now]
        for position, each in enumerate(due):
            if not self.send(each.event, min(2 * each.wait, LONGEST_WAIT)):
                later = self._retries[-1]
                self._retries += [
                    rest._replace(due=later.due, wait=later.wait) for rest in due[position + 1 :]
                ]
                break
        return bool(due)


def url_outlet(choice: OutletChoice) -> UrlOutlet | None:
    if choice.headers and choice.forward_to is None:
        raise UserError("--header goes with --forward-to.")
    return None if choice.forward_to is None else UrlOutlet(choice.forward_to, choice.headers)
