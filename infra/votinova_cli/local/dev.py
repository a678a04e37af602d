"""`dev`: serves until interrupted, and shows what a rule delivers."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from votinova_receiver.settings import SWEEP_INTERVAL
from votinova_receiver.signing_keys import parse_secret

from ..errors import UserError
from ..terminal import STYLES, print_json, print_note, print_result, text
from . import address, gateway
from . import handler as consumers
from .cloud import Cloud, Json, emulated_aws


def run(
    port: int,
    secret: str,
    as_json: bool,
    forward_to: str | None,
    headers: list[str] | None,
    handler: str | None,
) -> None:
    if not parse_secret(secret):
        raise UserError("The secret is blank. Pass --secret with a value, or leave it out.")
    activity = threading.Event()

    def on_log(line: Json) -> None:
        _print_log(line)
        activity.set()

    with emulated_aws(), suppress(KeyboardInterrupt):
        cloud = Cloud(secret, on_log)
        cloud.equip_consumer()
        show: Callable[[Json], None] = print_json if as_json else _print_event
        outlets = consumers.load(forward_to, headers, handler)
        with gateway.serve(port, cloud.receive) as url:
            where = "" if port == address.PORT else f" --url {url}"
            own_secret = "" if secret == address.SECRET else " --secret YOUR_SECRET"
            print_note(f"Listening on {url}", "bold")
            print_note("Nothing here touches AWS. Ctrl-C stops it. In another terminal, try:")
            print_note(f"  votinova-receiver send session.started{where}{own_secret}", "cyan")
            sweep_at = time.monotonic() + SWEEP_INTERVAL
            while True:
                activity.wait(1)
                activity.clear()
                if time.monotonic() >= sweep_at:
                    cloud.sweep()
                    sweep_at = time.monotonic() + SWEEP_INTERVAL
                for event in cloud.take_events():
                    show(event)
                    for outlet in outlets:
                        outlet(json.dumps(event))


def _print_log(line: Json) -> None:
    if line["message"] == "request":
        words = (line.get(name) for name in ("status", "outcome", "reason", "delivery_id", "error"))
        print_note(" ".join(str(word) for word in words if word), STYLES[line["outcome"]])
    elif line["message"] == "publish":
        print_note(f"sweeper: {line['delivery_id']} is {line['state']}", STYLES[line["state"]])


def _print_event(event: Json) -> None:
    detail = event["detail"]
    print_result(
        text(event["detail-type"], "bold") + text(f"  {detail['metadata']['delivery_id']}")
    )
    print_result(f"  {json.dumps(detail['data'], ensure_ascii=False, separators=(',', ':'))}")
