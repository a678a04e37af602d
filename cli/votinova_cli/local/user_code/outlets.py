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

LONGEST_WAIT = 15  # the longest wait before retrying a POST, in seconds
_TIMEOUT = Option(
    min=1, max=o.LARGEST, metavar="SECONDS", help="How long the handler may run for one event."
)


@dataclass(frozen=True)
class OutletChoice:
    """The options that say where the commands `dev` and `tail` send each event."""

    forward_to: Annotated[o.Text, Option(metavar="URL", help="POST each event to this URL.")] = None
    headers: Annotated[
        o.Texts,
        Option(
            "--header",
            metavar="'NAME: VALUE'",
            help="A header to add to each --forward-to request. Repeatable.",
        ),
    ] = None
    handler: Annotated[
        o.Text,
        Option(
            metavar="WHERE:FUNCTION",
            help="Run this Lambda handler, such as src/consumer.py:handler or consumer:handler.",
        ),
    ] = None
    root: Annotated[
        o.Text,
        Option(metavar="FOLDER", help="The folder that you deploy as the handler's Lambda zip."),
    ] = None
    timeout: Annotated[int, _TIMEOUT] = TIMEOUT

    def parse(self) -> "tuple[UrlOutlet | None, Location | None]":
        if self.headers and self.forward_to is None:
            raise UserError("--header goes with --forward-to.")
        if self.root is not None and not self.handler:
            raise UserError("--root goes with --handler.")
        url = None if self.forward_to is None else UrlOutlet(self.forward_to, self.headers or [])
        location = Location.parse(self.handler, self.root) if self.handler else None
        return url, location


def event_line(outcome: str, about: str, delivery_id: str, seconds: float | None = None) -> Text:
    """Format one line of output about an event, with columns sized for an 80-column terminal."""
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
    """Run the handler on an event, print the result, and return whether the handler succeeded."""
    ending = runner.run(event)
    show_event(event, ending.outcome, ending.seconds)
    show_failure(ending)
    return not ending.failure


def warn_about_lambda(location: Location) -> None:
    """Warn about anything that would stop the handler from starting on Lambda.

    This check assumes that every locally installed package will also be deployed.
    """
    zip = Zip(Files(location.root), sys.version_info[:2])
    try:
        problems = find_problems(zip, location, Surroundings(find_spec))
    except VotinovaError as error:
        for line in f"Warning: `cdk synth` would fail. {error}".splitlines():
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
    """Posts each event to a URL as EventBridge would, and retries until it gets a 2xx response."""

    def __init__(self, url: str, headers: list[str]) -> None:
        self._url = http.check_url("--forward-to", url)
        self._headers = http.parse_headers(headers)
        self._retries: list[_Retry] = []

    def send(self, event: str, wait: float = 1) -> bool:
        """Post an event, and return whether the server answered, with any status.

        If the post fails, schedule a retry in `wait` seconds.
        """
        key = json.loads(event)["detail"]["metadata"]["idempotency_key"]
        started = time.perf_counter()
        status = None
        try:
            headers = self._headers | {envelope.KEY_HEADER: key}
            status, _ = http.post(self._url, event.encode(), headers)
            failure = None if 200 <= status < 300 else f"{self._url} answered {status}."
            if status in (401, 407):
                failure = (
                    f"{failure} On AWS, that status makes EventBridge de-authorise its connection "
                    "to your server and stop delivering. Answer 403 instead."
                )
        except UserError as error:
            failure = str(error)
        show_event(event, "failed" if failure else "forwarded", time.perf_counter() - started)
        if failure:
            print_note(f"  {failure} Trying again in {wait:.0f} s.")
            self._retries.append(_Retry(event, time.monotonic() + wait, wait))
        return status is not None

    def retry(self) -> bool:
        """Send the events whose retry is due, and return whether there were any.

        If the server doesn't answer one event, it is probably down, so postpone the others untried.
        """
        now = time.monotonic()
        due = [retry for retry in self._retries if retry.due <= now]
        self._retries = [retry for retry in self._retries if retry.due > now]
        for position, retry in enumerate(due):
            was_answered = self.send(retry.event, min(2 * retry.wait, LONGEST_WAIT))
            if not was_answered:
                rescheduled = self._retries[-1]  # the retry that `send` has just scheduled
                for untried in due[position + 1 :]:
                    self._retries.append(rescheduled._replace(event=untried.event))
                break
        return bool(due)
