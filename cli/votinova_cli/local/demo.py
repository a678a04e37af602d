"""The command `demo`, which sends sample deliveries to a local receiver and simulates faults."""

import time
from collections import Counter
from random import Random
from typing import Any

from botocore.exceptions import EndpointConnectionError
from botocore.session import Session
from rich.text import Text

from votinova_receiver.ledger.rows import State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.contract import CATALOGUE, RETRY_WAITS
from votinova_receiver.settings import SWEEP_INTERVAL
from votinova_receiver.testing import session_script

from ..options import examples
from ..sending import http
from ..sending.votinova import Delivery, Recipient, make_delivery
from ..terminal import STYLES, print_result, text
from . import gateway
from .cloud import Cloud, emulated_aws


class Demo:
    """A local receiver whose clock can jump ahead, and whose bus can be made to fail."""

    def __init__(self) -> None:
        self.now = time.time()
        self.outage = False
        self.url = ""
        self.script = session_script(Random(), questions=1)
        self.genuine: list[Delivery] = []
        self.on_bus: list[tuple[str, str]] = []
        session = Session()
        session.register("before-call.eventbridge.PutEvents", self._fail_in_outage)
        self.cloud = Cloud(http.SECRET, clock=lambda: self.now, session=session)

    def _fail_in_outage(self, **_: Any) -> None:
        if self.outage:
            raise EndpointConnectionError(endpoint_url="EventBridge")

    def deliver(self, note: str = "", age: float = 0) -> Delivery:
        """Send the session's next delivery."""
        self.now += 1
        planned = self.script[len(self.genuine)]
        delivery = make_delivery(planned.event_type, planned.data, f"d-{len(self.genuine) + 1:02}")
        self.genuine.append(delivery)
        self.send(delivery, note, signed_at=self.now - age)
        return delivery

    def send(
        self, delivery: Delivery, note: str, signed_at: float, secret: str = http.SECRET
    ) -> None:
        answer = delivery.send(Recipient(self.url, secret), signed_at)
        reached = "bus" if self._collect() else "-"
        print_result(_columns(delivery.id, delivery.event_type, str(answer), reached, note))

    def sweep(self) -> None:
        self.now += SWEEP_INTERVAL
        self.cloud.sweep()
        for delivery_id, event_type in self._collect():
            print_result(_columns(delivery_id, event_type, "sweeper", "bus", ""))

    def _collect(self) -> list[tuple[str, str]]:
        arrived = [
            (event["detail"]["metadata"]["delivery_id"], event["detail-type"])
            for event in self.cloud.take_events()
        ]
        self.on_bus += arrived
        return arrived


@examples("demo")
def demo() -> bool:
    """Play a made-up session locally, with simulated faults.

    Needs no AWS account. Exits 1 if a delivery was lost or duplicated, or a forgery got through.
    """
    with emulated_aws():
        scene = Demo()
        with gateway.serve(0, scene.cloud.receive) as scene.url:
            _play(scene)
        return _tally(scene)


def _play(demo: Demo) -> None:
    print_result("A live session, through the real handlers on an emulated AWS", "bold")
    for _ in range(4):
        demo.deliver()
    closed = demo.deliver()
    captured_at = demo.now

    _heading("Repeats, forgeries and replays")
    demo.now += RETRY_WAITS[0]
    demo.send(closed, "Votinova retries", demo.now)
    forgery = make_delivery("session.ended", delivery_id="x-01")
    demo.send(forgery, "a forgery", demo.now, secret="whsec_guessed")
    demo.deliver("a retry, 48 min late", age=sum(RETRY_WAITS))
    demo.now += 60
    demo.send(closed._replace(id="x-02"), "d-05 under a new id", captured_at)

    _heading("EventBridge goes down")
    demo.outage = True
    demo.deliver("safe in the ledger")
    demo.deliver("safe in the ledger")

    _heading("EventBridge recovers")
    demo.outage = False
    demo.sweep()
    demo.deliver()
    demo.deliver()


def _tally(demo: Demo) -> bool:
    ledger = demo.cloud.receiver.ledger
    states = Counter(row.state for row in select(ledger, Selection()))
    sent = {(delivery.id, delivery.event_type) for delivery in demo.genuine}
    arrived = set(demo.on_bus)
    figures = [
        ("deliveries on the bus", len(sent & arrived), len(sent)),
        ("event types", len({event_type for _, event_type in arrived}), len(CATALOGUE)),
        ("second copies, forgeries or replays", len(demo.on_bus) - len(sent & arrived), 0),
        ("rows published", states[State.PUBLISHED], len(sent)),
        ("rows pending", states[State.PENDING], 0),
        ("row held for an operator", states[State.HELD], 1),
    ]
    _heading("Counted from the bus and the ledger")
    for label, actual, expected in figures:
        remark = text("") if actual == expected else text(f"  expected {expected}", "red")
        print_result(text(f"  {actual:>2}  {label}") + remark)
    right = all(actual == expected for _, actual, expected in figures)
    print_result("")
    if right:
        print_result(
            "Nothing lost, nothing published twice, no forged request accepted.", "bold green"
        )
    else:
        print_result("The tally is wrong.", "bold red")
    return right


def _heading(title: str) -> None:
    print_result("")
    print_result(title, "bold")


def _columns(delivery_id: str, event_type: str, answer: str, reached: str, note: str) -> Text:
    style = "green" if answer == "sweeper" else STYLES.get(answer.split()[-1], "red")
    line = text(f"  {delivery_id} {event_type:<29} ") + text(f"{answer:<17} ", style)
    line += text(f"{reached:<3} ") + text(note, "dim")
    line.rstrip()
    return line
