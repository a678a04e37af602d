import json

import pytest

from tests.memory_aws import error
from tests.rig import DAY, body_of, ids
from votinova_cli.consumers import LambdaContext
from votinova_receiver import once


@pytest.fixture
def story(deployed):
    deployed.work, deployed.letters = deployed.add_subscription("Work", "session.*")
    deployed.other, _ = deployed.add_subscription("Other", "*")
    for name, event_type in (
        ("a", "session.started"),
        ("b", "report.ready"),
        ("c", "session.ended"),
    ):
        deployed.post(name, body_of(event_type))
    deployed.post("held", b"?")
    deployed.first = deployed.take_events(deployed.work)
    deployed.take_events(deployed.other)
    return deployed


def test_a_plain_replay_fills_gaps_and_an_aimed_one_redoes(cli, story, capsys):
    story.equip_consumer()
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))

    def consume(events):
        for event in events:
            handler(event, LambdaContext())
        capsys.readouterr()
        return events

    consume(story.first[:1])  # it missed the second
    assert (
        cli("replay", "--since", "1h", stdin=b"y\n").out == "Replayed 3 deliveries to all rules.\n"
    )
    again = consume(story.take_events(story.work))
    assert [each["detail"] for each in again] == [each["detail"] for each in story.first]
    assert ids(story.take_events(story.other)) == ["a", "b", "c"]
    assert acted == ["a", "c"]

    for _ in range(2):  # as after an interruption
        done = cli("replay", "--all", "--to", "Work", "--replay-id", "r1", "--yes")
        assert done.out == "Replayed 2 deliveries to Work.\n"
        assert {each["source"] for each in consume(story.take_events(story.work))} == {
            "votinova.replay.Work"
        }
    assert acted == ["a", "c", "a", "c"]
    assert story.take_events(story.other) == []
    history = [json.loads(entry) for entry in story.ledger.get("a").history]
    assert [(each["action"], each.get("to")) for each in history] == [("replayed", None)] + [
        ("replayed", "Work")
    ] * 2


def test_ids_go_oldest_first_and_each_failure_is_named(cli, story):
    done = cli("replay", "c", "held", "a", "nobody", "--yes")
    assert done.code == 1
    assert "Failed: held: held, and only" in done.err
    assert "Failed: nobody: not in the ledger" in done.err
    assert ids(story.take_events(story.other)) == ["a", "c"]


def test_nothing_is_published_without_a_yes(cli, story):
    dry = cli("replay", "--all", "--dry-run")
    assert (dry.code, len(dry.out.splitlines())) == (0, 4)
    assert "Would replay 3 deliveries" in dry.err
    assert "About to replay 3 deliveries" in cli("replay", "--all").err
    assert story.take_events(story.other) == []


def test_it_refuses_to_publish_into_nothing(cli, story, break_call):
    assert "There is: Other, Work" in cli("replay", "a", "--to", "Wrok", "--yes").err
    story.events.disable_rule(Name="Work", EventBusName="local")
    assert "is disabled" in cli("replay", "a", "--to", "Work", "--yes").err
    break_call("DescribeEventBus", error("ResourceNotFoundException"))
    assert "is gone" in cli("replay", "a", "--yes").err


def test_failures_of_the_bus(cli, story, break_call):
    break_call("PutEvents", error("ThrottlingException"))
    done = cli("replay", "--all", "--yes", "--json")
    assert (done.code, done.column("result")) == (1, ["failed"] * 3)
    assert story.ledger.get("a").history == ()
    break_call("PutEvents", error("AccessDeniedException"))
    assert "grant_operate" in cli("replay", "--all", "--yes").err.splitlines()[-1]


def test_a_row_that_consumers_may_have_forgotten_needs_an_aim(cli, story):
    story.now -= 40 * DAY
    story.receiver = story.wiring.receiver()
    story.post("ancient")
    assert "could act twice" in cli("replay", "ancient", "--yes").err
    assert cli("replay", "ancient", "--to", "Work", "--yes").code == 0


def test_redrive(cli, story):
    refused, failed_on = story.first
    foreign = refused | {"detail-type": "report.ready"}
    for letter in (refused, {"requestContext": {}, "requestPayload": failed_on}, foreign, "junk"):
        story.sqs.send_message(QueueUrl=story.letters, MessageBody=json.dumps(letter))
    assert "Would redrive 4 dead letters" in cli("redrive", "Work", "--dry-run").err

    done = cli("redrive", "Work", "--yes")
    assert (done.code, done.out) == (1, "Redriven 2 dead letters to Work; 2 failed.\n")
    assert [each["detail"] for each in story.take_events(story.work)] == [
        refused["detail"],
        failed_on["detail"],
    ]
    assert story.take_events(story.other) == []
    assert story.take_events(story.letters) == [foreign, "junk"]
    assert "redriven" in story.ledger.get("a").history[0]


def test_a_letter_stays_until_the_bus_has_it(cli, story, break_call):
    story.sqs.send_message(QueueUrl=story.letters, MessageBody=json.dumps(story.first[0]))
    break_call("PutEvents", error("InternalFailure"))
    assert cli("redrive", "Work", "--yes").code == 1
    assert story.take_events(story.letters) == story.first[:1]
