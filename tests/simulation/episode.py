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
    rng = random.Random(seed)
    random.seed(seed)  # the product's own jitter
    scheduler, audit = Scheduler(START), Audit()
    cloud = Cloud(scheduler, rng, audit)
    cloud.index_lag = rng.choice((0, 1, 90))
    only_the_bus_fails = seed % 4 == 0
    if only_the_bus_fails:
        cloud.crashes, cloud.fault_rate["events"] = False, rng.choice((0, 0.3))
    else:
        for service in cloud.fault_rate:
            cloud.fault_rate[service] = rng.choice((0, 0.02, 0.1, 0.3))
    votinova = Votinova(cloud, Attacker(cloud, rng.choice((0, 0.05, 0.2))).capture)

    operator = Operator(cloud)
    cloud.on_held = operator.hear_the_alarm

    def outage(service, seconds):
        audit.count(f"outages of {service}")
        cloud.outage_until[service] = scheduler.now + seconds

    def session(name):
        cloud.expire()
        scheduler.spawn(cloud.beat, 12)
        scheduler.sleep(rng.uniform(60, 120))
        if only_the_bus_fails:
            scheduler.spawn(outage, "events", 60 * 720 ** rng.random(), delay=rng.uniform(0, 60))
        else:
            if rng.random() < 0.3:
                service = rng.choice(list(cloud.fault_rate))
                scheduler.spawn(outage, service, rng.uniform(5, HOUR), delay=rng.uniform(0, 300))
            if rng.random() < 0.3:
                audit.count("rotations")
                scheduler.spawn(votinova.rotate, delay=rng.uniform(0, 300))
        event_type = rng.choice(CATALOGUE)
        for number in range(DELIVERIES_A_SESSION):
            if rng.random() < 0.9:  # or else a real twin: the same body in the same second
                event_type = rng.choice((*CATALOGUE, "poll.invented"))
                scheduler.sleep(rng.expovariate(1 / rng.choice((0.2, 20))))
            audit.count("deliveries")
            delivery = make_delivery(event_type, {"session_id": name}, f"{name}-{number}")
            scheduler.spawn(votinova.deliver, delivery)
        if rng.random() < 0.3:
            scheduler.spawn(operator.replay, name, delay=rng.choice((1, 600, DAY)) * rng.random())
        if rng.random() < 0.15:
            types = rng.sample(CATALOGUE, 2)
            votinova.resend_in_bulk(
                make_delivery(rng.choice(types), {"session_id": name}, f"{name}-bulk-{number}")
                for number in range(50)
            )

    for number in range(SESSIONS):
        scheduler.spawn(session, f"s{number}", delay=rng.uniform(0, 21 * DAY))
    scheduler.run()

    audit.at_the_end(cloud.table.items.values(), rng)
    if only_the_bus_fails:
        honest = [each for each in audit.exchanges if each.who == "honest"]
        failed = [each for each in honest if each.status != 200 or each.ended - each.began > 5]
        check(
            not failed and not votinova.pauses, "an EventBridge outage reached the sender", failed
        )
        check(not audit.counts["heartbeats that failed"], "a heartbeat failed without cause")
    return audit.counts
