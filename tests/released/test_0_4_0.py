"""What the commands, the audit and `once` make of a ledger and receipts that 0.4.0 wrote."""

from tests.support.handlers import BY_HAND
from tests.support.released import frozen, opened
from votinova_receiver.declaration import ConsumerParameter

# The handler that wrote the fixture. It had been renamed from `Reports` by then.
STEPS = """
@once(subscription="Mail")
def mail(event): act("mail", event)

@once_per_session(after=AFTER, subscription="Summary")
def summary(session): act("summary", session)

@once(subscription="Renamed")
def handler(event): mail(event); summary(event); act("own", event)
"""


def test_a_handler_that_listed_steps_is_not_tracked_and_the_advice_does_only_undone_work():
    with opened("once", STEPS) as world:
        names = ("done", "failed", "redo-lost", "waiting")
        assert [world.outcome(it) for it in names] == [
            "not tracked",
            "failed",
            "no record",
            "not tracked",
        ]
        world.follow(world.status().advice)
        world.follow([["replay", "--all"]])
        world.post("report", "report.ready", "s2")
        assert sorted((it.subject, it.step, it.request) for it in world.effects) == [
            ("failed", "own", ""),
            ("redo-lost", "mail", "r1"),
            ("redo-lost", "own", "r1"),
            ("report", "mail", ""),
            ("report", "own", ""),
            ("s2", "summary", ""),
        ]
        assert [world.outcome(it) for it in names] == ["not tracked"] * 4


def test_the_upgrade_finds_the_failure_and_the_lost_redo_that_its_audit_had_passed():
    with opened("once", STEPS) as world:
        world.letters.clear()
        assert world.status().advice[0][-3:] == ["--skip-done", "redo-lost", "failed"]
        assert world.minutes()


def test_the_conversion_logs_no_delivery_again():
    with opened("once", STEPS) as world:
        assert world.audited == []


def test_receipts_that_your_own_code_wrote_under_0_4_0_still_count():
    with opened("hand", BY_HAND) as world:
        assert [world.outcome(it) for it in ("done", "redone", "lost")] == [
            "done",
            "done",
            "no record",
        ]
        world.replay("--skip-done", "--all")
        assert world.done() == [("own", "lost")]


def test_the_consumer_parameters_of_0_4_0_keep_their_meaning():
    found = [
        ConsumerParameter.parse(it["Name"], it["Value"])
        for it in frozen("consumer_parameters_0_4_0.json")
    ]
    assert {it.subscription: (it.written_by, it.deadline) for it in found} == {
        "Python": ("once", 1800),
        "Node": ("hand", 0),
        "Image": ("once", 0),
        "ByHand": ("hand", 0),
        "Moved": ("once", 0),
        "Backend": ("hand", 0),
    }
