"""Only a receipt or a dismissal ends the alarm."""

import signal

import pytest

from tests.support.handlers import ONE, WHOLE
from tests.support.moves import (
    DISMISS,
    follow_the_advice,
    has_row,
    is_overdue,
    live_through,
    lose,
    new_table,
    play,
)
from tests.support.rig import DAY
from tests.support.world import AFTER
from votinova_cli.status import consumers
from votinova_receiver.bus import rules


def oks(world):
    return [name for name, state in world.cloudwatch.mails if state == "OK"]


@pytest.fixture(params=[7, 30])
def retention(request, running):
    running.keep_rows_for(request.param)
    return request.param


def test_undone_work_outlasts_three_retentions_and_then_expires_once_it_is_done(running, retention):
    lose(running, "a")
    running.post("fine")
    lose(running, "b")
    assert is_overdue(running)
    running.cloudwatch.mails.clear()
    live_through(running, 3 * retention + 1)
    assert is_overdue(running)
    assert (oks(running), has_row(running, "fine")) == ([], False)
    follow_the_advice(running)
    assert running.done()[-2:] == [("own", "a"), ("own", "b")]
    live_through(running, 9)
    assert not any([has_row(running, "a"), has_row(running, "b"), is_overdue(running)])


@pytest.mark.parametrize("lost", AFTER)
def test_so_do_the_events_of_a_session(sessions, retention, lost):
    for kind in AFTER:
        (lose if kind == lost else type(sessions).post)(sessions, kind, kind)
    sessions.wait(1000)
    live_through(sessions, 3 * retention + 20)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert sessions.done().count(("whole", "s1")) == 1


def test_and_those_that_a_lost_redo_needs(sessions, retention):
    play(sessions, *AFTER)
    sessions.losing = 1
    sessions.replay("--redo", AFTER[1], wait=1000)
    sessions.losing = 0
    live_through(sessions, 3 * retention + 20)
    for _ in range(2):  # the redo arrives, and then finds that a kept event has expired
        assert is_overdue(sessions)
        sessions.follow(sessions.status().advice)
    assert not is_overdue(sessions)
    assert sessions.done().count(("whole", "s1")) == 2


def test_a_dismissal_lasts_as_long_as_the_rows_that_wait_for_it(sessions):
    sessions.subscribe("*", deadline=60)
    lose(sessions, "lost", AFTER[0])
    sessions.cli(*DISMISS, "--yes", "lost")
    live_through(sessions, 10)
    sessions.post("waits", AFTER[1], wait=100)
    live_through(sessions, 30)
    assert sessions.outcome("waits") == "dismissed"
    live_through(sessions, 10)
    assert not has_row(sessions, "lost")


def test_a_request_for_a_row_that_is_about_to_expire_keeps_it(running):
    running.post("a")
    live_through(running, 30)
    running.wait(DAY - 300)
    running.losing = 1
    running.replay("--redo", "a", wait=600)
    running.expire()
    running.wait(600)
    assert is_overdue(running)


def test_an_overdue_row_that_is_gone_all_the_same_takes_a_dismissal(running):
    lose(running, "a")
    assert is_overdue(running)
    running.rig.table.store(("id#a", "delivery"), None)
    assert is_overdue(running)
    assert running.status().advice == [[*DISMISS, "a"]]
    running.cli(*DISMISS, "--dry-run", "a")
    assert is_overdue(running)
    follow_the_advice(running)


@pytest.mark.parametrize("also", ["", "rename", "another table"])
@pytest.mark.parametrize("delete", [False, True])
def test_a_new_table_inherits_undone_work(running, delete, also):
    running.post("fine")
    lose(running, "a")
    assert is_overdue(running)
    running.cloudwatch.mails.clear()
    new_table(running, "new", delete)
    running.minutes(20)
    if also:
        running.rename("Other") if also == "rename" else new_table(running, "newer", False)
    live_through(running, 40)
    assert is_overdue(running)
    assert not oks(running)
    said = running.status().said
    assert ("Only if it is meant to" in said) == delete, said
    running.replay("--skip-done", "a")
    assert not is_overdue(running)
    assert [name for _, name in running.done() if name in ("a", "fine")] == ["fine", "a"]


@pytest.mark.parametrize("delete", [False, True])
def test_a_new_table_owes_nothing_that_the_old_one_was_seen_to_do(running, delete):
    running.post("a")
    running.replay("--redo", "a")
    running.minutes(25)
    new_table(running, "new", delete)
    running.minutes(20)
    running.subscribe("session.*")
    assert not is_overdue(running)
    assert running.outcome("a") == ("no record" if delete else "done")
    running.losing = 1
    running.replay("--skip-done", "a")  # which sends only what isn't known to be done
    assert not is_overdue(running)
    running.wait(1000)
    assert is_overdue(running) == delete


@pytest.mark.parametrize("delete", [False, True])
def test_what_came_just_before_a_new_table_is_judged_by_the_old_one_or_in_doubt(running, delete):
    running.minutes(20)
    running.post("a")
    new_table(running, "new", delete)
    running.minutes(20)
    assert is_overdue(running) == delete


def test_a_new_table_owes_nothing_that_was_done_long_after_it_came(running):
    lose(running, "a")
    running.losing = 1
    running.replay("--skip-done", "a")
    running.losing = 0
    running.subscribe("session.*")
    live_through(running, 35)
    running.replay("--skip-done", "a")
    running.minutes(20)  # the audit now forgets the pattern under which it was first asked for
    new_table(running, "new", delete=True)
    assert not running.shown("a")["overdue"]


def test_nor_a_redo_whose_row_has_outlasted_the_retention(running):
    running.post("a")
    running.replay("--redo", "a")
    running.subscribe("session.*")
    live_through(running, 20)
    running.post("a")  # a resend, which is signed anew
    live_through(running, 20)
    new_table(running, "new", delete=True)
    assert not running.shown("a")["overdue"]


def test_a_table_that_is_made_again_under_its_name_keeps_its_undone_work(running):
    lose(running, "a")
    assert is_overdue(running)
    del running.tables["receipts"]
    new_table(running, "receipts", False)
    assert is_overdue(running)
    follow_the_advice(running)


def test_a_lost_replay_of_a_dismissed_delivery_is_owed_after_a_rename(running):
    lose(running, "a")
    running.cli(*DISMISS, "--yes", "a")
    running.minutes()
    running.rename("New")
    running.minutes()
    running.losing = 1
    running.cli("replay", "--yes", "a")
    running.wait(1000)
    assert is_overdue(running)


def test_a_deploy_doesnt_make_the_audit_read_the_ledger_again(running):
    for number in range(40):
        running.post(f"d{number}")
    running.minutes(7)
    running.subscribe("session.*", deadline=600)
    running.deploy(WHOLE)
    running.post("sets-off-the-new-handler")
    running.rig.table.read = 0
    assert not running.minutes(7)
    assert running.rig.table.read <= 2


def test_a_long_backfill_doesnt_put_the_audit_behind(running, monkeypatch):
    monkeypatch.setattr(rules, "BATCH_ROWS", 1)
    running.subscribe("report.*")
    running.minutes()
    for number in range(60):
        running.post(f"d{number}")
    running.minutes()
    running.subscribe("*")
    running.minutes(20)
    running.replay("--skip-done", "--all", wait=1000)
    running.seconds_a_call = 1
    assert running.sweep()[-1]["state"] == "finished"


def test_skip_done_writes_and_sends_nothing_for_what_is_done(running):
    running.post("a")
    running.calls.clear()
    for rows in ("--all", "a"):
        assert running.replay("--skip-done", rows).code == 0
    assert running.calls["transact_write_items"] == running.calls["put_events"] == 0


@pytest.mark.parametrize("how", [("--skip-done",), ("--redo",)])
def test_a_history_stays_short_and_keeps_its_verdict(running, how):
    running.post("a")
    running.losing = 1
    running.replay("--replay-id", "r1", "a", wait=1000)
    for _ in range(100):
        running.replay(*how, "a", wait=0)
    history = running.rig.table.items["id#a", "delivery"]["history"]["L"]
    assert len(history) <= 45
    assert is_overdue(running)
    running.losing = 0
    follow_the_advice(running)
    assert running.done().count(("own", "a")) == 2


def test_status_stops_counting_and_its_advice_still_ends_it(running, monkeypatch):
    monkeypatch.setattr(rules, "BATCH_ROWS", 2)
    monkeypatch.setattr(consumers, "MOST_PROBLEMS", 4)
    for number in range(12):
        lose(running, f"d{number}", wait=1)
    running.wait(1000)
    assert "no record of at least " in running.status().said
    follow_the_advice(running)
    assert len(running.done()) == 13


def test_a_function_that_crashes_on_import_is_given_its_log_a_replay_and_then_a_dismissal(world):
    world.consumers["Work"]["log_group"] = "/aws/lambda/worker"
    world.deploy("raise ImportError")
    for name in "abcd":
        world.post(name)
    world.wait(1000)
    [check] = (
        it for it in world.cli("status", "--json").json[0]["checks"] if "Work: no" in it["finding"]
    )
    parts = ("/aws/lambda/worker", "--skip-done a b c d ", "stops no handler", "dismiss --to Work")
    positions = [check["fix"].index(part) for part in parts]
    assert positions == sorted(positions)
    assert "nobody" not in check["fix"]
    world.deploy(ONE)
    world.cli("redrive", "--yes", "Work")
    assert not is_overdue(world)


def test_a_session_that_waits_is_sent_to_the_panel_first(sessions):
    sessions.subscribe("*", deadline=60)
    play(sessions, AFTER[0])
    sessions.wait(100)
    said = sessions.status().said
    assert (
        said.index("Votinova's panel") < said.index("stops no handler") < said.index("dismiss --to")
    )


def test_a_dropped_letter_is_counted_apart(running):
    running.broken = {"own"}
    running.post("a")
    running.post("b", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    assert "Redriven 1 dead letter to Work; 1 dropped." in running.cli("redrive", "-y", "Work").out


def test_no_command_is_broken_across_lines(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    lines = running.cli("status").out.splitlines()
    commands = [line for line in lines if "votinova-receiver" in line]
    assert len(commands) >= 3
    assert all("--account 123456789012" in line for line in commands)


def test_sigterm_makes_redrive_hand_its_letters_back(running):
    def terminate(operation):
        seen.append(operation)
        if operation == "put_events":
            signal.raise_signal(signal.SIGTERM)

    running.broken, seen = {"own"}, []
    running.post("a")
    running.post("b", wait=1000)
    running.before_call = terminate
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert running.cli("redrive", "-y", "Work").code == 130
    assert seen[-1] == "change_message_visibility_batch"


@pytest.mark.parametrize("delete", [False, True])
def test_a_redrive_doesnt_repeat_in_a_new_table_what_the_old_one_has_done(running, delete):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    running.minutes()
    new_table(running, "new", delete)
    assert ("1 failed" if delete else "1 dropped") in running.cli("redrive", "-y", "Work").out
    running.wait(5)
    assert running.done().count(("own", "a")) == 1


def test_rows_are_kept_while_the_consumers_table_cant_be_read(running):
    table = running.tables.pop("receipts")
    lose(running, "a")
    live_through(running, 40)
    running.tables["receipts"] = table
    assert is_overdue(running)
    follow_the_advice(running)
    assert ("own", "a") in running.done()


def test_a_deadline_that_is_chosen_later_counts_a_wait_from_before_a_request(sessions):
    play(sessions, AFTER[0])
    sessions.minutes(20)
    sessions.replay("--redo", AFTER[0])
    assert not is_overdue(sessions)
    sessions.subscribe("*", deadline=1000)
    assert is_overdue(sessions)


def test_without_one_a_session_may_wait_on_after_its_kept_event_has_expired(sessions):
    sessions.subscribe("*", deadline=60)
    play(sessions, AFTER[0])
    live_through(sessions, 40)
    sessions.subscribe("*")
    assert not sessions.shown(AFTER[0])["overdue"]
    sessions.post(AFTER[1], AFTER[1], wait=1000)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert ("whole", "s1") in sessions.done()


def test_a_lost_redo_just_after_a_sessions_last_event_has_its_whole_deadline(sessions):
    play(sessions, AFTER[0])
    sessions.minutes(20)
    sessions.broken = {"whole"}
    sessions.post(AFTER[1], AFTER[1])
    sessions.losing = 1
    sessions.replay("--redo", AFTER[0])
    assert not sessions.shown(AFTER[0])["overdue"]
    sessions.wait(900)
    assert sessions.shown(AFTER[0])["overdue"]


def test_what_came_while_a_rule_was_changing_stays_done_in_its_former_table(running):
    running.subscribe("report.*")
    running.minutes()
    running.subscribe("*")
    running.post("a")
    running.minutes(20)
    new_table(running, "new", delete=False)
    running.minutes()
    running.replay("--skip-done", "--all")
    assert running.done().count(("own", "a")) == 1


def test_status_isnt_all_well_while_a_wider_rule_may_have_lost_a_delivery(running):
    running.subscribe("report.*")
    running.minutes()
    running.post("before", wait=100)
    running.sweep()
    running.subscribe("*")
    lose(running, "a", wait=0)
    running.post("fine")
    running.minutes(30)
    assert not is_overdue(running)
    assert "Work may have missed 1 delivery." in running.cli("status").out.splitlines()[-1]
    assert running.status().advice == [["replay", "--to", "Work", "--skip-done", "a"]]
    follow_the_advice(running)
    assert ("own", "a") in running.done()
    assert "may have missed" not in running.cli("status").out


def test_what_was_done_in_another_table_stays_done_after_a_rollback(running):
    running.minutes(20)
    new_table(running, "new", delete=False)
    running.minutes(2)
    running.post("a")
    running.minutes(20)
    running.give_table("receipts")
    running.minutes(20)
    assert not is_overdue(running)
    for to in (["--to", "Work", "--skip-done"], []):
        running.follow([["replay", "--all", *to]])
    assert running.done().count(("own", "a")) == 1


def test_a_repeat_that_begins_a_finished_session_anew_is_advised_no_plain_replay(sessions):
    play(sessions, *AFTER)
    sessions.minutes(20)
    new_table(sessions, "new", delete=False)
    sessions.minutes(2)
    sessions.post("again", AFTER[1], wait=1000)
    assert is_overdue(sessions)
    assert "a replay will make it act again" in sessions.status().said
    follow_the_advice(sessions)
    assert sessions.done().count(("whole", "s1")) == 1


def test_nor_does_it_when_the_letter_has_outlasted_its_row(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    running.minutes()
    new_table(running, "new", delete=False)
    running.rig.table.store(("id#a", "delivery"), None)
    assert "its row has expired" in running.cli("redrive", "-y", "Work").err
    running.wait(5)
    assert running.done().count(("own", "a")) == 1
