"""Someone with only a queue or a plain Lambda hasn't read the pages on consumers and tracking."""

import re

import pytest

from tests.support.rig import body_of

LEGEND = '"not tracked" means'


@pytest.mark.parametrize("has_a_dead_letter", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "status",
        "sessions list",
        "sessions list --require Work",
        "sessions list --help",
        "sessions show s1",
        "sessions show s1 --require Work",
        "sessions show --help",
    ],
)
def test_no_word_of_tracking_goes_unexplained(cli, deployed, command, has_a_dead_letter):
    _, letters = deployed.add_subscription("Work", "*")
    if has_a_dead_letter:
        deployed.sqs.send_message(QueueUrl=letters, MessageBody="{}")
    for event_type in ("session.started", "session.ended"):
        deployed.post(event_type, body_of(event_type, session_id="s1"))
    done = cli(*command.split())
    said = " ".join((done.out + done.err).split())
    if LEGEND in said:
        said = said.replace("not tracked", "")
    assert done.code in (0, 1)
    assert not re.findall(r"receipt|tracked|\bconsumer", said)
