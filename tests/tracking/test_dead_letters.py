"""What `redrive` does with a tracked consumer's dead letters, and when `status` advises it."""

import json
import signal

import pytest

from tests.support.moves import (
    DISMISS,
    ENDED,
    REPORT,
    change_the_rule,
    follow_the_advice,
    is_overdue,
    lose,
    new_table,
    play,
    says,
    show_session,
)
from tests.support.world import AFTER


def test_redrive_counts_dropped_dead_letters_separately(running):
    running.broken = {"own"}
    running.post("a")
    running.post("b", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    assert says(running.cli("redrive", "-y", "Work").out, "1 dead letter", "Work", "1 dropped")


def test_sigterm_makes_redrive_return_its_dead_letters_to_the_queue(running):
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
def test_redrive_doesnt_repeat_in_a_new_table_the_work_done_in_the_old_table(running, delete):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    running.minutes()
    new_table(running, "new", delete)
    assert ("1 failed" if delete else "1 dropped") in running.cli("redrive", "-y", "Work").out
    running.wait(5)
    assert running.done().count(("own", "a")) == 1


def test_redrive_doesnt_repeat_work_in_a_new_table_when_the_dead_letters_row_has_expired(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    running.replay("--skip-done", "a")
    running.minutes()
    new_table(running, "new", delete=False)
    running.rig.table.store(("id#a", "delivery"), None)
    assert "expired" in running.cli("redrive", "-y", "Work").err
    running.wait(5)
    assert running.done().count(("own", "a")) == 1


def test_a_dead_letter_is_redriven_with_the_idempotency_key_of_a_later_redo(world):
    world.broken = {"own"}
    world.post("a", wait=600)
    world.give_table(None)  # as for a backend
    world.losing, world.sent = 1, []
    world.replay("--redo", "a")
    world.follow([["redrive", "Work"]])
    keys = [event["detail"]["metadata"]["idempotency_key"] for event in world.sent]
    assert (len(keys), len(set(keys))) == (2, 1)


def test_a_session_doesnt_pass_while_an_untracked_target_has_dead_letters(world):
    world.give_table(None)
    world.losing = 1
    play(world, *AFTER)
    assert show_session(world).code == 0
    world.letters["m1"] = "{}"
    shown = show_session(world)
    assert (shown.code, says(shown.out, "Work", "1 dead letter")) == (1, True)


def test_the_only_advice_for_a_delivery_with_a_dead_letter_is_a_redrive(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    assert "--skip-done" not in running.status().said + str(running.shown("a")["advice"])
    follow_the_advice(running)


def test_redrive_drops_a_dead_letter_that_the_rule_no_longer_matches_once_the_work_is_done(running):
    running.broken = {"own"}
    running.post("a", wait=600)
    running.broken = set()
    running.subscribe(REPORT)
    assert running.cli("redrive", "Work", "--yes").code == 1
    running.subscribe("*")
    running.replay("--skip-done", "a")
    running.subscribe(REPORT)
    follow_the_advice(running)


def test_a_dead_letter_that_is_not_an_event_doesnt_hide_the_advice_to_replay(running):
    running.letters["junk"] = "{}"
    lose(running, "a")
    running.follow(running.status().advice)
    assert not running.minutes()


def test_status_says_that_redriven_deliveries_were_just_sent_again(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.broken = set()
    running.cli("redrive", "Work", "--yes")
    status = running.status()
    assert (says(status.said, "1 delivery", "just sent"), status.advice) == (True, [])
    assert not is_overdue(running)


def test_status_doesnt_call_a_redriven_delivery_just_sent_once_the_retry_has_failed(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.cli("redrive", "Work", "--yes")
    running.wait(5)
    assert "just sent" not in running.status().said


def test_the_advice_is_a_replay_if_the_dead_letters_dont_cover_the_failures(running):
    running.broken = {"own"}
    running.post("a")
    running.post("b", wait=1000)
    running.letters.popitem()
    assert ["replay", "--to", "Work", "--skip-done", "a", "b"] in running.status().advice


def test_redrive_drops_the_dead_letter_of_a_row_whose_wait_was_dismissed(sessions):
    sessions.post("ended", ENDED)
    sessions.letters["m"] = json.dumps(sessions.sent[-1])
    lose(sessions, "report", REPORT)
    sessions.cli(*DISMISS, "report", "--yes")
    change_the_rule(sessions, REPORT)
    assert sessions.cli("redrive", "Work", "--yes").code == 0
    assert not sessions.letters


def test_redrive_keeps_and_reports_a_dead_letter_that_the_rule_no_longer_matches(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.minutes()
    running.subscribe("report.ready")
    assert "no longer matches" in running.cli("redrive", "--yes", "Work").err
    assert len(running.letters) == 1
