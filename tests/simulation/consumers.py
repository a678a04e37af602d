"""Consumers under faults, on a virtual clock, beside an oracle that knows what really ran."""

from collections import defaultdict
from contextlib import suppress
from types import SimpleNamespace

from botocore.exceptions import ClientError
from greenlet import getcurrent

from tests.support import memory_aws
from votinova_receiver import VotinovaError, once, once_per_session

TIMEOUT = 30
AFTER = ("session.ended", "report.ready")


class Invocation(SimpleNamespace):
    """Lambda's context too."""

    returned = None  # the work whose end is still to be recorded

    def get_remaining_time_in_millis(self):
        return int((self.deadline - self.clock.now) * 1000)


class Lambda:
    """A function with its own table, whose entry point calls each of its handlers in turn."""

    def __init__(self, table, names, clock, rng):
        self.table, self.clock, self.rng = table, clock, rng
        self.records = memory_aws.DynamoDB(keys=("id",))
        self.faults = False
        self.broken = []  # the oracle's findings; raising one would count as the handler's failure
        self.finished = defaultdict(set)  # replay ids, by handler and subject
        self.recorded = defaultdict(set)
        self.latest = {}  # the invocation that last began, until it finishes
        self.keys = defaultdict(set)
        self.names = names
        self.handlers = [self.make_handler(name) for name in names]

    def make_handler(self, name):
        def summarise(session):
            self.keys[session.id, session.replay_id].add(session.idempotency_key)
            self.work((name, session.id), session.replay_id)

        if name.endswith("/session"):
            settings = {"subscription": name.partition("/")[0], "table": self.table, "client": self}
            return once_per_session(after=AFTER, **settings)(summarise)

        def work(event):
            self.work((name, event.delivery_id), event.replay_id)

        return once(subscription=name, table=self.table, client=self)(work)

    def invoke(self, event):
        task = getcurrent()
        task.context = Invocation(clock=self.clock, deadline=self.clock.now + TIMEOUT, alive=True)
        with suppress(ConnectionError, ClientError, VotinovaError):
            for handler in self.handlers:
                handler(event, task.context)
        task.context.alive = False

    def work(self, job, redo):
        me = getcurrent().context
        if redo in self.recorded[job] or (self.recorded[job] and not redo):
            self.broken.append(("repeated work that was recorded as done", job, redo))
        if job in self.latest and self.latest[job].working:
            self.broken.append(("ran twice side by side", job))
        self.latest[job], me.working = me, True
        self._pass(TIMEOUT + 1 if self._happens(0.08) else self.rng.uniform(0, 8))
        me.working = False
        if self._happens(0.25):
            raise ConnectionError
        self.finished[job].add(redo)
        del self.latest[job]
        me.returned = (job, redo)

    def is_unfinished(self, name):
        jobs = [self.job(each, name) for each in self.names]
        return any(not self.finished[job] or job in self.latest for job in jobs if job[1])

    def job(self, handler, name):
        """A delivery is named for its session and its type, as in s1/report.ready/2."""
        session, event_type, _ = name.split("/")
        if not handler.endswith("/session"):
            return handler, name
        return handler, session if event_type in AFTER else None

    # As a DynamoDB client.

    def get_item(self, **request):
        return self._call(self.records.get_item, request)

    def update_item(self, **request):
        return self._call(self.records.update_item, request)

    def put_item(self, **request):
        return self._call(self._put, request)

    def _put(self, **request):
        answer, me = self.records.put_item(**request), getcurrent().context
        if me.returned and request["Item"]["status"] == {"S": "COMPLETED"}:
            self.recorded[me.returned[0]].add(me.returned[1])
            me.returned = None
        return answer

    def _call(self, call, request):
        for step in ("before", "after"):
            self._pass(self.rng.uniform(0, 0.5))
            if self._happens(0.03):
                getcurrent().context.returned = None
                raise memory_aws.error("InternalServerError")
            if step == "before":
                if self._happens(0.1):  # the answer is lost, and the SDK tries again
                    with suppress(ClientError):
                        call(**request)
                    self._pass(self.rng.uniform(0, 3))
                answer = call(**request)
        return answer

    def _pass(self, seconds):
        """Let others run. A function that crashes or times out meanwhile never comes back."""
        me = getcurrent().context
        if me.alive:
            self.clock.sleep(min(seconds, me.deadline - self.clock.now))
        if not me.alive:
            raise SystemExit  # it is being collected, and must touch nothing more
        if self.clock.now >= me.deadline or self._happens(0.03):
            me.alive = me.working = False
            getcurrent().parent.switch()

    def _happens(self, chance):
        return self.faults and self.rng.random() < chance
