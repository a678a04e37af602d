"""Creates the stack's resources in moto, and connects the real Lambda handlers to them."""

import functools
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from botocore.awsrequest import AWSPreparedRequest, HeadersDict
from botocore.exceptions import ClientError
from botocore.session import Session

from votinova_receiver.bus import envelope
from votinova_receiver.bus.envelope import Entry
from votinova_receiver.functions.telemetry import make_logger
from votinova_receiver.functions.wiring import Wiring
from votinova_receiver.ledger import schema
from votinova_receiver.ledger.rows import key_of
from votinova_receiver.settings import SWEEPER_TIMEOUT, Settings
from votinova_receiver.testing import make_context

NAME = "local"
Json = dict[str, Any]

OFFLINE = {
    "AWS_ACCESS_KEY_ID": "local",
    "AWS_SECRET_ACCESS_KEY": "local",
    "AWS_SESSION_TOKEN": "local",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Remove environment variables with these prefixes. They could make a call bypass moto.
_LEADS_OUTSIDE = ("AWS_", "MOTO_", "TEST_SERVER_MODE", "TEST_PROXY_MODE")


@contextmanager
def emulated_aws() -> Iterator[None]:
    """Make moto answer every AWS call of this process, for the length of the `with` block."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_LEADS_OUTSIDE)}
    with patch.dict(os.environ, kept | OFFLINE, clear=True):
        from moto import mock_aws  # imported late, because moto reads the environment on import

        with mock_aws():
            yield


def table_definition(name: str) -> Json:
    """Return the arguments of CreateTable for the ledger's table."""

    def keys(partition: str, sort: str) -> list[Json]:
        return [
            {"AttributeName": partition, "KeyType": "HASH"},
            {"AttributeName": sort, "KeyType": "RANGE"},
        ]

    texts = (schema.PARTITION_KEY, schema.SORT_KEY, *schema.INDEX_PARTITION_KEYS.values())
    types = dict.fromkeys(texts, "S") | {schema.INDEX_SORT_KEY: "N"}
    indexes = [
        {
            "IndexName": index.value,
            "KeySchema": keys(partition, schema.INDEX_SORT_KEY),
            "Projection": {"ProjectionType": "ALL"},
        }
        for index, partition in schema.INDEX_PARTITION_KEYS.items()
    ]
    return {
        "TableName": name,
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [
            {"AttributeName": attribute, "AttributeType": kind} for attribute, kind in types.items()
        ],
        "KeySchema": keys(schema.PARTITION_KEY, schema.SORT_KEY),
        "GlobalSecondaryIndexes": indexes,
    }


class LogLines(logging.Handler):
    def __init__(self, on_line: Callable[[Json], object]) -> None:
        super().__init__()
        self._on_line = on_line

    def emit(self, record: logging.LogRecord) -> None:
        self._on_line(json.loads(self.format(record)))


class Cloud:
    """The receiver's Lambda handlers, connected to a ledger, bus and secret in moto.

    Create a `Cloud` inside `emulated_aws()`. The handlers get their AWS clients from `session`.
    """

    def __init__(
        self,
        secret: str | None,
        on_log: Callable[[Json], object] = lambda line: None,
        clock: Callable[[], float] = time.time,
        session: Any = None,
    ) -> None:
        session = session or Session()
        self.dynamodb = session.create_client("dynamodb")
        self.events = session.create_client("events")
        self.secrets = session.create_client("secretsmanager")
        self.sqs = session.create_client("sqs")
        self.dynamodb.create_table(**table_definition(NAME))
        self.events.create_event_bus(Name=NAME)
        value = {} if secret is None else {"SecretString": secret}
        secret_arn = self.secrets.create_secret(Name=NAME, **value)["ARN"]
        self.queue = self.subscribe(NAME, envelope.everything_pattern(NAME))

        self.settings = Settings(endpoint=NAME, table=NAME, bus=NAME, secret_arn=secret_arn)
        # Powertools configures a logger only once per service name, so each `Cloud` needs a new
        # name.
        logger = make_logger(LogLines(on_log), service=f"votinova-{uuid.uuid4().hex}")
        logger.propagate = False  # type: ignore[attr-defined]
        self.wiring = Wiring(self.settings, session, logger, clock)
        self.receiver = self.wiring.receiver()
        self.sweeper = self.wiring.sweeper()
        self._lock = threading.Lock()  # moto's transactions aren't atomic across threads

    def receive(self, event: Json) -> Json:
        from moto.core.model_instances import reset_model_data

        with self._lock:
            answer = self.receiver(event)
            # moto keeps every object that it ever created, for its dashboard. Free that memory.
            reset_model_data()
            return answer

    def sweep(self) -> None:
        with self._lock:
            self.sweeper({}, make_context(timeout=SWEEPER_TIMEOUT))

    def subscribe(self, name: str, pattern: Json) -> str:
        """Make a rule that feeds a new queue, and return the queue's URL."""
        url: str = self.sqs.create_queue(QueueName=name)["QueueUrl"]
        attributes = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
        self.events.put_rule(Name=name, EventBusName=NAME, EventPattern=json.dumps(pattern))
        target = {"Id": name, "Arn": attributes["Attributes"]["QueueArn"]}
        self.events.put_targets(Rule=name, EventBusName=NAME, Targets=[target])
        return url

    def take_events(self, queue: str | None = None) -> list[Json]:
        """Remove and return the events in a queue. The default queue receives every event."""
        url = queue or self.queue
        events = []
        with self._lock:
            while True:
                answer = self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)
                if "Messages" not in answer:
                    break
                for message in answer["Messages"]:
                    events.append(json.loads(message["Body"]))
                    self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return events

    def answer_aws(self, method: str, url: str, headers: Json, body: bytes | None) -> Any:
        """Let moto answer an HTTP request that the user's handler made in its own process.

        Return the status, headers and body, or None if the request isn't addressed to AWS.
        """
        from moto.core.models import botocore_stubber

        request = AWSPreparedRequest(method, url, HeadersDict(headers), body, False)  # type: ignore[arg-type]
        response: Any = botocore_stubber("before-send", request)
        if not response:
            return None
        return (response.status_code, dict(response.headers), response.raw.read())

    def forget_the_handlers(self) -> None:
        """Delete the emulated resources that the user's handler created.

        The receiver has a region to itself, so reset all the other regions.
        """
        from moto.core.base_backend import BackendDict

        services: Any = BackendDict._instances  # type: ignore[misc]
        with self._lock:
            accounts = [account for service in services for account in service.values()]
            for account in accounts:
                for region, backend in list(account.items()):
                    if region != self.dynamodb.meta.region_name:
                        backend.reset()


class LeanSession(Session):
    """A botocore session that replaces two operations that are slow in moto.

    - TransactWriteItems becomes separate writes. That is safe, because `Cloud` handles only one
      request at a time.
    - PutEvents passes each entry straight to `on_entry`.
    """

    def __init__(self, on_entry: Callable[[Entry], None]) -> None:
        super().__init__()
        self._on_entry = on_entry
        # Put the receiver in a different region from the user's handler. The handler's emulated
        # resources can then be reset without deleting the ledger.
        self.set_config_variable("region", "af-south-1")

    def create_client(self, service_name: str, *arguments: Any, **keywords: Any) -> Any:
        client: Any = super().create_client(service_name, *arguments, **keywords)
        if service_name == "dynamodb":
            client.transact_write_items = functools.partial(_one_by_one, client)
        if service_name == "events":
            client.put_events = self._put_events
        return client

    def _put_events(self, Entries: list[dict[str, str]]) -> dict[str, Any]:
        for entry in Entries:
            self._on_entry(Entry(entry["Source"], entry["DetailType"], entry["Detail"]))
        return {"FailedEntryCount": 0, "Entries": [{"EventId": "local"} for _ in Entries]}


def _one_by_one(client: Any, TransactItems: list[dict[str, Any]]) -> dict[str, Any]:
    """Emulate TransactWriteItems with separate writes, and undo them if any condition fails."""
    reasons = []
    undo = []  # the key and the former item of each write that succeeded
    for operation in TransactItems:
        [(kind, request)] = operation.items()
        write = client.put_item if kind == "Put" else client.update_item
        try:
            old = write(**request, ReturnValues="ALL_OLD").get("Attributes")
        except client.exceptions.ConditionalCheckFailedException as error:
            existing = error.response.get("Item", {})
            reasons.append({"Code": "ConditionalCheckFailed", "Item": existing})
        else:
            reasons.append({"Code": "None"})
            undo.append((request.get("Key") or key_of(request["Item"]).encode(), old))
    if len(undo) == len(reasons):
        return {}
    for key, old in undo:
        if old:
            client.put_item(TableName=NAME, Item=old)
        else:
            client.delete_item(TableName=NAME, Key=key)
    failure: Any = {"Error": {"Code": "TransactionCanceledException"}}
    raise ClientError(failure | {"CancellationReasons": reasons}, "TransactWriteItems")
