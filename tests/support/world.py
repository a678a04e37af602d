"""A receiver, one subscription and its Lambda, all in memory and on a virtual clock.

The receiver, `once` and the commands are the real ones, and are driven only from outside. What the
consumer's code does is noted in `effects`, so that a test can judge by what really happened.
"""

import functools
import io
import json
import os
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import typer
from botocore.exceptions import ClientError
from greenlet import getcurrent

from tests.simulation.scheduler import Scheduler
from tests.support import memory_aws
from tests.support.cloudwatch import CloudWatch
from tests.support.consumers import commands
from tests.support.deployed import Run
from tests.support.memory_rig import MemoryRig
from tests.support.rig import DAY, TIMESTAMP, body_of, request
from votinova_cli.deployed import deployment
from votinova_cli.deployed.deployment import AwsClock
from votinova_cli.local.cloud import LogLines
from votinova_cli.main import make_app
from votinova_cli.status import command
from votinova_cli.status.check import Survey
from votinova_receiver import Event, Session, VotinovaError, declaration, once, once_per_session
from votinova_receiver.bus import envelope
from votinova_receiver.bus.envelope import Entry, as_delivered
from votinova_receiver.bus.matching import matches
from votinova_receiver.consumer import event as event_module
from votinova_receiver.consumer import table as table_module
from votinova_receiver.functions.telemetry import make_logger
from votinova_receiver.functions.wiring import Wiring
from votinova_receiver.settings import Settings
from votinova_receiver.tracking.audit import Audit
from votinova_shared.manifest import OUTPUT_DESCRIPTION

AFTER = ["session.ended", "report.ready"]
TIMEOUT = 30
SETTINGS = Settings(
    "local", "local", "local", "local", consumers_path="/consumers", event_log_rule="log"
)
RETRY_WAITS = (60, 120)  # Lambda's


class Died(BaseException):
    """The invocation crashed or timed out. From here on, all that it tries fails too."""


class CutShort(BaseException):
    """A command or a sweep was stopped in the middle."""


@dataclass
class Effect:
    step: str
    subject: str  # a delivery's id or a session's
    request: str
    at: float
    is_done: bool = False  # False: the function was entered, and didn't get to its effect
    is_recorded: bool = False  # its invocation lived to make another write


class Invocation(SimpleNamespace):
    """Lambda's context too."""

    def get_remaining_time_in_millis(self):
        return int((self.deadline - time.time()) * 1000)


class World:
    def __init__(self, seed=0):
        self.rng, self.clock = random.Random(seed), Scheduler(float(TIMESTAMP))
        self.rig, self.settings = MemoryRig(), SETTINGS
        self.rig.bus.on_entry = self._route
        self.tables, self.created, self.consumers = {}, {}, {}
        self.log_rule_state = "ENABLED"
        self.effects, self.letters, self.sent, self.calls = [], {}, [], Counter()
        self.audited, self.seconds_a_call, self.lettered_at = [], 0, {}
        self.entry = "handler"  # what Lambda calls in the source
        self.name = "Work"  # the subscription that feeds the Lambda
        self.invocations, self.lines, self.cloudwatch = [], [], CloudWatch()
        self.before_call = lambda operation: None  # of a command or the sweeper
        self.logs, self.logger = _logger()
        self.broken = set()  # steps that raise
        self.fatal = set()  # steps that take the whole invocation with them
        self.faults = self.losing = 0  # the chances of a fault at each point, and of a lost event
        self.environment, self.source, self._module = {}, "", None
        self.subscribe("*")
        self.give_table("receipts")
        self.clock.now += 1

    # What a user does.

    def subscribe(self, *events, name=None, deadline=0):
        name = name or self.name
        settings = {"pattern": envelope.subscription_pattern("local", name, events)}
        old = self.consumers.setdefault(name, {"table": None, "deadline": None})
        old.setdefault("queue_made_at", self.clock.now)
        if old["deadline"] != deadline:  # only that changes its parameter
            settings |= {"deadline": deadline, "at": self.clock.now}
            settings["version"] = 2 if old["table"] else 1
        old |= settings

    def rename(self, name):
        old = self.consumers.pop(self.name)
        pattern = old["pattern"] | {"source": ["votinova", f"votinova.replay.{name}"]}
        self.name, self.consumers[name] = name, old | {"pattern": pattern, "at": self.clock.now}

    def give_table(self, table, name=None, written_by="once"):
        if table and table not in self.tables:
            self.tables[table] = memory_aws.DynamoDB(keys=("id",))
            self.created[table] = self.clock.now
        settings = {"table": table, "at": self.clock.now, "written_by": written_by}
        self.consumers[name or self.name] |= settings
        self.table = self.table if name not in (None, self.name) else table
        self._module = None

    def keep_rows_for(self, days):
        self.settings = replace(SETTINGS, retention_days=days)
        self.rig.receiver.ledger.retention = days * DAY

    def deploy(self, source, **environment):
        """The source calls `act(step, event or session)` for each effect."""
        self.source, self.environment, self._module = source, environment, None

    def post(self, name, event_type="session.paused", session="s1", wait=5):
        self.rig.now = self.clock.now = self.clock.now + 0.01
        body = body_of(event_type, session_id=session)
        answer = self.rig.receiver(request(name, body, int(self.clock.now)))
        self.wait(wait)
        return json.loads(answer["body"])["status"]

    def wait(self, seconds=0, days=0):
        with redirect_stdout(io.StringIO()):
            self.clock.run(self.clock.now + seconds + days * DAY)

    def expire(self, lag=0):
        """DynamoDB deletes what has expired, some time later, and SQS its old letters."""
        recent = (it for it in self.letters if self.lettered_at[it] > self.clock.now - 14 * DAY)
        self.letters = {id: self.letters[id] for id in recent}
        for table in (self.rig.table, *self.tables.values()):
            for key, item in list(table.items.items()):
                ttl = item.get("expires_at") or item.get("expiration")
                if ttl and int(ttl["N"]) + lag < self.clock.now:
                    table.store(key, None)

    def sweep(self, audit=Audit):
        """Return the audit's lines."""
        self.rig.now, start = self.clock.now, len(self.lines)
        self.logs.on_line = self._log
        wiring = Wiring(self.settings, Aws(self), self.logger, lambda: self.clock.now)
        arn = "arn:aws:lambda:us-east-1:123456789012:function:sweeper"
        context = Invocation(deadline=self.clock.now + 45, invoked_function_arn=arn)
        wiring.sweeper(audit)(None, context)
        return [each for each in self.lines[start:] if each["message"] in ("audit", "outcome")]

    def _log(self, line):
        self.lines.append(line)
        self.cloudwatch.log(line, self.clock.now)
        self.audited += [line] if line["message"] == "outcome" else []

    def minutes(self, number=3):
        """Sweep each minute. Return whether an alarm for overdue work is then on."""
        for _ in range(number):
            self.wait(59)
            self.sweep()
            self.wait(1)
            firing = self.firing()
        return bool(firing)

    def firing(self):
        """The alarms of each subscription that there is now."""
        own = [name for name, it in self.consumers.items() if it["table"]]
        return self.cloudwatch.evaluate(_overdue_alarms(*own), self.clock.now)

    def cli(self, *words):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            try:
                code = _command().main(list(words), "votinova-receiver", standalone_mode=False)
            except VotinovaError as error:
                code = 2
                print(error, file=sys.stderr)
        return Run(code, out.getvalue(), err.getvalue())

    def replay(self, *words, wait=5):
        done = self.cli("replay", "--to", self.name, "--yes", *words)
        self.wait(wait)
        return done

    def shown(self, name):
        [[found]] = self.cli("deliveries", "show", name, "--json").column("subscriptions")
        return found

    def outcome(self, name):
        return self.shown(name)["progress"]

    def status(self):
        """The exit code, what it says of the consumer, and the commands that it advises."""
        done = self.cli("status", "--json")
        checks = [it for it in done.json[0]["checks"] if it["name"] in ("Consumer", "Subscription")]
        said = "\n".join(f"{it['finding']}\n{it['fix']}\n{it['caveat']}" for it in checks)
        advice, redrive = commands(said), ["redrive", self.name]
        advice += [redrive] if "receiver redrive" in said and redrive not in advice else []
        return SimpleNamespace(code=done.code, said=said, advice=advice)

    def follow(self, advice):
        for words in advice:
            command = 2 if words[0] == "deliveries" else 1
            self.cli(*words[:command], "--yes", *words[command:])
            self.wait(5)

    def done(self):
        return [(it.step, it.subject) for it in self.effects if it.is_done]

    # EventBridge and Lambda.

    def _route(self, entry):
        event = as_delivered(Entry(entry["Source"], entry["DetailType"], entry["Detail"]))
        pattern = self.consumers.get(self.name, {}).get("pattern")
        if pattern and matches(pattern, event):
            self.sent.append(event)
            copies = self.rng.choice((1, 1, 2, 3)) if self.faults else 1
            for _ in range(0 if self.rng.random() < self.losing else copies):
                delay = self.rng.choice((0, 0, 0.5, 3, 20, 200)) if self.faults else 0
                self.clock.spawn(self._deliver, event, delay=delay)

    def _deliver(self, event):
        for wait in (0, *RETRY_WAITS):
            self.clock.sleep(wait)
            context = Invocation(deadline=self.clock.now + TIMEOUT, is_dead=False, effect=None)
            context.event, context.source, context.has_returned = (
                Event.parse(event),
                self.source,
                False,
            )
            context.at, getcurrent().context = self.clock.now, context
            self.invocations.append(context)
            try:
                getattr(self._load(), self.entry)(json.loads(json.dumps(event)), context)
                self._pass()
                context.has_returned = True
                return
            except Died:
                self._module = None
            except (ConnectionError, ImportError, ClientError, VotinovaError):
                pass
        self.letters[id := f"m{self.rng.random()}"] = json.dumps({"requestPayload": event})
        self.lettered_at[id] = self.clock.now

    def _load(self):
        if self._module is None:
            table = self.table or ""
            os.environ.update(
                dict.fromkeys(("VOTINOVA_IDEMPOTENCY_TABLE", "VOTINOVA_CONSUMER"), table),
                VOTINOVA_SUBSCRIPTIONS=self.name,
                AWS_LAMBDA_FUNCTION_NAME="worker",
                _HANDLER="worker.handler",
            )
            os.environ.update(self.environment)
            # A new process would know none of the earlier handlers.
            getattr(sys.modules.get("votinova_receiver.consumer.steps"), "by_name", {}).clear()
            module = ModuleType("worker")
            vars(module).update(once=once, once_per_session=once_per_session, AFTER=AFTER)
            vars(module).update(act=self._act, Event=Event, timedelta=timedelta)
            context = getcurrent().context
            context.is_loading = True  # in this process, nothing else may run meanwhile
            exec(_compile(self.source), vars(module))
            context.is_loading = False
            self._module = sys.modules["worker"] = module
        return self._module

    def _act(self, step, subject):
        name = subject.id if isinstance(subject, Session) else subject.delivery_id
        self.effects.append(effect := Effect(step, name, subject.replay_id or "", self.clock.now))
        context = getcurrent().context
        context.is_dead |= step in self.fatal
        self._pass(TIMEOUT if self._happens(0.5) else 3 * self.rng.random() * bool(self.faults))
        if step in self.broken or self._happens(4):
            raise ConnectionError
        effect.is_done, effect.at, context.effect = True, self.clock.now, effect

    def _pass(self, seconds=0):
        """Let others run. The invocation may crash or time out meanwhile."""
        context = getcurrent().context
        if getattr(context, "is_loading", False):
            return
        if seconds and not context.is_dead:
            self.clock.sleep(min(seconds, context.deadline - self.clock.now))
        context.is_dead |= self.clock.now >= context.deadline or self._happens(0.5)
        if context.is_dead:
            raise Died

    def _happens(self, weight):
        return self.rng.random() < self.faults * weight

    def _call_from_lambda(self, operation, **request):
        call, context = getattr(self.tables[request["TableName"]], operation), getcurrent().context
        self._pass(self.rng.random() * 0.3 * bool(self.faults))
        effect, context.effect = context.effect, None
        if self._happens(0.3):
            raise memory_aws.error("InternalServerError")
        if self._happens(1):  # the answer is lost, and the SDK tries again
            with suppress(ClientError):
                call(**request)
        answer = call(**request)
        if effect:
            effect.is_recorded = True
        self._pass(self.rng.random() * 0.3 * bool(self.faults))
        return answer

    def client(self):
        operations = ("get_item", "put_item", "scan", "update_item")
        calls = {it: functools.partial(self._call_from_lambda, it) for it in operations}
        hooks = SimpleNamespace(register_first=lambda *_: None, unregister=lambda *_: None)
        return SimpleNamespace(meta=SimpleNamespace(events=hooks), **calls)


class Aws:
    """A botocore session and each of its clients, for the commands."""

    meta = SimpleNamespace(region_name="us-east-1")

    def __init__(self, world):
        self.world, self.hidden = world, set()

    def __getattr__(self, name):
        rig = self.world.rig
        call = getattr(Aws, f"_{name}", None)
        call = call and functools.partial(call, self)
        call = call or getattr(rig.table, name, None) or getattr(rig.bus, name)

        def counted(**request):
            self.world.before_call(name)
            self.world.calls[name] += 1
            self.world.clock.now += self.world.seconds_a_call
            return call(**request)

        return counted

    def register(self, *_):
        pass

    set_config_variable = register

    def get_component(self, name):
        return SimpleNamespace(get_provider=lambda method: SimpleNamespace())

    def create_client(self, *_, **__):
        return self

    def get_paginator(self, name):
        return SimpleNamespace(paginate=lambda **request: [getattr(self, name)(**request)])

    def _describe_stacks(self, StackName):
        manifest = dict.fromkeys(("endpoint", "url", "bus", "table", "secret_arn"), "local")
        manifest |= dict.fromkeys(("receiver_log_group", "event_log_group", "alarm_topic_arn"), "")
        manifest |= {"event_log_rule": "log", "alarm_prefix": "", "alarms": []}
        manifest |= {"consumers_path": "/consumers"}
        manifest["retention_days"] = self.world.settings.retention_days
        output = {"Description": OUTPUT_DESCRIPTION, "OutputValue": json.dumps(manifest)}
        stack = {"StackId": "a:b:c:d:123456789012", "StackName": StackName, "Outputs": [output]}
        return {"Stacks": [stack | {"CreationTime": _date(TIMESTAMP)}]}

    def _get_caller_identity(self):
        return {"Arn": "operator"}

    def _list_rules(self, **_):
        found = [
            {"Name": name, "State": "ENABLED", "EventPattern": json.dumps(it["pattern"])}
            for name, it in self.world.consumers.items()
            if it["pattern"]
        ]
        return {"Rules": [*found, {"Name": "log", "State": self.world.log_rule_state}]}

    def _list_targets_by_rule(self, Rule, **_):
        letters = (
            {"DeadLetterConfig": {"Arn": f"arn:aws:sqs:us-east-1:123456789012:{Rule}"}}
            if Rule != "log"
            else {}
        )
        return {"Targets": [{"Arn": "worker"} | letters]}

    def _get_parameters_by_path(self, **_):
        found = [
            {"Name": f"/consumers/{name}/1", "LastModifiedDate": _date(it["at"])}
            | {"Version": it.get("version", 1)}
            | {"Value": it.get("parameter") or _parameter(name, it)}
            for name, it in self.world.consumers.items()
            if it["table"]
        ]
        return {"Parameters": found}

    def _describe_table(self, TableName):
        self._require(TableName)
        return {"Table": {"CreationDateTime": _date(self.world.created[TableName])}}

    def _batch_get_item(self, RequestItems):
        [(name, asked)] = RequestItems.items()
        if name == SETTINGS.table:
            return self.world.rig.table.batch_get_item(RequestItems)
        self._require(name)
        assert len(asked["Keys"]) <= 100
        assert not any(key["id"]["S"].startswith("@body#") for key in asked["Keys"])  # as granted
        found = (self.world.tables[name].items.get((key["id"]["S"],)) for key in asked["Keys"])
        return {"Responses": {name: list(filter(None, found))}}

    def _require(self, table):
        if table not in self.world.tables:
            raise memory_aws.error("ResourceNotFoundException")

    def _get_queue_url(self, QueueName, **_):
        return {"QueueUrl": QueueName}

    def _get_queue_attributes(self, QueueUrl, **_):
        counts = {"ApproximateNumberOfMessages": len(self.world.letters)}
        counts["ApproximateNumberOfMessagesNotVisible"] = 0
        made_at = int(self.world.consumers[QueueUrl].get("queue_made_at", 0))
        return {"Attributes": counts | {"CreatedTimestamp": made_at}}

    def _receive_message(self, MaxNumberOfMessages, **_):
        ids = [id for id in self.world.letters if id not in self.hidden][:MaxNumberOfMessages]
        self.hidden.update(ids)
        letters = self.world.letters
        messages = [
            {"MessageId": id, "ReceiptHandle": id, "Body": letters[id]}
            | {"Attributes": {"SentTimestamp": int(self.world.lettered_at.get(id, 0) * 1000)}}
            for id in ids
        ]
        return {"Messages": messages}

    def _delete_message(self, ReceiptHandle, **_):
        del self.world.letters[ReceiptHandle]

    def _change_message_visibility_batch(self, Entries, **_):
        self.hidden -= {entry["ReceiptHandle"] for entry in Entries}


def _parameter(name, consumer):
    declared = declaration.ConsumerParameter(name, consumer["table"], f"{name}-function")
    given = {field: consumer[field] for field in declared._fields if field in consumer}
    return declared._replace(**given).value()


@functools.cache
def _overdue_alarms(*subscriptions):
    from tests.support.synth import function, own_stack, resources, template

    stack, receiver = own_stack(endpoint="local")
    for name in subscriptions:
        receiver.subscribe(name, events=["*"], target=function(stack, name), consumer_api=True)
    alarms = resources(template(stack), "CloudWatch::Alarm").values()
    return [alarm for alarm in alarms if "/WorkOverdue" in alarm["AlarmName"]]


def _date(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@functools.cache
def _logger():
    logs = LogLines(None)
    logs.emit = lambda record: logs.on_line(json.loads(logs.format(record)))
    logger = make_logger(logs, service="world")
    logger.propagate = False
    return logs, logger


@functools.cache
def _command():
    return typer.main.get_command(make_app())


@functools.cache
def _compile(source):
    return compile(source, "worker.py", "exec")


@contextmanager
def running(seed=0):
    world = World(seed)

    class Datetime(datetime):
        @classmethod
        def now(cls, zone):
            return _date(world.clock.now)

    with ExitStack() as patches:
        for owner, name, value in (
            (time, "time", lambda: world.clock.now),
            (event_module, "datetime", Datetime),
            (AwsClock, "__call__", lambda self: world.clock.now),
            (deployment, "Session", lambda **_: Aws(world)),
            (table_module, "default_client", world.client),
            (command, "CHECKS", {it: command.CHECKS[it] for it in ("Ledger", "Bus", "Consumer")}),
            (Survey, "alarms", {}),
        ):
            patches.enter_context(patch.object(owner, name, value))
        patches.enter_context(patch.dict(os.environ))
        patches.callback(sys.modules.pop, "worker", None)
        yield world
