"""Which sessions have a problem under `--require`, in `sessions list` and `sessions show`."""

import pytest

from tests.support.moves import says
from tests.support.rig import DAY

REQUIRE = ("--require", "Work")


def play(world, *event_types, session="s1"):
    for event_type in event_types:
        world.post(f"{session}-{event_type}", event_type, session)


def session_problems(world, *words, require=REQUIRE):
    """Each session's problem, if any. Also checks that the exit code and `show` agree."""
    listed = world.cli("sessions", "list", "--json", *require, *words)
    problems = {each["session_id"]: each["problem"] for each in listed.json if each["problem"]}
    assert listed.code == bool(problems)
    for id in problems:
        assert world.cli("sessions", "show", id, *require).code == 1
    return problems


def only_problem(session_id, world, *words, require=REQUIRE):
    """This session's problem. No other session may have a problem."""
    problems = session_problems(world, *words, require=require)
    assert problems.keys() == {session_id}
    return problems[session_id]


@pytest.fixture
def reports(world):
    """Work matches only the reports. The session s1 has had its report, and s2 has not."""
    world.subscribe("report.ready")
    world.wait(3600)
    play(world, "session.started", "session.ended", "report.ready")
    play(world, "session.started", "session.ended", session="s2")
    return world


@pytest.mark.parametrize("words", [(), ("--to", "Work")])
def test_an_ended_session_has_a_problem_until_its_report_comes(reports, words):
    assert says(only_problem("s2", reports, *words), "Work", "known", "handled")
    play(reports, "report.ready", session="s2")
    assert session_problems(reports, *words) == {}
    assert reports.cli("sessions", "show", "s2", *REQUIRE).code == 0


def test_the_table_gives_the_problem_under_its_session_and_the_next_command(reports):
    done = reports.cli("sessions", "list", *REQUIRE)
    _, session, problem, other_session = done.out.splitlines()
    assert session.endswith(" s2")
    assert says(problem, "Problem", "Work", "known", "handled")
    assert other_session.endswith(" s1")
    assert says(done.err, "1 session", "problem")
    assert "sessions show --require Work s2" in done.err
    assert done.code == 1


def test_no_session_has_a_problem_without_require(reports):
    done = reports.cli("sessions", "list", "--json")
    assert (done.code, done.column("problem")) == (0, [None, None])


def test_only_the_listed_sessions_decide_the_exit_code(reports):
    play(reports, "report.ready", session="s3")
    assert session_problems(reports, "--limit", "1") == {}


def test_a_period_is_checked_whole_despite_the_default_limit(reports, monkeypatch):
    monkeypatch.setattr("votinova_cli.options.DEFAULT_LIMIT", 1)
    play(reports, "report.ready", session="s3")
    assert reports.cli("sessions", "list", "--since", "1d", *REQUIRE).code == 1


def test_a_session_that_never_ends_has_a_problem_after_a_quiet_day(world):
    world.subscribe("report.ready")
    play(world, "session.started")
    assert session_problems(world) == {}
    world.wait(DAY + 60)
    assert session_problems(world).keys() == {"s1"}


def test_outstanding_work_is_a_problem_only_once_the_session_is_over(running):
    running.losing = 1
    play(running, "session.started")
    assert session_problems(running) == {}
    play(running, "session.ended")
    assert says(only_problem("s1", running), "Work", "2 deliveries", "outstanding")


def test_failed_work_is_a_problem_even_in_a_live_session(running):
    running.broken = {"own"}
    play(running, "session.started")
    assert says(only_problem("s1", running), "Work", "1 delivery", "failed")


def test_a_session_has_a_problem_while_its_handler_waits_for_the_report(sessions):
    play(sessions, "session.started", "session.ended")
    assert session_problems(sessions).keys() == {"s1"}
    play(sessions, "report.ready")
    assert session_problems(sessions) == {}


def test_a_session_has_a_problem_if_an_event_that_the_subscription_matches_never_came(running):
    play(running, "session.ended")
    assert says(only_problem("s1", running), "Work", "session.started")


def test_a_plain_target_is_never_known_to_have_handled_a_session(world):
    world.give_table(None)
    play(world, "session.started", "session.ended")
    assert "can't see" in session_problems(world)["s1"]


def test_the_to_option_chooses_what_is_counted_and_require_chooses_what_is_a_problem(world):
    world.subscribe("report.ready", name="Other")  # it has no function, so it does nothing
    world.give_table("other", "Other")
    world.subscribe("session.*")
    play(world, "session.started", "session.ended", "report.ready")
    assert session_problems(world) == session_problems(world, "--to", "Other") == {}
    both = (*REQUIRE, "--require", "Other")
    assert says(
        only_problem("s1", world, "--to", "Work", require=both),
        "Other",
        "1 delivery",
        "outstanding",
    )
    listed = world.cli("sessions", "list", "--json", "--to", "Work", *both)
    assert listed.column("outstanding") == [0]


def test_every_session_has_a_problem_if_a_required_subscriptions_rule_is_gone(running):
    running.consumers["Work"]["pattern"] = None
    assert says(session_problems(running)["other"], "rule", "Work", "gone")


@pytest.mark.parametrize("command", [("list",), ("show", "s1")])
def test_requiring_an_unknown_subscription_is_an_error_that_lists_the_known_names(world, command):
    done = world.cli("sessions", *command, "--require", "Wrok")
    assert done.code == 2
    assert says(done.err, "Wrok", "Work")


def test_require_makes_no_more_calls_than_the_listing_alone(reports):
    def calls(*words):
        reports.calls.clear()
        reports.cli("sessions", "list", *words)
        return dict(reports.calls)

    assert calls(*REQUIRE) == calls()
