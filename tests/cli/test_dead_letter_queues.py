"""What `status`, `sessions show` and `redrive` say of a plain target's dead-letter queue."""

import re

import pytest
from botocore.exceptions import ClientError

from tests.support.consumers import ADDRESS
from tests.support.deployed import checks
from tests.support.rig import body_of

HIDDEN = "The specified queue does not exist or you do not have access to it."
DENIALS = [
    ("GetQueueUrl", "QueueDoesNotExist", HIDDEN),
    ("GetQueueUrl", "AWS.SimpleQueueService.NonExistentQueue", HIDDEN),
    ("GetQueueAttributes", "AccessDenied", "Access to the resource is denied."),
]
SHOW = ("sessions", "show", "s1")


@pytest.fixture
def session(deployed):
    for event_type in ("session.started", "session.ended"):
        deployed.post(event_type, body_of(event_type, session_id="s1"))
    return deployed


@pytest.fixture(params=DENIALS, ids=lambda denial: denial[1])
def denied(request, break_call):
    operation, code, message = request.param
    break_call(operation, ClientError({"Error": {"Code": code, "Message": message}}, operation))


def said(run):
    return " ".join((run.out + run.err).split()).replace(ADDRESS, "")


@pytest.mark.parametrize(
    ("command", "code"), [(("status",), 2), (SHOW, 1), (("redrive", "Work"), 2)]
)
def test_a_denied_queue_cannot_be_read_and_is_not_called_gone(cli, session, denied, command, code):
    session.add_subscription("Work", "*")
    done = cli(*command)
    assert done.code == code
    assert "can't be read" in said(done)
    assert "gone" not in said(done)


def test_a_denied_queue_that_the_grants_never_cover_is_named_as_not_checked(cli, session, denied):
    session.add_subscription("Work", "*", by_hand=True)
    [(level, finding)] = checks(cli("status", "--json"), "Subscription")
    assert level == "note"
    assert "can't be read" in finding
    shown = cli(*SHOW)
    assert shown.code == 0
    assert "can't be read" in shown.out.splitlines()[-1]
    assert "can't be read" in cli(*SHOW, "--json").json[0]["remarks"][0]


@pytest.mark.parametrize(
    ("command", "code"), [(("status",), 1), (SHOW, 1), (("redrive", "Work"), 2)]
)
def test_a_deleted_queue_is_called_gone(cli, session, command, code):
    _, letters = session.add_subscription("Work", "*")
    session.sqs.delete_queue(QueueUrl=letters)
    done = cli(*command)
    assert done.code == code
    assert "is gone" in said(done)


@pytest.mark.parametrize("command", [("status",), SHOW])
def test_dead_letters_come_with_the_commands_to_list_send_and_drop_them(cli, session, command):
    _, letters = session.add_subscription("Work", "*")
    session.sqs.send_message(QueueUrl=letters, MessageBody="{}")
    done = cli(*command)
    assert done.code == 1
    assert re.findall("`votinova-receiver (.*?)`", said(done)) == [
        "redrive Work --dry-run",
        "redrive Work",
        "deliveries dismiss --to Work ID",
    ]
