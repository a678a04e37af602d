"""`dev`: serves until interrupted, and shows what a rule delivers."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from votinova_receiver.settings import SWEEP_INTERVAL
from votinova_receiver.signing_keys import parse_secret

from ..errors import Advice
from ..terminal import STYLES, say, say_json, tell, text
from . import address, gateway
from . import handler as consumers
from .cloud import Cloud, Json, sandbox


def run(port: int, secret: str, as_json: bool, forward_to: str | None, handler: str | None) -> None:
    if not parse_secret(secret):
        raise Advice("The secret is blank. Pass --secret with a value, or leave it out.")
    activity = threading.Event()

    def on_log(line: Json) -> None:
        _tell_log(line)
        activity.set()

    with sandbox(), suppress(KeyboardInterrupt):
        cloud = Cloud(secret, on_log)
        cloud.equip_consumer()
        show: Callable[[Json], None] = say_json if as_json else _say_event
        outlets = consumers.load(forward_to, handler)
        with gateway.serve(port, cloud.receive) as url:
            where = "" if port == address.PORT else f" --url {url}"
            own_secret = "" if secret == address.SECRET else " --secret YOUR_SECRET"
            tell(f"Listening on {url}", "bold")
            tell("Nothing here touches AWS. Ctrl-C stops it. In another terminal, try:")
            tell(f"  votinova-receiver send session.started{where}{own_secret}", "cyan")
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


def _tell_log(line: Json) -> None:
    if line["message"] == "request":
        words = (line.get(name) for name in ("status", "outcome", "reason", "delivery_id", "error"))
        tell(" ".join(str(word) for word in words if word), STYLES[line["outcome"]])
    elif line["message"] == "publish":
        tell(f"sweeper: {line['delivery_id']} is {line['state']}", STYLES[line["state"]])


def _say_event(event: Json) -> None:
    detail = event["detail"]
    say(text(event["detail-type"], "bold") + text(f"  {detail['metadata']['delivery_id']}"))
    say(f"  {json.dumps(detail['data'], ensure_ascii=False, separators=(',', ':'))}")
