"""Asks every command about every delivery at one moment. They must agree, and with the oracle."""

import re
from unittest.mock import patch

from tests.support.rig import DAY

SETTLED = ("done", "too old", "dismissed", "ignored")


def shown_now(world, oracle):
    """What `deliveries show` says of each row that concerns the subscription."""
    found = {}
    for name in oracle.visible():
        [entries] = world.cli("deliveries", "show", name, "--json").column("subscriptions")
        for entry in (it for it in entries if it["subscription"] == world.name):
            is_ignored = "doesn't await this type" in entry["detail"]
            found[name] = entry | ({"progress": "ignored"} if is_ignored else {})
    return found


def check(world, oracle, types):
    shown = shown_now(world, oracle)

    def those(test):
        return {name for name, it in shown.items() if test(it)}

    def listed(*words):
        done = world.cli(*words, "--json")
        assert done.code == 0, (words, done.err)
        return {row["id"]: row.get("outcome") for row in done.json if "message_id" not in row}

    to, outcomes = ("--to", world.name), {name: it["progress"] for name, it in shown.items()}
    overdue, outstanding = those(lambda it: it["overdue"]), those(lambda it: it["outstanding"])
    unsettled = those(lambda it: it["progress"] not in SETTLED)
    unsent = those(lambda it: it["progress"] == "not sent")
    failed = outstanding & those(lambda it: it["progress"] == "failed")
    retried = outstanding & those(lambda it: it["progress"] == "running" and it["attempts"] > 1)
    problems = overdue | failed | retried

    for name in oracle.visible():
        assert name in shown or oracle.rows[name].type not in types, ("it isn't shown", name)
        assert name in overdue or not oracle.must(name), ("not overdue", name, shown.get(name))
        assert name not in overdue or oracle.may(name), ("falsely overdue", name, shown[name])
        assert name not in unsent or not oracle.was_sent(name), ("it was sent", name)
        is_done = outcomes.get(name) in ("done", "too old")
        assert not (is_done and oracle.is_undone(name)), ("falsely done", name, shown[name])
    assert overdue <= outstanding <= unsettled - unsent

    assert listed("deliveries", "list", *to) == outcomes
    assert listed("deliveries", "list", "--not-done-by", world.name).keys() == unsettled

    status = world.cli("status", "--json").json[0]["checks"]
    reported = [it for it in status if (it["name"], it["level"]) == ("Consumer", "problem")]
    assert bool(reported) == bool(problems), ("status", reported, shown)
    named = {name for it in reported for name in re.findall(r"Z (d\d+),", it["fix"])}
    assert named <= problems, ("status", named, shown)
    if not any(it["caveat"] or it["level"] == "problem" for it in status):
        lost = {
            it for it in unsettled - outstanding if oracle.was_sent(it) and oracle.is_undone(it)
        }
        lost = {it for it in lost if oracle.rows[it].at > world.clock.now - 30 * DAY}
        assert not lost, ("all is well, though these were sent", lost, shown)

    for summary in world.cli("sessions", "list", "--json").json:
        rows = {name for name in shown if oracle.rows[name].session == summary["session_id"]}
        done = world.cli("sessions", "show", summary["session_id"], "--json")
        [session] = done.json
        assert summary["outstanding"] == session["outstanding"] == len(rows & outstanding)
        assert done.code == bool((rows & unsettled) - unsent or session["never_came"])
        cells = {
            row["id"]: cell["progress"]
            for row in session["deliveries"]
            for cell in row["subscriptions"]
        }
        assert cells == {name: outcomes[name] for name in rows if outcomes[name] != "ignored"}

    assert listed("deliveries", "dismiss", *to, "--all", "--dry-run").keys() == unsettled - unsent
    fill = ("replay", *to, "--skip-done", "--dry-run")
    takes = {name for name in shown if oracle.rows[name].type in types}
    dismissed = those(lambda it: it["progress"] == "dismissed")
    dismissed |= set(filter(oracle.is_dismissed, shown))
    assert takes & unsettled <= listed(*fill, "--all").keys() <= takes - dismissed
    advised = those(lambda it: any("votinova-receiver" in line for line in it["advice"]))
    assert listed(*fill, "--overdue").keys() == problems & advised

    for name, is_sent in redriven(world).items():
        # If its receipt is deleted, only the effects can show whether a redrive was right.
        if name in takes and oracle.table_at(oracle.last_ask(name).at) not in oracle.deleted_tables:
            assert is_sent == (name in unsettled - dismissed), ("redrive", name, shown[name])
    return overdue


def redriven(world):
    """For each dead letter's delivery, whether `redrive` would send it. Nothing is changed."""
    sent = []
    with (
        patch.object(world, "letters", dict(world.letters)),
        patch.object(world.rig.table, "store"),
        patch.object(world.rig.bus, "on_entry", lambda entry: sent.append(entry["Detail"])),
    ):
        names = world.cli("redrive", world.name, "--yes", "--json").json
    return {
        it["id"]: any(f'"{it["id"]}"' in detail for detail in sent) for it in names if "id" in it
    }
