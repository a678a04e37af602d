"""The outcomes, delays and figures in `deliveries list --to` and `sessions list`."""

import csv

import pytest

from tests.support.moves import listed_outcomes, lose, says
from tests.support.rig import body_of, request
from votinova_cli import terminal
from votinova_receiver.times import iso, millis

SESSIONS = "@once_per_session(after=AFTER)\ndef handler(session): act('own', session)"
WHOLE_SESSION = ("session.started", "session.ended", "report.ready")


@pytest.fixture
def week(world):
    world.subscribe("session.*")
    for name in ("a", "b", "test-c"):
        world.post(name, session=f"of-{name}")
    world.post("other-type", "report.ready")
    lose(world, "lost")
    world.broken = {"own"}
    world.post("failed", wait=1000)
    world.broken = set()
    return world


def listed(world, *words):
    rows = world.cli("deliveries", "list", "--to", "Work", "--json", *words).json
    return {row["id"]: row for row in rows}


def listed_sessions(world, *words):
    return {
        session["session_id"]: session
        for session in world.cli("sessions", "list", "--json", *words).json
    }


def test_deliveries_list_gives_the_outcome_of_each_delivery_that_a_subscription_matches(week):
    outcomes = {name: row["outcome"] for name, row in listed(week).items()}
    done = dict.fromkeys(("a", "b", "test-c"), "done")
    assert outcomes == done | {"lost": "no record", "failed": "failed"}


def test_the_listed_delay_ends_when_the_work_was_first_done(week):
    week.replay("--skip-done", "lost")
    [effect] = (effect for effect in week.effects if effect.subject == "lost")
    week.wait(500)
    week.replay("--redo", "lost")
    row = listed(week)["lost"]
    assert row["done_at"][:16] == iso(millis(effect.at))[:16]
    assert 2_000_000 <= row["delay_ms"] < 2_010_000
    assert listed(week)["failed"]["delay_ms"] is None


def test_a_listing_ends_with_figures_that_leave_test_deliveries_out(week):
    week.replay("--skip-done", "lost")
    delays = sorted(listed(week)[name]["delay_ms"] for name in ("a", "b", "lost"))
    done = week.cli("deliveries", "list", "--to", "Work")
    headings, *lines = done.out.splitlines()[1:]
    [lost] = (line for line in lines if line.endswith(" lost"))
    assert lost[: headings.index(" done")].split()[1:] == ["done", "late", "1"]
    assert lost[: headings.index(" event")].endswith(" 33 minutes")
    totals, late, delay, tests = done.err.splitlines()
    assert says(totals, "Work", "4", "3 done", "1 failed")
    assert says(late, "2", "deadline")
    assert says(delay, f"median {delays[1]:,} ms", "longest 33 minutes")
    assert says(tests, "test deliveries", "1")


def test_the_figures_cover_a_whole_period_unless_a_limit_shortens_the_listing(world):
    for number in range(60):
        world.post(f"d{number}", session=f"s{number}")
    command = ("deliveries", "list", "--to", "Work")
    assert says(world.cli(*command, "--since", "1w").err, "60 listed", "60 done")
    assert says(world.cli(*command, "--limit", "7").err, "7 listed", "7 done")


def test_a_spreadsheet_gets_the_delay_as_a_number(week, tmp_path):
    week.cli("deliveries", "list", "--to", "Work", "--csv", str(path := tmp_path / "week.csv"))
    rows = {row["id"]: row for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())}
    assert rows["a"]["delay_ms"] == str(listed(week)["a"]["delay_ms"])
    assert rows["a"]["done_at"] == listed(week)["a"]["done_at"]
    assert rows["lost"]["outcome"] == "no record"
    assert [name for name in rows if rows[name]["test"] == "True"] == ["test-c"]


def test_a_held_delivery_is_listed_for_a_subscription(world):
    world.post("a")
    world.post("a", session="another body")
    assert sorted(row["outcome"] for row in listed(world).values()) == ["done", "held"]


def test_sessions_can_be_counted_for_one_subscription_alone(world):
    world.subscribe("report.ready", name="Other")
    world.give_table("other", "Other")
    world.subscribe("session.*")
    for kind in WHOLE_SESSION:
        world.post(kind, kind)
    assert listed_sessions(world)["s1"]["outstanding"] == 1
    assert listed_sessions(world, "--to", "Work")["s1"]["outstanding"] == 0
    assert listed_sessions(world, "--to", "Other")["s1"]["outstanding"] == 1
    assert listed_sessions(world, "--to", "Other")["s1"]["delivery_count"] == 1


def test_a_subscription_without_receipts_is_not_counted_as_done(world):
    world.give_table(None)
    world.post("a")
    assert "isn't tracked" in world.cli("sessions", "list", "--to", "Work").err
    assert listed(world)["a"]["outcome"] == "not tracked"


def test_a_session_that_never_ends_is_listed_as_quiet_after_a_day(world):
    world.post("a", "session.started", wait=23 * 3600)
    assert listed_sessions(world)["s1"]["state"] == "live"
    world.wait(2 * 3600)
    assert listed_sessions(world)["s1"]["state"] == "quiet"


def test_a_test_session_is_labelled_as_a_test(week):
    assert [name for name, session in listed_sessions(week).items() if session["test"]] == [
        "of-test-c"
    ]
    assert "of-test-c (test)" in week.cli("sessions", "list").out


def test_sessions_show_with_since_also_checks_deliveries_that_have_no_session(world):
    world.broken = {"own"}
    body = b'{"event":"presentation.import.failed"}'
    world.rig.receiver(request("import", body, int(world.clock.now)))
    world.wait(1000)
    world.broken = set()
    for kind in WHOLE_SESSION:
        world.post(kind, kind)
    assert world.cli("sessions", "show", "s1", "--since", "60s").code == 0
    assert world.cli("sessions", "show", "s1", "--since", "1h").code == 1


def test_an_event_that_a_session_handler_doesnt_await_is_listed_as_ignored(world):
    world.deploy(SESSIONS)
    world.post("a", "session.started")
    assert listed(world)["a"]["outcome"] == "ignored"


def test_a_resend_after_a_session_was_done_has_no_delay(world):
    world.deploy(SESSIONS)
    for kind in WHOLE_SESSION:
        world.post(kind, kind, wait=100)
    world.post("again", "report.ready")
    assert listed(world)["again"]["delay_ms"] is None


def test_a_dismissal_ends_a_sessions_wait_even_if_the_dismissed_row_is_not_listed(world):
    world.deploy(SESSIONS)
    world.post("ended", "session.ended")
    lose(world, "report", "report.ready")
    world.cli("deliveries", "dismiss", "--to", "Work", "report", "--yes")
    assert listed(world, "--event", "session.ended")["ended"]["outcome"] == "dismissed"
    assert world.outcome("ended") == "dismissed"


def test_a_narrowed_rule_hides_no_undone_work_from_a_listing(world):
    world.post("a", "session.started")
    world.minutes()
    lose(world, "lost", "report.ready")
    world.minutes()
    world.subscribe("session.*")
    world.minutes()
    world.post("not-taken", "report.ready")
    assert {name: row["outcome"] for name, row in listed(world).items()} == {
        "a": "done",
        "lost": "no record",
    }
    assert listed_sessions(world, "--to", "Work")["s1"]["outstanding"] == 1


@pytest.mark.parametrize("command", ["sessions list", "deliveries list --to Work"])
def test_a_listing_names_a_subscription_whose_rule_was_deleted(world, command):
    world.post("a")
    world.consumers["Work"]["pattern"] = None
    assert says(world.cli(*command.split()).err, "rule", "Work", "gone")


def test_a_delivery_without_a_session_never_satisfies_require(world):
    world.subscribe("presentation.*")
    world.post("import", "presentation.import.completed", session=None)
    for kind in WHOLE_SESSION:
        world.post(kind, kind)
    assert world.cli("sessions", "show", "s1", "--since", "1h", "--require", "Work").code == 1


def test_work_that_was_done_on_another_day_shows_that_day(world):
    lose(world, "late", wait=2 * 86_400)
    world.post("a")
    world.replay("--skip-done", "late")
    day = listed(world)["late"]["done_at"][5:10]
    assert f"done        late   1 {day} " in world.cli("deliveries", "list", "--to", "Work").out


@pytest.mark.slow
def test_listing_a_hundred_sessions_takes_at_most_150_calls(world):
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


def test_each_delivery_has_a_line_for_each_subscription(late_work):
    assert listed_outcomes(late_work, "--to", "Queue", "--to", "Work") == {
        ("a", "Work"): ("done", 4, True),
        ("a", "Queue"): ("not tracked", None, None),
        ("first", "Work"): ("done", 1, False),
    }


def test_the_csv_file_and_the_figures_are_given_for_each_subscription(late_work, tmp_path):
    both = "deliveries", "list", "--since", "1w", "--to", "Work", "--to", "Queue"
    done = late_work.cli(*both, "--csv", str(tmp_path / "week.csv"))
    sheet = csv.DictReader((tmp_path / "week.csv").read_text("utf-8-sig").splitlines())
    assert [(row["subscription"], row["attempts"], row["late"]) for row in sheet] == [
        ("Work", "4", "True"),
        ("Queue", "", ""),
        ("Work", "1", "False"),
    ]
    assert says(done.err, "Work", "2 listed", "2 done", "1 missed", "Queue")
    assert says(done.err, "Queue", "1 listed", "1 not tracked")
    assert late_work.cli(*both, "--json").err.splitlines() == done.err.splitlines()[1:]
    table = late_work.cli(*both).out
    assert (" Queue not tracked " in table, table.count(" late ")) == (True, 1)


def test_a_subscriptions_listing_fits_a_narrow_terminal(running, monkeypatch):
    running.post("test-4f1c2a9b7d03")
    for name, value in (("_force_terminal", True), ("_width", 80), ("_color_system", None)):
        monkeypatch.setattr(terminal.out, name, value)
    assert max(map(len, running.cli("deliveries", "list", "--to", "Work").out.splitlines())) <= 80


@pytest.mark.parametrize("command", ["deliveries list", "sessions list", "replay --dry-run"])
def test_a_command_warns_when_since_reaches_back_beyond_the_retention(running, command):
    assert "keeps 30 days" in running.cli(*command.split(), "--since", "12w").err
    assert "keeps" not in running.cli(*command.split(), "--since", "4w").err
