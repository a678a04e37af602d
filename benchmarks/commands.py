"""Counts the AWS calls and CPU time of commands on a large ledger.

Run it with `python -m benchmarks.commands`. It uses the tests' in-memory fake of AWS, so the times
leave out the network and botocore.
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
ROWS_A_SESSION = 40
DAYS = 29
SECONDS_A_CALL = 0.01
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


def fill(
    world: Any, rows: int, subscriptions: int, rows_a_session: int = ROWS_A_SESSION
) -> dict[tuple[str], Any]:
    """Fill the ledger, and add consumers that have finished every delivery.

    Run one sweep, so that the audit has caught up. Return the receipts, which all the consumers
    share.
    """
    rig = import_module("tests.support.rig")
    envelope = import_module("votinova_receiver.bus.envelope")
    world.consumers.clear()
    world.rig.bus.on_entry = lambda entry: None
    receipts: dict[tuple[str], Any] = {}
    for number in range(rows):
        world.clock.now += DAYS * 86_400 / rows
        world.rig.now = world.clock.now
        kind = KINDS[number % len(KINDS)]
        body = rig.body_of(kind, session_id=f"s{number // rows_a_session}", n=number)
        world.rig.receiver(rig.request(f"d{number}", body, int(world.clock.now)))
        id = f"@function#{envelope.idempotency_key('local', f'd{number}', None)}"
        done_at = {"N": str(int(world.clock.now * 1000) + 80)}
        receipts[id,] = {"id": {"S": id}, "status": {"S": "COMPLETED"}, "finished_at": done_at}
    # The consumers have only been subscribed for the last hour. Otherwise the audit would write two
    # million log lines.
    world.clock.now -= 3600
    for number in range(subscriptions):
        world.subscribe(*PATTERNS[number % len(PATTERNS)], name=f"Sub{number}")
        world.give_table(f"table{number}", f"Sub{number}", written_by="hand")
        world.tables[f"table{number}"].items = receipts
    world.clock.now += 3600
    world.sweep()
    return receipts


def get_stuck(world: Any) -> None:
    """Add a consumer that was subscribed to every delivery in the ledger, and finished none."""
    now = world.clock.now
    world.clock.now -= DAYS * 86_400 + 3600
    world.subscribe("*", name="Stuck")
    world.give_table("stuck", "Stuck", written_by="hand")
    world.tables["stuck"].items = {("earlier",): {"id": {"S": "earlier"}}}
    world.clock.now = now
    while world.sweep()[-1]["state"] != "finished":
        world.wait(60)


def post(world: Any, id: str) -> None:
    """Post a delivery that is published to the bus, but that reaches no consumer."""
    rig = import_module("tests.support.rig")
    world.rig.now = world.clock.now
    body = rig.body_of("question.closed", session_id=f"of-{id[:-2]}", n=id)
    world.rig.receiver(rig.request(id, body, int(world.clock.now)))


def add_consumer(world: Any, name: str) -> dict[tuple[str], Any]:
    """Subscribe a new consumer to every event, and return the items of its table of receipts."""
    world.subscribe("*", name=name)
    world.give_table(name, name, written_by="hand")
    items: dict[tuple[str], Any] = world.tables[name].items
    items["earlier",] = {"id": {"S": "earlier"}}
    return items


def sweep_at(world: Any, at: float) -> tuple[str, int]:
    """Run a sweep at the given time, with each AWS call taking 10 ms.

    Return the state in which the audit ended, and the number of calls.
    """
    world.clock.now = at
    world.calls.clear()
    world.seconds_a_call = SECONDS_A_CALL
    state = world.sweep()[-1]["state"]
    world.seconds_a_call = 0
    return state, world.calls.total()


def idle_sweep(world: Any, consumers: int) -> None:
    world.consumers.clear()
    for number in range(consumers):
        add_consumer(world, f"Sub{number}")
    start = world.clock.now
    calls = [sweep_at(world, start + 60 * minute)[1] for minute in range(1, 11)]
    print(f"{calls[-1]:>7,} calls  an idle sweep with {consumers} consumer(s)")


def outage(world: Any, a_minute: int) -> None:
    """Measure the sweeps during twenty minutes in which three consumers lose every delivery."""
    world.consumers.clear()
    world.rig.bus.on_entry = lambda entry: None
    for number in range(3):
        add_consumer(world, f"Sub{number}")
    start = world.clock.now
    sweeps = []
    for minute in range(20):
        for number in range(a_minute):
            world.clock.now = start + 60 * (minute + number / a_minute)
            post(world, f"d{minute}-{number:04}")
        sweeps.append(sweep_at(world, start + 60 * (minute + 1)))
    behind = sum(1 for state, _ in sweeps if state != "finished")
    most = max(calls for _, calls in sweeps)
    print(
        f"{most:>7,} calls  the busiest of 20 sweeps, with {a_minute:,} lost deliveries a minute "
        f"for each of 3 consumers; {behind} fell behind"
    )


def backfill(world: Any, rows: int) -> None:
    """Measure a backfill, and how long it delays the alarm for a lost delivery.

    This is the worst case: all the backfilled deliveries are due at once, and the lost delivery is
    due just after them.
    """
    receipts = fill(world, rows, subscriptions=0)
    new_consumers_receipts = add_consumer(world, "New")
    world.sweep()
    world.calls.clear()
    world.cli("replay", "--all", "--to", "New", "--skip-done", "--yes")
    print(f"{world.calls.total():>7,} calls  a backfill of {rows:,} rows")
    world.clock.now += 1
    post(world, "lost")
    deadline = world.clock.now + 900
    for minute in range(-14, 30):
        # The receipts appear only at the deadline, so that no earlier sweep can have checked off
        # any of the backfilled deliveries.
        if minute == 0:
            new_consumers_receipts |= receipts
        sweep_at(world, deadline + 60 * minute + 1)
        if any(line.get("Overdue") for line in world.lines[-3:]):
            break
    print(f"{world.clock.now - deadline:>7.0f} s      from a deadline to the alarm's metric")


def measure(world: Any, command: str, remark: str = "") -> None:
    world.calls.clear()
    started = time.process_time()
    code = world.cli(*command.split()).code
    seconds = time.process_time() - started
    calls = world.calls.total()
    writes = sum(
        world.calls[call] for call in ("update_item", "transact_write_items", "put_events")
    )
    # Measure memory in a second run, because tracing would distort the time.
    if command == "status":
        tracemalloc.start()
        world.cli(command)
        remark += f" ({tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at its peak)"
        tracemalloc.stop()
    print(f"{calls:>7,} calls {writes:>3} writes {seconds:>7.2f} s  exit {code}  {command}{remark}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=120_000)
    parser.add_argument("--subscriptions", type=int, default=30)
    parser.add_argument("--rows-a-session", type=int, default=ROWS_A_SESSION)
    parser.add_argument("--lost-a-minute", type=int, default=1000)
    options = parser.parse_args()
    running = import_module("tests.support.world").running
    with running() as world:
        fill(world, options.rows, options.subscriptions, options.rows_a_session)
        world.cli("--version")  # do the imports now, so that no measurement includes them
        for command in COMMANDS:
            measure(world, command)
        world.calls.clear()
        world.sweep()
        print(f"{world.calls.total():>7,} calls  a sweep")
        get_stuck(world)
        measure(world, "status", ", with one consumer stuck for a month")
    for consumers in (1, 10):
        with running() as world:
            idle_sweep(world, consumers)
    with running() as world:
        outage(world, options.lost_a_minute)
    with running() as world:
        backfill(world, options.rows)


if __name__ == "__main__":
    main()
