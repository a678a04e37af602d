import json
import re

import pytest

from tests.support.memory_aws import error
from tests.support.rig import DAY, body_of, ids
from votinova_receiver import once
from votinova_receiver.bus.publisher import Bus
from votinova_receiver.testing import make_context, make_event


@pytest.fixture
def published(deployed):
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


def test_a_plain_replay_fills_gaps_and_a_redo_makes_one_consumer_act_again(cli, published, capsys):
    published.equip_consumer()
    acted = []
    handler = once()(lambda event: acted.append(event.delivery_id))

    def consume(events):
        for event in events:
            handler(event, make_context())
        capsys.readouterr()
        return events

    consume(published.first[:1])  # it missed the second
    assert (
        cli("replay", "--since", "1h", stdin=b"y\n").out == "Replayed 3 deliveries to all rules.\n"
    )
    again = consume(published.take_events(published.work))
    assert [each["detail"] for each in again] == [each["detail"] for each in published.first]
    assert ids(published.take_events(published.other)) == ["a", "b", "c"]
    assert acted == ["a", "c"]

    for _ in range(2):  # as after an interruption
        done = cli("replay", "--all", "--to", "Work", "--replay-id", "r1", "--yes")
        assert done.out == "Replayed 2 deliveries to Work.\n"
        assert {each["source"] for each in consume(published.take_events(published.work))} == {
            "votinova.replay.Work"
        }
    assert acted == ["a", "c", "a", "c"]
    assert published.take_events(published.other) == []
    history = [json.loads(entry) for entry in published.ledger.get("a").history]
    assert [(each["action"], each.get("to")) for each in history] == [("replayed", None)] + [
        ("redo", "Work"),
        ("replayed", "Work"),
    ] * 2


def test_replay_sends_ids_oldest_first_and_names_each_failure(cli, published):
    done = cli("replay", "c", "held", "a", "nobody", "--yes")
    assert done.code == 1
    assert "Failed: held: held, and only" in done.err
    assert re.search(r"Failed: nobody: .*ledger", done.err)
    assert ids(published.take_events(published.other)) == ["a", "c"]


def test_nothing_is_published_without_a_yes(cli, published):
    dry = cli("replay", "--all", "--dry-run")
    assert (dry.code, len(dry.out.splitlines())) == (0, 4)
    assert "Would replay 3 deliveries" in dry.err
    assert "About to replay 3 deliveries" in cli("replay", "--all").err
    assert published.take_events(published.other) == []


def test_replay_refuses_an_unknown_subscription_a_disabled_rule_and_a_missing_bus(
    cli, published, break_call
):
    assert "There is: Other, Work" in cli("replay", "a", "--to", "Wrok", "--redo", "--yes").err
    published.events.disable_rule(Name="Work", EventBusName="local")
    assert "is disabled" in cli("replay", "a", "--to", "Work", "--redo", "--yes").err
    break_call("DescribeEventBus", error("ResourceNotFoundException"))
    assert "is gone" in cli("replay", "a", "--yes").err


def test_a_replay_that_the_bus_refuses_is_reported_as_failed_and_leaves_no_history(
    cli, published, break_call
):
    break_call("PutEvents", error("ThrottlingException"))
    done = cli("replay", "--all", "--yes", "--json")
    assert (done.code, done.column("result")) == (1, ["failed"] * 3)
    assert published.ledger.get("a").history == ()
    break_call("PutEvents", error("AccessDeniedException"))
    assert "grant_operate" in cli("replay", "--all", "--yes").err.splitlines()[-1]


def test_a_row_that_consumers_may_have_forgotten_is_replayed_only_to_a_named_subscription(
    cli, published
):
    published.now -= 40 * DAY
    published.receiver = published.wiring.receiver()
    published.post("ancient")
    assert "could act twice" in cli("replay", "ancient", "--yes").err
    assert cli("replay", "ancient", "--to", "Work", "--redo", "--yes").code == 0


def test_redrive_sends_dead_letters_to_their_subscription_alone_and_leaves_foreign_messages(
    cli, published
):
    refused, failed_on = published.first
    foreign = make_event("report.ready", endpoint="local")
    for letter in (refused, {"requestContext": {}, "requestPayload": failed_on}, foreign, "junk"):
        published.sqs.send_message(QueueUrl=published.letters, MessageBody=json.dumps(letter))
    assert "Would redrive 4 dead letters" in cli("redrive", "Work", "--dry-run").err

    done = cli("redrive", "Work", "--yes")
    assert done.code == 1
    assert re.fullmatch(r"\D*2 \D*Work\D*2 failed\D*", done.out)
    assert [each["detail"] for each in published.take_events(published.work)] == [
        refused["detail"],
        failed_on["detail"],
    ]
    assert published.take_events(published.other) == []
    assert published.take_events(published.letters) == [foreign, "junk"]
    assert "redriven" in published.ledger.get("a").history[0]


def test_a_dead_letter_stays_until_the_bus_has_it(cli, published, break_call):
    published.sqs.send_message(
        QueueUrl=published.letters, MessageBody=json.dumps(published.first[0])
    )
    break_call("PutEvents", error("InternalFailure"))
    assert cli("redrive", "Work", "--yes").code == 1
    assert published.take_events(published.letters) == published.first[:1]


def test_nothing_is_sent_to_a_rule_without_a_target(cli, published):
    published.sqs.send_message(
        QueueUrl=published.letters, MessageBody=json.dumps(published.first[0])
    )
    published.events.remove_targets(Rule="Work", EventBusName="local", Ids=["Work"])
    for command in (("replay", "a", "--to", "Work", "--redo"), ("redrive", "Work")):
        done = cli(*command, "--yes")
        assert (done.code, "has no target" in done.err) == (2, True)
    assert published.take_events(published.letters) == published.first[:1]


def test_what_a_rules_pattern_would_drop_isnt_counted_as_sent(cli, deployed):
    queue, letters = deployed.add_subscription("One", "*", session_id=["s1"])
    for session in ("s1", "s2"):
        deployed.post(session, body_of("session.ended", session_id=session))
    assert cli("replay", "--all", "--to", "One", "--redo", "--yes", "--json").column("id") == ["s1"]
    other = deployed.take_events()[1]
    deployed.sqs.send_message(QueueUrl=letters, MessageBody=json.dumps(other))
    assert cli("redrive", "One", "--yes").code == 1
    assert deployed.take_events(letters) == [other]
    assert ids(deployed.take_events(queue)) == ["s1", "s1"]


def test_redrive_unwraps_dead_letters_and_leaves_their_bodies_as_they_are(
    cli, published, monkeypatch
):
    body = '{ "event":"session.ended", "big":1e400, "n":1.10, "s":"\\u00e9\\ud800"}'
    text = json.dumps(
        published.first[1] | {"detail": published.first[1]["detail"] | {"data": "BODY"}}
    )
    text = text.replace('"BODY"', body)
    wrapped = [
        text,
        f'{{"requestContext": {{}}, "requestPayload": {text}}}',
        json.dumps({"Type": "Notification", "Message": text}),
        json.dumps({"body": text}),
        json.dumps({"requestPayload": {"Records": [{"Sns": {"Message": text}}]}}),
    ]
    unusable = [json.dumps({"Records": [{"body": text}] * 2}), '{"Message": 5}', "[" * 9000]
    # Each gets a delivery id of its own, since a redrive sends a delivery only once.
    wrapped = [re.sub(r'"c(\\*)"', rf'"c{n}\1"', letter) for n, letter in enumerate(wrapped)]
    for letter in (*unusable, *wrapped):
        published.sqs.send_message(QueueUrl=published.letters, MessageBody=letter)
    sent = []
    monkeypatch.setattr(Bus, "put", lambda bus, entries: [sent.append(each) for each in entries])
    done = cli("redrive", "Work", "--yes")
    assert re.fullmatch(r"\D*5 \D*Work\D*3 failed\D*", done.out)
    assert done.err.count("deliveries dismiss --to Work") == 3
    assert [each.detail.endswith(f'"data": {body}}}') for each in sent] == [True] * 5


def test_a_dead_letter_stays_if_its_conditions_hold_only_in_different_elements(cli, deployed):
    _, letters = deployed.add_subscription("Won", "*", options={"label": ["red"], "won": [True]})
    options = [{"label": "red", "won": False}, {"label": "blue", "won": True}]
    letter = make_event("question.closed", endpoint="local", options=options)
    deployed.sqs.send_message(QueueUrl=letters, MessageBody=json.dumps(letter))
    assert cli("redrive", "Won", "--yes").code == 1
    assert deployed.take_events(letters) == [letter]
