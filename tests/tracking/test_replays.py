"""What a replay or a redo sends, and which consumers then owe the work."""

import pytest

from tests.support.handlers import BY_HAND, FRESH, ONE, WHOLE
from tests.support.moves import (
    DISMISS,
    REPORT,
    ask_in_vain,
    audited_outcomes,
    change_the_rule,
    follow_the_advice,
    is_overdue,
    lose,
    play,
    says,
    show_session,
)
from tests.support.world import AFTER, CutShort
from votinova_receiver.tracking.outcomes import Risk

NOW = """{"N": str(int(__import__("time").time() * 1000))}"""


def test_skip_done_writes_and_sends_nothing_for_what_is_done(running):
    running.post("a")
    running.calls.clear()
    for rows in ("--all", "a"):
        assert running.replay("--skip-done", rows).code == 0
    assert running.calls["transact_write_items"] == running.calls["put_events"] == 0


@pytest.mark.parametrize("how", [("--skip-done",), ("--redo",)])
def test_a_rows_history_stays_short_after_many_replays_and_a_lost_replay_stays_overdue(
    running, how
):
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


def test_a_redo_for_another_subscription_hides_no_lost_delivery(world):
    world.subscribe("*", name="Other")
    world.losing = 1
    world.post("a")
    world.cli("replay", "a", "--to", "Other", "--redo", "--yes")
    assert audited_outcomes(world) == {"a": ("no record", 1)}


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("is_lost", [False, True])
def test_deliveries_show_still_gives_the_first_completion_time_after_a_redo(
    world, by_hand, is_lost
):
    if by_hand:
        world.give_table("receipts", written_by="hand")
        world.deploy(BY_HAND.replace('"status"', f'"finished_at": {NOW}, "status"'))
    world.post("a", wait=3600)
    first = world.shown("a")["done_at"]
    world.losing = is_lost
    world.replay("--redo", "a")
    shown = world.shown("a")
    assert shown["progress"] == ("no record" if is_lost else "done")
    assert shown["done_at"] == first
    assert f"first done at {first[:19]}Z" in shown["detail"]


def test_a_lost_redo_isnt_done_until_skip_done_sends_the_redo_again(world):
    world.post("a")
    world.losing = 1
    world.replay("--redo", "a", wait=1000)
    status, world.losing = world.status(), 0
    assert (world.outcome("a"), status.code) == ("no record", 1)
    assert "--skip-done" in status.advice[0]
    world.follow(status.advice * 2)
    assert (len(world.done()), world.outcome("a")) == (2, "done")


def test_a_redo_that_fails_and_is_then_too_old_isnt_done(world):
    world.deploy(FRESH)
    world.post("a")
    world.broken = {"own"}
    world.replay("--redo", "a", wait=600)
    assert (world.outcome("a"), world.status().advice) == ("failed", [[*DISMISS, "a"]])


def test_a_redo_is_recorded_before_its_event_is_published(world):
    world.post("a")
    world.rig.bus.on_entry = lambda entry: "InternalFailure"
    assert (world.replay("--redo", "a").code, world.outcome("a")) == (1, "no record")


def test_the_advice_for_a_failed_redo_sends_only_the_redone_event(world):
    world.deploy(WHOLE)
    play(world, *AFTER)
    world.broken = {"whole"}
    world.replay("--redo", "report.ready", wait=600)
    world.broken, world.sent = set(), []
    world.follow(world.status().advice)
    assert {event["detail-type"] for event in world.sent} == {"report.ready"}
    assert (len(world.done()), show_session(world).code) == (2, 0)


def test_a_failed_redo_shows_under_each_of_the_functions_subscriptions(world):
    world.post("a")
    world.broken = {"own"}
    world.replay("--redo", "a", wait=600)
    world.subscribe("*", name="Other")
    world.give_table("receipts", "Other")
    [shown] = world.cli("deliveries", "show", "a", "--json").column("subscriptions")
    assert [each["progress"] for each in shown] == ["failed"] * 2


@pytest.mark.parametrize("how", ["--skip-done", "--redo"])
def test_replaying_an_overdue_delivery_doesnt_switch_the_alarm_off(running, how):
    lose(running, "a")
    running.minutes()
    running.losing = 1
    running.replay(how, "a")
    assert running.minutes(1)
    assert is_overdue(running)


def test_an_interrupted_replay_leaves_its_deliveries_overdue(running):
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


def test_replay_warns_about_a_delivery_that_the_other_kind_of_handler_has_done(world):
    world.post("a", "session.ended")
    world.deploy(WHOLE)
    world.post("b")
    assert says(
        world.replay("--skip-done", "a", "--dry-run").err, Risk.DONE_BY_EARLIER_HANDLER.value
    )


def test_a_function_that_uses_once_can_redo_a_lost_delivery_and_acts_only_once(world):
    world.deploy(ONE)
    world.post("done")
    world.losing = 1
    world.post("lost")
    world.losing = 0
    world.replay("--redo", "lost")
    assert world.outcome("lost") == "done"
    world.follow([["replay", "--all"]])
    assert sorted(name for _, name in world.done()) == ["done", "lost"]


@pytest.mark.parametrize("fault", ["raises", "is lost"])
def test_a_replay_to_all_subscriptions_is_owed_by_each_consumer_whose_rule_matches(running, fault):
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


def test_the_overdue_option_selects_only_what_status_reports(running):
    change_the_rule(running, "session.*")
    running.post("unsent", REPORT)
    lose(running, "lost")
    change_the_rule(running, "*")
    lose(running, "recent", wait=1)
    assert running.replay("--skip-done", "--overdue", "--dry-run", "--json").column("id") == [
        "lost"
    ]
    assert running.cli(*DISMISS, "--overdue", "--dry-run", "--json").column("id") == []


def test_a_replay_is_owed_only_by_the_tables_that_were_its_targets(running):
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
    assert {entry["subscription"]: entry["outstanding"] for entry in shown} == {
        "Second": False,
        "Work": True,
    }
