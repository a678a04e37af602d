"""Many rows. moto proves the paging; the in-memory table lets calls and memory be counted."""

import sys
import time
import tracemalloc
from contextlib import redirect_stdout

import pytest

from tests.support.memory_rig import MemoryRig
from tests.support.rig import body_of
from votinova_cli.deployed.deployment import Deployment
from votinova_cli.main import main
from votinova_receiver.ledger import search

pytestmark = pytest.mark.slow

ROWS = 5000


def ledger(count):
    rig = MemoryRig(time.time() - 3600)
    rig.fill(count, lambda number: body_of("report.ready" if number % 7 else "session.ended"))
    rig.entries.clear()
    rig.table.calls.clear()
    return rig


def test_list_pages_through_motos_index(cli, deployed, monkeypatch):
    monkeypatch.setattr(search, "PAGE_ROWS", 25)  # five pages for each shard
    items = [item for item in ledger(500).table.items.values() if "state" in item]
    for start in range(0, 500, 25):
        puts = [{"PutRequest": {"Item": item}} for item in items[start : start + 25]]
        deployed.dynamodb.batch_write_item(RequestItems={"local": puts})
    found = cli("deliveries", "list", "--json", "--event", "session.ended").column("delivery_id")
    assert found == [f"d{number:05}" for number in range(0, 500, 7)][::-1]


def test_list_and_replay_reach_every_row_in_order(cli, use):
    rig, names = use(ledger(ROWS)), [f"d{number:05}" for number in range(ROWS)]
    assert cli("deliveries", "list", "--json").column("delivery_id") == names[::-1]
    assert cli("replay", "--all", "--yes", "--json").column("id") == names
    assert (len(rig.entries), rig.bus.calls) == (ROWS, ROWS + ROWS / 10)


def test_a_short_list_costs_the_same_whatever_the_ledgers_size(cli, use):
    for count in (200, ROWS):
        rig = use(ledger(count))
        assert len(cli("deliveries", "list", "--limit", "20", "--json").json) == 20
        assert (rig.table.calls, rig.table.read) == ({"query": 4}, 4 * 21)


@pytest.mark.parametrize("command", ["deliveries list --json", "replay --all --yes --json"])
def test_a_commands_memory_stays_flat_as_the_ledger_grows(use, monkeypatch, tmp_path, command):
    def peak(count):
        rig = use(ledger(count))
        rig.bus.on_entry = rig.table.store = lambda *anything: (
            None
        )  # their growth isn't the command's
        monkeypatch.setattr(sys, "argv", ["votinova-receiver", *command.split()])
        query = rig.table.query

        def trace_from_the_first_query(**request):  # botocore's start-up would drown the rest
            tracemalloc.start()
            return query(**request)

        rig.table.query = trace_from_the_first_query
        with (tmp_path / "out").open("w") as out, redirect_stdout(out), pytest.raises(SystemExit):
            main()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len((tmp_path / "out").read_text().splitlines()) == count
        return most

    monkeypatch.setattr(Deployment, "caller", "someone")
    assert peak(ROWS) < peak(ROWS // 4) + 200_000  # holding the other rows would take megabytes
