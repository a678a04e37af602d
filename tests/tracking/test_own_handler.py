"""A function with one job is tracked. One that calls a session handler is told to split."""

import json
import sys

import pytest

from tests.support.handlers import BY_HAND, ONE, OWN, STEPS, WHOLE, WITH_SUMMARY
from tests.support.moves import play
from tests.support.rig import body_of, request
from tests.support.world import AFTER
from votinova_receiver.bus.envelope import idempotency_key

OUTER = "@once(subscription='Outer')\ndef outer(event): summary(event)\n"
CALLERS = {
    "directly": WITH_SUMMARY,
    "through a step": STEPS + OUTER + "@once()\ndef handler(event): outer(event)",
    "in another table": WITH_SUMMARY.replace('"Summary"', '"Summary", table="other"'),
    "from a session handler": STEPS
    + WHOLE.replace(
        "act('whole', session)",
        "act('whole', session); [summary(it) for it in session.events.values()]",
    ),
}


@pytest.mark.parametrize("how", CALLERS)
def test_a_function_that_calls_a_session_handler_runs_and_is_told_the_cure(world, how):
    world.give_table("other")
    world.give_table("receipts")
    world.deploy(CALLERS[how])
    play(world, *AFTER)
    assert world.done().count(("summary", "s1")) == 1
    assert not world.letters
    assert world.outcome("report.ready") == "not tracked"
    assert "a function of its own" in world.status().said
    assert "All is well" not in world.cli("status").out
    assert not any("steps" in item for item in world.tables["receipts"].items.values())


def test_a_finished_step_still_tells_that_it_called_a_session_handler(world):
    world.deploy(CALLERS["through a step"] + "; bill(event)")
    world.broken = {"bill"}
    world.post("ended", "session.ended")
    world.broken = set()
    world.wait(600)
    assert world.outcome("ended") == "not tracked"


def test_a_step_that_failed_and_is_then_too_old_leaves_its_handler_not_tracked(world):
    world.deploy(OWN.replace('"Mail"', '"Mail", max_age=timedelta(minutes=2)'))
    world.broken = {"mail"}
    world.post("a", wait=600)
    assert world.done() == [("bill", "a")]
    assert world.outcome("a") == "not tracked"


def test_a_redo_by_a_handler_that_leaves_nothing_open_is_done(world):
    world.deploy(WITH_SUMMARY)
    world.post("a")
    world.deploy(ONE)
    world.replay("--redo", "a")
    assert world.outcome("a") == "done"


@pytest.mark.parametrize("source", [BY_HAND, "raise ImportError"], ids=["by hand", "dies"])
def test_what_a_replaced_session_handler_used_to_ignore_isnt_settled(world, source):
    world.deploy(WHOLE)
    world.post("ignored", "question.closed")
    world.deploy(source)
    world.losing = source == BY_HAND
    world.post("lost", "question.closed", wait=1000)
    assert world.outcome("ignored") == "done"
    assert world.outcome("lost") == "no record"
    assert "no record of 1" in world.status().said


def test_a_lost_event_that_a_session_handler_would_ignore_is_a_gap_that_the_advice_fills(world):
    world.deploy(WHOLE)
    world.post("first")
    world.losing = 1
    world.post("lost", wait=1000)
    world.losing = 0
    assert world.status().code == 1
    world.follow(world.status().advice)
    assert world.status().code == 0


def as_0_4_0_notes_it(world):
    item = world.tables["receipts"].items["@own",]
    own = json.loads(item["own"]["S"])
    item["own"] = {"S": json.dumps(own | {"after": sorted(AFTER)})}


def test_a_session_handler_on_0_4_0_owes_nothing_for_what_it_ignores(world):
    world.deploy(WHOLE)
    world.post("first")
    as_0_4_0_notes_it(world)
    world.losing = 1
    world.post("silent", wait=1000)
    world.sweep()
    assert world.status().code == 0
    world.losing = 0
    world.post("upgraded")
    world.losing = 1
    world.post("lost", wait=1000)
    assert [words[-2:] for words in world.status().advice] == [["--skip-done", "lost"]]


@pytest.mark.parametrize(("first", "second"), [(ONE, WHOLE), (WHOLE, ONE)], ids=["once", "session"])
def test_an_alias_can_go_back_to_a_warm_instance_of_the_other_kind(world, first, second):
    world.deploy(first)
    world.post("a")
    warm = world._module
    world.deploy(second)
    world.post("b")
    world._module = sys.modules["worker"] = warm
    world.post("c", wait=0.1)
    world.losing = 1
    world.post("lost", wait=200)
    assert [world.outcome(name) for name in "abc"] == ["done"] * 3
    world.losing = 0
    world.post("d", wait=1000)
    noted = json.loads(world.tables["receipts"].items["@own",]["own"]["S"])
    assert bool(noted["after"]) == (first == WHOLE)
    assert [words[-2:] for words in world.status().advice] == [["--skip-done", "lost"]]


def test_a_warm_instance_notes_itself_in_a_table_that_was_made_again(world):
    world.deploy(WHOLE)
    world.post("first", wait=200)
    world.tables["receipts"].items.clear()
    play(world, *AFTER)
    assert world.outcome("report.ready") == "done"


def test_a_copy_of_what_the_other_kind_of_handler_did_comes_with_a_warning(world):
    world.post("a", "session.ended")
    world.deploy(WHOLE)
    world.post("b")
    assert "today's handler act too" in world.replay("--skip-done", "a", "--dry-run").err


def test_an_awaited_event_without_a_session_is_reported_and_gets_advice_that_ends(world):
    world.deploy(WHOLE)
    world.rig.now = world.clock.now
    world.rig.receiver(request("a", body_of("report.ready", session_id=7), int(world.clock.now)))
    world.wait(1000)
    assert world.outcome("a") == "failed"
    assert "no usable session_id" in world.status().said
    assert not world.letters
    world.follow(world.status().advice)
    assert world.status().code == 0


def test_a_receipt_by_hand_with_another_status_is_named(world):
    world.post("first")
    id = f"@function#{idempotency_key('local', 'a', None)}"
    world.tables["receipts"].put_item(Item={"id": {"S": id}, "status": {"S": "completed"}})
    world.post("a", wait=600)
    assert world.done() == [("own", "first")]
    assert id in world.shown("a")["detail"]
    assert not world.shown("a")["advice"]


@pytest.mark.parametrize(
    ("environment", "cure"),
    [
        ({"_HANDLER": ""}, "Nothing says which handler Lambda calls"),
        ({"_HANDLER": "layer.wrap"}, "Lambda calls layer.wrap there"),
    ],
)
def test_a_hidden_handler_gets_the_cure_that_fits(world, environment, cure):
    world.deploy(ONE, **environment)
    world.post("a")
    assert cure in world.status().said


def test_sentrys_layer_doesnt_hide_a_handler_in_a_folder(world):
    world.deploy(ONE, _HANDLER="sentry.handler", VOTINOVA_HANDLER="src/worker.handler")
    world.post("a")
    assert world.outcome("a") == "done"


def test_a_backfill_into_a_new_table_reads_nothing_under_earlier_releases_names(world):
    world.losing = 1
    for number in range(10):
        world.post(f"d{number}")
    world.losing = 0
    world.replay("--skip-done", "--all")
    assert len(world.done()) == 10
    assert world.tables["receipts"].calls["get_item"] == 1  # its note


def test_a_wrapper_that_hands_the_own_handler_an_event_makes_it_a_step(world):
    wrapper = "\ndef wrap(raw, context): handler(it := Event.parse(raw), context); act('rest', it)"
    world.deploy(ONE + wrapper, VOTINOVA_HANDLER="worker.handler")
    world.entry = "wrap"
    world.broken = {"rest"}
    world.post("a")
    assert world.outcome("a") == "not tracked"
