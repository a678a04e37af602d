"""`dev`: serves until interrupted, and hands each event to the user's consumer.

It runs no sweeper: its bus never fails, so no row stays pending.
"""

import json
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

from botocore.exceptions import ClientError

from votinova_receiver.aws import error_code
from votinova_receiver.bus.delivered import as_delivered_text
from votinova_receiver.bus.envelope import Entry
from votinova_receiver.protocol.event_types import SELECTORS, selects
from votinova_receiver.signing_keys import parse_secret
from votinova_receiver.testing import sandbox

from ..choices import OutletChoice
from ..errors import UserError
from ..handlers.outlets import HandlerOutlet, UrlOutlet, event_line, show_failure, url_outlet
from ..inputs import warn_if_unknown
from ..sending import address
from ..terminal import count, on_one_line, print_note, print_result
from . import gateway
from .cloud import Cloud, Json, emulated_aws
from .lean import LeanSession
from .watcher import watching

# Another kind of file counts as saved only after this much quiet. The handler, or a pipe that
# takes our output, may be what wrote it, and a reload would then set off the next.
QUIET_SECONDS = 1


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
    # Other threads only put things here, so all output and all the user's code run on this one.
    inbox: SimpleQueue[Entry | Json | set[Path]] = SimpleQueue()
    with emulated_aws(), sandbox(), suppress(KeyboardInterrupt), ExitStack() as running:
        cloud = Cloud(options.secret, inbox.put, session=LeanSession(inbox.put))
        handler = HandlerOutlet(spec) if (spec := options.outlets.handler) else None
        if handler:
            running.enter_context(watching(handler.loader.folder, inbox.put))
        _greet(options, running.enter_context(gateway.serve(options.port, cloud.receive)))
        server = Dev(options, cloud, handler, url)
        server.load()
        while True:
            with suppress(Empty):
                server.take(inbox.get(timeout=0.2))
            server.retry_forwards()


def _greet(options: DevOptions, url: str) -> None:
    where = "" if options.port == address.PORT else f" --url {url}"
    own_secret = "" if options.secret == address.SECRET else " --secret YOUR_SECRET"
    print_note(f"Listening on {url}", "bold")
    print_note("Nothing here touches AWS. Ctrl-C stops it. In another terminal, try:")
    print_note(f"  votinova-receiver simulate{where}{own_secret}", "cyan")


class Dev:
    def __init__(
        self,
        options: DevOptions,
        cloud: Cloud,
        handler: HandlerOutlet | None,
        url: UrlOutlet | None,
    ) -> None:
        self._options = options
        self._cloud = cloud
        self._handler = handler
        self._url = url
        self._kept: list[str] = []  # events that the handler hasn't got through
        self._busy_at = time.monotonic()

    def take(self, news: Entry | Json | set[Path]) -> None:
        if isinstance(news, Entry):
            self._deliver(news)
        elif isinstance(news, dict):
            _show_request(news)
        elif (
            any(path.suffix == ".py" for path in news)
            or time.monotonic() > self._busy_at + QUIET_SECONDS
        ):
            self.load(again=True)
        else:
            return
        self._busy_at = time.monotonic()

    def retry_forwards(self) -> None:
        if self._url and self._url.retry():
            self._busy_at = time.monotonic()

    def load(self, again: bool = False) -> None:
        if not (handler := self._handler):
            return
        error = handler.load()
        if (
            again
            and isinstance(error, ClientError)
            and error_code(error) == "ResourceInUseException"
        ):
            print_note("Your code creates a table on import, so its tables start afresh.", "yellow")
            self._cloud.drop_other_tables()
            error = handler.load()
        if isinstance(error, UserError) and not again:
            raise error
        if error:
            print_note(
                f"Can't load {handler.loader.spec}. Events wait until you save a fix.", "red"
            )
            show_failure(error)
            return
        waiting, self._kept = self._kept, []
        rerun = f" Running {count(len(waiting), 'event')} again." if waiting else ""
        if again:
            print_note(f"Reloaded {handler.loader.spec}.{rerun}", "bold")
        else:
            print_note(f"Loaded {handler.loader.spec}. Save a file in its folder to reload it.")
        self._kept = [event for event in waiting if not handler.send(event)]

    def _deliver(self, entry: Entry) -> None:
        detail, event = json.loads(entry.detail), as_delivered_text(entry)
        delivery_id = detail["metadata"]["delivery_id"]
        if self._options.events and not selects(self._options.events, entry.detail_type):
            print_note(event_line("skipped", entry.detail_type, delivery_id))
            return
        if self._options.as_json:
            print(on_one_line(event), flush=True)
        elif not (self._handler or self._url):
            print_result(event_line("published", entry.detail_type, delivery_id))
            body = json.dumps(detail["data"], ensure_ascii=False, separators=(",", ":"))
            print_result(f"  {body}", "dim")
        if self._url:
            self._url.send(event)
        if self._handler and not self._handler.send(event):
            self._kept.append(event)


def _show_request(line: Json) -> None:
    """An accepted request gets its line as an event."""
    if line["message"] == "request" and line["outcome"] != "accepted":
        about = line.get("reason") or line.get("event_type", "")
        print_note(event_line(line["outcome"], about, line.get("delivery_id", "")))
        if "error" in line:
            print_note(f"  {line['error']}")
