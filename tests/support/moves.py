"""What happens in a `World` again and again."""

DISMISS = ["deliveries", "dismiss", "--to", "Work"]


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
