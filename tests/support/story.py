"""Plays a stack minute by minute: the real handlers' lines, AWS's own metrics, and the alarms."""

import json
import re
from contextlib import contextmanager
from fnmatch import fnmatch

from tests.support import memory_aws
from tests.support.rig import SECRET, body_of, request
from tests.support.synth import resources
from tests.support.world import SETTINGS, running
from votinova_receiver.functions.wiring import Wiring
from votinova_receiver.settings import HEARTBEAT_EVENT, ROUTE_PATH
from votinova_receiver.tracking.audit import Audit

SUCCEEDED = "SuccessfulInvocationAttempts"


def matches(pattern, line):
    """For a metric filter that compares the texts of a JSON line."""

    def compare(term):
        return str(fnmatch(line[term[1]], term[3]) == (term[2] == "="))

    truths = re.sub(r'\$\.(\w+) (!?=) "(.*?)"', compare, pattern).strip("{} ")
    return eval(truths.replace("&&", "and").replace("||", "or"))


class Story:
    """What is broken goes into `faults`. The subscription Work is tracked, as in any `World`."""

    def __init__(self, world, document):
        self.world, self.faults, self.count, self.letters = world, set(), 0, 0
        self.alarms = list(resources(document, "CloudWatch::Alarm").values())
        self._filters = list(resources(document, "Logs::MetricFilter").values())
        self._secrets, self._later = memory_aws.SecretsManager(), []
        self._retried = []  # when each event came that the backend has failed on
        self._secrets.put(SECRET, world.clock.now - 86_400)
        session = memory_aws.Session(
            dynamodb=self, events=world.rig.bus, secretsmanager=self._secrets
        )
        self._receiver = Wiring(SETTINGS, session, world.logger, lambda: world.clock.now).receiver()
        world.logs.on_line = world._log
        world.rig.bus.on_entry, world.before_call = self._on_bus, self._before_a_sweepers_call
        world.deploy("@once()\ndef handler(event): act('own', event)")

    def __getattr__(self, operation):
        """The receiver's ledger."""

        def call(**request):
            if "ledger" in self.faults:
                raise memory_aws.error("InternalServerError")
            return getattr(self.world.rig.table, operation)(**request)

        return call

    def _before_a_sweepers_call(self, operation):
        if operation in ("describe_event_bus", "list_rules") and "bus" in self.faults:
            raise memory_aws.error("ResourceNotFoundException")
        if operation == "get_parameters_by_path" and "audit" in self.faults:
            raise memory_aws.error("AccessDeniedException")

    def _on_bus(self, entry):
        if "publishing" in self.faults:
            return "InternalFailure"
        if "bus" in self.faults:
            return None
        if "log rule" not in self.faults:
            logged = "FailedInvocations" if "log group" in self.faults else SUCCEEDED
            self.aws(logged, 1, delay=70, is_logs=True)
        if "backend" in self.faults:
            self._retried.append(self.world.clock.now)
        else:
            self.aws(SUCCEEDED, 1, delay=70)
        self.aws(
            "Errors",
            int(bool(self.faults & {"function", "timeout"})),
            delay=970 if "timeout" in self.faults else 70,
        )
        self.letters += "letters" in self.faults
        return None if "lost" in self.faults else self.world._route(entry)

    def aws(self, name, value, delay=0, is_logs=False):
        """One of AWS's metrics, dated now and shown later. `is_logs`: of the event log's rule."""
        now = self.world.clock.now
        self._later.append((now + delay, name, value, now, is_logs))

    def _retry(self):
        """AWS says only that it backs off for 24 hours. Here: each minute, and soon far less."""
        ages = [int(self.world.clock.now - at) // 60 for at in self._retried]
        if due := sum(age <= 5 or age % 15 == 0 for age in ages):
            self.aws("RetryInvocationAttempts", due, delay=70)
            if "backend" not in self.faults:
                self.aws(SUCCEEDED, due, delay=70)
                self._retried.clear()

    def _show_aws_metrics(self):
        now = self.world.clock.now
        due = [it for it in self._later if it[0] <= now]
        self._later = [it for it in self._later if it[0] > now]
        read = [
            it["MetricStat"]["Metric"]
            for alarm in self.alarms
            for it in alarm.get("Metrics", ())
            if "MetricStat" in it
        ]
        for metric in (
            it for it in [*read, *self.alarms] if it.get("Namespace", "").startswith("AWS/")
        ):
            dimensions = {it["Name"]: it["Value"] for it in metric["Dimensions"]}
            wanted = metric["MetricName"], "EventLog" in str(dimensions.get("RuleName"))
            for _, name, value, at, _ in (it for it in due if (it[1], it[4]) == wanted):
                self.world.cloudwatch.put(metric["Namespace"], name, dimensions, value, at)

    def deliver(self, id=None, took=0, **more):
        """`took`: for how many seconds the request has been under way."""
        self.count += 1
        self.world.wait(0.1)
        more = {"body": body_of("session.paused", n=self.count)} | more
        more |= {"secret": "whsec_rotated"} if "secret" in self.faults else {}
        more |= {"body": b"?%d" % self.count} if "unroutable" in self.faults else {}
        if "throttle" in self.faults:
            return self.gateway(429)
        event = request(id or f"d{self.count}", timestamp=int(self.world.clock.now), **more)
        event["requestContext"]["timeEpoch"] = int((self.world.clock.now - took) * 1000)
        if "crash" in self.faults:
            return self.gateway(500)
        status = self._receiver(event)["statusCode"]
        return self.gateway(status, function_status=str(status))

    def gateway(self, status, unit=1000, function_status="-", path=ROUTE_PATH):
        now = self.world.clock.now
        line = {"epoch": int(now * unit), "status": str(status), "integration_status": "200"}
        line["function_status"] = function_status
        line["path"] = path
        for each in self._filters:
            if matches(each["FilterPattern"], line):
                [metric] = each["MetricTransformations"]
                names = metric["MetricNamespace"], metric["MetricName"], {"endpoint": "local"}
                value = line.get(metric["MetricValue"].removeprefix("$."), 1)
                self.world.cloudwatch.put(*names, value, now)

    def play(self, minutes, every=0):
        """With a delivery every so many minutes. Return the alarms that were on in each."""
        world, states = self.world, []
        # The audit is most of a minute's work, and only two alarms read what it logs.
        needs_audit = any(
            re.search("WorkOverdue|AuditBehind", it["AlarmName"]) for it in self.alarms
        )
        for minute in range(minutes):
            end = world.clock.now + 60
            if every and minute % every == 0:
                self.deliver()
            world.wait(20)
            self._retry()
            world.log_rule_state = "DISABLED" if "log rule" in self.faults else "ENABLED"
            if "schedule" not in self.faults:
                self._receiver(dict(HEARTBEAT_EVENT))
                world.sweep(Audit if needs_audit else None)
            self.aws("ApproximateNumberOfMessagesVisible", self.letters)
            world.wait(end - world.clock.now)
            self._show_aws_metrics()
            states.append(world.cloudwatch.evaluate(self.alarms, world.clock.now))
        return states


@contextmanager
def told(document, endpoint, missing_is_zero=False):
    with running() as world:
        world.cloudwatch.missing_is_zero = missing_is_zero
        text = json.dumps(document).replace(f'"Value": "{endpoint}"', '"Value": "local"')
        yield Story(world, json.loads(text))
