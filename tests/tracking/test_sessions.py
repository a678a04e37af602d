"""When a session handler is waiting, done or overdue, and which events the advice sends."""

import json

import pytest

from tests.support.handlers import WHOLE
from tests.support.moves import (
    ENDED,
    REPORT,
    change_the_rule,
    follow_the_advice,
    is_overdue,
    lose,
    play,
    says,
    session_as_json,
    session_counts,
    show_session,
)
from tests.support.rig import body_of, request
from tests.support.world import AFTER


def as_0_4_0_notes_it(world):
    item = world.tables["receipts"].items["@own",]
    own = json.loads(item["own"]["S"])
    item["own"] = {"S": json.dumps(own | {"after": sorted(AFTER)})}


def test_a_redo_of_a_session_that_hasnt_run_is_served_by_its_first_run(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.replay("--redo", "session.ended")
    world.post("report", "report.ready")
    world.replay("--skip-done", "--all")
    assert (len(world.done()), show_session(world).code) == (1, 0)


def test_a_waiting_session_is_no_problem_and_its_missing_event_is_named(world):
    world.deploy(WHOLE)
    play(world, "session.ended")
    world.wait(1000)
    assert world.status().code == 0
    assert says(show_session(world).out, "Work waits", "report.ready")


def test_the_advice_sends_a_new_session_handler_the_event_from_before_its_deploy(running):
    running.post("ended", ENDED)
    running.give_table("new")
    running.deploy(WHOLE)
    running.post("other", wait=2000)
    assert not is_overdue(running)
    running.post("report", REPORT, wait=900)
    assert is_overdue(running)
    follow_the_advice(running)
    assert running.done()[-1] == ("whole", "s1")


def test_the_advice_sends_a_session_handler_an_earlier_event_of_a_newly_awaited_type(sessions):
    play(sessions, ENDED)
    sessions.wait(2000)
    sessions.minutes()
    sessions.deploy(WHOLE.replace("AFTER", "[*AFTER, 'session.started']"))
    sessions.post("report", REPORT, wait=900)
    assert is_overdue(sessions)
    follow_the_advice(sessions)
    assert sessions.done() == [("whole", "s1")]


def test_a_session_made_ready_by_a_shorter_list_of_awaited_types_is_overdue(sessions):
    sessions.post("ended", ENDED, wait=2000)
    assert not is_overdue(sessions)
    sessions.deploy(WHOLE.replace("AFTER", "['session.ended']"))
    sessions.post("other", session="other")
    assert is_overdue(sessions)
    follow_the_advice(sessions)


def test_a_failed_session_is_overdue_whichever_delivery_started_its_handler(sessions):
    sessions.broken = {"whole"}
    sessions.post("ended", ENDED, wait=2000)
    assert not sessions.minutes()
    sessions.post("report", REPORT, wait=300)
    sessions.replay("--skip-done", "ended", wait=200)
    assert not sessions.minutes()  # its clock started at the report
    sessions.wait(220)
    assert is_overdue(sessions)


def test_a_sessions_lost_event_is_replayed_only_to_the_subscription_that_matches(sessions):
    sessions.post("ended", ENDED)
    sessions.subscribe(REPORT)
    sessions.subscribe(ENDED, name="Ends")
    sessions.give_table("receipts", "Ends")
    sessions.minutes()
    sessions.cli("replay", "ended", "--to", "Ends", "--skip-done", "--yes")
    lose(sessions, "report", REPORT)
    assert {tuple(words[:3]) for words in sessions.status().advice} == {("replay", "--to", "Work")}


def test_a_sessions_first_event_is_logged_as_done_when_a_slow_report_comes(sessions):
    sessions.post("ended", ENDED, wait=1200)
    sessions.sweep()
    sessions.post("report", REPORT, wait=900)
    sessions.sweep()
    lines = [line["outcome"] for line in sessions.audited if line["delivery_id"] == "ended"]
    assert lines == ["waiting", "done"]


def test_a_sessions_lost_event_is_shown_as_no_record_rather_than_waiting(sessions):
    sessions.post("ended", ENDED)
    lose(sessions, "report", REPORT)
    assert sessions.outcome("report") == "no record"
    assert is_overdue(sessions)


def test_a_session_whose_lost_event_was_also_redone_is_replayed_and_not_dismissed(sessions):
    lose(sessions, "ended", ENDED)
    sessions.losing = 1
    sessions.replay("--redo", "ended")
    sessions.losing = 0
    sessions.post("report", REPORT, wait=1000)
    follow_the_advice(sessions)


def test_the_advice_sends_a_session_handler_an_event_that_its_predecessor_redid(running):
    running.post("ended", ENDED)
    running.replay("--redo", "ended")
    running.deploy(WHOLE)
    running.post("report", REPORT, wait=1000)
    follow_the_advice(running)
    assert running.done()[-1] == ("whole", "s1")


def test_a_lost_event_of_a_type_that_isnt_awaited_is_a_gap_that_the_advice_fills(world):
    world.deploy(WHOLE)
    world.post("first")
    world.losing = 1
    world.post("lost", wait=1000)
    world.losing = 0
    assert world.status().code == 1
    world.follow(world.status().advice)
    assert world.status().code == 0


def test_a_session_handler_on_0_4_0_owes_nothing_for_the_types_that_arent_awaited(world):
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


def test_an_awaited_event_without_a_session_id_fails_and_the_advice_clears_the_problem(world):
    world.deploy(WHOLE)
    world.rig.now = world.clock.now
    world.rig.receiver(request("a", body_of("report.ready", session_id=7), int(world.clock.now)))
    world.wait(1000)
    assert world.outcome("a") == "failed"
    assert "no usable session_id" in world.status().said
    assert not world.letters
    world.follow(world.status().advice)
    assert world.status().code == 0


@pytest.mark.parametrize("deadline", [0, 3600])
@pytest.mark.parametrize("kept", [ENDED, REPORT])
def test_a_shorter_list_of_awaited_types_makes_no_finished_work_overdue(sessions, kept, deadline):
    sessions.subscribe("*", deadline=deadline)
    for number in range(25):
        for kind in AFTER:
            sessions.post(f"{kind}{number}", kind, f"s{number}")
    dropped = REPORT if kept == ENDED else ENDED
    sessions.post("waits", dropped, "unfinished")
    sessions.minutes()
    sessions.deploy(WHOLE.replace("AFTER", repr([kept])))
    sessions.post("finishes", kept, "unfinished")
    sessions.wait(4000)
    assert not is_overdue(sessions)
    assert not sessions.cli("deliveries", "list", "--not-done-by", "Work", "--json").json
    assert len(sessions.done()) == 26


@pytest.mark.usefixtures("long_lists")
def test_in_a_long_list_of_tasks_a_session_is_overdue_on_time_for_an_event_never_sent(sessions):
    sessions.subscribe(ENDED)
    sessions.minutes()
    for session in ("s1", "s2"):
        sessions.post(f"ended-{session}", ENDED, session)
    sessions.minutes()
    sessions.post("report", REPORT, "s1")
    assert sessions.minutes(18)


@pytest.mark.parametrize(
    ("came", "never_came"), [(AFTER, 1), (["session.started"], 2)], ids=["start", "awaited"]
)
def test_an_event_that_never_came_is_counted_separately_from_outstanding_work(
    sessions, came, never_came
):
    for kind in came:
        sessions.post(kind, kind)
    assert session_counts(sessions) == {"never_came": never_came}
    assert session_as_json(sessions).code == 1
    assert not is_overdue(sessions)


def test_a_session_handler_owes_nothing_for_a_session_that_ended_before_its_deploy(running):
    play(running, *AFTER)
    running.minutes()
    del running.consumers["Work"]
    running.name = "Later"
    running.subscribe("*")
    running.give_table("later")
    running.deploy(WHOLE)
    running.post("live", session="other")
    assert session_counts(running) == {}


def test_an_event_from_before_a_session_handler_existed_is_owed_from_the_next_event(running):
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


def test_an_event_that_a_session_handler_wasnt_sent_isnt_counted_as_never_came(sessions):
    change_the_rule(sessions, "session.started")
    play(sessions, *AFTER)
    done = sessions.cli("sessions", "show", "s1", "--json")
    assert (done.code, done.json[0]["never_came"]) == (1, 0)
