"""What release 0.1.0 stored or deployed. Never regenerate the files; a new format adds one."""

import json
import time
from pathlib import Path

import pytest

from tests.released import app as released_app
from tests.support.rig import DAY, DUPLICATE, HELD, TIMESTAMP, ids
from tests.support.synth import consumer_environment, default_stack, flat, template
from votinova_receiver import once
from votinova_receiver.ledger import operator
from votinova_receiver.manifest import OUTPUT_DESCRIPTION, Manifest
from votinova_receiver.testing import make_context, make_event

RECORDS_WRITTEN_AT = 1_798_702_626


def frozen(name):
    return json.loads(Path(__file__).with_name(name).read_text())


def report(delivery_id, **more):
    return make_event("report.ready", delivery_id=delivery_id, endpoint="production", **more)


@pytest.fixture
def marks(rig, monkeypatch):
    rig.equip_consumer()
    monkeypatch.setenv("VOTINOVA_SUBSCRIPTION", "Reports")
    return rig.dynamodb


def store_records(marks):
    """As if they had been written just now."""
    since = int(time.time()) - RECORDS_WRITTEN_AT
    for item in frozen("once_records_1.json"):
        for name, unit in (("expiration", 1), ("in_progress_expiration", 1000)):
            item[name]["N"] = str(int(item[name]["N"]) + since * unit)
        marks.put_item(TableName="idempotency", Item=item)


def test_the_records_of_once_still_count(marks):
    store_records(marks)
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))
    for event in (report("done"), report('a"\\b', replay_id="r1"), report("new")):
        handler(event, make_context())
    with pytest.raises(Exception, match="in progress"):
        handler(report("running"), make_context())
    assert acted == ["new"]


@pytest.mark.parametrize("names", [["Reports"], ["Above", "Reports"]])
def test_they_count_in_a_function_that_subscribe_equips(marks, monkeypatch, names):
    """A function that bundled an old Powertools got its records under another prefix."""
    store_records(marks)
    for name, value in consumer_environment(*names).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "reports-function")
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))
    for name in ("done", "powertools-2.43", "powertools-3.3", "new"):
        handler(report(name), make_context())
    with pytest.raises(Exception, match="in progress"):
        handler(report("running"), make_context())
    assert acted == ["new"]


def test_once_still_writes_such_records(marks):
    once()(lambda event: None)(report("done"), make_context())
    [item] = marks.scan(TableName="idempotency")["Items"]
    [then] = (each for each in frozen("once_records_1.json") if each["id"] == item["id"])
    assert (item["status"], item["data"]) == (then["status"], then["data"])
    assert int(item["expiration"]["N"]) == pytest.approx(time.time() + 37 * DAY, abs=DAY / 2)


def test_the_manifest_is_still_read_and_loses_no_field():
    then = frozen("manifest_0_1_0.json")
    fields = json.loads(then["OutputValue"])
    assert then["Description"] == OUTPUT_DESCRIPTION
    assert vars(Manifest.parse(then["OutputValue"])).items() >= fields.items()
    now = template(default_stack())["Outputs"][then["OutputKey"]]
    assert json.loads(flat(now["Value"])).items() >= fields.items()


def test_an_update_replaces_nothing_that_holds_state_and_drops_no_export():
    now = released_app.identities()
    for stack, then in frozen("stacks_0_1_0.json").items():
        assert {name: now[stack].get(name) for name in then} == then


def test_rows_of_format_1_still_work(rig):
    for item in frozen("ledger_format_1.json"):
        if "body" in item:
            item["body"]["B"] = item["body"]["B"].encode()
        rig.dynamodb.put_item(TableName="local", Item=item)
    rig.now += 3600
    assert rig.post("published") == DUPLICATE
    assert rig.post("stolen", timestamp=TIMESTAMP) == HELD
    assert rig.post("held", timestamp=TIMESTAMP) == HELD
    assert sorted(row.delivery_id for row in rig.rows("held")) == ["held", "stolen"]
    assert operator.release(rig.ledger, rig.rows("held")[0], "someone", rig.now)
    rig.sweep_later()
    assert sorted(ids(rig.take_events())) == ["held", "pending"]
