"""Follows "Split a function" in docs/advanced-consumers.md."""

import pytest

from scripts import copy_sessions
from tests.support.consumers import call, records
from tests.support.handlers import STEPS, WHOLE, WITH_SUMMARY
from tests.support.world import AFTER
from votinova_receiver import once_per_session
from votinova_receiver.consumer.table import decode, encode
from votinova_receiver.testing import make_event

ALONE = WHOLE.replace("whole", "summary")
NAMED = ALONE.replace("AFTER", 'AFTER, subscription="Summary"')
CALLER = WITH_SUMMARY.replace("summary(event)", "act('own', event); summary(event)")
UNNAMED_ELSEWHERE = CALLER.replace('subscription="Summary"', 'table="other"')
HISTORIES = {
    "always a step": ([CALLER], "receipts"),
    "once the own handler": ([ALONE, CALLER], "receipts"),
    "renamed, and then a step": (
        [ALONE, NAMED, CALLER.replace("@once()", "@once(subscription='Own')")],
        "receipts",
    ),
    "in another table": ([UNNAMED_ELSEWHERE], "other"),
}


@pytest.mark.parametrize("source", [ALONE, NAMED], ids=["unnamed", "named"])
@pytest.mark.parametrize("history", HISTORIES)
def test_each_session_acts_once(world, history, source):
    sources, table = HISTORIES[history]
    world.give_table("other")
    world.give_table("receipts")
    for number, earlier in enumerate(sources):
        world.deploy(earlier, VOTINOVA_SUBSCRIPTION="Work")
        for kind in AFTER:
            world.post(f"{kind}-{number}", kind, f"done-{number}")
    for session in ("half", "failed"):
        world.post(session, "session.ended", session)
    world.broken = {"own"}
    world.post("failed-report", "report.ready", "failed", wait=600)
    world.broken, world.letters = set(), {}
    world.deploy(STEPS + "@once()\ndef handler(event): pass")
    world.post("meanwhile", "report.ready", "half")

    found = [decode(item) for (id,), item in world.tables[table].items.items() if "/session" in id]
    world.give_table("copy")
    for record in copy_sessions.as_own_handlers(found):
        world.tables["copy"].put_item(Item=encode(record))
    world.deploy(source)
    assert world.outcome("meanwhile") == "no record"
    world.replay("--all", "--skip-done")
    ran = [session for step, session in world.done() if step == "summary"]
    assert ran == [*(f"done-{number}" for number in range(len(sources))), "failed", "half"]
    assert world.status().code == 0


def test_the_script_asks_which_of_two_handlers_and_copies_only_the_chosen_handlers_records(
    rig, acted
):
    for name in ("Summary", "Length"):
        handler = once_per_session(after=AFTER, subscription=name)(id)
        call(handler, make_event("session.ended", session_id=name))
    with pytest.raises(SystemExit, match=r"Length/session: 1 records by builtins\.id"):
        copy_sessions.main(["idempotency", "copy"])
    copy_sessions.main(["idempotency", "copy", "Summary/session"])
    ids = sorted(item["id"]["S"].rpartition("#")[0] for item in records(rig, "copy"))
    assert ids == ["@body#@function/session", "@function/session"]
    expiry = rig.dynamodb.describe_time_to_live(TableName="copy")["TimeToLiveDescription"]
    assert expiry["AttributeName"] == "expiration"
