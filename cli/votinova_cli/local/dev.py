"""The `dev` command: serves the receiver locally, and passes its events to the user's code."""

import json
import os
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Annotated

from typer import Option

from votinova_receiver.bus.envelope import Entry, as_delivered_text
from votinova_receiver.protocol.contract import SELECTORS, selects
from votinova_receiver.signing_keys import parse_secret
from votinova_shared.commands import Address

from .. import options as o
from ..errors import UserError
from ..sending import http
from ..terminal import on_one_line, print_note, print_result
from . import gateway
from .cloud import Cloud, Json, LeanSession, emulated_aws
from .reloader import Reloader
from .user_code.outlets import OutletChoice, UrlOutlet, event_line

IDLE_SECONDS = 0.05


@o.examples(
    "dev --handler src/reports.py:handler --event report.ready",
    "dev --forward-to http://127.0.0.1:3000/events",
    "dev --json | jq .detail.data",
)
def dev(
    *,
    host: Annotated[
        str, Option(metavar="IP", help="The address to listen on. In a container, pass 0.0.0.0.")
    ] = http.HOST,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on; 0 picks a free port.")
    ] = http.PORT,
    secret: Annotated[str, Option(envvar="VOTINOVA_SECRET", help="The signing key.")] = http.SECRET,
    events: o.Events = None,
    as_json: o.Json = False,
    outlets: OutletChoice,
) -> None:
    """Run the receiver's code on this machine.

    AWS is emulated in memory, so all data is lost on exit. Your --handler's boto3 calls also go to
    the emulator. When you save a file, the command reloads your handler and retries the failed
    events.
    """
    if not parse_secret(secret):
        raise UserError("The secret is blank. Pass --secret with a value, or leave it out.")
    for selector in events or ():
        o.warn_if_unknown(selector, SELECTORS)
    forwarder, location = outlets.parse()
    inbox: SimpleQueue[Entry | Json] = SimpleQueue()  # events, and the receiver's log lines
    shell = dict(os.environ)
    with emulated_aws(), suppress(KeyboardInterrupt), ExitStack() as running:
        cloud = Cloud(secret, inbox.put, session=LeanSession(inbox.put))
        url = running.enter_context(gateway.serve(port, cloud.receive, host))
        print_note(f"Listening on {url}", "bold")
        print_note("Nothing here touches AWS. Ctrl-C stops it. In another terminal, try:")
        print_note(f"  {Address.of(url=url).command('simulate')}", "cyan")
        if secret != http.SECRET:
            print_note(
                "`simulate` needs this server's secret. Set VOTINOVA_SECRET or pass --secret."
            )
        reloader = None
        if location:
            reloader = Reloader(location, cloud, shell, outlets.timeout)
            running.enter_context(reloader.runner)
        # The local receiver puts its events and log lines on the queue `inbox`. The main thread
        # blocks while the user's handler runs, so a second thread reads that queue.
        router = Router(events or ["*"], as_json, reloader, forwarder)
        routing = threading.Thread(target=router.serve, args=[inbox], daemon=True)
        routing.start()
        if reloader:
            reloader.load(first=True)
        while routing.is_alive():  # the thread ends if the program reading our output exits
            if not (reloader and reloader.advance()):
                time.sleep(IDLE_SECONDS)


@dataclass
class Router:
    """Passes each event that matches `events` to the user's handler, URL or terminal."""

    events: list[str]
    as_json: bool
    reloader: Reloader | None
    url: UrlOutlet | None

    def serve(self, inbox: "SimpleQueue[Entry | Json]") -> None:
        with suppress(BrokenPipeError):
            while True:
                news = None
                with suppress(Empty):
                    news = inbox.get(timeout=0.2)
                if isinstance(news, Entry):
                    self._deliver(news)
                elif news:
                    _show_request(news)
                has_retried = self.url and self.url.retry()
                if self.reloader and (news or has_retried):
                    self.reloader.busy_at = time.monotonic()

    def _deliver(self, entry: Entry) -> None:
        detail = json.loads(entry.detail)
        event = as_delivered_text(entry)
        delivery_id = detail["metadata"]["delivery_id"]
        if not selects(self.events, entry.detail_type):
            print_note(event_line("skipped", entry.detail_type, delivery_id))
            return
        if self.as_json:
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
    """Print the receiver's log line for a request. Skip accepted requests, which `Router` shows."""
    if line["message"] == "request" and line["outcome"] != "accepted":
        about = line.get("reason") or line.get("event_type", "")
        print_note(event_line(line["outcome"], about, line.get("delivery_id", "")))
        if "error" in line:
            print_note(f"  {line['error']}")
