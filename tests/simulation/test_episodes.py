from collections import Counter

import pytest

from tests.simulation import episode
from tests.simulation.audit import Violation
from votinova_receiver.bus import publisher
from votinova_receiver.functions import sweeper
from votinova_receiver.ledger import deliveries
from votinova_receiver.ledger.table import Insert

pytestmark = pytest.mark.slow

SEEDS = range(12)


def run_all():
    return sum(map(episode.run, SEEDS), Counter())


def test_the_promises_hold_through_every_kind_of_fault():
    happened = run_all()
    wanted = (
        "throttle, conflict, timeout before, timeout after, crash before, crash after, pauses, "
        "failed entries, expired rows, rotations, manual resends, second copies, replayer held, "
        "forger bad_signature, honest duplicate, outages of events, function timeouts, "
        "slow bulk resends, releases, discards, replayed events, commands cut short, heartbeats, "
        "heartbeats that failed"
    )
    assert happened.keys() >= set(wanted.split(", "))


def test_a_seed_repeats_its_run():
    assert episode.run(3) == episode.run(3)


def test_the_simulation_catches_a_put_without_its_condition(monkeypatch):
    real = Insert.request

    def unconditional(self, table):
        return {name: part for name, part in real(self, table).items() if "Condition" not in name}

    monkeypatch.setattr(Insert, "request", unconditional)
    with pytest.raises(Violation, match=r"published again|two publishers|two copies differ"):
        run_all()


def test_the_simulation_catches_a_200_for_a_held_delivery_that_isnt_stored(monkeypatch):
    real, kept = deliveries.Ledger._hold, Counter()

    def hold_ten(self, row, reason):
        kept[row.fingerprint] += 1
        return (
            real(self, row, reason)
            if kept[row.fingerprint] <= 10
            else deliveries.Decision(deliveries.Status.HELD)
        )

    monkeypatch.setattr(deliveries.Ledger, "_hold", hold_ten)
    with pytest.raises(Violation, match="was lost"):
        run_all()


def test_the_simulation_catches_a_publisher_that_ignores_failed_entries(monkeypatch):
    real = publisher.Bus.__init__

    def deaf(self, events, name):
        class Deaf:
            describe_event_bus = staticmethod(events.describe_event_bus)

            def put_events(self, Entries):
                events.put_events(Entries=Entries)
                return {"Entries": [{}] * len(Entries)}

        real(self, Deaf(), name)

    monkeypatch.setattr(publisher.Bus, "__init__", deaf)
    with pytest.raises(Violation, match="was lost"):
        run_all()


@pytest.mark.parametrize(
    ("module", "lease"), [(deliveries, "RECEIVER_LEASE"), (sweeper, "SWEEPER_LEASE")]
)
def test_the_simulation_catches_a_dropped_lease(monkeypatch, module, lease):
    monkeypatch.setattr(module, lease, 0)
    with pytest.raises(Violation, match=r"two publishers|published again"):
        run_all()
