import gc
import json
import tracemalloc
from collections import Counter

import pytest

from tests.support.memory_rig import MemoryRig
from tests.support.rig import body_of
from votinova_receiver.testing import make_context

pytestmark = pytest.mark.slow


def backlog(count, **more):
    rig = MemoryRig()
    rig.bus.on_entry = lambda entry: "InternalFailure"
    rig.fill(count, **more)
    rig.now += 60
    rig.bus.on_entry, rig.bus.calls, rig.table.read = rig.entries.append, 0, 0
    rig.table.calls.clear()
    return rig


class TenMillisecondsAWrite:
    def __init__(self, rig):
        self.calls, self.before = rig.table.calls, rig.table.calls["write"]

    def get_remaining_time_in_millis(self):
        return 45_000 - 10 * (self.calls["write"] - self.before)


def states(rig):
    return Counter(item["state"]["S"] for item in rig.table.items.values() if "state" in item)


def test_ten_thousand_rows_take_linear_work():
    # Three bodies in each hundred are so large that their batch takes two calls.
    rig = backlog(10_000, body=lambda n: body_of("x", pad="€" * (40_000 if n % 100 < 3 else 1)))
    rig.sweeper({}, make_context(timeout=3600))
    assert states(rig) == {"published": 10_000}
    published = [json.loads(entry["Detail"])["metadata"]["delivery_id"] for entry in rig.entries]
    assert published == [f"d{number:05}" for number in range(10_000)]
    assert rig.table.calls["write"] == 20_000
    assert rig.table.read == 10_000
    assert rig.bus.calls == 1100


def test_the_sweepers_memory_stays_flat_as_the_backlog_grows():
    def peak(count):
        rig = backlog(count)
        rig.bus.on_entry = lambda entry: None
        rig.table.rows_a_megabyte = 400  # so that both sizes fill a page
        rig.table.store = lambda key, item: None  # the table's own growth isn't the sweeper's
        gc.collect()  # empties Python's free lists, which would hide a varying share of the memory
        tracemalloc.start()
        rig.sweeper({}, make_context(timeout=3600))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert rig.bus.calls == count / 10
        return most

    assert peak(4000) < 1.2 * peak(2000)


def test_the_sweeper_stops_before_its_timeout_and_the_next_runs_finish():
    rig = backlog(3000)

    left = []
    for _ in range(2):
        rig.sweeper({}, context := TenMillisecondsAWrite(rig))
        assert context.get_remaining_time_in_millis() > 9000
        left.append(states(rig)["pending"])
    assert left == [1250, 0]
    assert len(rig.entries) == 3000


def test_a_row_that_always_fails_blocks_no_other():
    rig = backlog(100)
    rig.bus.on_entry = lambda entry: "InternalFailure" if "d00000" in entry["Detail"] else None
    rig.sweeper({}, make_context())
    assert states(rig) == {"published": 99, "pending": 1}


@pytest.mark.parametrize("behind", [0, 8000])
def test_thousands_of_rows_that_always_fail_starve_no_other(behind):
    rig = backlog(8100 + behind, body=lambda n: body_of("good" if 8000 <= n < 8100 else "bad"))
    rig.bus.on_entry = lambda entry: "InternalFailure" if entry["DetailType"] == "bad" else None
    for _ in range(3):
        rig.sweeper({}, TenMillisecondsAWrite(rig))
        rig.now += 240  # long enough for every failed row to be due again
    assert states(rig) == {"published": 100, "pending": 8000 + behind}
