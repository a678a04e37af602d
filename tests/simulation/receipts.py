"""Forty days of one consumer under faults, deploys and operators. `oracle.py` judges it.

It holds that the alarm is on while something is overdue and off otherwise, that `done` and exit 0
are never false, that all commands agree, that nothing acts twice unasked, and that the printed
advice ends the alarm.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

from tests.simulation import agreement
from tests.simulation.consumers import CURED, LAYOUTS, MAX_AGE, SHORTER
from tests.simulation.oracle import SESSIONS, Ask, Delivery, Oracle
from tests.support.consumers import commands
from tests.support.rig import DAY
from tests.support.world import AFTER, CutShort, running
from votinova_receiver.ledger import history
from votinova_receiver.tracking import checking, tracker

TYPES = ["session.started", "question.closed", *AFTER]
PATTERNS = [TYPES, ["session.started", *AFTER], ["question.closed", *AFTER]]
DEADLINES = (0, 0, 60, 100, 1000)


class Episode:
    def __init__(self, world):
        self.world, self.rng, self.counts, self.oracle = world, world.rng, Counter(), Oracle(world)
        self.kind = self.rng.choice(
            [*LAYOUTS, "sessions", "either kind", "shorter after", "new tables", "new tables"]
        )
        self.types, self.oracle.deadline = self.rng.choice(PATTERNS), self.rng.choice(DEADLINES)
        self.removed, self.dismissed_for_other = None, set()
        world.subscribe(*self.types, deadline=self.oracle.deadline)
        self.deploy(LAYOUTS.get(self.kind.replace("new tables", "one handler"), SESSIONS))
        self.sweep()

    def deploy(self, layout, name=""):
        source = layout.source.replace("NAME", name).replace("MAX_AGE", str(MAX_AGE))
        self.oracle.layout = self.oracle.layouts[source] = layout
        self.world.deploy(source)

    def play(self):
        world, rng = self.world, self.rng
        to_come = [(kind, f"s{number}") for number in (1, 2) for kind in TYPES]
        to_come = rng.sample(to_come, rng.randint(6, 8))
        moves = {self.resend: 2, self.redo: 3, self.backfill: 1, self.dismiss: 1, self.change: 3}
        moves |= {self.look: 3, self.break_: 1, self.mend: 1, self.troubled_sweep: 1}
        moves |= {self.replay_to_all: 1, self.new_table: 2 * (self.kind == "new tables")}
        end = world.clock.now + 40 * DAY
        while to_come or world.clock.now < end:
            world.faults = world.faults or rng.choice((0.01, 0.03, 0.06))
            world.losing = world.losing or rng.choice((0.01, 0.1, 0.25))
            if to_come and rng.random() < 0.5:
                self.post(f"d{len(self.oracle.rows)}", *to_come.pop())
            elif self.removed:
                moves_without_it = (self.pass_days, self.look_while_removed)
                rng.choice((self.add_again, self.add_again, *moves_without_it))()
            else:
                weights = moves | {self.pass_days: 1 if to_come else 4}
                rng.choices(list(weights), list(weights.values()))[0]()
        if self.removed:
            self.add_again()
        self.look()
        self.mend()

    # What Votinova and the operator do.

    def post(self, name, kind, session):
        now, wait = self.world.clock.now + 0.01, self.rng.choice((0, 0, 2, 70, 600))
        if self.world.post(name, kind, session, wait) == "accepted":
            # After its row has expired, an id starts afresh.
            self.oracle.rows[name], self.oracle.asks[name] = (
                Delivery(kind, session, now),
                [Ask("", now, "came")],
            )
            self.counts["deliveries"] += 1
            self.dismissed_for_other.discard(name)
            self.oracle.asked_of_table.add((name, len(self.oracle.new_tables)))
            if self.rng.random() < 0.5:
                self.sweep()

    def resend(self):
        if rows := self.oracle.rows:
            name = self.rng.choice(list(rows))
            self.world.wait(40)
            self.post(self.rng.choice((name, f"d{len(rows)}")), *rows[name][:2])

    def command(self, *words, cut_short=False, is_advice=False):
        """Run it, and note what was asked, by what it sent or wrote."""
        world, oracle = self.world, self.oracle
        before, sent = {name: self.last_entry(name) for name in oracle.visible()}, len(world.sent)
        if cut_short:
            self.counts["commands cut short"] += 1
            self.stop_at(
                self.rng.choice(("put_events", "update_item", "transact_write_items")),
                after=self.rng.randint(0, 2),
            )
        with suppress(CutShort):
            for line in world.cli(*words, "--yes").err.splitlines():
                if "former table" in line and (stays := re.search(r" (m0\.\S+) ", line)):
                    world.cli("deliveries", "dismiss", "--to", world.name, "--yes", stays[1])
        world.before_call = lambda operation: None
        events = {it["detail"]["metadata"]["delivery_id"]: it for it in world.sent[sent:]}
        changed = [
            name for name in before if name in events or self.last_entry(name) != before[name]
        ]
        is_to_all = words[0] == "replay" and "--to" not in words
        changed = [name for name in changed if name in events or not is_to_all]
        named_redo = re.search(r"--replay-id[ =](\S+)", " ".join(words))
        for name in changed:
            is_by_id, kind = name in words, "dismissed" if "dismiss" in words else "asked"
            assert is_by_id or not oracle.is_dismissed(name), ("a dismissal was ignored", words)
            redo = named_redo[1] if named_redo else oracle.redo(name)
            # A letter or a receipt can outlast the row on which its redo was noted.
            allowed = {redo, *(oracle.redos[name] if not redo else ())}
            if not is_advice:
                oracle.asked_of_table.add((name, len(oracle.new_tables)))
            if name in events and not is_to_all:
                assert events[name]["detail"]["metadata"].get("replay_id", "") in allowed, words
            if is_to_all and redo and not oracle.is_dismissed(name):
                continue  # a plain copy is no request for the redo
            oracle.asks[name].append(Ask(redo, world.clock.now, kind))
            oracle.redos[name] |= {redo} - {""}
        return changed

    def last_entry(self, name):
        """Deleting a dead letter is noted too, but asks nothing of the consumer."""
        entries = self.world.rig.receiver.ledger.get(name).history
        return [entry for entry in entries if json.loads(entry)["action"] != "dropped"][-1:]

    def stop_at(self, wanted, after, then=None):
        calls = iter(range(after))

        def before_call(operation):
            if wanted in (operation, None) and next(calls, None) is None:
                if not then:
                    raise CutShort
                self.world.before_call = lambda operation: None
                then()

        self.world.before_call = before_call

    def some_rows(self):
        visible = self.oracle.visible()
        return self.rng.sample(visible, min(2, len(visible))) or ["none"]

    def redo(self):
        self.counts["redos"] += 1
        how, is_cut = ("--replay-id", f"r{self.counts['redos']}"), self.rng.random() < 0.2
        self.command("replay", "--to", self.world.name, *how, *self.some_rows(), cut_short=is_cut)
        self.world.wait(self.rng.choice((0, 600)))

    def backfill(self):
        self.counts["backfills"] += 1
        rows, is_cut = self.rng.choice((["--all"], self.some_rows())), self.rng.random() < 0.2
        self.command("replay", "--to", self.world.name, "--skip-done", *rows, cut_short=is_cut)
        self.world.wait(self.rng.choice((0, 600)))

    def replay_to_all(self):
        """A second subscription is there meanwhile, with dismissals of its own."""
        world, oracle, entries = self.world, self.oracle, []
        self.counts["replays to all rules"] += 1
        if self.rng.random() < 0.5:
            self.command("replay", *self.some_rows())
            return
        world.subscribe("*", name="Other")
        world.give_table("other", "Other")
        world.cli("deliveries", "dismiss", "--to", "Other", "--yes", *(spared := self.some_rows()))
        recent = [it for it in oracle.visible() if oracle.rows[it].at > world.clock.now - 29 * DAY]
        wanted = [it for it in recent if oracle.rows[it].type in self.types]
        dismissed = {
            it
            for it, shown in agreement.shown_now(world, oracle).items()
            if shown["progress"] == "dismissed"
        }
        dismissed |= set(filter(oracle.is_dismissed, recent))
        earlier = (
            it for it in recent if oracle.table_at(oracle.last_ask(it).at) < len(oracle.new_tables)
        )
        shown = agreement.shown_now(world, oracle)
        done_before = {
            it
            for it in earlier
            if it in shown and shown[it]["advice"] and shown[it]["progress"] == "done"
        }
        with patch.object(
            world.rig.bus, "on_entry", lambda it: entries.append(it) or world._route(it)
        ):
            sent = self.command("replay", "--since", "29d")
        assert set(sent) == set(wanted) - dismissed - done_before, ("it was spared", sent)
        to_other = (it for it in entries if it["Source"] in ("votinova", "votinova.replay.Other"))
        got = {json.loads(it["Detail"])["metadata"]["delivery_id"] for it in to_other}
        assert got == set(recent) - self.dismissed_for_other - set(spared), ("Other got", got)
        self.dismissed_for_other |= set(spared)
        # A World delivers to one subscription, so Other has done nothing. Leave no trace of it.
        del world.consumers["Other"]
        for key in [key for key in world.rig.table.items if "Other/other" in "".join(key)]:
            world.rig.table.store(key, None)

    def new_table(self):
        world, oracle = self.world, self.oracle
        world.wait(1000)  # an event that is still on its way would act in both
        self.sweep()
        world.wait(self.rng.choice((0, 600)))
        self.sweep()
        old, oracle.new_tables = world.table, [*oracle.new_tables, world.clock.now]
        if self.rng.random() < 0.5:
            oracle.lose_the_receipts()
            oracle.deleted_tables.add(len(oracle.new_tables) - 1)
            del world.tables[old]
        self.counts["new tables"] += 1
        world.give_table(f"table{len(oracle.new_tables)}")
        world.consumers[world.name]["version"] = 2
        oracle.seen.append((world.clock.now, []))  # as after a rename
        self.sweep()

    def dismiss(self):
        rows = self.rng.choice((["--session", "s1"], self.some_rows()))
        self.counts["dismissals"] += len(
            self.command("deliveries", "dismiss", "--to", self.world.name, *rows)
        )

    def break_(self):
        self.world.broken = {self.rng.choice(self.oracle.layout.steps)} - self.world.broken

    def change(self):
        world, oracle, rng = self.world, self.oracle, self.rng
        world.wait(rng.choice((0, 1000)))
        if rng.random() < 0.8 or oracle.seen[-1][1] != self.types:  # else the audit is down
            self.sweep()
        what = rng.choice(("pattern", "deadline", "handler", "handler", "name", "existence"))
        self.counts[f"changes of {what}"] += 1
        if what in ("pattern", "deadline"):
            self.types = rng.choice(PATTERNS) if what == "pattern" else self.types
            oracle.deadline = rng.choice(DEADLINES) if what == "deadline" else oracle.deadline
            world.subscribe(*self.types, deadline=oracle.deadline)
        elif what == "name":
            oracle.seen.append((world.clock.now, []))  # the old name's pattern ends
            world.rename("Work" if world.name != "Work" else "Renamed")
            self.sweep()
        elif what == "existence":
            # A removal deletes the deadline too, so nothing can know a deadline that no sweep saw.
            is_deadline_known = self.deadline_at_last_sweep == oracle.deadline
            overdue = set(filter(oracle.must, oracle.visible()))
            self.overdue_at_removal = overdue if is_deadline_known else set()
            self.removed = world.consumers.pop(world.name)
            self.sweep()
            self.look_while_removed()
        elif world.wait(1000) or self.kind == "dispatcher":
            self.deploy(CURED)
        elif self.kind == "shorter after":
            self.sweep()
            self.deploy(SHORTER)
        elif self.kind == "either kind":
            self.deploy(LAYOUTS["one handler"] if oracle.layout is SESSIONS else SESSIONS)
        else:
            self.deploy(oracle.layout, rng.choice(("", "subscription='Lms'", "subscription='Crm'")))

    def add_again(self):
        self.sweep()
        self.world.consumers[self.world.name] = self.removed | {"at": self.world.clock.now}
        self.removed = None
        self.sweep()
        assert "has left the ledger" not in self.world.status().said

    def pass_days(self):
        self.world.wait(days=self.rng.choice((1, 5, 12, 20, 36)))
        self.sweep()
        overdue = set(filter(self.oracle.must, [] if self.removed else self.oracle.visible()))
        self.world.expire(self.rng.choice((0, 2 * DAY)))
        old = self.world.clock.now - 32 * DAY
        self.counts["overdue rows past the retention"] += sum(
            self.oracle.rows[it].at < old for it in overdue
        )
        assert overdue <= set(self.oracle.visible()), ("undone work has expired", overdue)

    # The audit.

    def sweep(self):
        self.world.wait(0.01)
        lines = self.world.sweep()
        self.deadline_at_last_sweep = self.oracle.deadline
        assert (self.removed and not lines) or lines[-1]["state"] == "finished", lines
        self.oracle.seen.append((self.world.clock.now, [] if self.removed else self.types))
        self.world.wait(0.01)

    def troubled_sweep(self):
        """It crashes at any call, or stalls there while the next sweep runs."""

        def next_sweep():
            self.world.wait(60)
            self.world.sweep()

        self.sweep()
        self.world.wait(self.rng.choice((60, 1000)))
        then = self.rng.choice((None, next_sweep))
        self.counts["sweeps that overlap" if then else "sweeps that crash"] += 1
        self.stop_at(None, self.rng.randint(14, 34), then)
        with suppress(CutShort):
            self.world.sweep()
        self.world.before_call = lambda operation: None

    # The judgement.

    def watch_the_alarm(self, shown_overdue=frozenset()):
        """For three minutes. Return whether it is then on."""
        world, oracle = self.world, self.oracle
        self.sweep() if oracle.seen[-1][1] != self.types else None
        must, may = set(filter(oracle.must, oracle.visible())), set()
        for _ in range(2):
            world.wait(60)
            self.sweep()
            must &= set(filter(oracle.must, oracle.visible()))
            may |= set(filter(oracle.may, oracle.visible()))
        overdue = {name for name, it in agreement.shown_now(world, oracle).items() if it["overdue"]}
        says_overdue = [it["Overdue"] for it in world.lines[-3:] if it["message"] == "overdue"][-1]
        assert says_overdue or not overdue & shown_overdue, ("the audit misses", overdue)
        assert overdue or not says_overdue, ("only the audit finds it overdue", world.lines[-2])
        world.wait(59)
        is_on = bool(world.firing())
        self.counts[
            "alarms that must be on"
            if must
            else "alarms in doubt"
            if may
            else "alarms that must be off"
        ] += 1
        assert is_on or not must, ("the alarm is off", must, world.status().said)
        assert may or not is_on, ("a false alarm", world.status().said)
        return is_on

    def look(self):
        world, oracle = self.world, self.oracle
        world.wait(self.rng.choice((0, 100, 1300)))
        oracle.check_effects()
        self.counts["looks"] += 1
        self.counts["looks at an unfinished delivery"] += sum(
            map(oracle.is_undone, oracle.visible())
        )
        self.sweep() if oracle.seen[-1][1] != self.types else None
        self.watch_the_alarm(agreement.check(world, oracle, self.types))
        if self.rng.random() < 0.3:
            self.follow(world.status().advice)

    def look_while_removed(self):
        world, oracle = self.world, self.oracle
        self.counts["looks while it is removed"] += 1
        listed = {"problem": set(), "note": set(), "ok": set()}
        for check in world.cli("status", "--json").json[0]["checks"]:
            if check["name"] == "Consumer":
                listed[check["level"]] |= {id for it in commands(check["fix"]) for id in it[4:]}
        for name in oracle.visible():
            is_listed = name in listed["problem"] | listed["note"]
            assert not (is_listed and oracle.is_surely_done(name)), ("it is done", name, listed)
            session = oracle.awaited(name) if SESSIONS in oracle.layouts.values() else []
            is_open = oracle.is_undone(name) and not any(map(oracle.is_dismissed, [name, *session]))
            is_recent = oracle.rows[name].at > world.clock.now - 30 * DAY
            if is_open and is_recent and oracle.was_sent(name):
                assert is_listed, ("it was left behind in silence", name, listed)
            if is_open and name in self.overdue_at_removal and oracle.must(name):
                assert name in listed["problem"], ("it was overdue", name, listed)

    def follow(self, advice):
        had_reason = set(filter(self.has_reason, self.oracle.visible()))
        for words in advice:
            changed = self.command(*words, is_advice=True)
            for name in changed if "dismiss" in words else ():
                self.counts["dismissals on advice"] += 1
                assert name in had_reason or self.has_reason(name), (
                    "a replay would have done",
                    name,
                    self.world.lines[-2:],
                )
            self.world.wait(5)

    def has_reason(self, name):
        """Why no replay can finish it, or none is known to be safe."""
        oracle, row = self.oracle, self.oracle.rows[name]
        layouts, effects = oracle.layouts.values(), self.world.effects
        if not all(it.is_tracked and not it.with_max_age for it in layouts):
            return True
        if (name, oracle.last_ask(name)) in oracle.in_doubt:
            return True
        table = oracle.table_at(oracle.last_ask(name).at)
        if table in oracle.deleted_tables and not all(oracle.takers(name)):
            return True  # it wasn't known to be owed, so no audit has vouched for its receipt
        calls = (it for it in self.world.invocations if oracle.table_at(it.at) == table)
        if row.type not in self.types or not any(it.has_returned for it in calls):
            return True
        # Its session lacks an event that has never come, or that may have expired.
        fresh = [it for it in oracle.awaited(name) if it in oracle.visible()]
        lacks = {oracle.rows[it].type for it in fresh} != set(AFTER)
        has_run = any(it.subject == row.session and it.is_done for it in effects)
        return (
            SESSIONS in layouts
            and row.type in AFTER
            and (lacks or (has_run and bool(oracle.redo(name))))
        )

    def mend(self):
        world = self.world
        world.faults, world.losing, world.broken = 0, 0, set()
        for _ in range(6):
            world.wait(1300)
            if not (status := world.status()).advice:
                break
            self.follow(status.advice)
        assert not status.code, ("the advice doesn't end it", status.said)
        self.oracle.check_effects()
        assert not self.watch_the_alarm(), ("the alarm stays on", world.lines[-3:])


def run(seed):
    with (
        running(seed) as world,
        patch.object(history, "NEWEST_ENTRIES", 2),  # so that histories are cut all the time
        # Every other seed treats its few tasks as a long list, with a round in each run.
        patch.multiple(checking, SHORT_LIST=checking.SHORT_LIST * (seed % 2), ROUND_MS=0),
        patch.object(tracker, "_FEW_TASKS", tracker._FEW_TASKS * (seed % 2)),
    ):
        episode = Episode(world)
        episode.play()
    return episode.counts + Counter({"episodes": 1, "effects": len(world.done())})
