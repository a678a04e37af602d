"""Works out the tables of cost from the default template and the handlers' calls."""

import re

import pytest

from tests.support.pages import section, table
from tests.support.synth import default_template, only, resources

SWEEPS, SECRET_READ = 730 * 60, 5e-6
REQUEST, GB_SECOND, READ, WRITE, LOG_KB = 0.2e-6, 0.0000133, 0.125e-6, 0.625e-6, 0.5e-6


@pytest.fixture(scope="module")
def document():
    return default_template()


def invocation(document, name, seconds):
    memory = only(document, "Lambda::Function", f"Webhooks{name}")["MemorySize"]
    return REQUEST + memory / 1024 * seconds * GB_SECOND


def hold_against(heading, worked_out):
    rows = table(section("docs/performance.md", heading))
    stated = {item.strip("*"): float(price.strip("*")) for item, _, price in rows}
    assert stated.pop("Total") == pytest.approx(sum(stated.values()))
    assert stated == pytest.approx(worked_out, abs=0.006)


def idle_month(document, rig):
    rig.sweep()
    rig.beat()
    watched = sum(
        sum("MetricStat" in each for each in alarm.get("Metrics", ())) or 1
        for alarm in resources(document, "CloudWatch::Alarm").values()
    )
    metrics = sum(
        len(each["Metrics"]) for line in rig.log for each in line["_aws"]["CloudWatchMetrics"]
    )
    assert metrics <= 10, "CloudWatch's free tier no longer covers them"
    reads = rig.calls.count("Query") * 0.5 + rig.calls.count("GetItem")
    writes = 2 * len(rig.items())  # a transaction's count twice
    return {
        "Dashboard": 3 * len(resources(document, "CloudWatch::Dashboard")),
        "Metrics": 0.3 * metrics,
        "Alarms": 0.1 * watched,
        "Secret": 0.4 + SWEEPS * rig.calls.count("GetSecretValue") * SECRET_READ,
        "Lambda": SWEEPS
        * (invocation(document, "Sweeper", 0.2) + invocation(document, "Receiver", 0.2)),
        "DynamoDB": SWEEPS * (reads * READ + writes * WRITE),
        "Logs": SWEEPS * len(rig.log) * LOG_KB,
    }


def test_the_documented_cost_of_an_idle_month_follows_from_the_template(document, rig):
    month = idle_month(document, rig)
    hold_against("Idle, a month", month)
    assert sum(month.values()) <= 6.5
    stated = re.search(
        r"leaves \$([\d.]+) a month", section("docs/performance.md", "Idle, a month")
    )
    unfree = month["Secret"] + month["Lambda"] + month["DynamoDB"] + max(0, month["Alarms"] - 1)
    assert float(stated[1]) == pytest.approx(unfree, abs=0.015)


def test_the_documented_cost_of_a_million_deliveries_follows_from_the_handlers_calls(document, rig):
    rig.post()
    assert rig.calls == ["GetSecretValue", "TransactWriteItems", "PutEvents", "UpdateItem"]
    indexes = len(only(document, "DynamoDB::Table")["GlobalSecondaryIndexes"])
    put, mark = 2 * len(rig.items()) + indexes, 1 + indexes  # a transaction's writes count twice
    hold_against(
        "A million deliveries",
        {
            "DynamoDB": 1e6 * (put + mark) * WRITE,
            "HTTP API": 1,
            "EventBridge": len(rig.entries),
            "Logs": 1e6 * 2 * LOG_KB,
            "Lambda": 1e6 * invocation(document, "Receiver", 0.06),
        },
    )
