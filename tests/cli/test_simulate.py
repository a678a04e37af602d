import re
from collections import Counter, defaultdict
from itertools import accumulate

import pytest

from tests.support.rig import SECRET, ids
from votinova_cli.sending import send
from votinova_cli.sending.votinova import plan
from votinova_receiver.protocol.contract import CATALOGUE, RETRY_WAITS


@pytest.fixture(autouse=True)
def at_full_speed(monkeypatch):
    monkeypatch.setattr(send, "PLAYING_SECONDS", 0)


def test_by_default_simulate_plays_one_session_with_each_delivery_once(cli, deployed):
    done = cli("simulate", "--url", deployed.url, "--secret", SECRET)
    events = deployed.take_events()
    types = Counter(each["detail-type"] for each in events)
    assert (done.code, types.keys(), types["report.ready"]) == (0, set(CATALOGUE), 1)
    assert len({each["detail"]["data"].get("session_id") for each in events} - {None}) == 1
    assert done.out.endswith(
        f"{len(events)}  200 accepted\nAll {len(events)} deliveries got their 200.\n"
    )
    assert "illustrative" in done.err
    assert max(map(len, done.out.splitlines())) <= 80


def test_chaos_repeats_and_reorders_and_each_delivery_is_still_published_once(cli, deployed):
    shape = ("--sessions", "2", "--questions", "1", "--seed", "1")
    done = cli("simulate", "--url", deployed.url, "--secret", SECRET, "--chaos", "--json", *shape)
    in_order = [attempt.delivery.id for attempt in plan(2, 1, False, 1)]
    arrived = ids(deployed.take_events())
    assert (done.code, set(done.column("answer"))) == (0, {"accepted", "duplicate"})
    assert arrived != in_order
    assert sorted(arrived) == sorted(in_order)
    again = cli("simulate", "--url", deployed.url, "--secret", SECRET, "--json", *shape)
    assert set(again.column("answer")) == {"duplicate"}


def test_chaos_keeps_to_votinovas_rules():
    first = {attempt.delivery: attempt.at for attempt in plan(50, 3, False, 7)}
    schedule, numbers = [0, *accumulate(RETRY_WAITS)], defaultdict(list)
    for at, delivery, number, signed_at, _ in plan(50, 3, True, 7):
        assert at == first[delivery] + schedule[number - 1]
        assert signed_at in (at, first[delivery])
        numbers[delivery].append(number)
    assert numbers.keys() == first.keys()
    assert {number for each in numbers.values() for number in each} == set(range(1, 9))


def test_simulate_asks_before_real_subscribers_act(cli, deployed):
    declined = cli("simulate", "--stack", "VotinovaReceiver", stdin=b"n\n")
    assert (declined.code, deployed.rows()) == (2, [])
    assert re.search(r"subscribers .*\b16 ", declined.err)
    assert cli("simulate", "--stack", "VotinovaReceiver", "--questions", "0", "--yes").code == 0
    assert {row.delivery_id[:5] for row in deployed.rows()} == {"test-"}


def test_simulate_stops_where_votinova_would_and_exits_1(cli, deployed):
    wrong = cli("simulate", "--url", deployed.url, "--secret", "whsec_wrong")
    assert (wrong.code, len(deployed.log)) == (1, 10)
    assert "16 of 16 deliveries didn't get their 200" in wrong.out
    assert "--secret" in wrong.out
    closed = cli("simulate", "--url", "http://127.0.0.1:9/")
    assert (closed.code, "Can't reach" in closed.out) == (1, True)


def test_simulate_shows_what_something_other_than_the_receiver_answered(cli, monkeypatch):
    monkeypatch.setattr(send.http, "post", lambda *_: (429, b'{"message":"Too Many Requests"}'))
    done = cli("simulate", "--url", "http://127.0.0.1:9/")
    assert (done.code, "Too Many Requests" in done.out) == (1, True)
    assert "isn't the receiver's" in done.out


def test_simulate_shows_the_sessions_id_and_accepts_a_given_id(cli, deployed):
    done = cli("simulate", "--session", "smoke-1", "--questions", "0", "--yes", "--json")
    assert ("Session: smoke-1" in done.err, set(done.column("session_id"))) == (True, {"smoke-1"})
    assert {row.session_id for row in deployed.rows()} == {"", "smoke-1"}
    assert cli("simulate", "--session", "s", "--sessions", "2").code == 2


def test_one_seed_gives_each_named_session_ids_of_its_own():
    one, other = ({each.delivery.id for each in plan(1, 1, False, 7, name)} for name in "ab")
    assert not one & other
