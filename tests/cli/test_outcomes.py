"""Whether a consumer has handled a delivery: `show`, `--not-done-by`, `status` and `replay`."""

import functools
import re
import time
from contextlib import suppress
from datetime import timedelta

import pytest

from tests.support.consumers import call, commands
from tests.support.deployed import checks, problems
from tests.support.memory_aws import error
from tests.support.memory_rig import MemoryRig
from tests.support.rig import DAY, body_of, ids
from votinova_cli.deployed.clients import Clients
from votinova_cli.deployed.clock import AwsClock
from votinova_cli.deployed.consumers import Consumer
from votinova_receiver import VotinovaError, once
from votinova_receiver.consumer.records import Record, record_id
from votinova_receiver.consumer.table import encode
from votinova_receiver.testing import make_event, make_sqs_batch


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

    def consume(*events, handler=handler):
        for event in events or deployed.take_events(deployed.queue):
            with suppress(AssertionError, VotinovaError):
                call(handler, event)
        capsys.readouterr()

    deployed.handler, deployed.consume = handler, consume
    for name, session in (("a", "s1"), ("b", "s1"), ("c", "s2")):
        deployed.post(name, body_of("session.paused", session_id=session))
    deployed.first = deployed.take_events(deployed.queue)
    consume(*deployed.first)
    return deployed


@pytest.fixture
def an_hour_on(monkeypatch):
    return lambda: monkeypatch.setattr(AwsClock, "__call__", lambda self: time.time() + 3600)


def post_now(work, *names):
    work.now = time.time()
    for name in names:
        work.post(name, body_of("session.paused", session_id="s1"))
    return work.take_events(work.queue)


def progress(cli, name):
    [listed] = cli("deliveries", "show", name, "--json").column("subscriptions")
    return {each["subscription"]: each["progress"] for each in listed}


def not_done(cli):
    return cli("deliveries", "list", "--not-done-by", "Work", "--json").column("id")


def follow(cli, work, printed):
    assert commands(printed)
    for words in commands(printed):
        assert cli(words[0], "--yes", *words[1:]).code == 0
    work.consume()


def store(work, name, delivery_id, **more):
    fields = {"expires_at": int(time.time()) + DAY} | more
    record = Record(record_id(name, "local", delivery_id), **fields)
    work.dynamodb.put_item(TableName="idempotency", Item=encode(record))


def test_show_lists_each_subscription_that_matches(cli, work):
    assert progress(cli, "a") == {"Work": "done", "Queue": "not tracked"}
    assert progress(cli, "c") == {"Queue": "not tracked"}
    assert "Look at arn:aws:sqs:us-east-1:123456789012:Queue" in cli("deliveries", "show", "c").out


def test_a_failure_shows_with_its_cause_and_is_a_problem_until_it_is_done(cli, work):
    work.consume(work.first[1])
    assert progress(cli, "b")["Work"] == "failed"
    shown = cli("deliveries", "show", "b").out
    assert re.search(
        r"raised AssertionError at \d{4}-\S+Z, after 2 attempts", " ".join(shown.split())
    )
    status = cli("status", "--stack", "VotinovaReceiver")
    assert (status.code, "Work: failed on 1 (AssertionError)" in status.out) == (1, True)
    assert "replay --to Work --skip-done --stack VotinovaReceiver b\n" in status.out
    work.broken.clear()
    follow(cli, work, status.out)
    assert (work.acted, cli("status").code) == (["a", "b"], 0)


def test_too_old_is_no_gap_and_hides_no_done(cli, work):
    work.consume(*work.first, handler=once(max_age=timedelta(minutes=1))(work.acted.append))
    assert [progress(cli, name)["Work"] for name in "ab"] == ["done", "too old"]
    assert (not_done(cli), cli("status").code) == ([], 0)
    assert not commands(cli("deliveries", "show", "b").out)


def test_a_second_handler_that_fails_is_tracked_like_any_other(cli, work):
    @once(subscription="Second")
    def second(event):
        raise AssertionError

    work.consume(work.first[0], handler=second)
    assert (progress(cli, "a")["Work"], not_done(cli)) == ("failed", ["b", "a"])
    shown = cli("deliveries", "show", "a").out
    assert ("@function: done" in shown, "Second: failed" in shown) == (True, True)


def test_a_handler_whose_turn_never_came_leaves_a_gap(cli, work):
    def both(payload, context):
        work.handler(payload, context)
        bill(payload, context)

    billed = []
    bill = once(subscription="Bill")(lambda event: billed.append(event.delivery_id))
    work.consume(work.first[0], handler=both)
    work.broken = {"bad"}
    work.consume(make_sqs_batch(*post_now(work, "good", "bad")), handler=both)
    assert progress(cli, "good")["Work"] == "no record"
    work.broken, work.consume = set(), functools.partial(work.consume, handler=both)
    follow(cli, work, cli("status").out)
    assert (sorted(billed), not_done(cli)) == (["a", "b", "bad", "good"], [])


def test_a_handler_for_other_types_leaves_none(cli, work):
    work.consume(make_event("report.ready"), handler=once(subscription="Reports")(id))
    work.consume(*post_now(work, "d"))
    assert progress(cli, "d")["Work"] == "done"


def test_a_step_that_shares_a_name_is_a_failure_until_it_has_its_own(cli, work):
    def both(payload, context, name=None):
        work.handler(payload, context)
        once(subscription=name)(id)(payload, context)

    work.consume(work.first[0], handler=both)
    assert progress(cli, "a")["Work"] == "failed"
    work.consume(work.first[0], handler=functools.partial(both, name="Second"))
    assert progress(cli, "a")["Work"] == "done"


def test_a_fix_that_renames_the_handler_clears_the_failure_and_repeats_nothing(
    cli, work, monkeypatch
):
    work.broken = {"b", *(failed := [f"f{number}" for number in range(22)])}
    work.consume(*post_now(work, *failed[:21], "fine", failed[21]))
    advice = cli("status").out
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "worker")
    renamed = once(subscription="Named")(lambda event: work.acted.append(event.delivery_id))
    work.consume = functools.partial(work.consume, handler=renamed)
    follow(cli, work, advice)
    assert sorted(work.acted) == sorted(["a", "b", "fine", *failed])
    assert cli("status").code == 0


def test_a_handler_that_is_loaded_later_hides_no_failure_of_another(cli, work, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "worker")
    lazy = once(subscription="Lazy")(id)
    work.consume(work.first[0], handler=lazy)
    time.sleep(0.01)
    work.consume(work.first[1])
    work.consume(work.first[1], handler=lazy)
    assert progress(cli, "b")["Work"] == "failed"


def test_a_delivery_is_done_only_once_every_consumer_has_done_it(cli, work):
    work.equip_consumer("second")
    work.add_consumer("Work", "second")
    work.consume(work.first[1], handler=once()(lambda event: None))
    assert not_done(cli) == ["b", "a"]


def test_a_function_that_doesnt_use_once_isnt_blamed(cli, work, an_hour_on):
    work.equip_consumer("plain")
    work.add_consumer("Queue", "plain")
    post_now(work, "d")
    an_hour_on()
    shown = cli("deliveries", "show", "c").out
    assert ("Queue: not tracked" in shown, "doesn't use `once`" in shown) == (True, True)
    assert not commands(shown)
    assert checks(cli("status", "--json"), "Consumer")[0][0] == "note"


def test_a_failed_redo_shows_with_the_way_to_finish_it(cli, work):
    work.broken.add("a")
    cli("replay", "a", "--to", "Work", "--redo", "--yes")
    work.consume()
    work.consume(work.first[0])  # a plain copy neither acts nor hides it
    assert progress(cli, "a")["Work"] == "failed"
    work.broken.clear()
    shown = cli("deliveries", "show", "a").out
    for _ in range(2):
        follow(cli, work, shown)
    assert (work.acted, progress(cli, "a")["Work"]) == (["a", "a"], "done")


def test_a_claim_that_ran_out_may_have_finished(cli, work):
    store(work, "@function", "b", deadline=int(time.time() * 1000) - 5000)
    shown = cli("deliveries", "show", "b").out
    assert ("Work: failed" in shown, "may have finished" in shown) == (True, True)
    assert "Read its log first" in problems(cli("status", "--json"))["Consumer"]["fix"]


def test_status_reports_what_is_long_overdue_but_not_what_came_before(cli, work, an_hour_on):
    work.broken.clear()
    work.consume(work.first[1])
    work.post("before", body_of("session.paused", session_id="s1"))
    post_now(work, *(names := [f"lost{number}" for number in range(25)]))
    assert cli("status").code == 0
    an_hour_on()
    assert cli("status", "--since", "2999-01-01").code == 0
    status = cli("status")
    assert "no record of 25 after over 15 minutes" in status.out
    assert "no longer uses `once`" in " ".join(status.out.split())
    follow(cli, work, status.out)
    assert (work.acted, cli("status").code) == (["a", "b", *names], 0)
    assert not commands(cli("deliveries", "show", "before").out)


def test_status_has_a_ceiling_and_says_when_it_reached_it(cli, work, monkeypatch):
    rig, asked = MemoryRig(time.time() - 3600), []
    rig.fill(6000, lambda number: body_of("session.paused", session_id="s1", n=number))
    rig.table.batch_get_item = lambda RequestItems: asked.append(1) or {"Responses": {}}
    monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
    assert "only on the newest 2,000" in cli("status").out.splitlines()[-1]
    assert (len(asked) <= 61, rig.table.read <= 3100) == (True, True)


def test_it_never_guesses_done(cli, work, break_call):
    now = int(time.time() * 1000)
    for name, more, shown in (
        ("@function", {"deadline": now + 600_000}, "running"),
        ("@function", {"finished": True, "expires_at": 1}, "no record"),
        ("Work", {"finished": True, "function": "another.handler"}, "no record"),
        ("Work", {"finished": True}, "done"),  # as release 0.1.0 wrote it
    ):
        store(work, name, "b", **more)
        assert progress(cli, "b")["Work"] == shown
        assert not_done(cli) == ([] if shown == "done" else ["b"])

    break_call("BatchGetItem", error("AccessDeniedException"))
    assert progress(cli, "a")["Work"] == "not tracked"
    assert cli("deliveries", "list", "--not-done-by", "Work").code == 2
    assert "can't be read" in cli("replay", "a", "--to", "Work", "--skip-done", "--yes").err
    break_call("ListRules", error("ResourceNotFoundException"))
    assert cli("deliveries", "show", "a", "--json").column("subscriptions") == [None]


def test_a_table_that_an_earlier_release_wrote_is_still_read(cli, work):
    work.dynamodb.delete_item(TableName="idempotency", Key={"id": {"S": "@handlers"}})
    assert progress(cli, "a")["Work"] == "done"


def test_replay_says_what_will_happen_before_it_asks(cli, work):
    def prompt(*words):
        return cli("replay", "--all", "--to", *words, "--dry-run").err

    assert "Would replay 2 deliveries to Work.\nOutstanding: 1 of 2." in prompt(
        "Work", "--skip-done"
    )
    assert "Nothing is known" not in prompt("Work", "--skip-done")
    assert "will act again: 1 of 2" in prompt("Work", "--redo")
    assert "drop the copies of 3, since its target isn't tracked" in prompt("Queue", "--skip-done")
    work.consume(*post_now(work, "d"), handler=once(subscription="Renamed")(lambda event: None))
    assert "drop the copies of 2, since a handler has no records" in prompt("Work", "--skip-done")


def test_not_done_by_takes_several_subscriptions(cli, work):
    work.equip_consumer("second")
    work.add_consumer("Reports", "second")
    work.post("report", body_of("report.ready"))
    done = cli("deliveries", "list", "--not-done-by", "Work", "--not-done-by", "Reports", "--json")
    assert done.column("id") == ["report", "b"]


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
        ("replay --all --to Work", "--to needs --skip-done"),
        ("replay --all --to Work --redo --skip-done", "opposite of --redo"),
        ("replay --all --to Work --to Queue --redo", "--to takes one value"),
        ("deliveries list --session a --session b", "--session takes one value"),
        ("replay --all --skip-done", "goes with --to"),
        ("replay --all --to Work --skip-done --replay-id r", "needs no --replay-id"),
    ],
)
def test_bad_requests(cli, work, arguments, cause):
    done = cli(*arguments.split())
    assert (done.code, cause in done.err) == (2, True)


def test_records_are_read_in_batches_and_none_is_left_unread():
    records = [Record(f"r{number}") for number in range(250)]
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

    assert Consumer("", "", "t", [], 0, Throttling()).read(items) == items
    assert sizes == [100, 100, 70]


def test_a_short_list_reads_only_the_newest_rows(cli, work, monkeypatch):
    rig, asked = MemoryRig(time.time() - 3600), []
    rig.fill(3000, lambda number: body_of("session.paused", session_id="s1", n=number))
    rig.table.batch_get_item = lambda RequestItems: asked.append(1) or {"Responses": {}}
    monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
    done = cli("deliveries", "list", "--not-done-by", "Work", "--limit", "20", "--json")
    assert (len(done.json), len(asked), rig.table.read) == (20, 4, 1000)
