"""What must be overdue and what may be, going by what was sent, invoked and done.

It reads no receipt and no task. `must` and `may` differ where no one could know: a crash
between an effect and its receipt, or a lost event between two patterns that the audit saw.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.consumers import AWAITS, LAYOUTS, MAX_AGE, SHORTER
from tests.support.rig import DAY
from tests.support.world import AFTER
from votinova_receiver.times import iso, millis

SESSIONS = LAYOUTS["sessions"]


class Delivery(NamedTuple):
    type: str
    session: str
    at: float


class Ask(NamedTuple):
    redo: str
    at: float
    kind: str  # "came", "asked" or "dismissed"


class Oracle:
    def __init__(self, world):
        self.world, self.rows, self.asks = world, {}, defaultdict(list)
        self.layouts, self.layout = {}, None  # each source that was deployed, and the latest
        self.deadline, self.seen = 0, []  # when a sweep ran, and the types that the rule then took
        self.redos = defaultdict(set)  # each delivery's, even from before its row expired
        self.new_tables, self.deleted_tables = [], set()  # when it got each; their numbers
        self.asked_of_table = set()  # what a person, and not the advice, sent to a new table
        self.in_doubt = set()  # the requests whose receipts were deleted before anyone could judge

    def table_at(self, at):
        return sum(when <= at for when in self.new_tables)

    def last_ask(self, name):
        return next(ask for ask in reversed(self.asks[name]) if ask.kind != "dismissed")

    def lose_the_receipts(self):
        """Doubt begins at the oldest row that is overdue, or that was asked for only lately."""
        lately = self.world.clock.now - 1500
        unsure = (it for it in self.visible() if self.may(it) or self.last_ask(it).at > lately)
        start = min((self.rows[name].at for name in unsure), default=float("inf"))
        self.in_doubt |= {(it, self.last_ask(it)) for it in self.rows if self.rows[it].at >= start}

    def visible(self):
        items = self.world.rig.table.items
        return [name for name in self.rows if (f"id#{name}", "delivery") in items]

    def redo(self, name):
        return self.asks[name][-1].redo

    def is_dismissed(self, name):
        return self.asks[name][-1].kind == "dismissed"

    def awaited(self, name):
        """The deliveries of its session that a session handler would wait for."""
        session = self.rows[name].session
        return [it for it, row in self.rows.items() if row.session == session and row.type in AFTER]

    # What has happened.

    def effects(self, step, name):
        subject = self.rows[name].session if step in AWAITS else name
        found = (it for it in self.world.effects if (it.step, it.subject) == (step, subject))
        # Whoever asks a new table for a delivery wants it done there.
        table = self.table_at(self.last_ask(name).at)
        return [it for it in found if self.table_at(it.at) >= table]

    def invocations(self, *names):
        return [it for it in self.world.invocations if it.event.delivery_id in names]

    def was_sent(self, name):
        """To the subscription, since its row was stored, whether or not it got there."""
        since = iso(millis(self.rows[name].at))
        sent = (event["detail"]["metadata"] for event in self.world.sent)
        return any(it["delivery_id"] == name and it["received_at"] >= since for it in sent)

    def has_done(self, step, name, redo, surely=False):
        done = [it for it in self.effects(step, name) if it.is_done]
        if any(redo in ("", it.request) and (it.is_recorded or not surely) for it in done):
            return True
        if step not in AWAITS or surely:
            return False
        # The first run of a session also serves a redo that was asked for before it.
        asked_at = min(ask.at for ask in self.asks[name] if ask.redo == redo)
        first = [it for it in done if not any(e.is_recorded and e.at < it.at for e in done)]
        return any(it.at >= asked_at for it in first)

    def was_dropped(self, step, name, layout):
        """For its age, and not after a failure."""
        ages = [it.at - it.event.received_at.timestamp() for it in self.invocations(name)]
        tries = self.effects(step, name)
        failed = [it.at for it in tries if it.request == self.redo(name)]
        is_made_good = not failed or any(it.is_done and it.at > max(failed) for it in tries)
        return step in layout.with_max_age and max(ages, default=0) > MAX_AGE - 32 and is_made_good

    def undone(self, name, layout, redo):
        kind = self.rows[name].type
        steps = [step for step in layout.steps if kind in AWAITS.get(step, [kind])]
        arrived = self.invocations(name)
        if layout is SHORTER and kind not in AFTER[:1]:
            steps = []
            arrived += self.kept_alike(name)
        if not steps and not arrived:
            return ["being ignored"]
        return [
            step
            for step in steps
            if not (self.has_done(step, name, redo) or self.was_dropped(step, name, layout))
        ]

    def kept_alike(self, name):
        """A session keeps one event of a type, which then stands for all events of that type."""
        alike = [it for it in self.awaited(name) if self.rows[it].type == self.rows[name].type]
        return [it for it in self.invocations(*alike) if self.layouts[it.source] is SESSIONS]

    def is_undone(self, name, redo=None):
        """Under each handler that the function has had."""
        redo = self.redo(name) if redo is None else redo
        return all(self.undone(name, layout, redo) for layout in self.layouts.values())

    def is_surely_done(self, name):
        redo, calls = self.redo(name), self.invocations(name)
        layouts = [self.layouts[it.source] for it in calls]
        in_session = [
            it
            for it in self.invocations(*self.awaited(name))
            if self.layouts[it.source] in (SESSIONS, SHORTER)
        ]
        if (name, self.last_ask(name)) in self.in_doubt:
            return False
        if self.has_another_redo_open(name) or not all(
            it.is_tracked for it in layouts[:1] or [self.layout]
        ):
            return False
        if self.layout is SHORTER and self.rows[name].type in AFTER:
            # An event that is no longer awaited is finished only if it has reached the handler.
            same = (it for it in calls if (it.event.replay_id or "") == redo)
            has_arrived = self.rows[name].type == AFTER[0] or any(it.has_returned for it in same)
            return has_arrived and self.has_done("whole", name, redo, surely=True)
        if self.rows[name].type in AFTER and in_session:
            last = self.world.invocations[-1]
            has_run_last = self.layouts[last.source] is SESSIONS and last.has_returned
            is_last = all(it is SESSIONS for it in layouts) or has_run_last
            return is_last and self.has_done("whole", name, redo, surely=True)
        if not layouts:
            return False
        return all(self.has_finished(name, it, redo) for it in {*layouts})

    def has_finished(self, name, layout, redo):
        calls = [it for it in self.invocations(name) if self.layouts[it.source] is layout]
        same = [it for it in calls if (it.event.replay_id or "") == redo]
        if layout in (SESSIONS, SHORTER):  # it ignores the type
            return any(it.has_returned for it in same)
        is_smooth = all(it.has_returned for it in calls)
        if layout.with_max_age == ("own",) and same and is_smooth and not self.effects("own", name):
            return len({it.event.replay_id for it in calls}) == 1  # it was too old from the start
        # A step that has failed can become too old, which leaves its handler's work open.
        may_be_open = "display" in layout.steps and not (
            is_smooth and all(it.is_recorded for it in self.effects("display", name))
        )
        return not may_be_open and self.has_done("own", name, redo, surely=True)

    def has_another_redo_open(self, name):
        """Receipts outlast rows, so an id that comes again still has the redo that failed."""
        return not self.redo(name) and bool(self.redos[name])

    # What is owed, and since when.

    def takers(self, name):
        """For each pattern that the audit saw around its arrival, whether that takes it."""
        kind, _, at = self.rows[name]
        start = max((when for when, _ in self.seen if when <= at - 61), default=0)
        end = min((when for when, _ in self.seen if when >= at), default=float("inf"))
        return [kind in types for when, types in self.seen if start <= when <= end]

    def clock(self, name, is_owed, is_open):
        since = None
        for ask in reversed(self.asks[name]):
            if ask.kind == "dismissed" or (ask.redo != self.redo(name) and not is_open(ask.redo)):
                break
            since = ask.at if ask.kind == "asked" or is_owed else since
        return since

    def is_past(self, since, margin):
        allowed = self.deadline or 900
        return since is not None and since + allowed + margin <= self.world.clock.now

    def must(self, name):
        since = self.clock(name, all(self.takers(name)), lambda redo: self.is_undone(name, redo))
        table, effects = self.table_at(self.last_ask(name).at), self.world.effects
        done = (it for it in effects if it.subject == name and it.is_done)
        if since and any(self.table_at(it.at) < table for it in done):  # it was asked for anew
            since = max(
                since, min(it.at for it in self.asks[name] if self.table_at(it.at) == table)
            )
        if not self.is_past(since, 0.1):
            return False
        if not any(layout.is_tracked for layout in self.layouts.values()):
            return True
        if not self.is_undone(name):
            return False
        if SESSIONS not in self.layouts.values() or self.rows[name].type not in AFTER:
            return True
        others = [it for it in self.awaited(name) if it != name]
        alike = [it for it in others if self.rows[it].type == self.rows[name].type]
        if not self.invocations(name, *alike):  # it is lost, so it isn't even waiting
            return True
        visible = [it for it in self.awaited(name) if it in self.visible()]
        if any(map(self.is_dismissed, visible)):  # that ends the wait
            return False
        pairs = (pair for it in visible for pair in pairwise(self.asks[it]))
        if not all(self.is_past(new.at, 0.1) for old, new in pairs if old.kind == "dismissed"):
            return False  # the wait had ended, and has only just begun again
        came = [
            min((self.rows[it].at for it in visible if self.rows[it].type == kind), default=None)
            for kind in AFTER
        ]
        return bool(self.deadline) or all(self.is_past(at, 0.1) for at in came)

    def may(self, name):
        in_session = any(
            self.layouts[it.source] in (SESSIONS, SHORTER)
            for it in self.invocations(*self.awaited(name))
        )
        is_owed = any(self.takers(name)) or (in_session and self.rows[name].type in AFTER)
        since = self.clock(name, is_owed, lambda redo: self.may_be_open(name, redo))
        return self.is_past(since, -0.1) and not (
            self.is_surely_done(name) or self.surely_waits(name)
        )

    def may_be_open(self, name, redo):
        is_simple = list(self.layouts.values()) == [LAYOUTS["one handler"]] * len(self.layouts)
        return not (is_simple and self.has_done("own", name, redo, surely=True))

    def surely_waits(self, name):
        """For an event that has never come, which counts only against a chosen deadline."""
        if self.deadline or {*self.layouts.values()} != {SESSIONS}:
            return False
        calls = [
            it for it in self.invocations(name) if (it.event.replay_id or "") == self.redo(name)
        ]
        is_kept = any(it.has_returned and it.at > self.world.clock.now - 36 * DAY for it in calls)
        lacks = {self.rows[it].type for it in self.awaited(name)} != set(AFTER)
        return self.rows[name].type in AFTER and is_kept and lacks

    def check_effects(self):
        for position, effect in enumerate(done := [it for it in self.world.effects if it.is_done]):
            names = [it for it, row in self.rows.items() if effect.subject in (it, row.session)]
            asked = {"", *(redo for name in names for redo in self.redos[name])}
            assert effect.request in asked, ("unasked", effect)
            for earlier in done[:position]:
                is_same = (earlier.step, earlier.subject) == (effect.step, effect.subject)
                is_repeat = effect.request in ("", earlier.request) and earlier.at < effect.at
                if is_same and self.table_at(earlier.at) < (table := self.table_at(effect.at)):
                    later = range(self.table_at(earlier.at) + 1, table + 1)
                    is_repeat &= not {(effect.subject, it) for it in later} & self.asked_of_table
                is_twice = is_same and is_repeat and earlier.is_recorded
                assert not is_twice, ("twice", earlier, effect)
