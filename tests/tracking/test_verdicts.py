"""The alarm and every command give the same verdict, in the cases that could part them."""

import json

import pytest

from tests.support.handlers import ONE, PLAIN, WHOLE
from tests.support.moves import DISMISS, follow_the_advice, is_overdue, live_through, lose, play
from tests.support.world import AFTER

ENDED, REPORT = AFTER


def not_done(world):
    return world.cli("deliveries", "list", "--not-done-by", "Work", "--json").column("id")


def session_as_json(world, *words):
    return world.cli("sessions", "show", "s1", "--json", *words)


def session_counts(world):
    [listed] = (
        it for it in world.cli("sessions", "list", "--json").json if it["session_id"] == "s1"
    )
    return {name: listed[name] for name in ("outstanding", "unknown", "never_came") if listed[name]}


def change_the_rule(world, *events):
    world.subscribe(*events)
    world.minutes()


def test_a_lost_delivery_is_still_shown_after_the_rule_is_narrowed(running):
    lose(running, "a")
    running.minutes()
    change_the_rule(running, REPORT)
    assert is_overdue(running)
    assert running.shown("a")["overdue"]
    assert not_done(running) == ["a"]


def test_an_awaited_type_that_the_rule_omits_is_shown_too(sessions):
    change_the_rule(sessions, "session.*")
    play(sessions, *AFTER)
    sessions.wait(900)
    assert sessions.minutes()
    assert sessions.shown(REPORT)["overdue"]
    assert REPORT in not_done(sessions)


@pytest.mark.parametrize("how", ["widened", "added later"])
def test_what_came_before_the_subscription_took_it_is_not_sent(running, how):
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


def test_a_consumer_that_was_changed_before_any_audit_has_no_known_beginning(world):
    lose(world, "a")
    world.subscribe("*", deadline=600)
    assert world.outcome("a") == "no record"


def test_a_plain_handler_fails_its_session_as_it_does_status(world):
    world.deploy(PLAIN)
    play(world, *AFTER)
    world.wait(900)
    assert is_overdue(world)
    assert session_as_json(world).code == 1


def test_a_redrive_drops_the_letter_of_a_row_whose_wait_was_dismissed(sessions):
    sessions.post("ended", ENDED)
    sessions.letters["m"] = json.dumps(sessions.sent[-1])
    lose(sessions, "report", REPORT)
    sessions.cli(*DISMISS, "report", "--yes")
    change_the_rule(sessions, REPORT)
    assert sessions.cli("redrive", "Work", "--yes").code == 0
    assert not sessions.letters


@pytest.mark.parametrize(
    ("came", "never_came"), [(AFTER, 1), (["session.started"], 2)], ids=["start", "awaited"]
)
def test_an_event_that_never_came_is_counted_apart(sessions, came, never_came):
    for kind in came:
        sessions.post(kind, kind)
    assert session_counts(sessions) == {"never_came": never_came}
    assert session_as_json(sessions).code == 1
    assert not is_overdue(sessions)


@pytest.mark.parametrize("fault", ["raises", "is lost"])
def test_a_plain_replay_makes_each_consumer_that_takes_a_row_owe_it(running, fault):
    change_the_rule(running, "session.*")
    running.post("a", REPORT, wait=2000)
    running.minutes()
    change_the_rule(running, "*")
    running.broken, running.losing = {"own"}, fault == "is lost"
    running.cli("replay", "--all", "--yes")
    running.wait(900)
    running.broken, running.losing = set(), 0
    running.letters.clear()
    assert is_overdue(running)
    follow_the_advice(running)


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


def test_a_failure_is_owed_only_by_the_subscription_that_was_sent_it(running):
    change_the_rule(running, "session.*")
    running.subscribe(REPORT, name="Other")
    running.give_table("receipts", "Other")
    running.name, running.broken = "Other", {"own"}
    running.post("a", REPORT, wait=1000)
    running.minutes()
    running.name = "Work"
    change_the_rule(running, "*")
    assert [name.split("/")[2] for name in running.firing()] == ["Other"]


def test_replaying_what_only_a_failure_made_owed_doesnt_switch_the_alarm_off(running):
    change_the_rule(running, "session.*")
    running.subscribe("*")
    running.broken = {"own"}
    running.post("a", REPORT, wait=1000)
    assert running.minutes()
    running.replay("--skip-done", "a")
    assert running.minutes(2)


def test_overdue_takes_only_what_status_reports(running):
    change_the_rule(running, "session.*")
    running.post("unsent", REPORT)
    lose(running, "lost")
    change_the_rule(running, "*")
    lose(running, "recent", wait=1)
    assert running.replay("--skip-done", "--overdue", "--dry-run", "--json").column("id") == [
        "lost"
    ]
    assert running.cli(*DISMISS, "--overdue", "--dry-run", "--json").column("id") == []


# Each of these guards a line of the audit that no story above depends on.


def hide_from_the_index(world, name):
    """Returns the function that lets the index catch up."""
    table, key = world.rig.table, (f"id#{name}", "delivery")
    item = table.items[key]
    table.store(key, None)
    return lambda: table.store(key, item)


def ask_in_vain(world, name):
    world.losing = 1
    world.replay("--redo", name, wait=0)


@pytest.fixture
def hurried(running):
    """The deadline is shorter than the time for which the audit distrusts the ledger's index."""
    running.subscribe("*", deadline=60)
    running.minutes(7)
    return running


def test_a_row_that_the_index_shows_as_it_was_before_a_replay_closes_no_task(hurried):
    table = hurried.rig.table
    table._lag, table._clock = lambda: 10_000, lambda: hurried.clock.now
    ask_in_vain(hurried, "first")
    assert hurried.minutes(3)
    assert not_done(hurried) == ["first"]


def test_a_row_that_the_index_shows_late_gets_its_task_at_the_second_reading(hurried):
    lose(hurried, "late", wait=1)
    hurried.post("prompt")
    catch_up = hide_from_the_index(hurried, "late")
    hurried.minutes(2)
    hurried.post("next")
    assert not hurried.minutes(2)
    catch_up()
    assert hurried.minutes(4)


def test_a_request_is_owed_only_by_the_tables_that_it_was_for(running):
    change_the_rule(running, "session.*")
    running.post("a", wait=1000)
    running.minutes()
    ask_in_vain(running, "a")
    running.wait(100)
    running.subscribe("*", name="Second")
    running.give_table("second", "Second")
    history = running.rig.table.items["id#a", "delivery"]["history"]["L"]
    history[0]["S"] = history[0]["S"].replace('"to": "Work"', '"to": "Second"')
    [shown] = running.cli("deliveries", "show", "a", "--json").column("subscriptions")
    assert {it["subscription"]: it["outstanding"] for it in shown} == {
        "Second": False,
        "Work": True,
    }


def patterns_kept(world):
    return world.rig.table.items["checkpoint", "Work/receipts"]["state"]["S"].count("detail")


def test_an_old_pattern_is_forgotten_after_the_retention_and_its_overdue_work_is_not(running):
    lose(running, "a")
    running.minutes()
    change_the_rule(running, REPORT)
    kept = patterns_kept(running)
    live_through(running, 33)
    assert patterns_kept(running) < kept
    assert is_overdue(running)


def test_a_session_handler_that_came_later_has_nothing_to_wait_for(running):
    play(running, *AFTER)
    running.minutes()
    del running.consumers["Work"]
    running.name = "Later"
    running.subscribe("*")
    running.give_table("later")
    running.deploy(WHOLE)
    running.post("live", session="other")
    assert session_counts(running) == {}


def test_what_a_function_got_before_it_was_tracked_isnt_called_not_sent(running):
    running.consumers.clear()
    running.name = "Later"
    running.subscribe("*")
    running.deploy(PLAIN)
    running.minutes()
    play(running, *AFTER)
    running.minutes(10)
    running.give_table("later")
    running.deploy(ONE)
    running.post("live", session="s9")
    assert not running.minutes()
    assert (running.outcome(AFTER[0]), running.outcome("first")) == ("no record", "not sent")
    assert running.cli("sessions", "show", "s1").code == 1


def test_a_rename_that_comes_before_any_audit_leaves_doubt(world):
    world.deploy(ONE)
    world.post("first", session="s0")
    lose(world, "a")
    world.wait(300)
    world.rename("New")
    world.minutes()
    assert world.outcome("a") == "no record"


def test_between_two_patterns_the_rule_may_have_had_a_third(running):
    change_the_rule(running, "question.*")
    running.subscribe("*")
    lose(running, "a")
    change_the_rule(running, "report.*")
    change_the_rule(running, "*")
    assert running.outcome("a") == "no record"


def test_an_older_row_is_owed_from_when_its_session_begins(running):
    running.consumers.clear()
    play(running, AFTER[0])
    running.wait(1800)
    running.name = "Later"
    running.subscribe(*AFTER)
    running.give_table("later")
    running.deploy(WHOLE)
    running.minutes(5)
    running.post(AFTER[1], AFTER[1])
    for minutes, expected in ((6, False), (12, True)):
        assert running.minutes(minutes) == running.shown(AFTER[0])["overdue"] == expected


def test_an_event_that_a_session_handler_didnt_get_has_come_all_the_same(sessions):
    change_the_rule(sessions, "session.started")
    play(sessions, *AFTER)
    done = sessions.cli("sessions", "show", "s1", "--json")
    assert (done.code, done.json[0]["never_came"]) == (1, 0)


def test_redrive_says_that_the_rule_no_longer_takes_its_own_letter(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    running.minutes()
    running.subscribe("report.ready")
    assert "no longer matches it" in running.cli("redrive", "--yes", "Work").err
    assert len(running.letters) == 1


def test_overdue_follows_a_type_to_another_subscription_of_the_function(running):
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
def test_a_pattern_that_asks_more_than_the_type_is_held_against_each_row(running, more):
    running.consumers["Work"]["pattern"]["detail"] |= more
    running.minutes()
    lose(running, "a", session="s1")
    lose(running, "b", session="s2")
    assert not_done(running) == ["a"]


def test_a_row_that_was_never_sent_isnt_owed_for_a_session_that_is_dismissed(sessions):
    change_the_rule(sessions, AFTER[1])
    play(sessions, AFTER[0])
    sessions.minutes(20)
    sessions.post(AFTER[1], AFTER[1], wait=0)
    sessions.cli(*DISMISS, "--yes", AFTER[1])
    sessions.wait(5)
    assert sessions.cli("sessions", "list", "--json").json[0]["outstanding"] == 0


def test_a_lost_redo_of_a_row_that_was_only_waiting_has_its_whole_deadline(sessions):
    play(sessions, AFTER[0])
    sessions.wait(5000)
    sessions.losing = 1
    sessions.replay("--redo", AFTER[0])
    assert not is_overdue(sessions)
    sessions.wait(1000)
    assert is_overdue(sessions)
