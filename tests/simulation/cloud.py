"""AWS as the simulation has it: Lambda containers, and a network that fails between calls."""

import json
import logging
from dataclasses import dataclass, field

from botocore.exceptions import ClientError, ReadTimeoutError
from greenlet import getcurrent

from tests.simulation.audit import check
from tests.support import memory_aws
from tests.support.memory_aws import error
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.functions.telemetry import make_logger
from votinova_receiver.functions.wiring import Wiring
from votinova_receiver.settings import (
    HEARTBEAT_EVENT,
    RECEIVER_TIMEOUT,
    SWEEP_INTERVAL,
    SWEEPER_TIMEOUT,
    Settings,
)

SETTINGS = Settings("sim", "ledger", "bus", "secret", retention_days=7)
SKEW = 4  # seconds either way, for each container
FAULTS = (
    "throttle",
    "timeout before",
    "timeout after",
    "crash before",
    "crash after",
    "conflict",
    "stall",
)
LOGGER = make_logger(logging.NullHandler(), service="simulation")
LOGGER.propagate = False


class Crash(BaseException):
    """The container dies: no `except Exception` sees it."""


@dataclass
class Invocation:
    scheduler: object
    deadline: float
    role: str = "function"
    running: bool = True
    marked: set = field(default_factory=set)

    def get_remaining_time_in_millis(self):
        return (self.deadline - self.scheduler.now) * 1000


class Cloud:
    def __init__(self, scheduler, rng, audit):
        self.scheduler, self.rng, self.audit = scheduler, rng, audit
        self.fault_rate = dict.fromkeys(("dynamodb", "events", "secretsmanager"), 0.0)
        self.outage_until = dict.fromkeys(self.fault_rate, 0.0)
        self.crashes = True
        self.index_lag = 0
        self.table = memory_aws.DynamoDB(
            clock=lambda: scheduler.now, lag=lambda: rng.uniform(0, self.index_lag)
        )
        self.table.on_write = self._on_write
        self.secrets = memory_aws.SecretsManager()
        self._services = {
            "dynamodb": self.table,
            "events": memory_aws.EventBridge(self._on_entry),
            "secretsmanager": self.secrets,
        }
        self.pending = set()
        self.on_held = lambda: None
        self._warm = []
        self._sweeping = False

    def create_client(self, service, config):
        return _Client(self, service, config)

    def post(self, event):
        """The status and word that the sender gets."""
        if (answer := self._receive(event)) is Crash:
            return 502, "crash"
        body = json.loads(answer["body"])
        return answer["statusCode"], body.get("status") or body["error"]

    def beat(self, minutes):
        """Idle minutes are skipped, so the heart beats only around sessions."""
        for _ in range(minutes):
            answer = self._receive(HEARTBEAT_EVENT, "heartbeat")
            self.audit.count("heartbeats")
            if answer is Crash or not answer["ready"]:
                self.audit.count("heartbeats that failed")
            self.scheduler.sleep(SWEEP_INTERVAL + self.rng.uniform(-2, 2))

    def _receive(self, event, role="function"):
        receiver = self._warm.pop(self.rng.randrange(len(self._warm))) if self._warm else None
        receiver = receiver or self._wiring().receiver()
        answer = self.invoke(receiver, event, RECEIVER_TIMEOUT, role)
        if answer is not Crash and self.rng.random() < 0.97:
            self._warm.append(receiver)
        return answer

    def cause_of(self, word):
        """What lies behind an answer other than 200."""
        if word == "bad_signature":
            return "a rotation of the secret"
        service = {"unavailable": "dynamodb", "no_secret": "secretsmanager"}.get(word)
        if service is None:
            return "crashes and timeouts of the function"
        kind = (
            "an outage" if self.scheduler.now < self.outage_until[service] else "scattered faults"
        )
        return f"{kind} of {service}"

    def expire(self):
        """DynamoDB deletes expired rows at no set time."""
        for key, item in list(self.table.items.items()):
            expired = "expires_at" in item and int(item["expires_at"]["N"]) < self.scheduler.now
            if expired and self.rng.random() < 0.7:
                self.audit.count("expired rows")
                self.table.store(key, None)

    def _wiring(self):
        skew = self.rng.uniform(-SKEW, SKEW)
        return Wiring(SETTINGS, self, LOGGER, lambda: self.scheduler.now + skew, self.sleep)

    def invoke(self, handler, event, timeout, role="function"):
        deadline = self.scheduler.now + timeout
        getcurrent().invocation = invocation = Invocation(self.scheduler, deadline, role)
        try:
            return handler(event, invocation)
        except Crash:
            return Crash
        finally:
            invocation.running = False

    def _sweep_while_pending(self):
        # Idle minutes are skipped, which lets a run span weeks.
        give_up = self.scheduler.now + 30 * 86_400
        while self.pending and self.scheduler.now < give_up:
            self.scheduler.sleep(SWEEP_INTERVAL - self.scheduler.now % SWEEP_INTERVAL + 0.001)
            for _ in range(self.rng.choice((1, 1, 1, 2, 3))):  # a schedule can fire twice
                self.scheduler.spawn(self._sweep, delay=self.rng.uniform(0, 0.05))
        self._sweeping = False

    def _sweep(self):
        try:
            self.invoke(self._wiring().sweeper(), {}, SWEEPER_TIMEOUT)
        except LedgerUnavailable:
            self.audit.count("failed sweeps")

    def _on_write(self, old, new):
        row = new or old
        if new and getcurrent().invocation.role == "heartbeat":
            check(row["pk"]["S"] == "heartbeat", "a heartbeat wrote to a delivery", row)
        if row["sk"]["S"] == "delivery":
            delivery_id, state = row["pk"]["S"].removeprefix("id#"), new and new["state"]["S"]
            (self.pending.add if state == "pending" else self.pending.discard)(delivery_id)
            if not old and self.rng.random() < 0.05:  # a sweep that falls into this very request
                self.scheduler.spawn(self._sweep)
            if state == "published":
                getcurrent().invocation.marked.add(delivery_id)
        if new and new.get("state") == {"S": "held"}:
            self.on_held()
        if self.pending and not self._sweeping:
            self._sweeping = True
            self.scheduler.spawn(self._sweep_while_pending)
        self.audit.on_write(old, new)

    def _on_entry(self, entry):
        if self.rng.random() < self.fault_rate["events"]:
            self.audit.count("failed entries")
            passing = self.rng.choice(("InternalFailure", "ThrottlingException"))
            return passing if self.rng.random() < 0.97 else "InvalidArgument"
        self.audit.on_publish(entry, getcurrent().invocation)
        return None

    def sleep(self, seconds):
        left = getcurrent().invocation.deadline - self.scheduler.now
        self.scheduler.sleep(min(seconds, left))
        if seconds >= left:
            self.audit.count("function timeouts")
            raise Crash

    def attempt(self, service, operation, request, timeouts):
        """One HTTP exchange. Other tasks run both before its effect and after."""
        fault = self._draw_fault(service, operation)
        slow = self.rng.random() < 0.05
        self.sleep(self.rng.uniform(0, timeouts / 2 if slow else 0.01))
        if fault == "stall":  # the function itself stands still, at times until its timeout
            self.sleep(self.rng.uniform(0, 25))
        if fault == "crash before":
            raise Crash
        if fault == "throttle":
            raise error("ThrottlingException")
        if fault == "conflict":
            if operation == "update_item":
                raise error("TransactionConflictException")
            reasons = [{"Code": "TransactionConflict"}, {"Code": "None"}]
            raise error("TransactionCanceledException", CancellationReasons=reasons)
        try:
            if fault != "timeout before":
                return getattr(self._services[service], operation)(**request)
        finally:  # an error's answer can be lost too
            timed_out = fault in ("timeout before", "timeout after")
            self.sleep(
                timeouts if timed_out else self.rng.uniform(0, timeouts / 2 if slow else 0.01)
            )
            if fault == "crash after":
                raise Crash
            if timed_out:
                raise ReadTimeoutError(endpoint_url=service)

    def _draw_fault(self, service, operation):
        if self.scheduler.now < self.outage_until[service]:
            fault = self.rng.choice(("throttle", "timeout before"))
        elif self.rng.random() < self.fault_rate[service]:
            fault = self.rng.choice(FAULTS if self.crashes else FAULTS[:3])
        else:
            return None
        if fault == "conflict" and operation not in ("update_item", "transact_write_items"):
            return None
        self.audit.count(fault)
        return fault


class _Client:
    """Retries as botocore does, within the limits that the product configured."""

    def __init__(self, cloud, service, config):
        self._cloud, self._service, self._config = cloud, service, config

    def __getattr__(self, operation):
        def call(**request):
            for left in reversed(range(self._config.retries["total_max_attempts"])):
                try:
                    timeouts = self._config.read_timeout
                    return self._cloud.attempt(self._service, operation, request, timeouts)
                except (ReadTimeoutError, ClientError) as failure:
                    throttled = "ThrottlingException" in str(failure)
                    if not left or not (throttled or isinstance(failure, ReadTimeoutError)):
                        raise
                    self._cloud.sleep(self._cloud.rng.uniform(0, 1 if throttled else 0.05))
            raise AssertionError("no attempt was made")

        return call
