"""The docs' samples of e-mails and of output, against what the product really says."""

import re

from tests.support.handlers import ONE
from tests.support.pages import blocks, read
from tests.support.synth import default_stack, flat, function, resources, template
from tests.support.world import running


def missing_lines(sample, output):
    """Spaces and line breaks don't count, since they depend on the terminal's width."""
    printed = " ".join(output.split())
    return [line for line in sample.splitlines() if " ".join(line.split()) not in printed]


def sweep_for(world, minutes):
    for _ in range(minutes):
        world.wait(60)
        world.sweep()


def test_the_worked_incident_goes_as_the_tracking_page_shows():
    diagnosis, fix, all_clear = blocks("docs/tracking.md", "text")
    with running() as world:
        world.rename("Reports")
        world.subscribe("report.ready")
        world.consumers["Reports"]["log_group"] = "VotinovaReceiver-ReportsLog"
        world.deploy(ONE)
        sweep_for(world, minutes=3)
        world.post("d-41", "report.ready", "s7")
        sweep_for(world, minutes=2)
        world.broken = {"own"}
        world.post("d-42", "report.ready", "s8")
        world.post("d-43", "report.ready", "s9")
        sweep_for(world, minutes=18)
        assert missing_lines(diagnosis, world.cli("status").out) == []

        world.broken = set()
        advised_command = diagnosis.splitlines()[-1].split()[1:]
        redriven = world.cli(*advised_command, "--yes")
        assert missing_lines(fix, redriven.err + redriven.out) == []
        sweep_for(world, minutes=1)
        assert missing_lines(all_clear, world.cli("status").out) == []
        assert sorted(delivery for _, delivery in world.done()) == ["d-41", "d-42", "d-43"]


def test_the_worked_incident_quotes_the_alarms_real_description():
    stack = default_stack()
    stack.receiver.subscribe("Reports", events=["*"], target=function(stack), consumer_api=True)
    alarms = resources(template(stack), "CloudWatch::Alarm").values()
    [alarm] = (alarm for alarm in alarms if "/WorkOverdue/" in alarm["AlarmName"])
    description = flat(alarm["AlarmDescription"])
    description = description.replace("<AWS::Region>", "us-east-1")
    description = description.replace("<AWS::AccountId>", "123456789012")
    assert " ".join(re.findall(r"(?m)^> (.*)", read("docs/tracking.md"))) == description


def test_the_readmes_lines_of_status_are_real():
    _, sample = blocks("README.md", "text")
    with running() as world:
        world.consumers.clear()
        world.subscribe("session.*", name="Sessions")
        world.post("test-4f1c2a9b7d03", "session.started", wait=5.5)
        assert missing_lines(sample, world.cli("status").out) == []
