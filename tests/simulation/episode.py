"""One seeded episode: live sessions over three weeks, in weather that the seed chooses."""

import random

from tests.simulation.audit import Audit, check
from tests.simulation.cloud import Cloud
from tests.simulation.operator import Operator
from tests.simulation.scheduler import Scheduler
from tests.simulation.senders import DAY, HOUR, Attacker, Votinova
from votinova_cli.sending.votinova import make_delivery
from votinova_receiver.protocol.contract import CATALOGUE

START = 1_785_321_600
SESSIONS, DELIVERIES_A_SESSION = 5, 40


def run(seed):
    """Raise `Violation`, or return counts of what happened."""
    random.seed(seed)  # the product's own jitter
    return Episode(seed).play()


class Episode:
    """The order of the random draws decides what a seed plays, so keep the steps in order."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.only_the_bus_fails = seed % 4 == 0
        self.scheduler = Scheduler(START)
        self.audit = Audit()
        self.cloud = Cloud(self.scheduler, self.rng, self.audit)
        self.choose_the_faults()
        attacker = Attacker(self.cloud, self.rng.choice((0, 0.05, 0.2)))
        self.votinova = Votinova(self.cloud, attacker.capture)
        self.operator = Operator(self.cloud)
        self.cloud.on_held = self.operator.hear_the_alarm

    def choose_the_faults(self):
        self.cloud.index_lag = self.rng.choice((0, 1, 90))
        if self.only_the_bus_fails:
            self.cloud.crashes = False
            self.cloud.fault_rate["events"] = self.rng.choice((0, 0.3))
        else:
            for service in self.cloud.fault_rate:
                self.cloud.fault_rate[service] = self.rng.choice((0, 0.02, 0.1, 0.3))

    def play(self):
        for number in range(SESSIONS):
            delay = self.rng.uniform(0, 21 * DAY)
            self.scheduler.spawn(self.play_session, f"s{number}", delay=delay)
        self.scheduler.run()

        self.audit.at_the_end(self.cloud.table.items.values(), self.rng)
        if self.only_the_bus_fails:
            self.check_that_the_sender_noticed_nothing()
        return self.audit.counts

    def play_session(self, name):
        self.cloud.expire()
        self.scheduler.spawn(self.cloud.beat, 12)
        self.scheduler.sleep(self.rng.uniform(60, 120))
        self.schedule_outages_and_rotations()
        self.send_deliveries(name)
        self.maybe_replay(name)
        self.maybe_resend_in_bulk(name)

    def schedule_outages_and_rotations(self):
        rng = self.rng
        if self.only_the_bus_fails:
            seconds = 60 * 720 ** rng.random()
            self.scheduler.spawn(self.begin_outage, "events", seconds, delay=rng.uniform(0, 60))
            return
        if rng.random() < 0.3:
            service = rng.choice(list(self.cloud.fault_rate))
            seconds = rng.uniform(5, HOUR)
            self.scheduler.spawn(self.begin_outage, service, seconds, delay=rng.uniform(0, 300))
        if rng.random() < 0.3:
            self.audit.count("rotations")
            self.scheduler.spawn(self.votinova.rotate, delay=rng.uniform(0, 300))

    def begin_outage(self, service, seconds):
        self.audit.count(f"outages of {service}")
        self.cloud.outage_until[service] = self.scheduler.now + seconds

    def send_deliveries(self, name):
        rng = self.rng
        event_type = rng.choice(CATALOGUE)
        for number in range(DELIVERIES_A_SESSION):
            if rng.random() < 0.9:  # or else a real twin: the same body in the same second
                event_type = rng.choice((*CATALOGUE, "poll.invented"))
                self.scheduler.sleep(rng.expovariate(1 / rng.choice((0.2, 20))))
            self.audit.count("deliveries")
            delivery = make_delivery(event_type, {"session_id": name}, f"{name}-{number}")
            self.scheduler.spawn(self.votinova.deliver, delivery)

    def maybe_replay(self, name):
        if self.rng.random() < 0.3:
            delay = self.rng.choice((1, 600, DAY)) * self.rng.random()
            self.scheduler.spawn(self.operator.replay, name, delay=delay)

    def maybe_resend_in_bulk(self, name):
        if self.rng.random() < 0.15:
            types = self.rng.sample(CATALOGUE, 2)
            self.votinova.resend_in_bulk(
                make_delivery(self.rng.choice(types), {"session_id": name}, f"{name}-bulk-{number}")
                for number in range(50)
            )

    def check_that_the_sender_noticed_nothing(self):
        honest = [each for each in self.audit.exchanges if each.who == "honest"]
        failed = [each for each in honest if each.status != 200 or each.ended - each.began > 5]
        noticed = failed or self.votinova.pauses
        check(not noticed, "an EventBridge outage reached the sender", failed)
        check(not self.audit.counts["heartbeats that failed"], "a heartbeat failed without cause")
