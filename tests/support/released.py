"""Opens what a release has stored."""

import base64
import json
from contextlib import contextmanager

from tests.support.rig import ROOT
from tests.support.world import running


def frozen(name):
    return json.loads((ROOT / "tests" / "released" / name).read_text())


@contextmanager
def opened(name, source, release="0_4_0"):
    """After the first sweep of this version."""
    with unconverted(name, source, release) as world:
        assert world.sweep()[-1]["state"] == "finished"
        yield world


@contextmanager
def unconverted(name, source, release):
    then = frozen(f"tables_{release}.json")[name]
    with running() as world:
        world.give_table("receipts", written_by=then["written_by"])
        world.deploy(source)
        world.clock.now = then["now"]
        for table, items in ((world.rig.table, "ledger"), (world.tables["receipts"], "receipts")):
            for item in then[items]:
                for value in (each for each in item.values() if "B" in each):
                    value["B"] = base64.b64decode(value["B"])
                table.put_item(Item=item)
        yield world
