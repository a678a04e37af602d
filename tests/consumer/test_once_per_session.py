import itertools
import random
import time

import pytest

from tests.support.consumers import call, log_lines, records
from tests.support.rig import DAY
from votinova_receiver import Event, VotinovaError, once, once_per_session
from votinova_receiver.testing import make_context, make_event, make_session, sandbox

AFTER = ["session.ended", "report.ready"]


def of(event_type, session_id="s1", **more):
    return make_event(event_type, session_id=session_id, **more)


@pytest.mark.parametrize("order", list(itertools.permutations([*AFTER, "session.started"])))
def test_a_session_handler_runs_once_when_all_its_events_have_come_whatever_repeats(acted, order):
    handler = once_per_session(after=AFTER)(acted.append)
    for number, event_type in enumerate(order):
        assert len(acted) == (set(AFTER) <= set(order[:number]))
        call(
            handler,
            of(event_type, n=number),
            of(event_type, n=9),
            of(event_type, "other" + event_type),
        )
    [session] = acted
    assert (session.id, list(session.events)) == ("s1", sorted(AFTER))
    assert session.events["report.ready"].data["n"] == order.index("report.ready")


def test_a_retry_gets_the_same_session_and_a_redo_runs_once_more(acted):
    @once_per_session(after=AFTER)
    def handler(session):
        acted.append(session)
        assert len(acted) > 1

    call(handler, of("session.ended"))
    with pytest.raises(AssertionError):
        call(handler, of("report.ready"))
    call(handler, of("report.ready", resent=True), *(of(it, replay_id="r1") for it in AFTER * 2))
    failed, retried, redone = acted
    assert failed == retried
    assert failed.idempotency_key == retried.idempotency_key != redone.idempotency_key
    assert redone.events == failed.events


def test_while_a_session_handler_runs_only_a_duplicate_of_its_trigger_needs_a_retry(acted, capsys):
    @once_per_session(after=AFTER)
    def handler(session):
        acted.append(session)
        call(handler, ended)
        with pytest.raises(VotinovaError, match="in progress"):
            call(handler, report)

    ended, report = map(of, AFTER)
    call(handler, ended, of("question.closed"), report)
    outcomes = [each["outcome"] for each in log_lines(capsys)]
    assert (len(acted), outcomes) == (1, ["waiting", "ignored", "waiting", "failed", "done"])


def test_a_bad_after_list_and_a_missing_session_id_are_named_in_the_error(acted):
    for after, message in (
        (["report.redy"], "Did you mean 'report.ready'"),
        (["session.*"], "Did you mean 'session"),
        ("session.ended", "must be a list"),
        ([], "must be a list"),
    ):
        with pytest.raises(VotinovaError, match=message):
            once_per_session(after=after)
    with pytest.raises(VotinovaError, match="no session_id"):
        call(once_per_session(new_events=["poll.made"])(acted.append), make_event("poll.made"))


def test_the_largest_body_is_stored_and_only_the_stored_body_expires(rig, acted):
    rng = random.Random(1)
    text = "".join(chr(rng.randrange(0x1F000, 0x2F000)) for _ in range(48_000)) + "\ud800"
    first = of("report.ready", text=text)
    call(once_per_session(after=AFTER)(acted.append), first, of("session.ended"))
    assert acted[0].events["report.ready"] == Event.parse(first)
    for item in records(rig):
        expires = int(item["expiration"]["N"]) == pytest.approx(time.time() + 37 * DAY, abs=600)
        assert ("event" in item) == item["id"]["S"].startswith("@body#") == expires


def test_once_per_session_shares_a_sandbox_and_a_lambda_with_once():
    sessions, events = [], []
    handlers = [once_per_session(after=AFTER)(sessions.append), once()(events.append)]
    with sandbox():
        for event in make_session("s1", questions=0, shuffle=True, repeat=True):
            context = make_context()
            for handler in handlers:
                handler(event, context)
    assert (len(sessions), len(events)) == (1, 4)


def test_a_second_session_handler_in_a_lambda_needs_a_name(acted):
    first, second = (once_per_session(after=AFTER)(it) for it in (acted.append, id))
    first(event := of("report.ready"), context := make_context())
    with pytest.raises(VotinovaError, match="its own name"):
        second(event, context)


def test_is_test_tells_a_made_up_delivery():
    made_up, real = (Event.parse(make_event("x", delivery_id=it)) for it in ("test-1", "d1"))
    assert (made_up.is_test, real.is_test) == (True, False)
