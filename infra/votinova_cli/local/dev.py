"""`dev`: serves until interrupted, and hands each event to the user's consumer.

It runs no sweeper: its bus never fails, so no row stays pending.
"""

import json
import os
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import NamedTuple

from votinova_receiver.bus.envelope import Entry, as_delivered_text
from votinova_receiver.protocol.contract import SELECTORS, selects
from votinova_receiver.signing_keys import parse_secret

from ..choices import OutletChoice
from ..errors import UserError
from ..handlers.loader import Location
from ..handlers.outlets import UrlOutlet, event_line, url_outlet
from ..options import warn_if_unknown
from ..sending import http
from ..terminal import on_one_line, print_note, print_result
from . import gateway
from .cloud import Cloud, Json, LeanSession, emulated_aws
from .reloader import Reloader

IDLE_SECONDS = 0.05


class DevOptions(NamedTuple):
    port: int
    secret: str
    events: list[str]
    as_json: bool
    outlets: OutletChoice


def run(options: DevOptions) -> None:
    if not parse_secret(options.secret):
        raise UserError("The secret is blank. Pass --secret with a value, or leave it out.")
    for selector in options.events:
        warn_if_unknown(selector, SELECTORS)
    url = url_outlet(options.outlets)
    location = Location.parse(spec) if (spec := options.outlets.handler) else None
    inbox: SimpleQueue[Entry | Json] = SimpleQueue()
    shell = dict(os.environ)
    with emulated_aws(), suppress(KeyboardInterrupt), ExitStack() as running:
        cloud = Cloud(options.secret, inbox.put, session=LeanSession(inbox.put))
        _greet(options, running.enter_context(gateway.serve(options.port, cloud.receive)))
        if reloader := location and Reloader(location, cloud, shell):
            running.enter_context(reloader.runner)
        # Only the handler waits on this thread, so nothing that it does holds up the rest.
        server = Dev(options, reloader, url)
        (serving := threading.Thread(target=server.serve, args=[inbox], daemon=True)).start()
        if reloader:
            reloader.start()
        while serving.is_alive():  # it ends if what reads our output has gone
            if not (reloader and reloader.advance()):
                time.sleep(IDLE_SECONDS)


def _greet(options: DevOptions, url: str) -> None:
    where = "" if options.port == http.PORT else f" --url {url}"
    own_secret = "" if options.secret == http.SECRET else " --secret YOUR_SECRET"
    print_note(f"Listening on {url}", "bold")
    print_note("Nothing here touches AWS. Ctrl-C stops it. In another terminal, try:")
    print_note(f"  votinova-receiver simulate{where}{own_secret}", "cyan")


@dataclass
class Dev:
    options: DevOptions
    reloader: Reloader | None
    url: UrlOutlet | None

    def serve(self, inbox: "SimpleQueue[Entry | Json]") -> None:
        while True:
            news = None
            with suppress(Empty):
                news = inbox.get(timeout=0.2)
            if isinstance(news, Entry):
                try:
                    self._deliver(news)
                except BrokenPipeError:
                    return
            elif news:
                _show_request(news)
            has_retried = self.url and self.url.retry()
            if self.reloader and (news or has_retried):
                self.reloader.busy_at = time.monotonic()

    def _deliver(self, entry: Entry) -> None:
        detail, event = json.loads(entry.detail), as_delivered_text(entry)
        delivery_id = detail["metadata"]["delivery_id"]
        if self.options.events and not selects(self.options.events, entry.detail_type):
            print_note(event_line("skipped", entry.detail_type, delivery_id))
            return
        if self.options.as_json:
            print(on_one_line(event), flush=True)
        elif not (self.reloader or self.url):
            print_result(event_line("published", entry.detail_type, delivery_id))
            body = json.dumps(detail["data"], ensure_ascii=False, separators=(",", ":"))
            print_result(f"  {body}", "dim")
        if self.url:
            self.url.send(event)
        if self.reloader:
            self.reloader.events.append(event)


def _show_request(line: Json) -> None:
    """An accepted request gets its line as an event."""
    if line["message"] == "request" and line["outcome"] != "accepted":
        about = line.get("reason") or line.get("event_type", "")
        print_note(event_line(line["outcome"], about, line.get("delivery_id", "")))
        if "error" in line:
            print_note(f"  {line['error']}")
