"""The simulation is only worth something if its DynamoDB behaves like an independent one."""

import random

import pytest

from tests.support.memory_rig import MemoryRig
from tests.support.rig import body_of, request
from votinova_receiver.testing import make_context

pytestmark = pytest.mark.slow


def comparable(items):
    varying = ("holder", "secret_version")
    kept = ({name: value for name, value in item.items() if name not in varying} for item in items)
    return sorted(kept, key=lambda item: (item["pk"]["S"], item["sk"]["S"]))


def test_the_same_requests_leave_the_same_table_as_on_moto(rig):
    memory, rng = MemoryRig(), random.Random(1)
    bodies, timestamps = [body_of("a"), body_of("b", session_id="s"), b"?"], [rig.now]
    for _ in range(150):
        memory.now = rig.now = rig.now + rng.choice((0, 1, 40))
        timestamps += [rig.now] * (rng.random() < 0.05)
        event = request(f"d{rng.randrange(40)}", rng.choice(bodies), rng.choice(timestamps))
        outage = rng.random() < 0.5
        memory.bus.on_entry = lambda entry, outage=outage: "InternalFailure" if outage else None
        with rig.failing("PutEvents" if outage else "Nothing"):
            assert memory.receiver(event) == rig.receive(event)
            if rng.random() < 0.2:
                memory.sweeper({}, make_context())
                rig.sweep()
    assert comparable(memory.table.items.values()) == comparable(rig.items())
    assert {line.get("reason") for line in rig.log} >= {"replay", "conflict", "unroutable"}
