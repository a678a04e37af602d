"""One handler speaks for a function, and what the commands say of it is true."""

import pytest

from tests.support.consumers import commands
from tests.support.handlers import FRESH, ONE, OWN, PLAIN, WHOLE
from tests.support.moves import DISMISS, play
from tests.support.rig import DAY, body_of
from tests.support.world import AFTER


def show_session(world, name="s1"):
    return world.cli("sessions", "show", name)


def test_a_failure_stays_one_when_its_last_retry_is_too_old(world):
    world.deploy(FRESH)
    world.broken = {"own"}
    world.post("a", wait=600)
    status = world.status()
    assert (world.outcome("a"), status.code, status.advice) == ("failed", 1, [[*DISMISS, "a"]])
    assert "too old" in status.said


@pytest.mark.parametrize("how", ["broken", "fatal"])
def test_a_plain_function_is_never_done(world, how):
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
def test_under_an_own_handler_it_fails_and_the_retry_finishes_each_step_once(world, how):
    world.deploy(OWN.replace("; bill", "; act('between', event); bill"))
    setattr(world, how, {"between"})
    world.post("a", wait=45)
    assert (world.outcome("a"), world.done()) == ("failed", [("mail", "a")])
    setattr(world, how, set())
    world.wait(600)
    assert [step for step, _ in world.done()] == ["mail", "between", "bill"]
    assert world.outcome("a") == "done"


def test_a_step_that_is_imported_late_hides_nothing(world):
    late = "once(subscription='Late')(lambda it: act('late', it))(event)"
    world.deploy(OWN.replace("; bill(event)", f"; {late}"))
    world.broken = {"late"}
    world.post("a", wait=70)
    assert (world.done(), world.outcome("a")) == ([("mail", "a")], "failed")


def test_the_cure_for_a_plain_function_repeats_nothing(world):
    world.deploy(PLAIN.replace('subscription="Mail"', ""))
    world.broken = {"bill"}
    world.post("a", wait=600)
    world.broken = set()
    cured = OWN.replace('subscription="Mail"', "")
    world.deploy(cured)  # without a new name, it meets its step
    world.post("b")
    world.follow([["redrive", "Work"]])
    assert (world.outcome("b"), world.done()) == ("failed", [("mail", "a")])
    world.deploy(cured.replace("@once()\ndef handler", "@once(subscription='New')\ndef handler"))
    world.wait(600)
    assert sorted(world.done()) == [(step, name) for step in ("bill", "mail") for name in "ab"]
    assert [world.outcome(name) for name in "ab"] == ["done", "done"]


def test_a_function_that_dies_on_import_owes_its_receipts(world):
    world.deploy("raise ImportError")
    play(world, *AFTER)
    shown = show_session(world)
    assert (world.outcome("report.ready"), shown.code, commands(shown.out)) == ("no record", 1, [])
    assert "no receipt at all" in " ".join(shown.out.split())
    world.wait(1000)
    world.letters.clear()
    assert world.status().advice == [[*DISMISS, "session.started", *AFTER]]
    assert "Only if it is meant to do them" in world.status().said


def test_a_redo_that_never_arrives_isnt_done_and_skip_done_finishes_it(world):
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


def test_a_redo_is_noted_before_it_is_sent(world):
    world.post("a")
    world.rig.bus.on_entry = lambda entry: "InternalFailure"
    assert (world.replay("--redo", "a").code, world.outcome("a")) == (1, "no record")


def test_the_advice_redoes_only_what_was_asked_for(world):
    world.deploy(WHOLE)
    play(world, *AFTER)
    world.broken = {"whole"}
    world.replay("--redo", "report.ready", wait=600)
    world.broken, world.sent = set(), []
    world.follow(world.status().advice)
    assert {it["detail-type"] for it in world.sent} == {"report.ready"}
    assert (len(world.done()), show_session(world).code) == (2, 0)


def test_a_dead_letter_goes_out_under_the_key_of_a_later_redo(world):
    world.broken = {"own"}
    world.post("a", wait=600)
    world.give_table(None)  # as for a backend
    world.losing, world.sent = 1, []
    world.replay("--redo", "a")
    world.follow([["redrive", "Work"]])
    keys = [it["detail"]["metadata"]["idempotency_key"] for it in world.sent]
    assert (len(keys), len(set(keys))) == (2, 1)


def test_naming_the_handler_repeats_nothing(world):
    world.post("a")
    world.deploy(ONE.replace("()", "(subscription='Lms')", 1))
    world.post("b")
    assert "2 rows: done already" in world.replay("--skip-done", "--all").err
    # A layer that hides the handler loses the tracking, but not the memory.
    world.deploy(world.source + "\ndef layer(*it): handler(*it)", _HANDLER="worker.layer")
    world.follow([["replay", "--all"]])
    assert (world.done(), world.outcome("a")) == ([("own", "a"), ("own", "b")], "not tracked")


def test_naming_the_handler_leaves_a_half_arrived_session_whole(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.deploy(WHOLE.replace("AFTER", "AFTER, subscription='Lms'"))
    world.post("report", "report.ready")
    assert (world.done(), show_session(world).code) == ([("whole", "s1")], 0)


@pytest.mark.parametrize(
    ("source", "environment"),
    [
        ("def hide(it): return lambda *given: it(*given)\n@hide\n" + ONE, {}),
        ("handler = once()(lambda event: act('own', event))", {}),
        (ONE, {"_HANDLER": "layer.handler", "DD_LAMBDA_HANDLER": "worker.handler"}),
        (ONE, {"_HANDLER": "layer.handler", "VOTINOVA_HANDLER": "worker.handler"}),
    ],
)
def test_the_own_handler_is_found_behind_a_decorator_or_a_layer(world, source, environment):
    world.deploy(source, **environment)
    world.post("a")
    shown = world.shown("a")
    assert (shown["progress"], shown["function"]) == ("done", "Work-function")
    assert shown["at"][:19] in shown["detail"]


def test_an_event_whose_type_moves_to_another_handler_finishes(world):
    both = "@once()\ndef notify(e): act('notify', e)\n@once()\ndef archive(e): act('archive', e)\n"
    world.deploy(both + "def handler(*it): notify(*it)")
    world.broken = {"notify"}
    world.post("a", wait=600)
    world.deploy(both + "def handler(*it): archive(*it)")
    world.follow([["redrive", "Work"]])
    assert world.done() == [("archive", "a")]


def test_without_its_old_table_earlier_deliveries_are_unknown(world):
    world.broken = {"own"}
    world.post("a", wait=1000)
    world.letters.clear()
    world.sweep()
    world.give_table("new")
    del world.tables["receipts"]
    assert "unknown" in world.shown("a")["detail"]
    assert world.status().advice == [[*DISMISS, "a"]]
    assert "will act, even if the work was done" in world.replay("--skip-done", "a").err


@pytest.mark.parametrize(("day", "prefix"), [(20, "again-"), (36, "")])
def test_a_resend_weeks_later_is_done_and_repeats_nothing(world, day, prefix):
    world.deploy(WHOLE)
    play(world, *AFTER)
    world.wait(days=day)
    for each in AFTER:
        world.post(prefix + each, each)
    world.wait(days=38 - day)
    world.expire()
    assert {world.outcome(prefix + each) for each in AFTER} == {"done"}
    assert (world.status().code, show_session(world).code) == (0, 0)
    world.replay("--skip-done", "--all")
    assert len(world.done()) == 1


@pytest.mark.parametrize("between", [[], ["question.closed"]])
def test_each_event_of_a_session_renews_the_kept_ones(world, between):
    world.deploy(WHOLE)
    world.broken = {"whole"}
    world.post("ended", "session.ended")
    for each in (*between, "report.ready"):
        world.wait(days=36)
        world.post(each, each)
    world.wait(days=2)
    world.expire()
    world.broken = set()
    world.follow(world.status().advice)
    assert (len(world.done()), world.outcome("report.ready")) == (1, "done")


@pytest.mark.parametrize("lag", [0, 9 * DAY], ids=["deleted", "still there"])
def test_a_redo_after_a_kept_event_has_expired_isnt_done(world, lag):
    world.deploy(WHOLE, VOTINOVA_RETENTION_DAYS="7")
    play(world, *AFTER)
    world.wait(days=15)
    world.expire(lag)
    assert "session.ended has expired" in world.replay("--redo", "report.ready", wait=1000).err
    shown, status = world.shown("report.ready"), world.status()
    assert (len(world.done()), shown["progress"], show_session(world).code) == (1, "waiting", 1)
    assert "has expired" in shown["detail"]
    world.follow(status.advice)
    assert (len(world.done()), show_session(world).code) == (2, 0)


def test_a_redo_of_a_session_that_hasnt_run_is_served_by_its_first_run(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.replay("--redo", "session.ended")
    world.post("report", "report.ready")
    world.replay("--skip-done", "--all")
    assert (len(world.done()), show_session(world).code) == (1, 0)


def test_a_session_whose_first_row_has_expired_gets_no_advice_to_resend_it(world):
    play(world)
    world.wait(days=2)
    world.post("ended", "session.ended", wait=30 * DAY)
    world.expire()
    assert (show_session(world).code, "Missing" in show_session(world).out) == (0, False)


def test_a_shorter_retention_shortens_no_memory(world):
    world.deploy(ONE, VOTINOVA_RETENTION_DAYS="7")
    world.post("a", wait=20 * DAY)
    world.expire()
    world.deploy(ONE, VOTINOVA_RETENTION_DAYS="30")
    assert world.outcome("a") == "done"
    world.replay("--skip-done", "--all")
    assert len(world.done()) == 1


def test_a_gap_is_still_reported_after_the_subscription_gains_a_type(world):
    world.subscribe("session.*")
    world.post("first")
    world.losing = 1
    for name in "abc":
        world.post(name, wait=1000)
    world.subscribe("session.*", "report.ready")
    status = world.status()
    assert (status.code, "no record of 3" in status.said) == (1, True)


def test_status_reads_all_of_its_period(world):
    world.subscribe("report.ready")
    world.broken = {"own"}
    world.post("old", "report.ready")
    world.rig.now = world.clock.now
    world.rig.fill(2100)
    assert "failed on 1" in world.status().said


@pytest.mark.slow
def test_a_hundred_sessions_take_at_most_150_calls(world):
    for name in ("Second", "Third"):
        world.subscribe("*", name=name)
        world.give_table("receipts", name)
    world.rig.now = world.clock.now + 1
    world.rig.fill(4000, lambda n: body_of("session.paused", session_id=f"s{n // 40}", n=n))
    world.wait(200)
    listed = world.cli("sessions", "list", "--since", "1w", "--json")
    assert listed.column("never_came") == [1] * 100  # each lacks its start
    assert listed.column("delivery_count") == [40] * 100
    assert world.calls.total() <= 150


def test_a_session_doesnt_pass_while_an_untracked_target_has_dead_letters(world):
    world.give_table(None)
    world.losing = 1
    play(world, *AFTER)
    assert show_session(world).code == 0
    world.letters["m1"] = "{}"
    shown = show_session(world)
    assert (shown.code, "Work has 1 dead letter" in shown.out) == (1, True)


def test_a_running_retry_hides_no_failure_and_finishes_no_session(world):
    world.fatal = {"own"}
    play(world)
    assert (world.outcome("session.started"), show_session(world).code) == ("running", 1)
    assert world.status().code == 0
    world.wait(60)
    assert (world.outcome("session.started"), world.status().code) == ("running", 1)


def test_a_waiting_session_is_no_problem_and_says_what_it_lacks(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.wait(1000)
    assert world.status().code == 0
    assert "Work waits for report.ready." in show_session(world).out


@pytest.mark.parametrize(("old", "new"), [("subscription='Mail'", ""), ("", "subscription='New'")])
def test_an_own_handler_can_become_a_step(world, old, new):
    world.deploy(f"@once({old})\ndef handler(event): act('mail', event)")
    world.post("a")
    step = f"@once({old})\ndef mail(event): act('mail', event)\n"
    world.deploy(step + f"@once({new})\ndef handler(event): mail(event)")
    world.post("b")
    world.replay("--skip-done", "--all")
    assert (world.done(), world.status().code) == ([("mail", "a"), ("mail", "b")], 0)


def test_a_table_that_was_restored_under_another_name_goes_on(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.give_table("restored")
    world.tables["restored"].items = dict(world.tables["receipts"].items)
    world.post("report", "report.ready")
    assert (world.done(), world.outcome("session.ended")) == ([("whole", "s1")], "done")


def test_naming_the_table_that_it_was_given_keeps_a_handler_tracked(world):
    world.deploy(ONE.replace("()", "(table='receipts', subscription='Lms')", 1))
    world.post("a")
    assert world.outcome("a") == "done"


def test_status_finds_a_recent_redo_of_an_older_delivery(world):
    world.post("a", wait=5 * DAY)
    world.minutes()
    world.losing = 1
    world.replay("--redo", "a", wait=1000)
    status = world.cli("status")
    assert (status.code, commands(status.out)[0][-2:]) == (1, ["--skip-done", "a"])


def test_a_failed_redo_shows_under_each_of_the_functions_subscriptions(world):
    world.post("a")
    world.broken = {"own"}
    world.replay("--redo", "a", wait=600)
    world.subscribe("*", name="Other")
    world.give_table("receipts", "Other")
    [shown] = world.cli("deliveries", "show", "a", "--json").column("subscriptions")
    assert [each["progress"] for each in shown] == ["failed"] * 2


def test_two_redos_of_a_session_that_cant_run_get_no_endless_advice(world):
    world.deploy(WHOLE)
    play(world, *AFTER)
    world.wait(days=40)
    world.expire()
    for name in "ab":
        world.post(name, "session.ended")
        world.replay("--redo", name, wait=1000)
    status = world.status()
    assert (status.code, status.advice, "has expired" in status.said) == (
        1,
        [[*DISMISS, "a", "b"]],
        True,
    )
