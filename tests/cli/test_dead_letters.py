"""Listing and dismissing the dead letters of a plain target, and of a consumer."""

import json
import re

import pytest

from tests.support.memory_aws import error
from tests.support.rig import body_of, ids

ARN = "arn:aws:{}:us-east-1:123456789012:{}"


class Letters:
    """Writes dead letters as EventBridge and Lambda do."""

    def __init__(self, deployed, url, events):
        self.deployed = deployed
        self.url = url
        self.events = {event["detail"]["metadata"]["delivery_id"]: event for event in events}

    def put(self, body, **attributes):
        typed = {name: {"DataType": "String", "StringValue": v} for name, v in attributes.items()}
        text = body if isinstance(body, str) else json.dumps(body)
        sent = self.deployed.sqs.send_message(
            QueueUrl=self.url, MessageBody=text, MessageAttributes=typed
        )
        return sent["MessageId"]

    def by_eventbridge(self, id, rule="Work"):
        rule_arn = ARN.format("events", f"rule/local/{rule}")
        said = {"ERROR_CODE": "NO_PERMISSIONS", "ERROR_MESSAGE": "denied"}
        return self.put(self.events[id], RULE_ARN=rule_arn, **said)

    def by_lambda(self, id, message="no such room", function="worker"):
        context = {"functionArn": ARN.format("lambda", f"function:{function}:$LATEST")}
        record = {
            "requestContext": context | {"condition": "RetriesExhausted"},
            "requestPayload": self.events[id],
        }
        if message:
            record["responsePayload"] = {"errorType": "KeyError", "errorMessage": message}
        return self.put(record)

    def visible(self):
        """The message ids that a reader of the queue gets now."""
        answer = self.deployed.sqs.receive_message(
            QueueUrl=self.url, MaxNumberOfMessages=10, VisibilityTimeout=0
        )
        return {message["MessageId"] for message in answer.get("Messages", ())}


def failing(deployed, by_hand=False):
    deployed.work, url = deployed.add_subscription("Work", "*", by_hand=by_hand)
    deployed.post("a", body_of("session.started", session_id="s1"))
    deployed.post("b", body_of("session.ended", session_id="s1"))
    deployed.post("c", body_of("report.ready", session_id="s2"))
    return Letters(deployed, url, deployed.take_events(deployed.work))


@pytest.fixture
def letters(deployed):
    return failing(deployed)


def dismiss(cli, *words):
    return cli("deliveries", "dismiss", "--to", "Work", "--yes", *words)


def test_a_dry_run_gives_the_error_whoever_wrote_the_dead_letter_and_leaves_it_visible(
    cli, letters
):
    messages = {
        letters.by_eventbridge("a"),
        letters.by_lambda("b"),
        letters.by_lambda("c", message=None),
        letters.put(letters.events["a"], ErrorCode="200", ErrorMessage="Task timed out"),
        junk := letters.put("junk"),
    }
    done = cli("redrive", "Work", "--dry-run", "--json")
    assert done.code == 0
    assert {(line["id"], line["event_type"], line["error"]) for line in done.json} == {
        ("a", "session.started", "NO_PERMISSIONS: denied"),
        ("b", "session.ended", "KeyError: no such room"),
        ("c", "report.ready", "RetriesExhausted"),
        ("a", "session.started", "Task timed out"),
        (junk, None, None),
    }
    assert done.column("failed_at") == sorted(done.column("failed_at"))
    assert "1 of them can't be sent" in done.err
    assert letters.visible() == messages
    assert letters.deployed.take_events(letters.deployed.work) == []


def test_an_error_stays_text_in_the_table(cli, letters):
    letters.by_lambda("b", "\x1b[2J[red]gone\nb2 forged")
    _, line = cli("redrive", "Work", "--dry-run").out.splitlines()
    assert line.split(maxsplit=3)[1:] == [
        "b",
        "session.ended",
        r"KeyError: \x1b[2J[red]gone\nb2 forged",
    ]


def test_a_disabled_rules_dead_letters_can_be_listed_and_dismissed(cli, letters):
    letters.by_lambda("b")
    letters.deployed.events.disable_rule(Name="Work", EventBusName="local")
    assert cli("redrive", "Work", "--dry-run", "--json").column("id") == ["b"]
    assert dismiss(cli, "b").code == 0
    assert letters.visible() == set()


def test_a_listing_that_misses_dead_letters_says_so_and_fails(cli, letters):
    letters.by_lambda("b")
    letters.deployed.sqs.receive_message(QueueUrl=letters.url, VisibilityTimeout=60)
    done = cli("redrive", "Work", "--dry-run")
    assert done.code == 1
    assert "1 more dead letter" in done.err
    assert "no dead letters" not in done.err


def test_dismiss_deletes_every_dead_letter_of_a_delivery_and_no_other(cli, letters):
    letters.by_lambda("b")
    letters.by_eventbridge("b")
    others = {letters.by_lambda("a"), letters.put("junk")}
    done = dismiss(cli, "b", "c")
    assert re.fullmatch(r"Dismissed 2 \D*Work\D*1 failed\D*", done.out)
    assert re.search(r"\bc: .*no dead letter", done.err)
    assert letters.visible() == others
    assert "Dismissed" in cli("deliveries", "show", "b").out


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (["--all"], ""),
        (["--session", "s1"], "c"),
        (["--event", "report.ready"], "ab"),
        (["--since", "1m"], "abc"),
        (["--all", "--dry-run"], "abc"),
    ],
)
@pytest.mark.parametrize("has_expired", [False, True])
def test_a_filter_selects_the_matching_dead_letters_and_never_junk(
    cli, letters, words, left, has_expired
):
    messages = {id: letters.by_lambda(id) for id in "abc"}
    junk = letters.put("junk")
    if has_expired:
        key = letters.deployed.ledger.get("c").key.encode()
        letters.deployed.dynamodb.delete_item(TableName="local", Key=key)
    assert "Leaving out 1 dead letter" in dismiss(cli, *words).err
    assert letters.visible() == {junk, *(messages[id] for id in left)}


def test_junk_is_dismissed_by_its_message_id_and_only_after_a_yes(cli, letters):
    junk = letters.put("junk")
    assert f"dismiss --to Work {junk}" in cli("redrive", "Work", "--yes").err
    assert cli("deliveries", "dismiss", "--to", "Work", junk).code == 2
    assert letters.visible() == {junk}
    assert dismiss(cli, junk).code == 0
    assert letters.visible() == set()


def test_a_dismissed_delivery_that_fails_again_can_be_redriven(cli, letters):
    letters.by_lambda("b")
    dismiss(cli, "b")
    letters.by_lambda("b")
    assert cli("redrive", "Work", "--yes").code == 0
    assert ids(letters.deployed.take_events(letters.deployed.work)) == ["b"]


def test_in_a_shared_queue_the_dead_letters_of_other_rules_and_functions_stay(cli, deployed):
    letters = failing(deployed, by_hand=True)
    deployed.add_subscription("Bill", "*", by_hand=True)
    shared = {"Arn": ARN.format("sqs", "Work-letters")}
    target = {"Id": "Bill", "Arn": ARN.format("sqs", "Bill"), "DeadLetterConfig": shared}
    deployed.events.put_targets(Rule="Bill", EventBusName="local", Targets=[target])
    letters.by_eventbridge("b")
    others = {
        letters.by_eventbridge("b", rule="Bill"),
        letters.by_eventbridge("b", rule="Unrelated"),
        letters.by_lambda("b", function="unrelated"),
        letters.put(letters.events["b"]),
    }
    assert re.fullmatch(r"Dismissed 1 \D*Work\D*", dismiss(cli, "b").out)
    assert letters.visible() == others


def test_dead_letters_become_visible_again_when_a_delete_is_denied(cli, letters, break_call):
    messages = {letters.by_lambda(id) for id in "abc"}
    break_call("DeleteMessage", error("AccessDenied"))
    assert dismiss(cli, "--all").code == 2
    assert letters.deployed.ledger.get("a").history == ()
    assert letters.visible() == messages


def test_a_plain_target_is_never_told_of_receipts(cli, letters):
    commands = (
        ("deliveries", "show", "a"),
        ("deliveries", "list", "--to", "Work"),
        ("deliveries", "list", "--not-done-by", "Work"),
        ("deliveries", "dismiss", "--to", "Work", "--overdue"),
        ("replay", "--all", "--to", "Work", "--skip-done", "--dry-run"),
    )
    said = [run.out + run.err for run in (cli(*words) for words in commands)]
    assert not [text for text in said if "receipt" in text]
    assert all("redrive Work --dry-run" in " ".join(text.split()) for text in said[:3])


def test_dismissing_a_consumers_work_deletes_its_dead_letter_and_no_other(world):
    world.broken = {"own"}
    world.post("a")
    world.post("b", wait=1000)
    world.letters["m1"] = "junk"
    assert world.cli("deliveries", "dismiss", "--to", "Work", "--yes", "a", "m1").code == 0
    assert world.cli("redrive", "Work", "--dry-run", "--json").column("id") == ["b"]
    assert (world.outcome("a"), world.outcome("b")) == ("dismissed", "failed")


def test_a_delivery_with_several_dead_letters_is_redriven_once(cli, letters):
    letters.by_lambda("b")
    letters.by_eventbridge("b")
    assert re.fullmatch(r"\D*1 \D*Work\D*1 dropped\D*", cli("redrive", "Work", "--yes").out)
    assert ids(letters.deployed.take_events(letters.deployed.work)) == ["b"]
    assert letters.visible() == set()


def test_a_count_that_is_too_low_hides_no_dead_letter(cli, letters, answer_call):
    for id in "abc":
        letters.by_lambda(id)
    names = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
    attributes = dict.fromkeys((*names, "CreatedTimestamp"), "0")
    answer_call["GetQueueAttributes"] = lambda **_: {"Attributes": attributes}
    assert sorted(cli("redrive", "Work", "--dry-run", "--json").column("id")) == list("abc")


def test_a_filter_deletes_a_consumers_dead_letter_whose_work_is_done_since(world):
    world.broken = {"own"}
    world.post("a", wait=1000)
    world.broken = set()
    world.replay("--skip-done", "a")
    assert world.cli("deliveries", "dismiss", "--to", "Work", "--yes", "--all").code == 0
    assert (world.letters, world.outcome("a")) == ({}, "done")
