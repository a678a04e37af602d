"""Whether a consumer has handled a delivery: `show`, `--not-done-by` and `--skip-done`."""

import time

import pytest

from tests.support.consumers import call
from tests.support.memory_aws import error
from tests.support.memory_rig import MemoryRig
from tests.support.rig import DAY, body_of, ids
from votinova_cli.deployed.clients import Clients
from votinova_cli.deployed.consumers import read_records
from votinova_receiver import once
from votinova_receiver.consumer.records import Record, Status, record_id
from votinova_receiver.consumer.table import encode


@pytest.fixture
def work(deployed, monkeypatch, capsys):
    """A consumer that has done "a" and failed on "b". "c" is another session's."""
    deployed.queue, _ = deployed.add_subscription("Work", "session.*", session_id=["s1"])
    deployed.add_subscription("Queue", "*")
    deployed.add_subscription("Reports", "report.ready")
    deployed.equip_consumer()
    deployed.add_consumer("Work")
    monkeypatch.setenv("VOTINOVA_SUBSCRIPTIONS", "Work")
    deployed.acted, deployed.broken = [], {"b"}

    @once()
    def handler(event):
        assert event.delivery_id not in deployed.broken
        deployed.acted.append(event.delivery_id)

    deployed.handler = handler
    for name, session in (("a", "s1"), ("b", "s1"), ("c", "s2")):
        deployed.post(name, body_of("session.paused", session_id=session))
    deployed.first = deployed.take_events(deployed.queue)
    with pytest.raises(AssertionError):
        call(handler, *deployed.first)
    capsys.readouterr()
    return deployed


def progress(cli, name):
    [listed] = cli("deliveries", "show", name, "--json").column("subscriptions")
    return {each["subscription"]: each["progress"] for each in listed}


def not_done(cli):
    return cli("deliveries", "list", "--not-done-by", "Work", "--json").column("id")


def store(work, name, delivery_id, status, **more):
    fields = {"expires_at": int(time.time()) + DAY} | more
    record = Record(record_id(name, "local", delivery_id, None), status, **fields)
    work.dynamodb.put_item(TableName="idempotency", Item=encode(record))


def test_show_lists_each_subscription_that_matches(cli, work):
    assert progress(cli, "a") == {"Work": "done", "Queue": "not tracked"}
    assert progress(cli, "b") == {"Work": "no record", "Queue": "not tracked"}
    assert progress(cli, "c") == {"Queue": "not tracked"}
    shown = cli("deliveries", "show", "b").out
    assert "replay --to Work --skip-done b" in shown
    assert "Look at arn:aws:sqs:us-east-1:123456789012:Queue" in shown


def test_it_never_guesses_done(cli, work, break_call):
    now = int(time.time() * 1000)
    for name, status, more, shown in (
        ("@function", Status.RUNNING, {"deadline": now + 600_000}, "running"),
        ("@function", Status.RUNNING, {"deadline": now - 5000}, "no record"),
        ("@function", Status.DONE, {"expires_at": 1}, "no record"),
        ("Work", Status.DONE, {"function": "another.handler"}, "no record"),
        ("Work", Status.DONE, {}, "done"),  # as release 0.1.0 wrote it
    ):
        store(work, name, "b", status, **more)
        assert progress(cli, "b")["Work"] == shown
        assert not_done(cli) == ([] if shown == "done" else ["b"])

    break_call("BatchGetItem", error("AccessDeniedException"))
    assert progress(cli, "a")["Work"] == "not tracked"
    assert cli("deliveries", "list", "--not-done-by", "Work").code == 2
    break_call("ListRules", error("ResourceNotFoundException"))
    assert cli("deliveries", "show", "a", "--json").column("subscriptions") == [None]


def test_skip_done_fills_the_gap_and_nothing_acts_twice(cli, work, capsys):
    assert not_done(cli) == ["b"]
    work.broken.clear()
    done = cli("replay", "--all", "--to", "Work", "--skip-done", "--yes")
    assert done.out == "Replayed 2 deliveries to Work.\n"
    sent = work.take_events(work.queue)
    assert (ids(sent), sent[0]["detail"]) == (["a", "b"], work.first[0]["detail"])
    call(work.handler, *sent)
    capsys.readouterr()
    assert (work.acted, not_done(cli)) == (["a", "b"], [])


def test_skip_done_leaves_out_what_a_consumer_may_have_forgotten(cli, work):
    work.now -= 40 * DAY
    work.receiver = work.wiring.receiver()
    work.post("ancient", body_of("session.paused", session_id="s1"))
    assert "could act twice" in cli("replay", "ancient", "--to", "Work", "--skip-done", "--yes").err


def test_status_shows_where(cli, work):
    findings = [each["finding"] for each in cli("status", "--json").json[0]["checks"]]
    assert 'Work: session.* where {"session_id": ["s1"]}; no dead letters' in findings


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("deliveries list --not-done-by Queue", "isn't tracked"),
        ("deliveries list --not-done-by Wrok", "There is: Queue, Reports, Work"),
        ("deliveries list --not-done-by Work --state held", "leave --state out"),
        ("replay --all --skip-done", "goes with --to"),
        ("replay --all --to Work --skip-done --replay-id r", "needs no --replay-id"),
    ],
)
def test_bad_requests(cli, work, arguments, cause):
    done = cli(*arguments.split())
    assert (done.code, cause in done.err) == (2, True)


def test_records_are_read_in_batches_and_none_is_left_unread():
    records = [Record(f"r{number}", Status.DONE, 1) for number in range(250)]
    items, sizes = {each.id: encode(each) for each in records}, []

    class Throttling:
        def batch_get_item(self, RequestItems):
            keys = RequestItems["t"]["Keys"]
            sizes.append(len(keys))
            unread = {"t": {"Keys": keys[90:]}} if keys[90:] else {}
            return {
                "Responses": {"t": [items[key["id"]["S"]] for key in keys[:90]]},
                "UnprocessedKeys": unread,
            }

    assert set(read_records(Throttling(), "t", list(items))) == set(records)
    assert sizes == [100, 100, 70]


def test_a_short_list_reads_only_the_newest_rows(cli, work, monkeypatch):
    rig, asked = MemoryRig(time.time() - 3600), []
    rig.fill(3000, lambda number: body_of("session.paused", session_id="s1", n=number))
    rig.table.batch_get_item = lambda RequestItems: asked.append(1) or {"Responses": {}}
    monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
    done = cli("deliveries", "list", "--not-done-by", "Work", "--limit", "20", "--json")
    assert (len(done.json), len(asked), rig.table.read) == (20, 3, 1000)
