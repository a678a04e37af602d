"""Forty days of one consumer under faults. The oracle goes by the consumer's effects alone.

It holds that `done` and exit 0 are never false, that nothing acts twice unasked, and that the
printed advice ends with all done, or with a true reason why not.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.rig import DAY, ids
from tests.support.world import AFTER, running

MAX_AGE = 150  # between Lambda's first retry and its second
KEPT = 37 * DAY
TYPES = ["session.started", "question.closed", *AFTER]

STEPS = """
@once_per_session(after=AFTER, subscription="Summary")
def summary(session):
    act("summary", session)

@once_per_session(after=["session.started", "session.ended"], subscription="Length")
def length(session):
    act("length", session)

@once(subscription="Bill")
def bill(event):
    act("bill", event)

@once(subscription="Display", max_age=timedelta(seconds=MAX_AGE))
def display(event):
    act("display", event)

@once(subscription="Outer")
def outer(event):
    bill(event)
    act("outer", event)

@once(NAMED)
def mail(event):
    act("mail", event)
"""
AWAITS = {"summary": AFTER, "length": ["session.started", "session.ended"], "whole": AFTER}


class Layout(NamedTuple):
    source: str
    steps: tuple[str, ...]
    with_max_age: tuple[str, ...] = ()


LAYOUTS = {
    "one handler": Layout("@once(NAME)\ndef handler(event): act('own', event)", ("own",)),
    "max_age": Layout(
        "@once(max_age=timedelta(seconds=MAX_AGE), NAME)\ndef handler(event): act('own', event)",
        ("own",),
        ("own",),
    ),
    "sessions": Layout(
        "@once_per_session(after=AFTER, NAME)\ndef handler(session): act('whole', session)",
        ("whole",),
    ),
    "steps": Layout(
        STEPS.replace("NAMED", "subscription='Mail'")
        + "@once(NAME)\ndef handler(event):\n"
        + " mail(event); outer(event); display(event); act('own', event)",
        ("mail", "bill", "outer", "display", "own"),
        ("display",),
    ),
    "session steps": Layout(
        STEPS.replace("NAMED", "subscription='Mail'")
        + "@once(NAME)\ndef handler(event): mail(event); summary(event); length(event)",
        ("mail", "summary", "length"),
    ),
    "dispatcher": Layout(
        STEPS.replace("NAMED", "")
        + "def handler(payload, context):\n"
        + " for step in (mail, bill): step(payload, context)",
        ("mail", "bill"),
    ),
}
CURED = (
    STEPS.replace("NAMED", "")
    + "@once(subscription='New')\ndef handler(event): mail(event); bill(event)"
)


class Episode:
    def __init__(self, world):
        self.world, self.rng, self.counts = world, world.rng, Counter()
        self.kind = self.rng.choice(list(LAYOUTS))
        self.layout = LAYOUTS[self.kind]
        self.rows = {}  # each delivery's type, session and time, as the sender knows them
        self.asked = defaultdict(list)  # its redos, each with its time
        self.types = TYPES if self.rng.random() < 0.6 else ["session.started", *AFTER]
        self.tracked_at = None if self.kind in ("dispatcher", "session steps") else 0
        self.deadline, self.changed_at = self.rng.choice((0, 0, 60, 100, 1000)), 0
        self.came, self.audited_at = [], world.clock.now  # for the audit's oracle
        world.subscribe(*self.types, deadline=self.deadline)
        self.deploy("")

    def deploy(self, name):
        source = self.layout.source.replace("NAME", name).replace("MAX_AGE", str(MAX_AGE))
        self.world.deploy(source)

    def play(self):
        world, rng = self.world, self.rng
        to_come = [(kind, f"s{number}") for number in (1, 2) for kind in TYPES]
        to_come = rng.sample(to_come, rng.randint(6, 8))
        moves = [self.resend, self.redo, self.change, self.look, self.break_, self.mend]
        moves.append(self.pass_days)
        end = world.clock.now + 40 * DAY
        while to_come or world.clock.now < end:
            world.faults = world.faults or rng.choice((0.01, 0.03, 0.06))
            world.losing = world.losing or rng.choice((0.01, 0.1, 0.25))
            if to_come and rng.random() < 0.55:
                self.post(f"d{len(self.rows)}", *to_come.pop())
            else:
                rng.choices(moves, (2, 3, 1, 2, 1, 1, 1 if to_come else 4))[0]()
        self.look()
        self.mend()

    def post(self, name, kind, session):
        now, wait = self.world.clock.now, self.rng.choice((0, 0, 2, 70, 600))
        if self.world.post(name, kind, session, wait) == "accepted":
            self.rows[name] = kind, session, now
            self.asked[name].append(("", now))  # after its row has expired, an id starts afresh
            self.counts["deliveries"] += 1
            self.came.append((name, kind, session, now + 0.01))
            if self.rng.random() < 0.5:
                self.audit()

    def resend(self):
        if self.rows:
            name = self.rng.choice(list(self.rows))
            self.world.wait(40)
            self.post(self.rng.choice((name, f"d{len(self.rows)}")), *self.rows[name][:2])

    def redo(self):
        if visible := self.visible():
            self.counts["redos"] += 1
            id, names = f"r{self.counts['redos']}", self.rng.choices(visible, k=2)
            now, sent = self.world.clock.now, len(self.world.sent)
            self.world.replay("--redo", "--replay-id", id, *names, wait=0)
            for name in ids(self.world.sent[sent:]):  # before its first event, a redo is refused
                self.asked[name].append((id, now))
            self.world.wait(self.rng.choice((0, 600)))

    def break_(self):
        self.world.broken = {self.rng.choice(self.layout.steps)} - self.world.broken

    def change(self):
        self.world.wait(1000)
        if self.types != TYPES and self.rng.random() < 0.6:
            self.types = TYPES
            self.world.subscribe(*TYPES, deadline=self.deadline)
            self.changed_at = self.world.clock.now
        elif self.kind != "dispatcher":
            self.deploy(self.rng.choice(("", "subscription='Lms'", "subscription='Crm'")))
        elif self.tracked_at is None:
            self.world.deploy(CURED.replace("MAX_AGE", str(MAX_AGE)))
            self.tracked_at = self.world.clock.now
        self.counts["deploys"] += 1

    def pass_days(self):
        self.world.wait(days=self.rng.choice((1, 5, 12, 20, 36)))
        self.audit()
        self.world.expire(self.rng.choice((0, 2 * DAY)))

    def visible(self):
        items = self.world.rig.table.items
        stored = (name for name in self.rows if (f"id#{name}", "delivery") in items)
        return [name for name in stored if self.rows[name][0] in self.types]

    # The oracle.

    def undone(self, name):
        """The steps that haven't had their effect for what was last asked."""
        kind, session, _ = self.rows[name]
        request, asked_at = self.asked[name][-1]
        found = []
        for step in self.layout.steps:
            if step in AWAITS and kind not in AWAITS[step]:
                continue
            subject = session if step in AWAITS else name
            effects = [it for it in self.effects(step, subject) if it.is_done]
            # The first run of a session also serves a redo that was asked for before it.
            first = [it for it in effects if step in AWAITS and self.is_first(it, effects)]
            if not any(request in ("", it.request) for it in effects) and not any(
                it.at >= asked_at for it in first
            ):
                found.append(step)
        return found

    def is_first(self, effect, effects):
        return not any(it.is_recorded and it.at < effect.at for it in effects)

    def effects(self, step, subject):
        return [it for it in self.world.effects if (it.step, it.subject) == (step, subject)]

    def is_old(self, name, step):
        age = self.world.clock.now - self.asked[name][0][1]  # an id can come again, once expired
        return step in self.layout.with_max_age and age > MAX_AGE - 2

    def was_dropped(self, name, step):
        """For its age, and not after a failure."""
        tries = self.effects(step, name)
        failed = [it.at for it in tries if it.request == self.asked[name][-1][0]]
        is_made_good = not failed or any(it.is_done and it.at > max(failed) for it in tries)
        return self.is_old(name, step) and is_made_good

    def cannot_run(self, name, step):
        """Its session lacks an event, or has one that may have expired or predates the receipts."""
        came = [it for it in self.rows if self.rows[it][1] == self.rows[name][1]]
        return step in AWAITS and any(
            not (its := [it for it in came if self.rows[it][0] == awaited])
            or min(self.asked[it][0][1] for it in its) < self.world.clock.now - 30 * DAY
            or not any(map(self.is_owed, its))  # no replay is advised of what is unknown
            for awaited in AWAITS[step]
        )

    def was_overtaken(self, name, step):
        """Its redo failed, and a later redo of another delivery has since run the session."""
        (request, asked_at), tries = self.asked[name][-1], self.effects(step, self.rows[name][1])
        has_failed = request and any(it.request == request for it in tries)
        return has_failed and any(it.is_done and it.at > asked_at for it in tries)

    def has_older_redo_open(self, name):
        """Receipts outlast rows, so an id that comes again still has the redo that failed."""
        *earlier, (request, _) = self.asked[name]
        tries = [it for it in self.world.effects if it.subject in (name, self.rows[name][1])]
        failed = {it.request for it in tries} - {it.request for it in tries if it.is_done}
        return not request and any(id in failed for id, _ in earlier if id)

    def gaps(self, name):
        return [step for step in self.undone(name) if not self.was_dropped(name, step)]

    def is_owed(self, name):
        """Without an own handler there are no receipts, until the first event that one gets."""
        if not self.tracked_at:
            return self.tracked_at == 0
        first = next((it.at for it in self.world.effects if it.at > self.tracked_at), None)
        return first is not None and self.asked[name][-1][1] > first

    def check_effects(self):
        for position, it in enumerate(effects := [e for e in self.world.effects if e.is_done]):
            its = [name for name in self.rows if it.subject in (name, self.rows[name][1])]
            assert it.request in {id for name in its for id, _ in self.asked[name]}, ("unasked", it)
            for earlier in effects[:position]:
                is_same = (earlier.step, earlier.subject) == (it.step, it.subject)
                is_repeat = it.request in ("", earlier.request) and earlier.at < it.at
                assert not (is_same and is_repeat and earlier.is_recorded), ("twice", earlier, it)

    def audit(self):
        """Each delivery gets a line after its deadline, which counts it if it was late."""
        allowed, lines = self.deadline or 900, self.world.sweep()
        assert lines[-1]["state"] == "finished", lines
        since, until = self.audited_at, self.world.clock.now - allowed
        self.audited_at = max(since, until)
        due = {
            name: (kind, session, at + allowed)
            for name, kind, session, at in self.came
            if max(since, self.changed_at) < round(at, 3) <= round(until, 3) and kind in self.types
            if not self.was_redone(name) and (self.kind != "sessions" or kind in AFTER)
        }
        counted = {it["delivery_id"]: it for it in lines if it["message"] == "outcome"}
        assert due.keys() <= counted.keys(), ("not audited", due, counted)
        assert len(counted) == len(lines) - 2, ("audited twice", lines)
        for name, line in counted.items():
            # Until its first event, nothing says which types a session handler awaits.
            assert name in due or self.kind == "sessions" or self.was_redone(name), (
                "not due",
                line,
            )
            if name in due and self.is_owed(name):
                self.check_line(line, name, *due[name])

    def was_redone(self, name):
        return any(id for id, _ in self.asked[name])

    def check_line(self, line, name, kind, session, deadline):
        late, is_sure = [], True
        for step in self.layout.steps:
            if kind in AWAITS.get(step, [kind]):
                its = self.effects(step, session if step in AWAITS else name)
                done = [it for it in its if it.is_done and it.at < deadline]
                is_sure &= any(it.is_recorded and it.at < deadline - 2 for it in done)
                may_wait = step in AWAITS and not self.deadline
                if not (done or may_wait or self.was_dropped(name, step)):
                    late.append(step)
        self.counts["audited, and late" if late else "audited"] += 1
        assert line["overdue"] or not late, ("late, and not counted", late, line)
        assert not (line["overdue"] and is_sure and self.tracked_at == 0), ("done in time", line)

    def look(self):
        world = self.world
        if is_late := self.rng.random() < 0.6:
            world.wait(1300)
        self.check_effects()
        self.counts["looks"] += 1
        visible = self.visible()
        for name in visible:
            if gaps := self.gaps(name):
                self.counts["looks at an unfinished delivery"] += 1
                shown = world.shown(name)
                assert shown["progress"] not in ("done", "too old"), (name, gaps, shown)
        owed = [name for name in visible if self.is_owed(name) and self.gaps(name)]
        for session in {self.rows[name][1] for name in owed}:
            assert world.cli("sessions", "show", session, "--json").code == 1, (session, owed)
        status = world.status()
        for name in owed if is_late and not status.code else ():
            # A session may be waiting, and only a person can know for how long it should.
            assert set(self.gaps(name)) <= AWAITS.keys(), ("exit 0", name, status.said)
            assert re.search("Not (checked|done yet): .*Work", status.said), (name, status.said)
        if self.rng.random() < 0.3:
            world.follow(status.advice)

    def mend(self):
        world = self.world
        world.faults, world.losing, world.broken = 0, 0, set()
        world.wait(1300)
        if not any(it.at > (self.tracked_at or 0) for it in world.effects):
            for kind in AFTER:  # without any receipt, no replay is advised
                self.post(f"d{len(self.rows)}", kind, f"fresh{len(self.rows) // 2}")
        for _ in range(4):
            world.wait(1300)
            if not (status := world.status()).advice:
                break
            world.follow(status.advice)
        assert not status.advice, ("the advice never ends", status.said)
        self.check_effects()
        # Under a declared deadline, what can't be shown to be done is a problem too.
        has_reason = bool(self.deadline) and self.tracked_at != 0
        # A delivery from before the receipts can get one later, from a redrive, and show as undone.
        has_reason |= any(self.undone(it) for it in self.visible() if not self.is_owed(it))
        for name in filter(self.is_owed, self.visible()):
            for step in self.undone(name):
                reasons = (self.is_old, self.cannot_run, self.was_overtaken)
                assert any(each(name, step) for each in reasons), (
                    "left undone",
                    name,
                    step,
                    world.shown(name),
                    status.said,
                )
                has_reason = True
            has_reason |= self.has_older_redo_open(name)
            self.counts["ended with a reason" if self.undone(name) else "ended done"] += 1
        # A crash can leave work that was done without its record, or a claim without any work.
        is_doubtful = any(it.is_done and not it.is_recorded for it in world.effects)
        assert has_reason or is_doubtful or self.layout.with_max_age or not status.code, (
            "a false gap",
            status.said,
        )


def run(seed):
    with running(seed) as world:
        episode = Episode(world)
        episode.play()
    return episode.counts + Counter({"episodes": 1, "effects": len(world.done())})
