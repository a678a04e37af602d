"""The promises, checked from outside: requests, answers, table writes and bus entries."""

import json
import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from unittest.mock import patch

from examples.sessions.consumer import sessions
from tests import memory_aws
from votinova_cli.consumers import LambdaContext
from votinova_receiver import once
from votinova_receiver.envelope import Entry
from votinova_receiver.testing import as_delivered

TWIN_SECONDS, FLOOD_ROWS = 30, 10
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
        self.held = defaultdict(set)  # ids, by body
        self.published = set()  # ids with their bodies
        self.last_copy = {}
        self.bus = []

    def count(self, what):
        self.counts[what] += 1

    def on_request(self, exchange):
        self.exchanges.append(exchange)
        if exchange.who != "forger":
            self.signed[exchange.timestamp, exchange.body].append(exchange)

    def on_write(self, old, new):
        if not new and old["sk"]["S"] == "delivery":  # expired: its id may be used afresh
            self.last_copy.pop(old["pk"]["S"].removeprefix("id#"), None)
        if new and "body" in new:
            delivery_id, body = new["pk"]["S"].removeprefix("id#"), new["body"]["B"]
            signed = (int(new["timestamp"]["N"]), body) in self.signed
            check(signed, "something forged was stored", delivery_id)
            if new["state"]["S"] == "held":
                self.held[body].add(delivery_id)
            else:
                self.stored[delivery_id] = body

    def on_publish(self, entry, invocation):
        detail = entry["Detail"]
        delivery_id = json.loads(detail)["metadata"]["delivery_id"]
        if delivery_id in self.last_copy:
            self.count("second copies")
            earlier, publisher = self.last_copy[delivery_id]
            check(not publisher.running, "two publishers held one row", delivery_id)
            check(
                delivery_id not in publisher.marked, "a marked row was published again", delivery_id
            )
            check(earlier == detail, "two copies differ", earlier, detail)
        self.last_copy[delivery_id] = detail, invocation
        self.published.add((delivery_id, detail.partition('"data":')[2][:-1].encode()))
        self.bus.append(Entry(entry["Source"], entry["DetailType"], detail))

    def on_answer(self, it):
        self.count(f"{it.who} {it.word}")
        check(it.word != "internal", "an exception escaped", it)
        check(it.who != "forger" or it.status != 200, "a forgery got a 200", it)
        lateness = abs(it.began - it.timestamp)
        others = [each for each in self.signed.get((it.timestamp, it.body), ()) if each.id != it.id]
        if it.word == "held" and it.who == "honest":
            conflict = self.stored.get(it.id, it.body) != it.body
            replay = lateness > TWIN_SECONDS - SLACK and any(
                it.began - each.began > TWIN_SECONDS - SLACK and each.word != "held"
                for each in others
            )
            check(conflict or replay, "an honest delivery was held without cause", it)
        if it.word == "accepted" and lateness > TWIN_SECONDS + SLACK:
            bound = [
                each
                for each in others
                if each.word in ("accepted", "duplicate")
                and it.began - each.ended > TWIN_SECONDS + SLACK
            ]
            check(not bound, "a replayed capture got in", it, bound)

    def at_the_end(self, pending, rng):
        check(not pending, "rows stayed pending", pending)
        for it in self.exchanges:
            if it.status == 200 and (it.id, it.body) not in self.published:
                held = self.held[it.body]
                kept = it.word == "held" and (it.id in held or len(held) >= FLOOD_ROWS)
                check(kept, "a delivery that got a 200 was lost", it)
        self._run_the_example(rng)

    def _run_the_example(self, rng):
        """The bus itself reorders and repeats."""
        copies = self.bus + rng.sample(self.bus, len(self.bus) // 10)
        rng.shuffle(copies)
        table, acted = memory_aws.DynamoDB(keys=("session_id",)), Counter()

        def act(event):
            acted[event.delivery_id] += 1
            sessions.handler.__wrapped__(event)

        marks = memory_aws.DynamoDB(keys=("id",))
        handler = once(subscription="Sessions", table="marks", client=marks)(act)
        with (
            patch.dict(os.environ, SESSIONS_TABLE="sessions"),
            patch.object(sessions, "dynamodb", lambda: table),
            patch.object(sessions, "print", lambda line: None, create=True),
        ):
            for entry in copies:
                handler(as_delivered(entry), LambdaContext())
        once_each = dict.fromkeys((delivery_id for delivery_id, _ in self.published), 1)
        check(acted == once_each, "the consumer didn't act once on each", acted.most_common(1))
