"""The real handlers on moto, with a clock to move and hooks on their AWS calls."""

import functools
import json
import os
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from botocore.session import Session

from tests.support.memory_aws import error
from votinova_cli.local.cloud import Cloud
from votinova_receiver.consumer import environment, records
from votinova_receiver.ledger.rows import State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.signature import sign
from votinova_receiver.settings import HEARTBEAT_EVENT

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("votinova-receiver"))
# The CDK's validator takes 4 s to start in each process. These are for a process that synthesises
# an app which tests/cdk validates too.
UNVALIDATED = {"CDK_VALIDATION": "false"}

# The vector that Votinova publishes.
SECRET = "whsec_3f8a1c92d4e5b6a7"
TIMESTAMP = 1785321600
BODY = b'{"event":"session.ended","session_id":"68b2e3d4c5f607182930a5bc"}'
SIGNATURE = "10a86171bd92f5fcf8c28b873978e0214302cc2291c54cc016d18347f3ee7c38"
DAY = 86_400
ACCEPTED, DUPLICATE, HELD = (200, "accepted"), (200, "duplicate"), (200, "held")


def request(delivery_id="d1", body=BODY, timestamp=TIMESTAMP, secret=SECRET, **headers):
    """API Gateway's event. Keywords replace X-Votinova-* headers, and None drops one."""
    given = {
        "event": "session.ended",
        "delivery-id": delivery_id,
        "timestamp": str(timestamp),
        "signature": sign(secret, str(timestamp), body),
    } | headers
    return {
        "headers": {f"x-votinova-{name}": text for name, text in given.items() if text is not None},
        "requestContext": {"requestId": "r1", "http": {"sourceIp": "192.0.2.7"}},
        "body": body.decode(),
        "isBase64Encoded": False,
    }


def body_of(event_type, **fields):
    return json.dumps({"event": event_type} | fields, ensure_ascii=False).encode()


def ids(events):
    return [event["detail"]["metadata"]["delivery_id"] for event in events]


class RigSession(Session):
    """Reports each AWS call to `rig`, and creates each kind of client only once."""

    def __init__(self, rig=None):
        super().__init__()
        self.rig = rig
        self._clients = {}
        self.register("before-call", lambda model, **_: self.rig._hook("before", model.name))
        self.register("after-call", lambda model, **_: self.rig._hook("after", model.name))
        self.register(
            "after-call.secrets-manager.GetSecretValue",
            lambda parsed, **_: self.rig._date_secret(parsed),
        )
        self.register(
            "before-parameter-build.eventbridge.PutEvents",
            lambda params, **_: self.rig.entries.extend(params["Entries"]),
        )

    def create_client(self, service, config=None):
        kind = (service, config and repr(vars(config)))
        if kind not in self._clients:
            self._clients[kind] = super().create_client(service, config=config)
        return self._clients[kind]


# Creating a rig's clients takes longer than most tests, so each rig takes over the last one's.
_shared_session = functools.cache(RigSession)


class Rig(Cloud):
    def __init__(self, secret=SECRET, now=TIMESTAMP):
        self.now, self.log, self.calls, self.entries = now, [], [], []
        self.hooks = []  # each gets "before" or "after", and the operation's name
        self._created = {}
        self.session = _shared_session()
        self.session.rig = self
        super().__init__(secret, self.log.append, lambda: self.now, self.session)
        self.ledger = self.receiver.ledger
        self.calls.clear()
        if secret is not None:
            self.backdate_secret(now - DAY)

    def hook_into_botocore(self, event, handler):
        """Rebuild both functions with the handler, on a session that no later test shares."""
        self.session = RigSession(self)
        self.session.get_component("event_emitter").register_first(event, handler)
        self.wiring = replace(self.wiring, session=self.session)
        self.receiver = self.wiring.receiver()
        self.sweeper = self.wiring.sweeper()

    def _hook(self, when, operation):
        if when == "before":
            self.calls.append(operation)
        for hook in self.hooks:
            if (answer := hook(when, operation)) is not None:
                return answer
        return None

    @contextmanager
    def hooked(self, hook):
        self.hooks.append(hook)
        try:
            yield
        finally:
            self.hooks.remove(hook)

    def failing(self, operation, code="InternalFailure", when="before"):
        def hook(*call):
            if call == (when, operation):
                raise error(code)

        return self.hooked(hook)

    def refusing_entries(self, code):
        """PutEvents answers 200, and fails its one entry."""

        class Http:
            status_code = 200

        answer = Http, {"FailedEntryCount": 1, "Entries": [{"ErrorCode": code}]}
        return self.hooked(lambda *call: answer if call == ("before", "PutEvents") else None)

    def resend_once(self, operation):
        """The SDK sends each such DynamoDB call twice, as if the first answer was lost."""
        sent = []

        def needs_retry(attempts, **_):
            sent.append(attempts)
            return 0 if attempts == 1 else None

        self.hook_into_botocore(f"needs-retry.dynamodb.{operation}", needs_retry)
        return sent

    def post(self, *arguments, **keywords):
        keywords.setdefault("timestamp", int(self.now))
        return self.answer(request(*arguments, **keywords))

    def answer(self, event):
        result = self.receive(event)
        body = json.loads(result["body"])
        return result["statusCode"], body.get("status") or body["error"]

    def beat(self):
        """Return the heartbeat's log line."""
        self.receive(dict(HEARTBEAT_EVENT))
        return self.log[-1]

    def sweep_later(self, seconds=60):
        self.now += seconds
        self.sweep()

    def equip_consumer(self, table="idempotency"):
        """Give this process what `subscribe(consumer_api=True)` gives a function."""
        self.dynamodb.create_table(
            TableName=table,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": records.KEY_ATTRIBUTE, "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": records.KEY_ATTRIBUTE, "AttributeType": "S"}],
        )
        os.environ[environment.TABLE_VARIABLE] = table
        os.environ[environment.SUBSCRIPTION_VARIABLE] = "local"

    def rows(self, state=None):
        return list(select(self.ledger, Selection(state=state and State(state))))

    def items(self):
        return self.dynamodb.scan(TableName=self.settings.table)["Items"]

    def rotate(self, value):
        self.secrets.put_secret_value(SecretId=self.settings.secret_arn, SecretString=value)
        self.backdate_secret(self.now)

    def backdate_secret(self, created):
        """moto dates a version by the wall clock."""
        version = self.secrets.get_secret_value(SecretId="local")["VersionId"]
        self._created[version] = datetime.fromtimestamp(int(created), UTC)
        self.calls.pop()

    def _date_secret(self, parsed):
        if parsed.get("VersionId") in self._created:
            parsed["CreatedDate"] = self._created[parsed["VersionId"]]


def wait_for(look, seconds=60, why=lambda: "it never happened"):
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (found := look()):
        assert time.monotonic() < deadline, why()
        time.sleep(pause := min(pause * 1.2, 0.5))
    return found
