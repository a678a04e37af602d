"""What `status` reports about a consumer's work, and the commands that it advises."""

from tests.support.consumers import commands
from tests.support.handlers import FRESH, ONE
from tests.support.moves import (
    DISMISS,
    REPORT,
    follow_the_advice,
    is_overdue,
    lose,
    play,
    says,
    show_session,
)
from tests.support.rig import DAY
from tests.support.world import AFTER
from votinova_cli.status import consumers
from votinova_receiver.bus import rules


def test_status_stops_counting_at_a_limit_and_its_advice_still_finishes_every_delivery(
    running, monkeypatch
):
    monkeypatch.setattr(rules, "BATCH_ROWS", 2)
    monkeypatch.setattr(consumers, "MOST_PROBLEMS", 4)
    for number in range(12):
        lose(running, f"d{number}", wait=1)
    running.wait(1000)
    assert says(running.status().said, "no record", "at least")
    follow_the_advice(running)
    assert len(running.done()) == 13


def test_the_advice_for_a_crash_on_import_is_the_log_then_a_replay_then_a_dismissal(world):
    world.consumers["Work"]["log_group"] = "/aws/lambda/worker"
    world.deploy("raise ImportError")
    for name in "abcd":
        world.post(name)
    world.wait(1000)
    [check] = (
        check
        for check in world.cli("status", "--json").json[0]["checks"]
        if "Work: no" in check["finding"]
    )
    parts = ("/aws/lambda/worker", "--skip-done a b c d ", "stops no handler", "dismiss --to Work")
    positions = [check["fix"].index(part) for part in parts]
    assert positions == sorted(positions)
    assert "nobody" not in check["fix"]
    world.deploy(ONE)
    world.cli("redrive", "--yes", "Work")
    assert not is_overdue(world)


def test_the_advice_for_a_waiting_session_names_votinovas_panel_before_a_dismissal(sessions):
    sessions.subscribe("*", deadline=60)
    play(sessions, AFTER[0])
    sessions.wait(100)
    said = sessions.status().said
    assert (
        said.index("Votinova's panel") < said.index("stops no handler") < said.index("dismiss --to")
    )


def test_status_breaks_no_command_across_lines(running):
    running.broken = {"own"}
    running.post("a", wait=1000)
    lines = running.cli("status").out.splitlines()
    commands = [line for line in lines if "votinova-receiver" in line]
    assert len(commands) >= 3
    assert all("--account 123456789012" in line for line in commands)


def test_a_failed_delivery_stays_failed_when_its_last_retry_is_too_old(world):
    world.deploy(FRESH)
    world.broken = {"own"}
    world.post("a", wait=600)
    status = world.status()
    assert (world.outcome("a"), status.code, status.advice) == ("failed", 1, [[*DISMISS, "a"]])
    assert "max_age" in status.said


def test_a_function_that_crashes_on_import_owes_its_receipts(world):
    world.deploy("raise ImportError")
    play(world, *AFTER)
    shown = show_session(world)
    assert (world.outcome("report.ready"), shown.code, commands(shown.out)) == ("no record", 1, [])
    assert says(shown.out, "no receipt", "crashing", "import")
    world.wait(1000)
    world.letters.clear()
    assert world.status().advice == [[*DISMISS, "session.started", *AFTER]]
    assert "should handle" in world.status().said


def test_status_finds_a_failure_behind_thousands_of_newer_rows(world):
    world.subscribe("report.ready")
    world.broken = {"own"}
    world.post("old", "report.ready")
    world.rig.now = world.clock.now
    world.rig.fill(2100)
    assert "failed on 1" in world.status().said


def test_a_running_retry_hides_no_failure_and_finishes_no_session(world):
    world.fatal = {"own"}
    play(world)
    assert (world.outcome("session.started"), show_session(world).code) == ("running", 1)
    assert world.status().code == 0
    world.wait(60)
    assert (world.outcome("session.started"), world.status().code) == ("running", 1)


def test_status_finds_a_recent_redo_of_an_older_delivery(world):
    world.post("a", wait=5 * DAY)
    world.minutes()
    world.losing = 1
    world.replay("--redo", "a", wait=1000)
    status = world.cli("status")
    assert (status.code, commands(status.out)[0][-2:]) == (1, ["--skip-done", "a"])


def test_after_five_days_of_failure_one_command_does_each_delivery_once(running):
    running.broken = {"own"}
    for number in range(50):
        running.post(f"d{number}", wait=DAY / 10)
        running.sweep()
    running.broken, running.letters = set(), {}  # a queue's failures leave the subscription none
    follow_the_advice(running)
    assert sorted(name for _, name in running.done()) == sorted(
        ["first", *(f"d{n}" for n in range(50))]
    )


def test_the_advice_replays_nothing_that_the_rule_didnt_match_at_the_time(running):
    running.subscribe("session.*")
    running.minutes()
    for number in range(25):
        lose(running, f"d{number}", wait=1)
        running.post(f"report{number}", REPORT, wait=1)
    running.minutes()
    running.subscribe("*")
    running.wait(1000)
    follow_the_advice(running)
    assert len(running.done()) == 26


def test_a_sessions_id_cant_pass_for_a_command(running):
    lose(running, "a", session="s\nvotinova-receiver replay --all")
    assert [words[-1] for words in running.status().advice] == ["a"]


def test_status_and_the_other_reading_commands_change_nothing_in_the_ledger(running):
    lose(running, "a")
    running.rename("New")
    before = dict(running.rig.table.items)
    for command in ("status", "deliveries list --to New", "sessions show s1", "deliveries show a"):
        running.cli(*command.split())
    assert running.rig.table.items == before
