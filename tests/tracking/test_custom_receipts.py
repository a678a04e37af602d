"""Consumers whose own code writes the receipts, without `once`."""

from unittest.mock import patch

import pytest

from tests.support.handlers import BY_HAND, ONE, WHOLE
from tests.support.moves import listed_outcomes
from votinova_cli.replay.plans import ToOne
from votinova_receiver.bus.envelope import idempotency_key


def test_a_custom_receipt_with_an_unknown_status_is_named_by_its_id(world):
    world.post("first")
    id = f"@function#{idempotency_key('local', 'a', None)}"
    world.tables["receipts"].put_item(Item={"id": {"S": id}, "status": {"S": "completed"}})
    world.post("a", wait=600)
    assert world.done() == [("own", "first")]
    assert id in world.shown("a")["detail"]
    assert not world.shown("a")["advice"]


def test_one_item_is_a_receipt_and_a_redo_needs_a_receipt_of_its_own(world):
    world.deploy(BY_HAND)
    world.post("a")
    world.losing = 1
    world.post("lost")
    world.replay("--redo", "a", wait=1000)
    assert [world.outcome(name) for name in ("a", "lost")] == ["no record"] * 2
    assert [
        (line["delivery_id"], line["overdue"]) for line in world.sweep() if "overdue" in line
    ] == [
        ("a", 1),
        ("lost", 1),
    ]
    world.losing = 0
    world.follow(world.status().advice * 2)
    assert (len(world.done()), world.status().code, world.outcome("a")) == (3, 0, "done")


@pytest.mark.parametrize("before", [WHOLE, ONE.replace("once()", "once(subscription='Mine')")])
def test_custom_receipts_are_judged_without_regard_to_an_earlier_python_handler(world, before):
    world.deploy(before)
    world.post("ended", "session.ended"), world.post("ready", "report.ready")
    world.minutes()
    world.deploy(BY_HAND)
    world.give_table("receipts", written_by="hand")
    world.post("new", "report.ready", "s2")
    world.losing = 1
    world.post("lost", "question.closed", "s2", wait=1000)
    [advice] = world.status().advice
    assert (world.outcome("new"), advice[-2:]) == ("done", ["--skip-done", "lost"])


@pytest.mark.parametrize(
    "extra",
    [{"finished_at": {"N": "1785321600000000"}}, {"steps": {"S": "a,b"}}, {"role": {"S": "web"}}],
)
def test_a_receipt_may_have_attributes_of_its_own(world, extra):
    world.deploy(BY_HAND.replace("Item=receipt", f"Item=receipt | {extra}"))
    world.post("a", wait=1000)
    assert (world.outcome("a"), world.status().code) == ("done", 0)


def test_deliveries_show_warns_when_only_a_redo_has_a_receipt(world):
    world.deploy(BY_HAND)
    world.losing = 1
    world.post("a")
    world.losing = 0
    with patch.object(
        ToOne, "_why_not", return_value=None
    ):  # as a command of an earlier release would
        world.replay("--redo", "a")
    assert "run the handler again" in world.shown("a")["advice"][0]


@pytest.mark.parametrize("writer", ["hand", "once"])
def test_a_delivery_without_a_custom_receipt_isnt_redone_so_a_duplicate_cant_act_again(
    world, writer
):
    world.deploy(BY_HAND)
    world.give_table("receipts", written_by=writer)
    world.post("done")
    world.losing = 1
    world.post("lost")
    world.losing = 0
    assert "--skip-done" in world.replay("--redo", "--all").err
    world.replay("--skip-done", "--all")
    world.follow([["replay", "--all"]])
    assert sorted(name for _, name in world.done()) == ["done", "done", "lost"]


def test_the_number_of_attempts_is_unknown_with_custom_receipts(world):
    world.give_table("receipts", written_by="hand")
    world.deploy(BY_HAND)
    world.post("first")
    world.broken = {"own"}
    world.post("a", wait=1000)
    assert listed_outcomes(world)["a", "Work"] == ("no record", None, True)
