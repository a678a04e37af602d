"""Undone work keeps its alarm on and `status` red, until it is done or dismissed."""

import json

import pytest

from tests.support import memory_aws
from tests.support.handlers import BY_HAND, ONE, PLAIN, WHOLE
from tests.support.moves import DISMISS, follow_the_advice, is_overdue, lose, play
from tests.support.rig import DAY, body_of, ids, request
from tests.support.world import AFTER, Aws, CutShort

ENDED, REPORT = AFTER


def test_what_is_lost_on_friday_is_still_a_problem_on_monday(running):
    lose(running, "a", wait=890)
    assert running.minutes(3)
    assert running.minutes(10)
    running.wait(days=4)
    assert running.firing()  # no sweep has said anything
    assert is_overdue(running)
    assert "a, session.paused of the session s1" in running.status().said
    follow_the_advice(running)
    mails = [state for name, state in running.cloudwatch.mails if "WorkOverdue/Work/" in name]
    assert mails[-2:] == ["ALARM", "OK"]


def test_only_the_subscription_that_is_overdue_has_its_alarm_on(running):
    running.subscribe(REPORT, name="Other")
    running.give_table("other", "Other")
    lose(running, "a")
    running.minutes()
    assert [name.split("/")[1:3] for name in running.firing()] == [["WorkOverdue", "Work"]]
    [line] = (it for it in running.lines[-4:] if it.get("Overdue"))
    assert (line["subscription"], line["delivery_id"], line["session_id"]) == ("Work", "a", "s1")


def test_after_five_days_of_failure_one_command_does_each_delivery_once(running):
    running.broken = {"own"}
    for number in range(50):
        running.post(f"d{number}", wait=DAY / 10)
        running.sweep()
    running.broken, running.letters = set(), {}  # a queue's failures leave the subscription none
    follow_the_advice(running)
    assert sorted(name for _, name in running.done()) == sorted(
        ["first", *(f"d{n}" for n in range(50))]
    )


def test_the_advice_names_no_span_that_holds_what_was_never_meant_for_it(running):
    running.subscribe("session.*")
    running.minutes()
    for number in range(25):
        lose(running, f"d{number}", wait=1)
        running.post(f"report{number}", REPORT, wait=1)
    running.minutes()
    running.subscribe("*")
    running.wait(1000)
    follow_the_advice(running)
    assert len(running.done()) == 26


@pytest.mark.parametrize("source", [ONE, BY_HAND], ids=["once", "by hand"])
def test_a_lost_redo_is_overdue_at_its_own_deadline(world, source):
    world.deploy(source)
    world.post("a")
    world.replay("--redo", "a", wait=5 * DAY)
    assert not is_overdue(world)
    world.losing = 1
    world.replay("--redo", "a", wait=600)
    assert not is_overdue(world)
    world.wait(121)
    world.losing = 0
    assert is_overdue(world)
    follow_the_advice(world)
    assert len(world.done()) == 3


def test_a_new_consumers_lost_backfill_is_counted_and_overdue(running):
    for number in range(14):
        running.post(f"d{number}")
    running.minutes(20)
    running.give_table("new")
    del running.tables["receipts"]
    running.post("live")
    assert not is_overdue(running)
    running.losing = 1
    assert (
        "For 15 of them: A replay will act" in running.replay("--skip-done", "--all", wait=900).err
    )
    running.losing = 0
    assert is_overdue(running)
    follow_the_advice(running)


@pytest.mark.parametrize("how", ["--skip-done", "--redo"])
def test_asking_again_doesnt_switch_the_alarm_off(running, how):
    lose(running, "a")
    running.minutes()
    running.losing = 1
    running.replay(how, "a")
    assert running.minutes(1)
    assert is_overdue(running)


def test_a_replay_that_is_cut_short_leaves_what_it_was_asked_overdue(running):
    running.wait(days=2)
    running.minutes()

    def stop(operation):
        if operation == "put_events":
            raise CutShort

    running.before_call = stop
    with pytest.raises(CutShort):
        running.replay("--redo", "first")
    running.wait(900)
    assert is_overdue(running)


def test_a_replay_that_comes_while_the_audit_closes_its_task_keeps_the_task(running):
    lose(running, "a")
    running.minutes()
    running.replay("--skip-done", "a")

    def redo_before_the_audits_write(operation):
        if operation == "transact_write_items":
            running.before_call = lambda operation: None
            running.losing = 1
            running.replay("--redo", "a", wait=0)

    running.before_call = redo_before_the_audits_write
    running.sweep()
    running.wait(900)
    assert is_overdue(running)


def test_a_change_of_pattern_forgets_nothing_under_a_deadline_of_a_day(running):
    running.subscribe("session.*", deadline=DAY)
    running.minutes()
    lose(running, "a")
    running.sweep()
    running.subscribe(REPORT, deadline=DAY)
    running.sweep()
    running.wait(days=1)
    assert is_overdue(running)
    assert running.status().advice == [[*DISMISS, "a"]]  # today's rule would drop a replay


def test_a_wider_rule_owes_nothing_from_before_it_matched(running):
    running.subscribe("session.*")
    running.minutes()
    running.post("before", REPORT, wait=1)
    running.subscribe("*")
    running.sweep()
    lose(running, "settling", REPORT)
    assert not is_overdue(running)


def test_between_two_patterns_a_failure_counts(running):
    running.subscribe("session.*")
    running.minutes()
    running.subscribe("*")
    running.broken = {"own"}
    running.post("a", REPORT, wait=1000)
    assert running.minutes()


def test_a_rule_that_comes_after_its_parameter_owes_nothing_until_it_has_a_target(world):
    pattern, world.consumers["Work"]["pattern"] = world.consumers["Work"]["pattern"], None
    world.sweep()
    world.consumers["Work"]["pattern"] = pattern
    world.wait(5)
    world.sweep()
    lose(world, "early")
    assert not is_overdue(world)


def test_a_subscription_that_comes_back_owes_its_old_work_and_nothing_from_meanwhile(running):
    lose(running, "before")
    running.minutes()
    removed = running.consumers.pop("Work")
    assert not running.minutes()
    running.post("meanwhile", wait=DAY)
    running.sweep()
    running.consumers["Work"] = removed
    assert is_overdue(running)
    assert running.status().advice[0][-2:] == ["--skip-done", "before"]


@pytest.mark.parametrize("has_seen_it", [True, False])
def test_a_lost_redo_survives_a_new_name(running, has_seen_it):
    running.losing = 1
    running.replay("--redo", "first", wait=1000)
    running.losing = 0
    assert not has_seen_it or running.minutes()
    running.rename("Renamed")
    assert running.outcome("first") == "no record"
    assert is_overdue(running)
    follow_the_advice(running)
    assert len(running.done()) == 2


def test_a_lost_delivery_survives_a_new_name(running):
    lose(running, "a", wait=60)
    running.rename("Renamed")
    running.wait(900)
    assert is_overdue(running)
    assert "/WorkOverdue/Renamed/" in running.firing()[0]
    assert [
        it["Overdue"]
        for it in running.lines
        if it.get("subscription") == "Work" and "Overdue" in it
    ][-1] == 0
    follow_the_advice(running)


def test_a_backlog_is_audited_although_a_deploy_changed_the_deadline_meanwhile(running):
    lose(running, "a", wait=700)
    running.subscribe("*", deadline=600)
    assert is_overdue(running)


def test_a_longer_deadline_clears_the_alarm_until_that_has_passed_too(running):
    lose(running, "a")
    assert is_overdue(running)
    running.subscribe("*", deadline=3600)
    assert not is_overdue(running)
    running.wait(3600)
    assert is_overdue(running)


def test_a_plain_function_is_overdue_and_the_advice_repeats_nothing(world):
    world.deploy(PLAIN)
    world.post("a", wait=900)
    assert is_overdue(world)
    assert "@once" in world.status().said
    follow_the_advice(world)
    assert len(world.done()) == 2


def test_running_past_the_deadline_is_overdue(running):
    running.post("a")
    [claim] = (
        it
        for it in running.tables["receipts"].items.values()
        if it.get("at", {}).get("N") == str(round((running.clock.now - 5) * 1000))
    )
    claim |= {"status": {"S": "INPROGRESS"}, "in_progress_expiration": {"N": str(10**13)}}
    running.wait(900)
    assert running.outcome("a") == "running"
    assert is_overdue(running)


def test_a_pending_row_is_overdue_but_no_gap(running):
    running.rig.bus.on_entry = lambda entry: "InternalFailure"
    running.post("a", wait=900)
    assert running.minutes()
    assert not running.status().advice


def test_a_held_row_is_owed_by_no_one(running):
    running.rig.now = running.clock.now
    answer = running.rig.receiver(request("first", body_of(REPORT), int(running.clock.now)))
    assert "held" in answer["body"]
    running.rig.bus.on_entry = lambda entry: "MalformedDetail"
    running.post("rejected", wait=900)
    assert not running.minutes()


def test_a_row_that_the_index_shows_late_isnt_skipped(running):
    running.subscribe("*", deadline=60)
    running.minutes(6)
    lose(running, "late", wait=1)
    running.post("prompt")
    table = running.rig.table
    item = table.items["id#late", "delivery"]
    table.store(("id#late", "delivery"), None)
    assert not running.minutes(2)
    table.store(("id#late", "delivery"), item)
    assert running.minutes(5)


# Sessions.


def test_a_session_handler_that_is_deployed_between_two_events_is_sent_the_first(running):
    running.post("ended", ENDED)
    running.give_table("new")
    running.deploy(WHOLE)
    running.post("other", wait=2000)
    assert not is_overdue(running)
    running.post("report", REPORT, wait=900)
    assert is_overdue(running)
    follow_the_advice(running)
    assert running.done()[-1] == ("whole", "s1")


def test_so_is_one_that_now_awaits_one_more_type(sessions):
    play(sessions, ENDED)
    sessions.wait(2000)
    sessions.minutes()
    sessions.deploy(WHOLE.replace("AFTER", "[*AFTER, 'session.started']"))
    sessions.post("report", REPORT, wait=900)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert sessions.done() == [("whole", "s1")]


def test_a_session_that_a_shorter_list_makes_ready_is_overdue(sessions):
    sessions.post("ended", ENDED, wait=2000)
    assert not is_overdue(sessions)
    sessions.deploy(WHOLE.replace("AFTER", "['session.ended']"))
    sessions.post("other", session="other")
    assert is_overdue(sessions)
    follow_the_advice(sessions)


def test_a_failed_session_is_overdue_whichever_delivery_began_it(sessions):
    sessions.broken = {"whole"}
    sessions.post("ended", ENDED, wait=2000)
    assert not sessions.minutes()
    sessions.post("report", REPORT, wait=300)
    sessions.replay("--skip-done", "ended", wait=200)
    assert not sessions.minutes()  # its clock started at the report
    sessions.wait(220)
    assert is_overdue(sessions)


def test_a_failed_session_is_dismissed_as_a_whole(sessions):
    sessions.broken = {"whole"}
    play(sessions, *AFTER)
    sessions.wait(1000)
    sessions.broken = set()
    assert sessions.cli(*DISMISS, REPORT, "--yes", "--json").column("id") == AFTER
    assert not is_overdue(sessions)
    assert not sessions.done()


def test_an_event_that_another_subscription_of_the_function_takes_is_replayed_there(sessions):
    sessions.post("ended", ENDED)
    sessions.subscribe(REPORT)
    sessions.subscribe(ENDED, name="Ends")
    sessions.give_table("receipts", "Ends")
    sessions.minutes()
    sessions.cli("replay", "ended", "--to", "Ends", "--skip-done", "--yes")
    lose(sessions, "report", REPORT)
    assert {tuple(words[:3]) for words in sessions.status().advice} == {("replay", "--to", "Work")}


def test_a_sessions_first_event_gets_its_done_line_when_a_slow_report_comes(sessions):
    sessions.post("ended", ENDED, wait=1200)
    sessions.sweep()
    sessions.post("report", REPORT, wait=900)
    sessions.sweep()
    lines = [it["outcome"] for it in sessions.audited if it["delivery_id"] == "ended"]
    assert lines == ["waiting", "done"]


def test_a_lost_event_doesnt_read_as_waiting(sessions):
    sessions.post("ended", ENDED)
    lose(sessions, "report", REPORT)
    assert sessions.outcome("report") == "no record"
    assert is_overdue(sessions)


def test_dismissing_a_lost_event_ends_its_sessions_wait(sessions):
    sessions.post("ended", ENDED)
    lose(sessions, "report", REPORT)
    sessions.minutes()
    sessions.cli(*DISMISS, "report", "--yes")
    assert not is_overdue(sessions)


def test_a_report_that_never_comes_is_named_and_dismissed(sessions):
    sessions.subscribe("*", deadline=1800)
    play(sessions, ENDED)
    sessions.post("test-ended", ENDED, "a test", wait=5 * DAY)
    assert is_overdue(sessions)
    assert "of the session s1" in sessions.status().said
    assert sessions.status().advice == [[*DISMISS, ENDED]]
    follow_the_advice(sessions)
    assert sessions.cli("sessions", "show", "s1").code == 0


def test_choosing_a_deadline_makes_an_earlier_wait_count(sessions):
    sessions.post("ended", ENDED, wait=DAY)
    assert not is_overdue(sessions)
    sessions.subscribe("*", deadline=1800)
    assert is_overdue(sessions)


def test_a_sessions_id_cant_pass_for_a_command(running):
    lose(running, "a", session="s\nvotinova-receiver replay --all")
    assert [words[-1] for words in running.status().advice] == ["a"]


# Dismissals.


def test_a_dismissal_asks_first_says_who_and_takes_only_what_isnt_settled(running, monkeypatch):
    lose(running, "a")
    monkeypatch.setattr("sys.stdin.readline", lambda: "n", raising=False)
    assert running.cli(*DISMISS, "--all").code == 2
    assert running.outcome("a") == "no record"
    assert running.cli(*DISMISS, "--all", "--yes", "--json").column("id") == ["a"]
    assert running.outcome("a") == "dismissed"
    [[entry]] = running.cli("deliveries", "show", "a", "--json").column("history")
    assert (entry["action"], entry["by"]) == ("dismissed", "operator")
    assert "replay_id" not in entry
    assert not running.cli("deliveries", "list", "--not-done-by", "Work", "--json").json


def test_a_dismissal_needs_a_tracked_subscription_and_a_row_of_its_own(running):
    assert "There is: Work" in running.cli(*DISMISS[:-1], "Wrok", "first").err
    assert "not in the ledger" in running.cli(*DISMISS, "none", "--yes").err


@pytest.mark.parametrize("to", [["--to", "Work", "--skip-done"], []])
def test_a_replay_of_a_range_leaves_it_out_and_one_by_id_asks_again(running, to):
    lose(running, "a")
    running.cli(*DISMISS, "a", "--yes")
    running.sent, running.losing = [], 1
    assert "dismissed for Work" in running.cli("replay", "--all", "--yes", *to).err
    assert ids(running.sent) == ([] if to else ["first"])
    running.cli("replay", "a", "--yes", *to)
    assert not is_overdue(running)
    running.wait(900)
    assert is_overdue(running)


def test_a_dismissal_deletes_the_letter_of_what_was_made_good_by_hand(running):
    running.broken = {"own"}
    running.post("a", wait=600)
    running.broken = set()
    running.cli(*DISMISS, "a", "--yes")
    assert not running.letters
    assert running.done() == [("own", "first")]


def test_one_dead_letter_has_one_cure(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    assert "--skip-done" not in running.status().said + str(running.shown("a")["advice"])
    follow_the_advice(running)


# The audit itself.


def test_work_that_is_done_late_gets_a_second_line_with_its_delay(running):
    lose(running, "a", wait=3000)
    running.post("b", wait=900)
    running.minutes()
    running.replay("--skip-done", "a")
    running.minutes()
    lines = [(it["delivery_id"], it["outcome"], it.get("delay_ms")) for it in running.audited[1:]]
    assert lines == [("a", "no record", None), ("b", "done", 0), ("a", "done", 4_080_010)]


def test_a_deleted_rule_is_told_and_ends_no_duty(running):
    running.consumers["Work"]["pattern"] = None
    running.post("a", "session.started", wait=900)
    assert "The rule of Work is gone." in [it.get("error") for it in running.sweep()]
    assert running.lines[-1]["AuditBehind"] == 1
    assert is_overdue(running)
    assert running.cli("sessions", "show", "s1").code == 1


def test_two_consumers_of_one_subscription_have_a_checkpoint_each(running, monkeypatch):
    declared = Aws._get_parameters_by_path

    def with_a_second(self):
        [first] = declared(self)["Parameters"]
        value = json.dumps(json.loads(first["Value"]) | {"table": "second", "function": "second"})
        return {"Parameters": [first, first | {"Value": value}]}

    running.give_table("second")
    running.give_table("receipts")
    monkeypatch.setattr(Aws, "_get_parameters_by_path", lambda self, **_: with_a_second(self))
    running.post("a", wait=900)
    assert running.minutes()
    assert running.minutes()
    assert "Work in second: no record of 1" in running.status().said
    assert {sk for pk, sk in running.rig.table.items if pk == "checkpoint"} == {
        "Work/receipts",
        "Work/second",
    }


@pytest.mark.parametrize("value", ["{", "[]", '{"table": 7, "function": "f"}'])
def test_a_malformed_parameter_holds_up_no_other_and_clears_no_alarm(running, value):
    running.subscribe("*", name="Bad")
    running.give_table("bad", "Bad")
    running.post("a", wait=900)
    running.minutes()
    running.consumers["Bad"]["parameter"] = value
    lose(running, "b")
    running.minutes()
    assert sorted(name.split("/")[2] for name in running.firing()) == ["Bad", "Work"]
    assert running.lines[-1]["AuditBehind"] == 1
    assert "/consumers/Bad/1 is malformed" in running.status().said


def test_six_tables_that_time_out_hold_up_no_other(running, monkeypatch):
    for number in range(6):
        running.subscribe("*", name=f"Slow{number}")
        running.give_table(f"slow{number}", f"Slow{number}")
    read = Aws._batch_get_item

    def time_out(self, RequestItems):
        if not RequestItems.keys() & {"receipts", "local"}:
            running.clock.now += 7
            raise memory_aws.error("RequestTimeout")
        return read(self, RequestItems)

    monkeypatch.setattr(Aws, "_batch_get_item", time_out)
    running.minutes(1)
    lose(running, "a", wait=850)
    for _ in range(3):
        running.wait(60)
        running.sweep()
    assert [it["delivery_id"] for it in running.audited if it["overdue"]] == ["a"]


def test_rows_of_one_millisecond_arent_parted_by_a_run_that_ends(running, monkeypatch):
    monkeypatch.setattr("votinova_receiver.bus.rules.BATCH_ROWS", 1)
    running.rig.now = running.clock.now
    for name in "abcdef":
        running.rig.receiver(request(name, body_of(REPORT, n=name), int(running.clock.now)))
    running.wait(900)
    running.seconds_a_call = 1.5
    running.minutes(6)
    assert sorted(it["delivery_id"] for it in running.audited[1:]) == list("abcdef")


def calls_of_a_sweep(world):
    world.minutes()
    world.calls.clear()
    world.sweep()
    return world.calls.total()


@pytest.mark.parametrize("source", [ONE, WHOLE], ids=["once", "sessions"])
def test_an_idle_sweep_and_a_consumer_that_is_stuck_for_a_month_cost_few_calls(world, source):
    world.deploy(source)
    world.post("first", wait=1000)
    idle = calls_of_a_sweep(world)
    assert idle <= 30
    world.broken = {"own", "whole"}
    play(world, *AFTER)
    for day in range(29):
        world.post(f"d{day}", wait=DAY)
    assert calls_of_a_sweep(world) <= idle + 10
    assert world.minutes(1)


def test_status_reads_none_of_what_the_audit_has_found_settled(running):
    running.rig.now = running.clock.now
    running.rig.fill(1500)
    running.wait(1000)
    running.minutes()
    running.rig.table.read = 0
    assert running.status().code == 0
    assert running.rig.table.read < 10


def test_a_session_whose_lost_event_was_also_redone_is_replayed_and_not_dismissed(sessions):
    lose(sessions, "ended", ENDED)
    sessions.losing = 1
    sessions.replay("--redo", "ended")
    sessions.losing = 0
    sessions.post("report", REPORT, wait=1000)
    follow_the_advice(sessions)


def test_a_redrive_drops_a_letter_that_the_rule_no_longer_takes_once_it_is_done(running):
    running.broken = {"own"}
    running.post("a", wait=600)
    running.broken = set()
    running.subscribe(REPORT)
    assert running.cli("redrive", "Work", "--yes").code == 1
    running.subscribe("*")
    running.replay("--skip-done", "a")
    running.subscribe(REPORT)
    follow_the_advice(running)


def test_a_letter_that_is_no_event_hides_no_replay(running):
    running.letters["junk"] = "{}"
    lose(running, "a")
    running.follow(running.status().advice)
    assert not running.minutes()


@pytest.mark.parametrize("earlier", ["renamed with the upgrade", "never audited"])
def test_the_upgrade_finds_a_gap_without_a_bookmark_of_that_name(world, earlier):
    world.post("first")
    lose(world, "a")
    note = world.tables["receipts"].items["@own",]
    note["own"] = {"S": json.dumps(json.loads(note["own"]["S"]) | {"after": []})}  # as 0.4.0's
    if earlier != "never audited":
        world.rig.table.put_item(Item={"pk": {"S": "audit"}, "sk": {"S": "Work/receipts"}})
    world.rename("Renamed")
    assert is_overdue(world)
    follow_the_advice(world)


def test_a_session_is_sent_an_event_that_the_earlier_kind_of_handler_redid(running):
    running.post("ended", ENDED)
    running.replay("--redo", "ended")
    running.deploy(WHOLE)
    running.post("report", REPORT, wait=1000)
    follow_the_advice(running)
    assert running.done()[-1] == ("whole", "s1")
