"""Steps and checks that many tests of a `World` share."""

import re

from tests.support.world import AFTER

ENDED, REPORT = AFTER
DISMISS = ["deliveries", "dismiss", "--to", "Work"]


def says(text, *facts):
    """Whether the text has these words in this order, however its lines are wrapped."""
    patterns = (rf"(?<!\w){re.escape(fact)}(?!\w)" for fact in facts)
    return bool(re.search(".*".join(patterns), " ".join(text.split())))


def play(world, *types, prefix=""):
    for each in ("session.started", *types):
        world.post(prefix + each, each)


def lose(world, *arguments, wait=1000, **more):
    world.losing = 1
    world.post(*arguments, wait=wait, **more)
    world.losing = 0


def is_overdue(world):
    """By the alarm and by `status`, which must agree."""
    is_on = world.minutes()
    assert world.status().code == is_on, world.status().said
    return is_on


def follow_the_advice(world):
    [command] = world.status().advice
    world.follow([command])
    assert not is_overdue(world)


def live_through(world, days):
    for _ in range(days):
        world.wait(days=1)
        world.sweep()
        world.expire()


def has_row(world, name):
    return (f"id#{name}", "delivery") in world.rig.table.items


def open_tasks(world):
    return {sk for pk, sk in world.rig.table.items if pk.startswith("task#")}


def new_table(world, name, delete):
    old = world.table
    world.give_table(name)
    world.consumers[world.name]["version"] = 2
    if delete:
        del world.tables[old]
    world.post(f"first-of-{name}", session="s0")


def oks(world):
    return [name for name, state in world.cloudwatch.mails if state == "OK"]


def audited_outcomes(world, seconds=900):
    world.wait(seconds)
    lines = world.sweep()
    return {
        line["delivery_id"]: (line["outcome"], line["overdue"])
        for line in lines
        if "outcome" in line
    }


def show_session(world, name="s1"):
    return world.cli("sessions", "show", name)


def split_off_another_function(world):
    """Other shared the function of Work, and gets its own. A World delivers only to Work."""
    world.subscribe("*", name="Other")
    world.give_table("receipts", "Other")
    world.minutes()
    world.give_table("its-own", "Other")
    world.minutes(10)


def not_done(world):
    return world.cli("deliveries", "list", "--not-done-by", "Work", "--json").column("id")


def session_as_json(world, *words):
    return world.cli("sessions", "show", "s1", "--json", *words)


def session_counts(world):
    [listed] = (
        session
        for session in world.cli("sessions", "list", "--json").json
        if session["session_id"] == "s1"
    )
    return {name: listed[name] for name in ("outstanding", "unknown", "never_came") if listed[name]}


def change_the_rule(world, *events):
    world.subscribe(*events)
    world.minutes()


def ask_in_vain(world, name):
    world.losing = 1
    world.replay("--redo", name, wait=0)


def listed_outcomes(world, *more):
    found = world.cli("deliveries", "list", "--to", "Work", *more, "--json").json
    return {
        (row["id"], row["subscription"]): (row["outcome"], row["attempts"], row["late"])
        for row in found
    }
