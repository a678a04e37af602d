"""What each release stored or deployed. Never regenerate the files; a new format adds one."""

import base64
import functools
import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from aws_cdk import Stack

from tests.released import app as app_0_1_0
from tests.released import app_0_2_0, app_0_4_0, app_0_5_0
from tests.support.consumers import records
from tests.support.plain import evaluate
from tests.support.released import frozen
from tests.support.rig import DAY, DUPLICATE, HELD, TIMESTAMP, ids
from tests.support.synth import (
    consumer_environment,
    consumer_parameters,
    default_template,
    flat,
    plain_template,
    synthesised_once,
    template,
)
from votinova_cdk.plain_templates import receiver, subscription
from votinova_cli.deployed import operator
from votinova_receiver import once, once_per_session
from votinova_receiver.testing import make_context, make_event
from votinova_shared.manifest import OUTPUT_DESCRIPTION, Manifest

WRITTEN_AT = {
    "once_records_1.json": 1_798_702_626,
    "once_records_2.json": 1_798_715_574,
    "once_records_3.json": 1_798_720_483,
}
APPS = [(app_0_1_0, "0_1_0"), (app_0_2_0, "0_2_0"), (app_0_4_0, "0_4_0"), (app_0_5_0, "0_5_0")]
APPS += [(app_0_5_0, "0_6_0"), (app_0_5_0, "0_7_0")]  # the same app, with what each release adds


@functools.cache
def stacks_of(app):
    return dict(app.stacks())


@synthesised_once
def templates_of(app):
    return {name: template(stack) for name, stack in stacks_of(app).items()}


def without_the_logs_policy(identities):
    """It holds no state. The group's own takes over, before CloudFormation deletes this one."""
    return {name: it for name, it in identities.items() if "Logs::ResourcePolicy" not in str(it)}


def without_the_receivers_own_work_overdue(identities):
    """An alarm holds no state, and each tracked subscription has one of its own."""
    return {name: it for name, it in identities.items() if not re.search("/WorkOverdue'", str(it))}


def without_the_names_of_consumers_queries(identities):
    """A saved query holds no state, and CloudFormation renames it in place."""
    return {name: each for name, each in identities.items() if "VotinovaStory" not in name}


def without_exports(identities):
    """A stack that stands alone has none, since no other stack of its app could import them."""
    return {name: it for name, it in identities.items() if ":ExportsOutput" not in name}


def report(delivery_id, **more):
    more = {"endpoint": "production", "received_at": datetime.now(UTC) - timedelta(hours=1)} | more
    return make_event("report.ready", delivery_id=delivery_id, **more)


@pytest.fixture
def marks(rig, monkeypatch):
    rig.equip_consumer()
    monkeypatch.setenv("VOTINOVA_SUBSCRIPTION", "Reports")
    return rig.dynamodb


def store_records(marks, name="once_records_1.json"):
    """As if they had been written just now."""
    since = int(time.time()) - WRITTEN_AT[name]
    for item in frozen(name):
        for name, unit in (("expiration", 1), ("in_progress_expiration", 1000)):
            if item.get(name, {"N": "0"})["N"] != "0":
                item[name]["N"] = str(int(item[name]["N"]) + since * unit)
        if "event" in item:
            item["event"]["B"] = base64.b64decode(item["event"]["B"])
        marks.put_item(TableName="idempotency", Item=item)


def test_the_records_that_an_earlier_release_of_once_wrote_still_count(marks):
    store_records(marks)
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))
    for event in (report("done"), report('a"\\b', replay_id="r1"), report("new")):
        handler(event, make_context())
    with pytest.raises(Exception, match="in progress"):
        handler(report("running"), make_context())
    assert acted == ["new"]


@pytest.mark.parametrize("names", [["Reports"], ["Above", "Reports"]])
def test_old_records_count_in_a_function_that_subscribe_equips(marks, monkeypatch, names):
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


def test_once_still_writes_records_in_the_released_format(rig, marks):
    once()(lambda event: None)(report("done"), make_context())
    [item] = records(rig)
    [then] = (each for each in frozen("once_records_1.json") if each["id"] == item["id"])
    assert item["status"] == then["status"]
    assert int(item["expiration"]["N"]) > time.time() + 37 * DAY


def test_records_under_a_functions_own_name_still_count(marks, monkeypatch):
    store_records(marks, "once_records_2.json")
    for name, value in consumer_environment("Reports").items():
        monkeypatch.setenv(name, value)
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))
    second = once(subscription="Second")(lambda event: acted.append(f"2:{event.delivery_id}"))
    for event in map(report, ("done", "redone", "second-only")):
        handler(event, make_context())
        second(event, make_context())
    handler(report("redone", replay_id="r1"), make_context())
    with pytest.raises(Exception, match="in progress"):
        handler(report("running"), make_context())
    assert acted == ["2:redone", "second-only"]


def test_failures_redos_and_waiting_sessions_still_count(marks):
    store_records(marks, "once_records_3.json")
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))
    summary = once_per_session(after=["session.ended", "report.ready"])(
        lambda session: acted.append(session.events["session.ended"].data["session_id"])
    )
    for event in (report("done"), report("done", replay_id="r1"), report("failed")):
        handler(event, make_context())
    for session in ("whole", "waiting"):
        summary(report(f"{session}-again", session_id=session), make_context())
    assert acted == ["failed", "waiting"]


@pytest.mark.parametrize("release", ["0_1_0", "0_2_0", "0_4_0"])
def test_the_manifest_is_still_read_and_loses_no_field(release):
    then = frozen(f"manifest_{release}.json")
    fields = json.loads(then["OutputValue"])
    assert then["Description"] == OUTPUT_DESCRIPTION
    assert vars(Manifest.parse(then["OutputValue"])).items() >= fields.items()
    now = default_template()["Outputs"][then["OutputKey"]]
    now = json.loads(flat(now["Value"]))
    assert set(now["alarms"]) >= set(fields.pop("alarms", ())) - {"WorkOverdue"}
    assert now.items() >= fields.items()


@pytest.mark.parametrize(("app", "release"), APPS)
def test_an_update_replaces_nothing_that_holds_state_and_drops_no_export(app, release):
    stacks = stacks_of(app)
    now = {
        name: app_0_1_0.identities_in(document, app.STATEFUL)
        for name, document in templates_of(app).items()
    }
    for stack, then in frozen(f"stacks_{release}.json").items():
        is_alone = sum(map(Stack.is_stack, stacks[stack].node.root.node.children)) == 1
        then = without_the_logs_policy(without_exports(then) if is_alone else then)
        then = without_the_receivers_own_work_overdue(then)
        assert then.keys() <= now[stack].keys()
        then = without_the_names_of_consumers_queries(then)
        assert {name: now[stack].get(name) for name in then} == then


def test_an_update_of_the_plain_template_replaces_nothing_and_needs_no_new_parameter():
    then, now = frozen("template_0_3_0.json"), plain_template(receiver)
    given = {"AWS::StackName": "Polls", "AlarmEmail": "a@example.com"}
    before = without_the_logs_policy(without_exports(then["identities"]))
    before = evaluate({"Parameters": {}, "Outputs": before}, **given)["Outputs"]
    after = app_0_1_0.identities_in(evaluate(now, **given), app_0_2_0.STATEFUL)
    assert {name: after.get(name) for name in before} == before
    required = {name for name, each in now["Parameters"].items() if "Default" not in each}
    assert required <= set(then["parameters"]) <= now["Parameters"].keys()


@pytest.mark.parametrize(
    ("name", "module"), [("template", receiver), ("subscription", subscription)]
)
@pytest.mark.parametrize(("app", "release"), APPS[2:])
def test_an_update_of_either_later_plain_template_replaces_nothing_and_needs_no_new_parameter(
    name, module, app, release
):
    then, now = frozen(f"templates_{release}.json")[name], plain_template(module)
    after = app_0_1_0.identities_in(evaluate(now, **then["given"]), app.STATEFUL)
    before = without_the_receivers_own_work_overdue(without_exports(then["identities"]))
    before = evaluate({"Parameters": {}, "Outputs": before})["Outputs"]
    assert {name: after.get(name) for name in before} == before
    required = {name for name, each in now["Parameters"].items() if "Default" not in each}
    assert required <= set(then["parameters"]) <= now["Parameters"].keys()


@pytest.mark.parametrize(("app", "release"), APPS[1:])
def test_consumers_parameters_keep_their_names_and_lose_no_field(app, release):
    now = {
        each["Name"]: json.loads(flat(each["Value"]))
        for document in templates_of(app).values()
        for each in consumer_parameters(document).values()
    }
    for then in frozen(f"consumer_parameters_{release}.json"):
        fields = json.loads(then["Value"])
        for unread in ("takes", "receipts", "has_alarm"):  # these only told releases apart
            fields.pop(unread, None)
        assert now[then["Name"]].items() >= fields.items()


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
