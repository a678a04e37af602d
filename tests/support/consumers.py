"""Invokes a consumer as Lambda would."""

import json
import os
import re
import shlex
import sys
from types import SimpleNamespace
from unittest.mock import patch

from votinova_receiver.testing import make_context

ADDRESS = " --stack VotinovaReceiver --region us-east-1 --account 123456789012"


def call(handler, *payloads):
    for payload in payloads:
        handler(payload, make_context())


def call_as_own(handler, table, *payloads):
    """As the handler of a function that `subscribe` gave this table."""
    settings = dict.fromkeys(("VOTINOVA_IDEMPOTENCY_TABLE", "VOTINOVA_CONSUMER"), table)
    settings |= {"VOTINOVA_SUBSCRIPTIONS": "Work", "_HANDLER": "worker.handler"}
    sys.modules["worker"] = SimpleNamespace(handler=handler)
    try:
        with patch.dict(os.environ, settings):
            call(handler, *payloads)
    finally:
        del sys.modules["worker"]


def records(rig, table="idempotency"):
    items = rig.dynamodb.scan(TableName=table)["Items"]
    return [item for item in items if item["id"]["S"] not in ("@own", "@handlers")]


def log_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def commands(text):
    """The arguments of each command on a line of its own, less the default stack's address."""
    lines = [line.strip() for line in text.splitlines()]
    # A command that follows "only if" is for a case that someone has to know of.
    conditional = re.findall(
        r"(?:Only if|Replay these deliveries only if) (?:.*\n)+?\s*(votinova-receiver .*)", text
    )
    lines = [line for line in lines if line not in conditional]
    lines = (line for line in lines if line.startswith("votinova-receiver "))
    return [shlex.split(line.replace(ADDRESS, ""))[1:] for line in lines]
