"""The documented patterns and schema, against events that the handlers published."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.pages import blocks, quoted, read, section, table
from tests.support.rig import body_of, ids
from votinova_cli.deployed import operator
from votinova_receiver.bus import envelope
from votinova_receiver.protocol.contract import CATALOGUE, PROBE_TYPE
from votinova_receiver.testing import make_event

PAGE = "docs/subscribing.md"
SAMPLE, *CONSOLE = map(json.loads, blocks(PAGE, "json"))
SESSION = SAMPLE["detail"]["data"]["session_id"]
DELIVERIES = [*CATALOGUE, "poll.invented"]


def publish_every_kind(rig, endpoint):
    """Each delivery has its type as its id."""
    object.__setattr__(rig.receiver.publisher, "endpoint", endpoint)
    for name in (*DELIVERIES, PROBE_TYPE):
        rig.post(name, body_of(name, session_id=SESSION if name == "session.paused" else "other"))
    report = rig.ledger.get("report.ready")
    rig.receiver.publisher.bus.put(
        envelope.entry_for(name, report, endpoint, "r1") for name in ("Reports", "Others")
    )


@pytest.mark.parametrize("endpoint", ["VotinovaReceiver-Webhooks", "another"])
def test_each_pattern_matches_what_the_page_says(rig, endpoint):
    queues = [rig.subscribe(f"rule{number}", each) for number, each in enumerate(CONSOLE)]
    publish_every_kind(rig, endpoint)
    assert [ids(rig.take_events(queue)) for queue in queues] == [
        DELIVERIES,
        # The second report.ready is the replay that is aimed at Reports.
        [] if endpoint == "another" else [*CATALOGUE[2:6], "report.ready"],
    ]


def test_the_schema_fits_every_kind_of_event_and_names_every_field(rig):
    publish_every_kind(rig, "local")
    for event_type in ("session.ended", "report.ready"):  # the longest id, released with a suffix
        rig.post("x" * 256, body_of(event_type))
    [held] = rig.rows("held")
    rig.receiver.publisher.publish([operator.release(rig.ledger, held, "someone", rig.now)])
    events = rig.take_events()
    assert len(ids(events)[-1]) == 265

    schema = json.loads(read("docs/event.schema.json"))
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    for event in (*events, SAMPLE, make_event("report.ready", replay_id="r1")):
        validator.validate(event)
    assert not validator.is_valid(SAMPLE | {"source": "aws.s3"})
    assert not validator.is_valid(SAMPLE | {"detail": SAMPLE["detail"]["data"]})
    described = schema["properties"]["detail"]["properties"]["metadata"]["properties"]
    assert {name for event in events for name in event["detail"]["metadata"]} == described.keys()


def test_the_page_lists_the_catalogue():
    listed = [name for _, types in table(section(PAGE, "Event types")) for name in quoted(types)]
    assert sorted(listed) == sorted(CATALOGUE)
