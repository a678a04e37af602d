"""Each alarm's fault begins, goes on through a quiet night, is fixed, and comes again."""

import functools
import re
import shlex
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from aws_cdk import Duration, NestedStack, Stack
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs

from tests.support.plain import evaluate
from tests.support.story import told
from tests.support.synth import (
    ACCOUNT,
    ENV,
    REGION,
    flat,
    function,
    new_app,
    plain_template,
    resources,
    template,
)
from tests.support.targets import AUTHORIZATION, URL
from votinova_cdk import HttpsEndpoint, VotinovaReceiver
from votinova_cdk.plain_templates import receiver as receiver_template
from votinova_cdk.plain_templates import subscription as subscription_template

NIGHT = 135  # minutes; longer than the periods of any alarm here
PSEUDO = {"AWS::StackName": "Staging", "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
ADDRESS = f"--stack Staging --region {REGION} --account {ACCOUNT}"


@functools.cache
def stack_of(kind):
    """Its template, and its endpoint."""
    if kind == "template.json":
        given = {"SilenceHours": 2, "Name": "Polls"}
        return evaluate(plain_template(receiver_template), **PSEUDO, **given), "Polls-Webhooks"
    if kind == "subscription.json":
        given = {"Receiver": "Staging-Webhooks", "Name": "Work", "AWS::StackName": "Reports"}
        return evaluate(plain_template(subscription_template), **PSEUDO | given), "Staging-Webhooks"
    stack = Stack(new_app(), "Staging", env=ENV)
    receiver = VotinovaReceiver(
        stack, "Polls", silence_hours=2, encryption_key=kms.Key(stack, "Key")
    )
    worker = function(stack, timeout=Duration.minutes(15))
    receiver.subscribe("Work", events=["*"], target=sqs.Queue(stack, "Queue")).add_consumer_api(
        worker
    )
    receiver.subscribe(
        "Backend", events=["*"], target=HttpsEndpoint(URL, authorization=AUTHORIZATION)
    )
    return template(stack), "Staging-Polls"


def alarms_of(kind):
    return {
        it["AlarmName"]: it for it in resources(stack_of(kind)[0], "CloudWatch::Alarm").values()
    }


def purge(story):
    story.letters = 0


def follow_the_advice(story):
    story.deliver()  # a function without any receipt isn't advised a replay
    story.world.wait(900)
    story.world.follow(story.world.status().advice)


class Fault(NamedTuple):
    alarm: str  # how its name goes on after the receiver's
    fault: str
    within: int  # minutes
    repair: object = lambda story: None  # what a person does, besides ending the fault
    traffic: int = 1  # minutes between deliveries while it begins


FAULTS = [
    Fault("DeliveriesFailing", "secret", 1),
    Fault("DeliveriesFailing", "ledger", 1),
    Fault("DeliveriesFailing", "throttle", 1),
    Fault("DeliveriesFailing", "crash", 1),
    *(Fault("RequestsFailed", fault, 3) for fault in ("secret", "ledger", "throttle", "crash")),
    Fault("ReceiverNotReady", "ledger", 4),
    Fault("ReceiverNotReady", "schedule", 10),
    Fault("DeliveryStuck", "publishing", 7),
    Fault(
        "DeliveriesHeld",
        "unroutable",
        1,
        lambda it: it.world.cli("deliveries", "discard", "--all", "-y"),
    ),
    Fault("SweeperNotRunning", "schedule", 10),
    Fault("EventsNotOnBus", "bus", 10, traffic=0),
    Fault("EventsNotOnBus", "log rule", 15),
    Fault("EventsNotOnBus", "log group", 15),
    Fault("WorkOverdue/Work", "lost", 18, follow_the_advice),
    Fault("AuditBehind", "audit", 4),
    Fault("EventsDropped", "letters", 1, purge),
    Fault("DeadLetters/Work", "letters", 1, purge),
    Fault("DeadLetters/Backend", "letters", 1, purge),
    Fault("Silence", "no delivery", 125, traffic=0),
    Fault("ConsumerFailing/Work", "function", 3),
    Fault("ConsumerFailing/Work", "timeout", 18, traffic=60),
    Fault("ConsumerFailing/Backend", "backend", 15),
]
STACKS = ("construct", "template.json", "subscription.json")


def named(kind, alarm):
    return [name for name in alarms_of(kind) if re.match(alarm, name.partition("/")[2])]


@pytest.mark.parametrize("kind", STACKS)
def test_every_alarm_has_a_story(kind):
    told_of = {name for fault in FAULTS for name in named(kind, fault.alarm)}
    assert {name.partition("/")[2] for name in alarms_of(kind).keys() - told_of} <= {"Test"}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda it: f"{it.alarm}-{it.fault}")
def test_an_alarm_fires_each_time_and_says_ok_only_when_the_fault_has_ended(fault):
    for kind, name in [(it, name) for it in STACKS for name in named(it, fault.alarm)]:
        if play_twice(fault, kind, name, missing_is_zero=False).has_lacked_an_operand:
            play_twice(fault, kind, name, missing_is_zero=True)


def play_twice(fault, kind, name, missing_is_zero):
    with told(*stack_of(kind), missing_is_zero) as story:
        story.alarms = [alarm for alarm in story.alarms if alarm["AlarmName"] == name]
        sends_ok, mails = "OKActions" in story.alarms[0], story.world.cloudwatch.mails
        assert not any(story.play(20, every=1))
        for night in (NIGHT, 0):
            mails.clear()
            story.faults = {fault.fault}
            assert story.play(fault.within, every=fault.traffic)[-1], (kind, "it didn't fire")
            assert all(story.play(night)) or not sends_ok, (kind, "it cleared in the night")
            story.faults = set()
            fault.repair(story)
            minutes = 65 if fault.alarm == "RequestsFailed" else 45
            assert not story.play(minutes, every=1)[-1], (kind, "it didn't clear")
            assert [state for _, state in mails] == ["ALARM", "OK"][: 1 + sends_ok]
        return story.world.cloudwatch


@pytest.mark.parametrize("missing_is_zero", [False, True])
@pytest.mark.parametrize("kind", STACKS)
def test_no_alarm_fires_on_a_healthy_stack_that_is_new_idle_or_busy(kind, missing_is_zero):
    with told(*stack_of(kind), missing_is_zero) as story:
        story.faults = {"schedule"}  # its first run comes a minute or two after the deploy
        states = story.play(2)
        story.faults = set()
        states += story.play(100) + story.play(30, every=1) + story.play(100, every=7)
        story.deliver(signature=None)  # a scanner
        assert not any(states + story.play(100))


@pytest.mark.parametrize("kind", STACKS[:2])
@pytest.mark.parametrize("failure", ["secret", "throttle", "throttle, timed in seconds"])
def test_deliveries_failing_follows_the_last_answer_within_a_minute(kind, failure):
    def fail():
        story.faults = {failure}
        story.world.wait(21)
        story.gateway(429, unit=1) if "seconds" in failure else story.deliver()
        story.faults = set()

    with told(*stack_of(kind)) as story:
        story.alarms = [it for it in story.alarms if "DeliveriesFailing" in it["AlarmName"]]
        fail()
        story.deliver()
        assert not story.world.cloudwatch.evaluate(story.alarms, story.world.clock.now)
        assert not any(story.play(20))
        story.deliver()
        fail()
        assert story.world.cloudwatch.evaluate(story.alarms, story.world.clock.now)
        story.deliver("test-1")  # signed with our copy of the secret, right or not
        assert all(story.play(20))


@pytest.mark.parametrize("minutes", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("alarm", "fault"),
    [
        *(("EventsNotOnBus", fault) for fault in ("bus", "log rule", "log group")),
        ("ConsumerFailing/Backend", "backend"),
    ],
)
def test_a_fault_that_meets_few_events_is_mailed_once(alarm, fault, minutes):
    [name] = named("construct", alarm)
    with told(*stack_of("construct")) as story:
        story.alarms = [it for it in story.alarms if it["AlarmName"] == name]
        story.play(20, every=1)
        story.world.cloudwatch.mails.clear()
        story.faults = {fault}
        story.play(minutes, every=1)
        story.play(60)
        assert story.world.cloudwatch.mails == [(name, "ALARM")]


@contextmanager
def with_the_alarms_on_requests(kind):
    with told(*stack_of(kind)) as story:
        names = ("/DeliveriesFailing", "/RequestsFailed")
        story.alarms = [it for it in story.alarms if it["AlarmName"].endswith(names)]
        story.play(5, every=1)
        yield story


def mailed(story):
    return {name.split("/")[1] for name, state in story.world.cloudwatch.mails if state == "ALARM"}


def fail(story, fault, id=None):
    story.faults = {fault}
    story.deliver(id)
    story.faults = set()


@pytest.mark.parametrize("kind", STACKS[:2])
@pytest.mark.parametrize("fault", ["secret", "ledger"])
def test_failed_test_requests_raise_no_alarm_on_requests_and_hide_no_outage(kind, fault):
    with with_the_alarms_on_requests(kind) as story:
        for number in range(5):
            fail(story, fault, f"test-{number}")
        assert not any(story.play(3))
        fail(story, fault)
        assert story.play(1)[-1]


@pytest.mark.parametrize("kind", STACKS[:2])
@pytest.mark.parametrize("status", [429, 500])
def test_the_gateways_failures_count_on_the_webhooks_path_and_not_on_a_scanners(kind, status):
    with with_the_alarms_on_requests(kind) as story:
        for path in ("/", "/.env", "/wp-login.php"):
            story.gateway(status, path=path)
        assert not any(story.play(3))
        story.gateway(status, path="/webhooks/votinova/")
        assert story.play(1)[-1]


@pytest.mark.parametrize("kind", STACKS[:2])
@pytest.mark.parametrize("minute_ends", [False, True])
def test_a_burst_that_pauses_the_endpoint_raises_deliveries_failing_and_requests_failed(
    kind, minute_ends
):
    """Ten requests are under way while fifteen are throttled, so their 200s come last."""
    with with_the_alarms_on_requests(kind) as story:
        world = story.world
        world.wait(57.5 if minute_ends else 10)
        began = world.clock.now
        for _ in range(15):
            fail(story, "throttle")
        world.wait(1.5)
        for _ in range(10):
            story.deliver(took=world.clock.now - began + 0.1)
        world.wait(60 - (world.clock.now - began + (57.5 if minute_ends else 10)) % 60)
        assert all("DeliveriesFailing" in str(firing) for firing in story.play(NIGHT))
        assert mailed(story) == {"DeliveriesFailing", "RequestsFailed"}


@pytest.mark.parametrize("kind", STACKS[:2])
@pytest.mark.parametrize("fault", ["ledger", "crash", "throttle"])
@pytest.mark.parametrize(("failures", "is_heard"), [(1, False), (2, False), (3, True), (8, True)])
def test_a_delivery_that_keeps_failing_amid_others_raises_an_alarm(kind, fault, failures, is_heard):
    with with_the_alarms_on_requests(kind) as story:
        for _ in range(failures):
            fail(story, fault, "unlucky")
            story.play(6, every=1)
        story.play(70, every=1)
        assert mailed(story) == ({"RequestsFailed"} if is_heard else set())
        assert "OK" not in {state for name, state in story.world.cloudwatch.mails if "Req" in name}


def test_the_subscriptions_commands_find_a_stack_whose_name_ends_like_the_receivers():
    made = evaluate(plain_template(subscription_template), Receiver="A-Webhooks-Webhooks")
    for alarm in resources(made, "CloudWatch::Alarm").values():
        assert "--stack A-Webhooks --region" in flat(alarm["AlarmDescription"])


def test_a_stopped_sweeper_clears_no_alarm_with_an_ok():
    with told(*stack_of("construct")) as story:
        story.faults = {"audit"}
        story.play(130)
        story.world.cloudwatch.mails.clear()
        story.faults = {"schedule"}
        story.play(NIGHT)
        assert {state for _, state in story.world.cloudwatch.mails} == {"ALARM"}


def commands_in(text):
    return re.findall(r"votinova-receiver [^`]*", flat(text))


@pytest.mark.parametrize("kind", STACKS)
def test_an_alarms_email_says_what_is_lost_and_its_commands_go_to_its_own_stack(kind):
    from typer.main import get_command

    from votinova_cli.main import make_app

    for name, alarm in alarms_of(kind).items():
        description = flat(alarm["AlarmDescription"])
        assert len(description) <= 1024
        assert re.search("lost|has to be resent", description), name
        assert commands_in(description) or name.endswith("/Test")
        for text in commands_in(description):
            assert ADDRESS in text, name
            assert ("--endpoint" in text) == (kind == "subscription.json")
            command, words = get_command(make_app()), shlex.split(text)[1:]
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("votinova-receiver", words)
    for secret in resources(stack_of(kind)[0], "SecretsManager::Secret").values():
        assert flat(secret["Description"]).endswith(f"secret set {ADDRESS}")


def test_the_commands_of_a_consumers_stack_name_the_receivers_and_its_endpoint_if_need_be():
    stack = Stack(app := new_app(), "Staging", env=ENV)
    other, receiver = Stack(app, "Consumers", env=ENV), VotinovaReceiver(stack, "Polls")
    receiver.subscribe("Work", events=["*"], target=sqs.Queue(other, "Queue"))
    VotinovaReceiver(stack, "Training")
    [alarm] = resources(template(other), "CloudWatch::Alarm").values()
    assert commands_in(alarm["AlarmDescription"]) == [
        f"votinova-receiver redrive {words} {ADDRESS} --endpoint Staging-Polls"
        for words in ("--dry-run Work", "Work")
    ]


def test_the_alarm_commands_of_a_nested_receiver_name_the_nested_stack():
    nested = NestedStack(top := Stack(app := new_app(), "Top", env=ENV), "Inner")
    other, receiver = Stack(app, "Consumers", env=ENV), VotinovaReceiver(nested, "Polls")
    receiver.subscribe("Work", events=["*"], target=sqs.Queue(other, "Queue"))
    [alarm] = resources(template(other), "CloudWatch::Alarm").values()
    assert "InnerNestedStack" in str(alarm["AlarmDescription"])
    assert template(top)["Outputs"]
    inner = resources(template(nested), "CloudWatch::Alarm").values()
    assert "--stack <AWS::StackName> " in flat(next(iter(inner))["AlarmDescription"])
