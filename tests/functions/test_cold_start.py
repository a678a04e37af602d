"""What a cold start imports decides what it costs, so a new import has to be a decision."""

import os
import re
import subprocess
import sys

from votinova_receiver.settings import Settings

# All that the functions need from others. Whatever these import in turn is theirs to decide.
NEEDED = """
import base64, contextlib, dataclasses, enum, gc, hashlib, heapq, hmac, inspect, json, logging
import random, traceback, typing, zlib
import botocore.config, botocore.session
from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics
Logger()
for service in ("dynamodb", "events", "secretsmanager"):
    botocore.session.Session().create_client(service)
"""
COLD_START = """
from votinova_receiver import receiver_function
receiver_function.handler({}, None)
"""


def modules_after(code):
    environment = os.environ | Settings("e", "t", "b", "s").to_environment()
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(
        subprocess.check_output(command, env=environment, text=True).splitlines()[-1].split()
    )


def test_a_cold_start_imports_only_what_it_needs():
    extra = modules_after(COLD_START) - modules_after(NEEDED)
    assert {name for name in extra if not name.startswith("votinova_receiver")} == set()
    for_others = r"testing|consumer|tracking|ledger\.search|bus\.matching"
    assert [name for name in extra if re.search(for_others, name)] == []
