"""Votinova as its documentation describes it, with each open point decided by the seed."""

import statistics
from typing import NamedTuple

from tests.simulation.audit import Exchange
from votinova_cli.local.gateway import to_event
from votinova_cli.sending.votinova import Delivery
from votinova_receiver.protocol.contract import FAILURES_BEFORE_PAUSE, RETRY_WAITS

HOUR, DAY = 3600, 86_400


class Signed(NamedTuple):
    delivery: Delivery
    secret: str
    timestamp: int


def exchange(cloud, signed, who):
    delivery, secret, timestamp = signed
    event = to_event(delivery.headers(secret, timestamp).items(), delivery.body, "192.0.2.1")
    record = Exchange(who, delivery.id, timestamp, delivery.body, cloud.scheduler.now)
    cloud.audit.on_request(record)
    record.status, record.word = cloud.post(event)
    record.ended = cloud.scheduler.now
    cloud.audit.on_answer(record)
    return record


class Votinova:
    def __init__(self, cloud, on_capture):
        self.cloud, self.rng, self.scheduler = cloud, cloud.rng, cloud.scheduler
        self.on_capture = on_capture
        self.signs_again = self.rng.random() < 0.5
        self.resend_keeps_id = self.rng.random() < 0.5
        self.failures = []  # the causes of those in a row
        self.paused_until = self.pauses = 0
        self.rotate()

    def rotate(self):
        self.secret = f"whsec_{self.rng.getrandbits(64):x}"
        self.cloud.secrets.put(self.secret, self.scheduler.now)

    def deliver(self, delivery):
        signed = self._sign(delivery)
        for wait in (*RETRY_WAITS, 0):
            if self.scheduler.now < self.paused_until:
                break
            if self.rng.random() < 0.05:  # at least once: a second copy at the same instant
                self.scheduler.spawn(exchange, self.cloud, signed, "honest")
            # Now and then the answer is lost, and a stored delivery is retried.
            if self._attempt(signed) and self.rng.random() < 0.9:
                if self.rng.random() < 0.97:
                    return
                break  # someone resends it by hand all the same
            self.scheduler.sleep(wait)
            signed = self._sign(delivery) if self.signs_again else signed

        wait = max(0, self.paused_until - self.scheduler.now)
        self.scheduler.sleep(wait + self.rng.choice((60, HOUR, 3 * DAY)) * self.rng.random())
        resent = delivery if self.resend_keeps_id else delivery._replace(id=f"{delivery.id}-resent")
        self.cloud.audit.count("manual resends")
        self._attempt(self._sign(resent) if self.signs_again else signed._replace(delivery=resent))

    def resend_in_bulk(self, deliveries):
        """All are signed in one second, and then sent one at a time."""
        self.cloud.audit.count("slow bulk resends")
        for signed in list(map(self._sign, deliveries)):
            self.scheduler.sleep(self.rng.uniform(0, 6))
            if self.scheduler.now >= self.paused_until:
                self._attempt(signed)

    def _sign(self, delivery):
        return Signed(delivery, self.secret, int(self.scheduler.now))

    def _attempt(self, signed):
        self.on_capture(signed)
        answer = exchange(self.cloud, signed, "honest")
        succeeded = answer.status == 200
        self.failures = [] if succeeded else [*self.failures, self.cloud.cause_of(answer.word)]
        if len(self.failures) == FAILURES_BEFORE_PAUSE:
            self.cloud.audit.count("pauses")
            self.cloud.audit.count(f"pauses mostly from {statistics.mode(self.failures)}")
            self.pauses, self.failures = self.pauses + 1, []
            self.paused_until = self.scheduler.now + self.rng.uniform(60, 12 * HOUR)
        return succeeded


class Attacker:
    """Sees some requests, but never the secret."""

    def __init__(self, cloud, share):
        self.cloud, self.rng, self.share = cloud, cloud.rng, share
        self.ids = []

    def capture(self, signed):
        self.ids.append(signed.delivery.id)
        if self.rng.random() < self.share:
            delay = self.rng.choice((20, 120, HOUR, 6 * DAY, 10 * DAY)) * self.rng.random()
            self.cloud.scheduler.spawn(self._attack, signed, delay=delay)

    def _attack(self, signed):
        rng, delivery = self.rng, signed.delivery
        self.cloud.expire()
        if rng.random() < 0.3:
            forged = Delivery(self._new_id(), "x", b'{"event":"session.ended","forged":true}')
            secret, now = rng.choice(("", "whsec_guess")), int(self.cloud.scheduler.now)
            exchange(self.cloud, Signed(forged, secret, now), "forger")
            return
        for _ in range(rng.choice((1, 1, 2, 2, 15))):
            name = rng.choice((delivery.id, self._new_id(), self._new_id(), rng.choice(self.ids)))
            exchange(self.cloud, signed._replace(delivery=delivery._replace(id=name)), "replayer")

    def _new_id(self):
        return f"attack-{self.rng.getrandbits(32):x}"
