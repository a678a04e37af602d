"""What the commands and `once` make of a table that 0.3.0 wrote."""

import pytest

from tests.support.handlers import BY_HAND
from tests.support.released import frozen
from tests.support.rig import DAY
from tests.support.world import running
from votinova_receiver.bus.envelope import idempotency_key

ONE = "@once()\ndef handler(event): act('own', event)"
# The fixture's items by their place in it.
FAILED, DONE, WAITING = (frozen("once_records_3.json")[place] for place in (4, 5, 6))


@pytest.fixture
def world():
    """The new code is deployed, but has had no event."""
    with running() as it:
        it.deploy(ONE)
        it.losing = 1
        list_writers(it, "@function")
        for name, item in (("done", DONE), ("failed", FAILED)):
            it.post(name)
            store(it, name, item)
        it.losing = 0
        it.give_table("receipts")  # the upgrade
        it.wait(60)
        yield it


def list_writers(world, *names, **more):
    since = {f"since:{name}": {"N": str(int(world.clock.now * 1000))} for name in names}
    world.tables["receipts"].put_item(Item={"id": {"S": "@handlers"}} | since | more)


def store(world, delivery_id, item, name="@function", **more):
    id = f"{name}#{idempotency_key('local', delivery_id, None)}"
    expiry = {"N": str(int(world.clock.now) + 37 * DAY)}
    world.tables["receipts"].put_item(Item=item | more | {"id": {"S": id}, "expiration": expiry})


def outcomes(world):
    world.sweep()
    return [world.outcome(name) for name in ("done", "failed")]


def test_the_records_of_a_lone_handler_are_receipts(world):
    assert outcomes(world) == ["done", "failed"]
    world.post("new")
    assert outcomes(world) == ["done", "failed"]
    world.follow(world.status().advice)
    assert (outcomes(world), world.done()) == (["done"] * 2, [("own", "new"), ("own", "failed")])


def test_old_records_beside_another_handlers_records_have_an_unknown_outcome(world):
    list_writers(world, "@function", "Second")
    world.sweep()
    for _ in range(2):
        status = world.status()
        assert (outcomes(world), status.code, status.advice) == (["no record"] * 2, 0, [])
        assert "unknown" in world.shown("done")["detail"]
        world.post("new")


def test_an_old_record_that_refused_a_second_handler_has_an_unknown_outcome(world):
    store(world, "done", DONE, refused={"S": "reports.second"})
    world.sweep()
    assert "unknown" in world.shown("done")["detail"]


def test_a_redo_that_failed_before_the_upgrade_is_finished_under_its_own_id(world):
    store(world, "done", DONE, redo={"S": "r2"}, error={"S": "KeyError"})
    world.sweep()
    assert world.outcome("done") == "failed"
    world.follow(world.status().advice)
    assert sorted((it.subject, it.request) for it in world.effects) == [
        ("done", "r2"),
        ("failed", ""),
    ]


def test_a_half_arrived_session_is_waiting(world):
    after = {"L": [{"S": "report.ready"}, {"S": "session.ended"}]}
    list_writers(world, "@function/session", **{"after:@function/session": after})
    world.losing = 1
    world.post("ended", "session.ended")
    store(world, "ended", WAITING, "@function/session")
    world.sweep()
    assert "waits for report.ready" in world.shown("ended")["detail"]
    assert world.status().code == 0


def test_a_record_that_may_have_expired_is_no_gap_and_a_duplicate_keeps_a_record_for_good(world):
    world.sweep()
    world.follow([["replay", "done"]])
    for _ in range(2):  # a resend keeps a row for longer
        world.wait(days=20)
        assert [world.post(name) for name in ("done", "failed")] == ["duplicate"] * 2
    world.expire()
    assert outcomes(world) == ["done", "no record"]
    assert [words[1] for words in world.status().advice] == ["dismiss"]
    assert "could act twice" in world.replay("--skip-done", "failed").err


@pytest.mark.parametrize("writers", [["@function"], ["@function", "Second"]])
def test_after_the_upgrade_receipts_are_owed_and_no_replay_is_advised_before_the_first_receipt(
    world, writers
):
    list_writers(world, *writers)
    world.sweep()
    world.losing = 1
    world.post("lost", wait=1000)
    assert ("no record of 1" in world.status().said, world.shown("lost")["advice"]) == (True, [])
    world.losing = 0
    world.post("new")
    world.follow(world.status().advice)
    assert world.outcome("lost") == "done"


@pytest.mark.parametrize("writer", ["hand", "once"])
def test_the_list_of_0_3_0_excuses_nothing_that_came_after_the_upgrade(writer):
    """A consumer that writes receipts by hand has taken over a session handler's table."""
    with running() as world:
        after = {"L": [{"S": "report.ready"}, {"S": "session.ended"}]}
        list_writers(world, "@function/session", **{"after:@function/session": after})
        world.deploy(BY_HAND)
        world.give_table("receipts", written_by=writer)
        world.sweep()
        world.losing = 1
        world.post("lost", "question.closed", wait=1000)
        assert (world.outcome("lost"), world.status().code) == ("no record", 1)
        assert "nothing to redo" in world.replay("--redo", "lost").err
