"""Works out the tables of cost from the default template and the handlers' calls."""

import pytest

from tests.support.pages import section, table
from tests.support.synth import default_stack, only, resources, template

SWEEPS = 730 * 60
REQUEST, GB_SECOND, READ, WRITE, LOG_KB = 0.2e-6, 0.0000133, 0.125e-6, 0.625e-6, 0.5e-6


@pytest.fixture(scope="module")
def document():
    return template(default_stack())


def invocation(document, name, seconds):
    memory = only(document, "Lambda::Function", f"Webhooks{name}")["MemorySize"]
    return REQUEST + memory / 1024 * seconds * GB_SECOND


def hold_against(heading, worked_out):
    rows = table(section("docs/performance.md", heading))
    stated = {item.strip("*"): float(price.strip("*")) for item, _, price in rows}
    assert stated.pop("Total") == pytest.approx(sum(stated.values()))
    assert stated == pytest.approx(worked_out, abs=0.006)


def test_idle(document, rig):
    rig.sweep()
    [line] = rig.log
    watched = sum(
        sum("MetricStat" in each for each in alarm.get("Metrics", ())) or 1
        for alarm in resources(document, "CloudWatch::Alarm").values()
    )
    month = {
        "Dashboard": 3 * len(resources(document, "CloudWatch::Dashboard")),
        "Metrics": 0.3 * sum(len(each["Metrics"]) for each in line["_aws"]["CloudWatchMetrics"]),
        "Alarms": 0.1 * watched,
        "Secret": 0.4 * len(resources(document, "SecretsManager::Secret")),
        "Lambda": SWEEPS * invocation(document, "Sweeper", 0.2),
        "DynamoDB": SWEEPS * (rig.calls.count("Query") * 0.5 + rig.calls.count("GetItem")) * READ,
        "Logs": SWEEPS * LOG_KB,
    }
    hold_against("Idle, a month", month)
    assert sum(month.values()) <= 6


def test_a_million_deliveries(document, rig):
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
            "Lambda": 1e6 * invocation(document, "Receiver", 0.05),
        },
    )
