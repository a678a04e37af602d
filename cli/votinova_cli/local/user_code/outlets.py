"""Hands events to a consumer on the developer's machine: a Python function, or a URL.

A consumer's failure is shown, and doesn't stop the events that follow.
"""

import json
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Annotated, NamedTuple

from rich.text import Text
from typer import Option

from votinova_receiver.bus import envelope
from votinova_receiver.errors import VotinovaError
from votinova_shared.zips.consumer_zip import Zip
from votinova_shared.zips.ignoring import Files
from votinova_shared.zips.import_check import Surroundings, find_problems
from votinova_shared.zips.location import TIMEOUT, Location

from ... import options as o
from ...errors import UserError
from ...sending import http
from ...terminal import print_note, styled, text
from .child import Ending
from .runner import Runner

LONGEST_WAIT = 15
_TIMEOUT = Option(min=1, max=o.LARGEST, metavar="SECONDS", help="The handler's limit for an event.")


@dataclass(frozen=True)
class OutletChoice:
    forward_to: Annotated[o.Text, Option(metavar="URL", help="POST each event to it.")] = None
    headers: Annotated[
        o.Texts,
        Option("--header", metavar="'NAME: VALUE'", help="Send it with --forward-to. Repeatable."),
    ] = None
    handler: Annotated[
        o.Text,
        Option(metavar="WHERE:FUNCTION", help="Call this Lambda handler, in a module or a file."),
    ] = None
    root: Annotated[
        o.Text, Option(metavar="FOLDER", help="The top of the handler's zip, as for its function.")
    ] = None
    timeout: Annotated[int, _TIMEOUT] = TIMEOUT

    def parse(self) -> "tuple[UrlOutlet | None, Location | None]":
        if self.headers and self.forward_to is None:
            raise UserError("--header goes with --forward-to.")
        if self.root is not None and not self.handler:
            raise UserError("--root goes with --handler.")
        url = None if self.forward_to is None else UrlOutlet(self.forward_to, self.headers or [])
        return url, Location.parse(self.handler, self.root) if self.handler else None


def event_line(outcome: str, about: str, delivery_id: str, seconds: float | None = None) -> Text:
    """80 columns hold the longest type and an id from `send`."""
    took = ""
    if seconds is not None:
        took = f"{seconds * 1000:.0f} ms" if seconds < 10 else f"{seconds:.0f} s"
    line = text(f"{datetime.now(UTC):%H:%M:%S} ", "dim") + styled(outcome, 9)
    return line + text(f" {took:>7} ", "dim") + text(f"{about:<29} ") + text(delivery_id, "dim")


def show_event(event: str, outcome: str, seconds: float | None = None) -> None:
    fields = json.loads(event)
    delivery_id = fields["detail"]["metadata"]["delivery_id"]
    print_note(event_line(outcome, fields["detail-type"], delivery_id, seconds))


def run_and_show(runner: Runner, event: str) -> bool:
    """Return whether the handler got through the event."""
    ending = runner.run(event)
    show_event(event, ending.outcome, ending.seconds)
    show_failure(ending)
    return not ending.failure


def warn_about_lambda(location: Location) -> None:
    """Say what would keep the handler from starting on Lambda, though it may start here.

    Only the synth installs packages, so here each one of this environment counts as installed.
    """
    zip = Zip(Files(location.root), sys.version_info[:2])
    try:
        problems = find_problems(zip, location, Surroundings(find_spec))
    except VotinovaError as error:
        for line in f"Warning: The synth would stop here. {error}".splitlines():
            print_note(line, "yellow")
        return
    for problem in problems:
        print_note(f"Warning: {problem.text}", "yellow")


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
            headers = self._headers | {envelope.KEY_HEADER: key}
            status, _ = http.post(self._url, event.encode(), headers)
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
        for position, kept in enumerate(due):
            if not self.send(kept.event, min(2 * kept.wait, LONGEST_WAIT)):
                later = self._retries[-1]
                self._retries += [later._replace(event=it.event) for it in due[position + 1 :]]
                break
        return bool(due)
