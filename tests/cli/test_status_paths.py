"""The API answers on every path, so `status` must tell deliveries from a scanner's junk."""

import json
import re
import time

import pytest

from tests.support.deployed import checks


@pytest.fixture
def gateway_after(cli, deployed):
    """Writes lines to the access log, and gives the levels and findings of the check Gateway."""
    deployed.logs.create_log_group(logGroupName="x/access")
    deployed.logs.create_log_stream(logGroupName="x/access", logStreamName="all")
    deployed.make_stack("Logged", "local", log_groups=["receiver", "x/access"])

    def run(*lines):
        at = int(time.time() - 60) * 1000
        events = [{"timestamp": at, "message": json.dumps(line)} for line in lines]
        deployed.logs.put_log_events(logGroupName="x/access", logStreamName="all", logEvents=events)
        return checks(cli("status", "--stack", "Logged", "--json"), "Gateway")

    return run


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({"epoch": "1700000000000"}, "problem"),  # as earlier versions wrote it
        ({"epoch": 1700000000000, "path": "/webhooks/votinova"}, "problem"),
        ({"epoch": 1700000000000, "path": "/webhooks/votinova/"}, "problem"),
        ({"epoch": 1700000000000, "path": "-"}, "problem"),
        ({"epoch": 1700000000000, "path": "/wp-login.php"}, "note"),
    ],
)
def test_a_failed_request_is_a_problem_unless_it_was_on_another_path(gateway_after, fields, level):
    [(found, _)] = gateway_after({"status": "429"} | fields)
    assert found == level


def test_junk_is_not_counted_among_the_failures_on_the_webhooks_path(gateway_after):
    junk = {"status": "429", "path": "/.env"}
    failed, other = gateway_after(junk, junk, {"status": "500", "path": "/webhooks/votinova"})
    assert re.match(r"\D*500\D+1 request\b", failed[1])
    assert other[0] == "note"
    assert re.search(r" 2 requests .*other paths", other[1])
