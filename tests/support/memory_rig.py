"""The real handlers on the in-memory services, for large ledgers and many examples."""

import logging

from tests.support import memory_aws
from tests.support.rig import DAY, SECRET, TIMESTAMP, body_of, request
from votinova_receiver.functions.telemetry import make_logger
from votinova_receiver.functions.wiring import Wiring
from votinova_receiver.settings import Settings


class MemoryRig:
    def __init__(self, now=TIMESTAMP):
        self.now, self.entries = now, []
        self.table, secrets = memory_aws.DynamoDB(), memory_aws.SecretsManager()
        self.bus = memory_aws.EventBridge(self.entries.append)
        secrets.put(SECRET, now - DAY)
        session = memory_aws.Session(dynamodb=self.table, events=self.bus, secretsmanager=secrets)
        logger = make_logger(logging.NullHandler(), service="memory")
        logger.propagate = False
        wiring = Wiring(
            Settings("local", "local", "local", "local"), session, logger, lambda: self.now
        )
        self.receiver, self.sweeper = wiring.receiver(), wiring.sweeper()

    def fill(self, count, body=lambda number: body_of("session.ended", n=number)):
        for number in range(count):
            self.now += 0.01
            self.receiver(request(f"d{number:05}", body(number), int(self.now)))
