import pytest

from tests.support.rig import DAY

REQUIRE = ("--require", "Work")


def play(world, *event_types, session="s1"):
    for event_type in event_types:
        world.post(f"{session}-{event_type}", event_type, session)


def marked(world, *words, require=REQUIRE):
    """The problem of each marked session. It checks that the exit code and `show` agree."""
    listed = world.cli("sessions", "list", "--json", *require, *words)
    problems = {each["session_id"]: each["problem"] for each in listed.json if each["problem"]}
    assert listed.code == bool(problems)
    for id in problems:
        assert world.cli("sessions", "show", id, *require).code == 1
    return problems


@pytest.fixture
def reports(world):
    """Work takes only the reports. The session s1 has had its report, and s2 has not."""
    world.subscribe("report.ready")
    world.wait(3600)
    play(world, "session.started", "session.ended", "report.ready")
    play(world, "session.started", "session.ended", session="s2")
    return world


@pytest.mark.parametrize("words", [(), ("--to", "Work")])
def test_an_ended_session_without_its_report_is_marked_until_the_report_comes(reports, words):
    assert marked(reports, *words) == {"s2": "Work isn't known to have handled any of it."}
    play(reports, "report.ready", session="s2")
    assert marked(reports, *words) == {}
    assert reports.cli("sessions", "show", "s2", *REQUIRE).code == 0


def test_the_table_gives_the_problem_under_its_session_and_the_next_command(reports):
    done = reports.cli("sessions", "list", *REQUIRE)
    _, session, problem, other_session = done.out.splitlines()
    assert session.endswith(" s2")
    assert problem == "  Problem: Work isn't known to have handled any of it."
    assert other_session.endswith(" s1")
    assert "1 session has a problem" in done.err
    assert "sessions show --require Work s2" in done.err
    assert done.code == 1


def test_nothing_is_marked_without_require(reports):
    done = reports.cli("sessions", "list", "--json")
    assert (done.code, done.column("problem")) == (0, [None, None])


def test_only_the_listed_sessions_decide_the_exit_code(reports):
    play(reports, "report.ready", session="s3")
    assert marked(reports, "--limit", "1") == {}


def test_a_period_is_checked_whole_despite_the_default_limit(reports, monkeypatch):
    monkeypatch.setattr("votinova_cli.options.DEFAULT_LIMIT", 1)
    play(reports, "report.ready", session="s3")
    assert reports.cli("sessions", "list", "--since", "1d", *REQUIRE).code == 1


def test_a_session_that_never_ends_is_marked_once_it_is_quiet(world):
    world.subscribe("report.ready")
    play(world, "session.started")
    assert marked(world) == {}
    world.wait(DAY + 60)
    assert marked(world).keys() == {"s1"}


def test_work_under_way_marks_a_session_only_once_the_session_is_over(running):
    running.losing = 1
    play(running, "session.started")
    assert marked(running) == {}
    play(running, "session.ended")
    assert marked(running) == {"s1": "Work has 2 deliveries outstanding."}


def test_failed_work_marks_a_live_session(running):
    running.broken = {"own"}
    play(running, "session.started")
    assert marked(running) == {"s1": "Work has 1 delivery failed or overdue."}


def test_a_session_handler_that_waits_for_the_report_marks_the_session(sessions):
    play(sessions, "session.started", "session.ended")
    assert marked(sessions).keys() == {"s1"}
    play(sessions, "report.ready")
    assert marked(sessions) == {}


def test_an_event_that_the_subscription_takes_and_that_never_came_marks_the_session(running):
    play(running, "session.ended")
    assert marked(running) == {"s1": "Work lacks session.started."}


def test_a_plain_target_is_never_known_to_have_handled_a_session(world):
    world.give_table(None)
    play(world, "session.started", "session.ended")
    assert "can't see" in marked(world)["s1"]


def test_to_chooses_what_is_counted_and_require_what_is_marked(world):
    world.subscribe("report.ready", name="Other")  # it has no function, so it does nothing
    world.give_table("other", "Other")
    world.subscribe("session.*")
    play(world, "session.started", "session.ended", "report.ready")
    assert marked(world) == marked(world, "--to", "Other") == {}
    both = (*REQUIRE, "--require", "Other")
    assert marked(world, "--to", "Work", require=both) == {
        "s1": "Other has 1 delivery outstanding."
    }
    listed = world.cli("sessions", "list", "--json", "--to", "Work", *both)
    assert listed.column("outstanding") == [0]


def test_a_required_subscription_whose_rule_is_gone_marks_every_session(running):
    running.consumers["Work"]["pattern"] = None
    assert "rule of Work is gone" in marked(running)["other"]


@pytest.mark.parametrize("command", [("list",), ("show", "s1")])
def test_an_unknown_name_is_an_error_that_gives_the_known_ones(world, command):
    done = world.cli("sessions", *command, "--require", "Wrok")
    assert (done.code, done.err) == (2, "No subscription Wrok. There is: Work.\n")


def test_require_makes_no_more_calls_than_the_listing_alone(reports):
    def calls(*words):
        reports.calls.clear()
        reports.cli("sessions", "list", *words)
        return dict(reports.calls)

    assert calls(*REQUIRE) == calls()
