"""Whatever befalls the consumers, the commands tell the truth and their advice repeats nothing."""

import random
import time
from types import SimpleNamespace

import pytest

from tests.cli.conftest import answer_call, cli, deployed  # noqa: F401 - fixtures
from tests.simulation.consumers import AFTER, Lambda
from tests.simulation.scheduler import Scheduler
from tests.support.consumers import commands
from tests.support.rig import body_of
from votinova_cli.deployed.clock import AwsClock
from votinova_receiver.consumer import guard


def sessions_of(names):
    return {each.partition("/")[0] for each in names}


class World:
    def __init__(self, seed, rig, run, capsys):
        self.rng, self.rig, self._run, self._capsys = random.Random(seed), rig, run, capsys
        self.clock = Scheduler(time.time() + 10)
        self.queue, _ = rig.add_subscription("Work", "*")
        self.lambdas, self.names = {}, []
        for table in ("one", "two")[: self.rng.randint(1, 2)]:
            names = self.rng.sample(("First", "Second", "Summary/session"), self.rng.randint(1, 2))
            self.lambdas[table] = Lambda(table, names, self.clock, self.rng)
            rig.add_consumer("Work", table)

    def batch_get_item(self, RequestItems):
        [(table, asked)] = RequestItems.items()
        found = (self.lambdas[table].records.get_item(Key=key) for key in asked["Keys"])
        return {"Responses": {table: [each["Item"] for each in found if each]}}

    def cli(self, *words):
        self._capsys.readouterr()
        return self._run(*words)

    def post(self, session, *types):
        for event_type in types:
            self.rig.now, name = self.clock.now, f"{session}/{event_type}/{len(self.names)}"
            self.rig.post(name, body_of(event_type, session_id=session))
            self.names.append(name)

    def deliver(self, faults):
        """With faults, the bus loses some events, and others come again and overlap."""
        for event in self.rig.take_events(self.queue):
            for each in self.lambdas.values():
                each.faults = faults
                for _ in range(self.rng.choice((0, 1, 1, 2, 3)) if faults else 1):
                    delay = self.rng.choice((0, 0, 3, 20, 60)) if faults else 0
                    self.clock.spawn(each.invoke, event, delay=delay)
        self.clock.run()
        assert [finding for each in self.lambdas.values() for finding in each.broken] == []

    def unfinished(self, with_sessions=True):
        lambdas = [
            it for it in self.lambdas.values() if with_sessions or "Summary/session" not in it.names
        ]
        return {name for name in self.names for each in lambdas if each.is_unfinished(name)}

    def gaps(self):
        return set(self.cli("deliveries", "list", "--not-done-by", "Work", "--json").column("id"))

    def check_what_is_said(self):
        assert self.unfinished() <= self.gaps()
        for session in sessions_of(self.unfinished()):
            assert self.cli("sessions", "show", session).code == 1
        for name in self.names:
            [fates] = self.cli("deliveries", "show", name, "--json").column("subscriptions")
            for fate, each in zip(fates, self.lambdas.values(), strict=True):
                assert fate["progress"] != "done" or not each.is_unfinished(name), fate
                for handler in fate["handlers"]:
                    job = each.job(handler["name"], name)
                    assert handler["progress"] != "done" or each.finished[job], fate


@pytest.fixture
def make_world(deployed, cli, answer_call, capsys, monkeypatch):  # noqa: F811
    def make(seed):
        world = World(seed, deployed, cli, capsys)
        answer_call["BatchGetItem"] = world.batch_get_item
        monkeypatch.setattr(guard, "time", SimpleNamespace(time=lambda: world.clock.now))
        monkeypatch.setattr(AwsClock, "__call__", lambda self: world.clock.now)
        world.post("opener", "session.started", *AFTER)
        world.deliver(faults=False)
        return world

    return make


@pytest.mark.parametrize("seed", range(20))
def test_an_episode(make_world, seed):
    world = make_world(seed)
    for session in ("s1", "s2"):  # one awaited event comes again under a new id
        world.post(session, "session.started", *AFTER, world.rng.choice(AFTER))
    world.deliver(faults=True)
    for how in world.rng.choices(("--redo", "--skip-done"), k=3):
        world.cli("replay", "--to", "Work", how, "--yes", *world.rng.sample(world.names, 4))
        world.deliver(faults=True)
    world.check_what_is_said()

    world.clock.now += 1000
    for _ in range(3):
        status = world.cli("status")
        advised = {word for words in commands(status.out) for word in words}
        # For a session it is enough to send the awaited event that didn't get through.
        assert sessions_of(world.unfinished()) <= sessions_of(advised)
        assert world.unfinished(with_sessions=False) <= advised
        for words in commands(status.out):
            assert "--redo" not in words or "--replay-id" in words  # a new redo would repeat work
            assert world.cli(*words, "--yes").code == 0
            world.deliver(faults=False)
        if not advised:
            break
    assert (world.unfinished(), world.gaps(), status.code) == (set(), set(), 0)
    assert world.cli("sessions", "list", "--json").column("outstanding") == [0] * 3
    assert all(len(keys) == 1 for each in world.lambdas.values() for keys in each.keys.values())
