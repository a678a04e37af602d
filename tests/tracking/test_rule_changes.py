"""What a consumer owes after its rule is widened, narrowed or deleted."""

import pytest

from tests.support.moves import (
    DISMISS,
    ENDED,
    REPORT,
    change_the_rule,
    follow_the_advice,
    is_overdue,
    lose,
    not_done,
    play,
    says,
    session_as_json,
    session_counts,
)
from tests.support.rig import DAY
from tests.support.world import AFTER


def test_status_warns_that_a_widened_rule_may_have_lost_a_delivery(running):
    running.subscribe("report.*")
    running.minutes()
    running.post("before", wait=100)
    running.sweep()
    running.subscribe("*")
    lose(running, "a", wait=0)
    running.post("fine")
    running.minutes(30)
    assert not is_overdue(running)
    assert says(running.cli("status").out.splitlines()[-1], "Work", "may have missed", "1 delivery")
    assert running.status().advice == [["replay", "--to", "Work", "--skip-done", "a"]]
    follow_the_advice(running)
    assert ("own", "a") in running.done()
    assert "may have missed" not in running.cli("status").out


def test_a_gap_is_still_reported_after_the_subscription_gains_a_type(world):
    world.subscribe("session.*")
    world.post("first")
    world.losing = 1
    for name in "abc":
        world.post(name, wait=1000)
    world.subscribe("session.*", "report.ready")
    status = world.status()
    assert (status.code, "no record of 3" in status.said) == (1, True)


def test_a_rule_change_forgets_no_lost_delivery_under_a_deadline_of_a_day(running):
    running.subscribe("session.*", deadline=DAY)
    running.minutes()
    lose(running, "a")
    running.sweep()
    running.subscribe(REPORT, deadline=DAY)
    running.sweep()
    running.wait(days=1)
    assert is_overdue(running)
    assert running.status().advice == [[*DISMISS, "a"]]  # today's rule would drop a replay


def test_a_widened_rule_owes_nothing_from_before_the_audit_saw_the_change(running):
    running.subscribe("session.*")
    running.minutes()
    running.post("before", REPORT, wait=1)
    running.subscribe("*")
    running.sweep()
    lose(running, "settling", REPORT)
    assert not is_overdue(running)


def test_a_failure_just_after_a_rule_is_widened_raises_the_alarm(running):
    running.subscribe("session.*")
    running.minutes()
    running.subscribe("*")
    running.broken = {"own"}
    running.post("a", REPORT, wait=1000)
    assert running.minutes()


def test_a_consumer_owes_nothing_while_its_rule_is_still_being_created(world):
    pattern, world.consumers["Work"]["pattern"] = world.consumers["Work"]["pattern"], None
    world.sweep()
    world.consumers["Work"]["pattern"] = pattern
    world.wait(5)
    world.sweep()
    lose(world, "early")
    assert not is_overdue(world)


def test_a_deleted_rule_is_reported_and_its_consumer_still_owes_new_deliveries(running):
    running.consumers["Work"]["pattern"] = None
    running.post("a", "session.started", wait=900)
    assert any(says(line.get("error") or "", "rule", "Work", "gone") for line in running.sweep())
    assert running.lines[-1]["AuditBehind"] == 1
    assert is_overdue(running)
    assert running.cli("sessions", "show", "s1").code == 1


def test_a_delivery_that_is_lost_just_before_its_type_is_dropped_is_reported(running):
    lose(running, "a", wait=1)
    running.subscribe(REPORT)
    running.minutes(20)
    assert not is_overdue(running)
    assert running.status().advice == [[*DISMISS, "a"]]
    follow_the_advice(running)
    assert "All is well" in running.cli("status").out


def test_a_lost_delivery_is_still_shown_after_the_rule_is_narrowed(running):
    lose(running, "a")
    running.minutes()
    change_the_rule(running, REPORT)
    assert is_overdue(running)
    assert running.shown("a")["overdue"]
    assert not_done(running) == ["a"]


def test_an_awaited_event_that_the_rule_doesnt_match_is_shown_as_overdue(sessions):
    change_the_rule(sessions, "session.*")
    play(sessions, *AFTER)
    sessions.wait(900)
    assert sessions.minutes()
    assert sessions.shown(REPORT)["overdue"]
    assert REPORT in not_done(sessions)


@pytest.mark.parametrize("how", ["widened", "added later"])
def test_a_delivery_from_before_the_subscription_matched_its_type_is_shown_as_not_sent(
    running, how
):
    change_the_rule(running, "question.*")
    play(running, *AFTER)
    running.minutes()
    if how == "added later":
        del running.consumers["Work"]
        running.name = "Later"
        running.subscribe("*")
        running.give_table("later")
    change_the_rule(running, "*")
    running.post("live", session="other", wait=1000)
    assert running.outcome(REPORT) == "not sent"
    assert not is_overdue(running)
    assert session_as_json(running).code == 0
    assert session_as_json(running, "--require", running.name).code == 1
    assert REPORT in running.cli("deliveries", "list", "--not-done-by", running.name).out
    running.replay("--skip-done", "--session", "s1")
    assert running.outcome(REPORT) == "done"


@pytest.mark.parametrize("has_seen_it", [False, True])
def test_a_smoke_test_just_after_a_deploy_doesnt_pass_on_a_lost_event(running, has_seen_it):
    change_the_rule(running, "session.*")
    running.subscribe("*")
    if has_seen_it:
        running.sweep()
    play(running, ENDED)
    lose(running, "report", REPORT, wait=1)
    assert running.outcome("report") == "no record"
    assert session_counts(running) == {"unknown": 1}
    assert session_as_json(running).code == 1


@pytest.mark.parametrize("fault", ["raises", "is lost"])
def test_a_row_that_is_pending_while_the_rule_is_widened_is_owed(running, fault):
    change_the_rule(running, "session.*")
    route, running.rig.bus.on_entry = running.rig.bus.on_entry, lambda entry: "InternalFailure"
    running.post("a", REPORT, wait=900)
    running.minutes()
    change_the_rule(running, "*")
    running.minutes(6)
    running.broken, running.losing, running.rig.bus.on_entry = {"own"}, fault == "is lost", route
    running.minutes(10)
    assert running.shown("a")["overdue"]
    assert is_overdue(running)


def test_a_failure_is_owed_only_by_the_subscription_that_was_sent_the_delivery(running):
    change_the_rule(running, "session.*")
    running.subscribe(REPORT, name="Other")
    running.give_table("receipts", "Other")
    running.name, running.broken = "Other", {"own"}
    running.post("a", REPORT, wait=1000)
    running.minutes()
    running.name = "Work"
    change_the_rule(running, "*")
    assert [name.split("/")[2] for name in running.firing()] == ["Other"]


def test_replaying_a_failure_from_just_after_a_rule_change_doesnt_switch_the_alarm_off(running):
    change_the_rule(running, "session.*")
    running.subscribe("*")
    running.broken = {"own"}
    running.post("a", REPORT, wait=1000)
    assert running.minutes()
    running.replay("--skip-done", "a")
    assert running.minutes(2)


def test_a_delivery_lost_under_a_pattern_that_no_audit_saw_is_shown_as_no_record(running):
    change_the_rule(running, "question.*")
    running.subscribe("*")
    lose(running, "a")
    change_the_rule(running, "report.*")
    change_the_rule(running, "*")
    assert running.outcome("a") == "no record"


def test_replay_overdue_follows_a_type_to_another_subscription_of_the_function(running):
    running.subscribe("session.*", name="Two")
    running.give_table("receipts", "Two")
    change_the_rule(running, "question.*")
    running.post("a", wait=1000)  # a World delivers nothing through a second subscription
    running.minutes()
    running.subscribe("report.*", name="Two")
    running.subscribe("*")
    running.replay("--skip-done", "--overdue")
    assert ("own", "a") in running.done()


@pytest.mark.parametrize(
    "more", [{"data": {"session_id": ["s1"]}}, {"metadata": {"delivery_id": ["a"]}}]
)
def test_a_pattern_that_filters_on_more_than_the_type_is_matched_against_each_row(running, more):
    running.consumers["Work"]["pattern"]["detail"] |= more
    running.minutes()
    lose(running, "a", session="s1")
    lose(running, "b", session="s2")
    assert not_done(running) == ["a"]
