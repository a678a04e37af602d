"""Counts the calls and the CPU of commands on a large ledger: `python -m benchmarks.commands`.

AWS is the tests' in-memory one, so the times leave out the network and botocore.
"""

import argparse
import time
import tracemalloc
from importlib import import_module
from typing import Any

KINDS = (
    "session.started",
    "question.activated",
    "question.closed",
    "session.ended",
    "report.ready",
)
PATTERNS = (
    ["*"],
    ["session.*"],
    ["question.*"],
    ["session.ended", "report.ready"],
    ["report.ready"],
)
ROWS_A_SESSION, DAYS = 40, 29
COMMANDS = (
    "status",
    "deliveries show d7",
    "deliveries list",
    "deliveries list --session s1",
    "deliveries list --not-done-by Sub1 --since 1h",
    "deliveries list --to Sub1 --since 1h",
    "sessions list",
    "sessions list --to Sub1",
    "sessions show s1",
    "replay --since 1h --to Sub1 --skip-done --dry-run",
    "replay --all --to Sub1 --skip-done --yes",
)


def fill(world: Any, rows: int, subscriptions: int) -> None:
    """Every consumer has done all of it, and the audit has caught up."""
    rig, envelope = (
        import_module(it) for it in ("tests.support.rig", "votinova_receiver.bus.envelope")
    )
    world.consumers.clear()
    world.rig.bus.on_entry = lambda entry: None
    receipts: dict[tuple[str], Any] = {}
    for number in range(rows):
        world.rig.now = world.clock.now = world.clock.now + DAYS * 86_400 / rows
        kind = KINDS[number % len(KINDS)]
        body = rig.body_of(kind, session_id=f"s{number // ROWS_A_SESSION}", n=number)
        world.rig.receiver(rig.request(f"d{number}", body, int(world.clock.now)))
        id = f"@function#{envelope.idempotency_key('local', f'd{number}', None)}"
        done_at = {"N": str(int(world.clock.now * 1000) + 80)}
        receipts[id,] = {"id": {"S": id}, "status": {"S": "COMPLETED"}, "finished_at": done_at}
    # They subscribe for the last hour only, which spares the audit two million lines.
    world.clock.now -= 3600
    for number in range(subscriptions):
        world.subscribe(*PATTERNS[number % len(PATTERNS)], name=f"Sub{number}")
        world.give_table(f"table{number}", f"Sub{number}", written_by="hand")
        world.tables[f"table{number}"].items = receipts
    world.clock.now += 3600
    world.sweep()


def get_stuck(world: Any) -> None:
    """Add a consumer that has been subscribed to everything all along, and has done none of it."""
    now = world.clock.now
    world.clock.now -= DAYS * 86_400 + 3600
    world.subscribe("*", name="Stuck")
    world.give_table("stuck", "Stuck", written_by="hand")
    world.tables["stuck"].items = {("earlier",): {"id": {"S": "earlier"}}}
    world.clock.now = now
    world.sweep()


def measure(world: Any, command: str, remark: str = "") -> None:
    world.calls.clear()
    started = time.process_time()
    code = world.cli(*command.split()).code
    seconds, calls = time.process_time() - started, world.calls.total()
    writes = world.calls["update_item"] + world.calls["put_events"]
    if command == "status":  # a second run, since tracing memory slows it down
        tracemalloc.start()
        world.cli(command)
        remark += f" ({tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at its peak)"
        tracemalloc.stop()
    print(f"{calls:>7,} calls {writes:>3} writes {seconds:>7.2f} s  exit {code}  {command}{remark}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=120_000)
    parser.add_argument("--subscriptions", type=int, default=30)
    options = parser.parse_args()
    with import_module("tests.support.world").running() as world:
        fill(world, options.rows, options.subscriptions)
        world.cli("--version")  # the imports
        for command in COMMANDS:
            measure(world, command)
        world.calls.clear()
        world.sweep()
        print(f"{world.calls.total():>7,} calls  a sweep")
        get_stuck(world)
        measure(world, "status", ", with one consumer stuck for a month")


if __name__ == "__main__":
    main()
