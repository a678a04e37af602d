"""A function is tracked through its entry point. Other decorated handlers are its steps."""

import json
import sys

import pytest

from tests.support.handlers import BY_HAND, ONE, OWN, PLAIN, STEPS, WHOLE, WITH_SUMMARY
from tests.support.moves import (
    audited_outcomes,
    follow_the_advice,
    is_overdue,
    play,
    session_as_json,
)
from tests.support.world import AFTER

OUTER = "@once(subscription='Outer')\ndef outer(event): summary(event)\n"
CALLERS = {
    "directly": WITH_SUMMARY,
    "through a step": STEPS + OUTER + "@once()\ndef handler(event): outer(event)",
    "in another table": WITH_SUMMARY.replace('"Summary"', '"Summary", table="other"'),
    "from a session handler": STEPS
    + WHOLE.replace(
        "act('whole', session)",
        "act('whole', session); [summary(event) for event in session.events.values()]",
    ),
}


@pytest.mark.parametrize("deadline", [0, 60])
def test_a_delivery_to_an_undecorated_entry_point_is_audited_as_not_tracked_and_overdue(
    world, deadline
):
    world.subscribe("*", deadline=deadline)
    world.deploy(PLAIN)
    world.post("a")
    assert audited_outcomes(world) == {"a": ("not tracked", 1)}


@pytest.mark.parametrize("how", ["broken", "fatal"])
def test_a_delivery_to_an_undecorated_entry_point_is_never_done(world, how):
    world.deploy(PLAIN.replace("; bill", "; act('between', Event.parse(payload)); bill"))
    setattr(world, how, {"between"})
    play(world, *AFTER)
    shown = world.shown("session.ended")
    assert (shown["progress"], '@once(subscription="A new name")' in shown["detail"]) == (
        "not tracked",
        True,
    )
    assert world.cli("sessions", "show", "s1", "--require", "Work").code == 1


@pytest.mark.parametrize("how", ["broken", "fatal"])
def test_a_failure_between_steps_fails_the_delivery_and_the_retry_runs_each_step_once(world, how):
    world.deploy(OWN.replace("; bill", "; act('between', event); bill"))
    setattr(world, how, {"between"})
    world.post("a", wait=45)
    assert (world.outcome("a"), world.done()) == ("failed", [("mail", "a")])
    setattr(world, how, set())
    world.wait(600)
    assert [step for step, _ in world.done()] == ["mail", "between", "bill"]
    assert world.outcome("a") == "done"


def test_a_failure_in_a_step_that_is_imported_late_fails_the_delivery(world):
    late = "once(subscription='Late')(lambda event: act('late', event))(event)"
    world.deploy(OWN.replace("; bill(event)", f"; {late}"))
    world.broken = {"late"}
    world.post("a", wait=70)
    assert (world.done(), world.outcome("a")) == ([("mail", "a")], "failed")


def test_decorating_an_entry_point_repeats_none_of_its_steps(world):
    world.deploy(PLAIN.replace('subscription="Mail"', ""))
    world.broken = {"bill"}
    world.post("a", wait=600)
    world.broken = set()
    decorated = OWN.replace('subscription="Mail"', "")
    world.deploy(decorated)  # without a new name, the entry point clashes with its step
    world.post("b")
    world.follow([["redrive", "Work"]])
    assert (world.outcome("b"), world.done()) == ("failed", [("mail", "a")])
    world.deploy(
        decorated.replace("@once()\ndef handler", "@once(subscription='New')\ndef handler")
    )
    world.wait(600)
    assert sorted(world.done()) == [(step, name) for step in ("bill", "mail") for name in "ab"]
    assert [world.outcome(name) for name in "ab"] == ["done", "done"]


@pytest.mark.parametrize(
    ("source", "environment"),
    [
        ("def hide(inner): return lambda *given: inner(*given)\n@hide\n" + ONE, {}),
        ("handler = once()(lambda event: act('own', event))", {}),
        (ONE, {"_HANDLER": "layer.handler", "DD_LAMBDA_HANDLER": "worker.handler"}),
        (ONE, {"_HANDLER": "layer.handler", "VOTINOVA_HANDLER": "worker.handler"}),
    ],
)
def test_the_entry_point_is_found_behind_a_decorator_or_a_layer(world, source, environment):
    world.deploy(source, **environment)
    world.post("a")
    shown = world.shown("a")
    assert (shown["progress"], shown["function"]) == ("done", "Work-function")
    assert shown["at"][:19] in shown["detail"]


def test_a_failed_event_is_finished_by_the_handler_that_its_type_has_moved_to(world):
    both = "@once()\ndef notify(e): act('notify', e)\n@once()\ndef archive(e): act('archive', e)\n"
    world.deploy(both + "def handler(*args): notify(*args)")
    world.broken = {"notify"}
    world.post("a", wait=600)
    world.deploy(both + "def handler(*args): archive(*args)")
    world.follow([["redrive", "Work"]])
    assert world.done() == [("archive", "a")]


@pytest.mark.parametrize(("old", "new"), [("subscription='Mail'", ""), ("", "subscription='New'")])
def test_an_entry_point_can_become_a_step_without_repeating_work(world, old, new):
    world.deploy(f"@once({old})\ndef handler(event): act('mail', event)")
    world.post("a")
    step = f"@once({old})\ndef mail(event): act('mail', event)\n"
    world.deploy(step + f"@once({new})\ndef handler(event): mail(event)")
    world.post("b")
    world.replay("--skip-done", "--all")
    assert (world.done(), world.status().code) == ([("mail", "a"), ("mail", "b")], 0)


def test_a_handler_that_names_its_default_table_stays_tracked(world):
    world.deploy(ONE.replace("()", "(table='receipts', subscription='Lms')", 1))
    world.post("a")
    assert world.outcome("a") == "done"


def test_an_undecorated_entry_point_is_overdue_and_the_advice_repeats_nothing(world):
    world.deploy(PLAIN)
    world.post("a", wait=900)
    assert is_overdue(world)
    assert "@once" in world.status().said
    follow_the_advice(world)
    assert len(world.done()) == 2


@pytest.mark.parametrize("how", CALLERS)
def test_a_function_that_calls_a_session_handler_runs_and_is_advised_to_split(world, how):
    world.give_table("other")
    world.give_table("receipts")
    world.deploy(CALLERS[how])
    play(world, *AFTER)
    assert world.done().count(("summary", "s1")) == 1
    assert not world.letters
    assert world.outcome("report.ready") == "not tracked"
    assert "Split a function" in world.status().said
    assert "All is well" not in world.cli("status").out
    assert not any("steps" in item for item in world.tables["receipts"].items.values())


def test_a_finished_step_that_called_a_session_handler_leaves_the_retry_not_tracked(world):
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


def test_a_redo_is_done_once_the_entry_point_no_longer_calls_a_session_handler(world):
    world.deploy(WITH_SUMMARY)
    world.post("a")
    world.deploy(ONE)
    world.replay("--redo", "a")
    assert world.outcome("a") == "done"


@pytest.mark.parametrize("source", [BY_HAND, "raise ImportError"], ids=["by hand", "dies"])
def test_a_replaced_session_handlers_successor_owes_the_types_that_used_to_be_ignored(
    world, source
):
    world.deploy(WHOLE)
    world.post("ignored", "question.closed")
    world.deploy(source)
    world.losing = source == BY_HAND
    world.post("lost", "question.closed", wait=1000)
    assert world.outcome("ignored") == "done"
    assert world.outcome("lost") == "no record"
    assert "no record of 1" in world.status().said


@pytest.mark.parametrize(("first", "second"), [(ONE, WHOLE), (WHOLE, ONE)], ids=["once", "session"])
def test_an_alias_can_go_back_to_a_warm_execution_environment_of_the_other_kind_of_handler(
    world, first, second
):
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


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"_HANDLER": ""}, "identified"),
        ({"_HANDLER": "layer.wrap"}, "layer.wrap"),
    ],
)
def test_status_says_why_the_entry_point_wasnt_found(world, environment, cause):
    world.deploy(ONE, **environment)
    world.post("a")
    assert cause in world.status().said


def test_sentrys_layer_doesnt_hide_a_handler_in_a_folder(world):
    world.deploy(ONE, _HANDLER="sentry.handler", VOTINOVA_HANDLER="src/worker.handler")
    world.post("a")
    assert world.outcome("a") == "done"


def test_an_entry_point_becomes_a_step_when_a_wrapper_passes_in_a_parsed_event(world):
    wrapper = "\ndef wrap(raw, context): handler(e := Event.parse(raw), context); act('rest', e)"
    world.deploy(ONE + wrapper, VOTINOVA_HANDLER="worker.handler")
    world.entry = "wrap"
    world.broken = {"rest"}
    world.post("a")
    assert world.outcome("a") == "not tracked"


def test_an_undecorated_entry_point_fails_both_status_and_sessions_show(world):
    world.deploy(PLAIN)
    play(world, *AFTER)
    world.wait(900)
    assert is_overdue(world)
    assert session_as_json(world).code == 1
