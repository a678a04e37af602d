"""On moto: what `deliveries`, `status` and `replay` say about a consumer's work."""

import functools
import re
import time
from contextlib import suppress
from datetime import timedelta

import pytest

from tests.support.consumers import call_as_own, commands
from tests.support.deployed import problems
from tests.support.memory_aws import error
from tests.support.memory_rig import MemoryRig
from tests.support.moves import says
from tests.support.rig import DAY, body_of, ids
from votinova_cli.deployed.deployment import AwsClock, Clients
from votinova_receiver import VotinovaError, once
from votinova_receiver.consumer.records import Record, record_id
from votinova_receiver.consumer.table import TableStore, encode
from votinova_receiver.tracking.outcomes import Risk


@pytest.fixture
def work(deployed, monkeypatch, capsys):
    """A consumer that has done "a" and failed on "b". "c" is another session's."""
    deployed.queue, _ = deployed.add_subscription("Work", "session.*", session_id=["s1"])
    deployed.add_subscription("Queue", "*")
    deployed.add_subscription("Reports", "report.ready")
    deployed.equip_consumer()
    deployed.add_consumer("Work")
    deployed.now = time.time()
    deployed.acted, deployed.broken = [], {"b"}

    @once()
    def handler(event):
        assert event.delivery_id not in deployed.broken
        deployed.acted.append(event.delivery_id)

    def consume(*events, handler=handler):
        for event in events or deployed.take_events(deployed.queue):
            with suppress(AssertionError, VotinovaError):
                call_as_own(handler, "idempotency", event)
        capsys.readouterr()

    deployed.handler, deployed.consume = handler, consume
    for name, session in (("a", "s1"), ("b", "s1"), ("c", "s2")):
        deployed.now -= 0.999  # so that no row is dated ahead of the clock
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
        work.now -= 0.999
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


def test_deliveries_show_lists_each_subscription_that_matches(cli, work):
    assert progress(cli, "a") == {"Work": "done", "Queue": "not tracked"}
    assert progress(cli, "c") == {"Queue": "not tracked"}
    assert "arn:aws:sqs:us-east-1:123456789012:Queue" in cli("deliveries", "show", "c").out


def test_a_pasted_command_does_nothing_in_another_account(cli, deployed):
    deployed.post("a")
    deployed.take_events()
    done = cli("replay", "a", "--yes", "--account", "210987654321")
    assert done.code == 2
    assert "not 210987654321" in done.err
    assert deployed.take_events() == []


def test_a_failure_is_shown_with_its_cause_and_is_a_problem_until_the_work_is_done(cli, work):
    work.consume(work.first[1])
    assert progress(cli, "b")["Work"] == "failed"
    shown = cli("deliveries", "show", "b").out
    assert re.search(r"AssertionError.*\d{4}-\S+Z.*attempt 2", " ".join(shown.split()))
    status = cli("status", "--stack", "VotinovaReceiver")
    assert (status.code, says(status.out, "Work: failed", "1", "AssertionError")) == (1, True)
    assert "replay --to Work --skip-done b --stack VotinovaReceiver --region " in status.out
    work.broken.clear()
    follow(cli, work, status.out)
    assert (work.acted, cli("status").code) == (["a", "b"], 0)


def test_too_old_is_not_undone_work_and_replaces_neither_done_nor_failed(cli, work):
    late = [*work.first, *post_now(work, "d")]
    work.consume(*late, handler=once(max_age=timedelta(0))(work.acted.append))
    assert [progress(cli, name)["Work"] for name in "abd"] == ["done", "failed", "too old"]
    assert (not_done(cli), commands(cli("status").out)) == (
        ["b"],
        [["deliveries", "dismiss", "--to", "Work", "b"]],
    )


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


def test_a_delivery_is_done_only_once_every_consumer_has_done_the_work(cli, work):
    work.equip_consumer("second")
    work.add_consumer("Work", "second")
    work.consume(work.first[1], handler=once()(lambda event: None))
    assert not_done(cli) == ["b", "a"]


def test_a_failed_redo_is_shown_with_the_command_that_finishes_the_redo(cli, work):
    work.broken.add("a")
    cli("replay", "a", "--to", "Work", "--redo", "--yes")
    work.consume()
    work.consume(work.first[0])  # a duplicate neither acts nor hides the failure
    assert progress(cli, "a")["Work"] == "failed"
    work.broken.clear()
    shown = cli("deliveries", "show", "a").out
    for _ in range(2):
        follow(cli, work, shown)
    assert (work.acted, progress(cli, "a")["Work"]) == (["a", "a"], "done")


def test_an_expired_claim_is_shown_as_a_failure_whose_work_may_have_finished(cli, work):
    store(work, "@function", "b", deadline=int(time.time() * 1000) - 5000)
    shown = cli("deliveries", "show", "b").out
    assert ("Work: failed" in shown, "may have finished" in " ".join(shown.split())) == (True, True)
    assert says(problems(cli("status", "--json"))["Consumer"]["fix"], Risk.MAY_HAVE_FINISHED.value)


def test_status_reports_overdue_deliveries_except_those_from_before_the_consumer_existed(
    cli, work, an_hour_on
):
    work.broken.clear()
    work.consume(work.first[1])
    work.now -= 600
    work.post("before", body_of("session.paused", session_id="s1"))
    post_now(work, *(names := [f"lost{number}" for number in range(25)]))
    assert cli("status").code == 0
    an_hour_on()
    status = cli("status")
    assert says(status.out, "no record", "25", "15 minutes")
    follow(cli, work, status.out)
    assert (work.acted, cli("status").code) == (["a", "b", *names], 0)
    assert not commands(cli("deliveries", "show", "before").out)


def test_a_delivery_is_done_only_with_a_readable_finished_receipt_from_the_entry_point(
    cli, work, break_call
):
    now = int(time.time() * 1000)
    work.dynamodb.delete_item(TableName="idempotency", Key={"id": {"S": "@own"}})  # as in 0.1.0
    for name, more, shown in (
        ("@function", {"deadline": now + 600_000}, "running"),
        ("@function", {"finished": True, "role": "step"}, "no record"),
        ("@function", {"role": "receipt"}, "failed"),
        ("Work", {"finished": True, "function": "another.handler"}, "failed"),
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


def test_a_dry_run_of_replay_says_what_the_consumer_will_do(cli, work):
    def prompt(*words):
        return cli("replay", "--all", "--to", *words, "--dry-run").err

    assert says(prompt("Work", "--skip-done"), "Would", "1 delivery", "Work")
    assert "For " not in prompt("Work", "--skip-done")
    assert says(prompt("Work", "--redo"), "1 of 2", "again")
    assert says(prompt("Queue", "--skip-done"), "3 may", "twice")


def test_not_done_by_accepts_several_subscriptions(cli, work):
    work.equip_consumer("second")
    work.add_consumer("Reports", "second")
    work.post("report", body_of("report.ready"))
    done = cli("deliveries", "list", "--not-done-by", "Work", "--not-done-by", "Reports", "--json")
    assert done.column("id") == ["report", "b"]


def test_skip_done_fills_the_gap_and_nothing_acts_twice(cli, work, capsys):
    assert not_done(cli) == ["b"]
    work.broken.clear()
    done = cli("replay", "--all", "--to", "Work", "--skip-done", "--yes")
    assert says(done.out, "Replayed", "1 delivery", "Work")
    sent = work.take_events(work.queue)
    assert (ids(sent), sent[0]["detail"]) == (["b"], work.first[1]["detail"])
    call_as_own(work.handler, "idempotency", *sent)
    capsys.readouterr()
    assert (work.acted, not_done(cli)) == (["a", "b"], [])


def test_skip_done_leaves_out_what_a_consumer_may_have_forgotten(cli, work):
    listed = {"id": {"S": "@handlers"}, "since:@function": {"N": "1"}}  # 0.3.0's records expire
    work.dynamodb.put_item(TableName="idempotency", Item=listed)
    work.now -= 40 * DAY
    work.receiver = work.wiring.receiver()
    work.post("ancient", body_of("session.paused", session_id="s1"))
    assert "twice" in cli("replay", "ancient", "--to", "Work", "--skip-done", "--yes").err


def test_status_reports_a_tracked_subscription_that_has_no_alarm(cli, work):
    work.cloudwatch.delete_alarms(AlarmNames=["local/WorkOverdue/Work/abc123"])
    assert "WorkOverdue/Work is missing" in problems(cli("status", "--json"))["Alarm"]["finding"]


def test_status_exits_with_2_when_the_rules_cant_be_listed(cli, work, break_call):
    break_call("ListRules", error("ThrottlingException"))
    assert cli("status").code == 2


def test_status_shows_a_subscriptions_where_filter(cli, work):
    findings = [each["finding"] for each in cli("status", "--json").json[0]["checks"]]
    assert any(says(finding, "Work", "session.*", '{"session_id": ["s1"]}') for finding in findings)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("deliveries list --not-done-by Queue", "isn't tracked"),
        ("deliveries list --not-done-by Wrok", "Queue, Reports, Work"),
        ("deliveries list --not-done-by Work --state held", "leave --state out"),
        ("replay --all --to Work", "--to needs either"),
        ("replay --all --to Work --redo --skip-done", "--to needs either"),
        ("replay --all --to Work --to Queue --redo", "--to takes one value"),
        ("deliveries list --session a --session b", "--session takes one value"),
        (f"deliveries list --limit {10**30}", "1000000000"),
        (f"sessions list --limit {10**30}", "1000000000"),
        (f"sessions show s1 --wait {10**400}", "1000000000"),
        (f"status --probe --wait {10**400}", "1000000000"),
        ("replay --all --skip-done", "goes with --to"),
        ("replay --all --to Work --skip-done --replay-id r", "--to needs either"),
    ],
)
def test_bad_arguments_exit_with_2_and_name_the_cause(cli, work, arguments, cause):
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

    assert TableStore(Throttling(), "t").read(items) == items
    assert sizes == [100, 100, 70]


def test_a_short_list_reads_only_the_newest_rows(cli, work, monkeypatch):
    rig, asked = MemoryRig(time.time() - 3600), []
    rig.fill(3000, lambda number: body_of("session.paused", session_id="s1", n=number))
    rig.table.batch_get_item = lambda RequestItems: asked.append(1) or {"Responses": {}}
    rig.table.describe_table = work.dynamodb.describe_table
    monkeypatch.setattr(Clients, "dynamodb", rig.table, raising=False)
    done = cli("deliveries", "list", "--not-done-by", "Work", "--limit", "20", "--json")
    assert (len(done.json), len(asked), rig.table.read) == (20, 4, 1000)
