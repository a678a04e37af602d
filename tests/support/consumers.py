"""Invokes a consumer as Lambda would."""

import json
import shlex

from votinova_receiver.testing import make_context


def call(handler, *payloads):
    for payload in payloads:
        handler(payload, make_context())


def records(rig, table="idempotency"):
    items = rig.dynamodb.scan(TableName=table)["Items"]
    return [item for item in items if "status" in item]


def log_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def commands(text):
    """The arguments of each command that stands on a line of its own."""
    lines = map(str.strip, text.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("votinova-receiver ")]
