"""The promises, checked from outside: requests, answers, table writes and bus entries."""

import io
import json
import math
import os
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

from examples.sessions.consumer import sessions
from tests.support import memory_aws
from votinova_receiver import once
from votinova_receiver.bus.envelope import Entry, as_delivered
from votinova_receiver.testing import make_context

TWIN_SECONDS = 30
SLACK = 9  # how far two containers' clocks can be apart


class Violation(BaseException):
    """Not an Exception, which the receiver would catch and turn into a 500."""


def check(condition, promise, *evidence):
    if not condition:
        raise Violation(f"{promise}: {evidence}")


@dataclass
class Exchange:
    who: str
    id: str
    timestamp: int
    body: bytes
    began: float
    ended: float = math.inf
    status: int = 0
    word: str = ""


class Audit:
    def __init__(self):
        self.counts = Counter()
        self.exchanges = []
        self.signed = defaultdict(list)  # by timestamp and body
        self.stored = {}  # the body that owns each id now
        self.honest = set()  # ids with their bodies, as Votinova's panel lists them
        self.discarded = set()
        self.expired = set()
        self.published = set()  # ids with their bodies
        self.last_copy = {}
        self.bus = []

    def count(self, what):
        self.counts[what] += 1

    def on_request(self, exchange):
        self.exchanges.append(exchange)
        if exchange.who == "honest":
            self.honest.add((exchange.id, exchange.body))
        if exchange.who != "forger":
            self.signed[exchange.timestamp, exchange.body].append(exchange)

    def on_write(self, old, new):
        if not new and old["sk"]["S"] == "delivery":  # expired: its id may be used afresh
            self.last_copy.pop(delivery_of(old)[0], None)
            self.expired.add(delivery_of(old)[0])
        if new and "body" in new:
            delivery_id, body = delivery_of(new)
            signed = (int(new["timestamp"]["N"]), body) in self.signed
            check(signed, "something forged was stored", delivery_id)
            if new["state"]["S"] == "discarded":
                self.discarded.add((delivery_id, body))
            if new["sk"]["S"] == "delivery":
                self.stored[delivery_id] = body

    def on_publish(self, entry, invocation):
        detail = entry["Detail"]
        check(invocation.role != "heartbeat", "a heartbeat published", detail)
        self.bus.append(Entry(entry["Source"], entry["DetailType"], detail))
        delivery_id = json.loads(detail)["metadata"]["delivery_id"]
        delivery = delivery_id, detail.partition('"data":')[2][:-1].encode()
        if invocation.role == "replay":
            self.count("replayed events")
            check(delivery in self.published, "a row that is marked published was lost", delivery)
            return
        if delivery_id in self.last_copy:
            self.count("second copies")
            earlier, publisher = self.last_copy[delivery_id]
            check(earlier == detail, "two copies differ", earlier, detail)
            # No timeout ends an operator's command before its lease does.
            if "release" not in (invocation.role, publisher.role):
                check(not publisher.running, "two publishers held one row", delivery_id)
                marked = delivery_id in publisher.marked
                check(not marked, "a marked row was published again", delivery_id)
        self.last_copy[delivery_id] = detail, invocation
        self.published.add(delivery)

    def on_answer(self, it):
        self.count(f"{it.who} {it.word}")
        check(it.word != "internal", "an exception escaped", it)
        check(it.who != "forger" or it.status != 200, "a forgery got a 200", it)
        lateness = abs(it.began - it.timestamp)
        others = [each for each in self.signed.get((it.timestamp, it.body), ()) if each.id != it.id]
        if it.word == "held" and it.who == "honest":
            conflict = self.stored.get(it.id, it.body) != it.body
            replay = lateness > TWIN_SECONDS - SLACK and any(
                it.began - each.began > TWIN_SECONDS - SLACK for each in others
            )
            check(conflict or replay, "an honest delivery was held without cause", it)
        if it.word == "accepted" and lateness > TWIN_SECONDS + SLACK:
            bound = [
                each
                for each in others
                if each.status == 200 and it.began - each.ended > TWIN_SECONDS + SLACK
            ]
            check(not bound, "a replayed capture got in", it, bound)

    def at_the_end(self, items, rng):
        """An answer proves nothing: only an event does, or a row that a person has seen or will."""
        states = {delivery_of(item): item["state"]["S"] for item in items if "body" in item}
        check("pending" not in states.values(), "rows stayed pending")
        held = {delivery for delivery, state in states.items() if state == "held"}
        on_bus = Counter((name.partition("~")[0], body) for name, body in self.published)
        kept = on_bus.keys() | held | self.discarded
        for it in self.exchanges:
            check(
                it.status != 200 or (it.id, it.body) in kept,
                "a delivery that got a 200 was lost",
                it,
            )
        for (delivery_id, _), names in on_bus.items():
            check(names == 1 or delivery_id in self.expired, "published under two ids", delivery_id)
        self._run_the_example(rng)

    def _run_the_example(self, rng):
        """The bus itself reorders and repeats, and the consumer fails now and then."""
        copies = self.bus + rng.sample(self.bus, len(self.bus) // 10)
        rng.shuffle(copies)
        table, acted = memory_aws.DynamoDB(keys=("session_id",)), defaultdict(list)

        def act(event):
            if rng.random() < 0.05:
                raise ConnectionError
            earlier = acted[event.delivery_id]
            again = event.replay_id in earlier if event.replay_id else earlier
            check(not again, "the consumer acted twice", event)
            earlier.append(event.replay_id)
            sessions.handler.__wrapped__(event)

        marks = memory_aws.DynamoDB(keys=("id",))
        handler = once(subscription="Sessions", table="marks", client=marks)(act)
        with (
            patch.dict(os.environ, SESSIONS_TABLE="sessions"),
            patch.object(sessions, "dynamodb", lambda: table),
            redirect_stdout(io.StringIO()),
        ):
            for entry in copies:
                try:
                    handler(as_delivered(entry), make_context())
                except ConnectionError:
                    copies.append(entry)
        missed = {delivery_id for delivery_id, _ in self.published} - acted.keys()
        check(not missed, "the consumer never acted", missed)


def delivery_of(item):
    return item["pk"]["S"].removeprefix("id#"), item.get("body", {}).get("B")
