import pytest
from aws_cdk import NestedStack, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_destinations as destinations
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn

from tests.support.rig import body_of
from tests.support.synth import (
    ENV,
    REGION,
    allowed,
    consumer_environment,
    flat,
    function,
    new_app,
    only,
    own_stack,
    resources,
    rule_of,
    template,
)
from votinova_cdk import ConfigurationError, VotinovaReceiver
from votinova_receiver import once
from votinova_receiver.bus import envelope
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_receiver.testing import make_context, make_event

OTHER = f"{REGION}:222222222222"


def machine(stack):
    body = sfn.DefinitionBody.from_chainable(sfn.Pass(stack, "Pass"))
    return sfn.StateMachine(stack, "Machine", definition_body=body)


TARGETS = {
    "function": (function, "lambda:InvokeFunction"),
    "alias": (lambda stack: function(stack).add_alias("live"), "lambda:InvokeFunction"),
    "imported function": (
        lambda stack: lambda_.Function.from_function_attributes(
            stack,
            "Function",
            function_arn=f"arn:aws:lambda:{REGION}:{ENV['account']}:function:f",
            role=iam.Role.from_role_name(stack, "Role", "of-f"),
        ),
        "lambda:InvokeFunction",
    ),
    "queue": (lambda stack: sqs.Queue(stack, "Queue"), "sqs:SendMessage"),
    "topic": (lambda stack: sns.Topic(stack, "Topic"), "sns:Publish"),
    "state machine": (machine, "states:StartExecution"),
    "bus": (lambda stack: events.EventBus(stack, "Bus"), "events:PutEvents"),
    "foreign bus": (
        lambda stack: events.EventBus.from_event_bus_arn(
            stack, "Bus", f"arn:aws:events:{OTHER}:event-bus/b"
        ),
        "events:PutEvents",
    ),
    "foreign queue": (
        lambda stack: sqs.Queue.from_queue_arn(stack, "Queue", f"arn:aws:sqs:{OTHER}:q"),
        "sqs:SendMessage",
    ),
    "foreign topic": (
        lambda stack: sns.Topic.from_topic_arn(stack, "Topic", f"arn:aws:sns:{OTHER}:t"),
        "sns:Publish",
    ),
}


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.slow
def test_what_a_target_refuses_lands_in_a_queue_with_an_alarm(kind):
    """In another stack, which is the harder case."""
    make, action = TARGETS[kind]
    stack, receiver = own_stack()
    other = Stack(stack.node.root, "Consumers", env=ENV)
    receiver.subscribe("Work", events=["*"], target=make(other))
    document = template(other)
    rule_id, rule = rule_of(document, "Work")
    [target] = rule["Targets"]

    role = flat(target["RoleArn"])
    policies = resources(document, "IAM::Policy").values()
    [policy] = (each for each in policies if flat(each["Roles"][0]) == role)
    # AWS doesn't say whether a dead letter is sent with the role or under the queue's policy.
    queue = flat(target["DeadLetterConfig"]["Arn"])
    assert {(verb, arn) for verb, arns in allowed(policy).items() for arn in arns} == {
        (action, flat(target["Arn"])),
        ("sqs:SendMessage", queue),
    }
    assert ("RetryPolicy" in target) == ("bus" not in kind)

    queue_id = target["DeadLetterConfig"]["Arn"]["Fn::GetAtt"][0]
    admission = only(document, "SQS::QueuePolicy")["PolicyDocument"]["Statement"][-1]
    assert admission["Principal"] == {"Service": "events.amazonaws.com"}
    assert flat(admission["Resource"]) == f"<{queue_id}>"
    assert flat(admission["Condition"]["ArnEquals"]["aws:SourceArn"]) == f"<{rule_id}>"
    alarm = only(document, "CloudWatch::Alarm")
    name = document["Resources"][queue_id]["Properties"]["QueueName"]
    assert (alarm["Dimensions"], alarm["Threshold"]) == ([{"Name": "QueueName", "Value": name}], 1)
    assert "AlarmTopic" in flat(alarm["AlarmActions"][0])

    board = flat(only(template(stack), "CloudWatch::Dashboard")["DashboardBody"])
    assert name in board
    assert alarm["AlarmName"] in board
    assert not stack.dependencies


def test_a_functions_own_failures_go_to_the_queue_that_its_subscriptions_share():
    stack, receiver = own_stack()
    target = function(stack, retry_attempts=1)
    first = receiver.subscribe("A", events=["report.ready"], target=target, consumer_api=True)
    staging = VotinovaReceiver(stack, "Staging", retention_days=7)
    second = staging.subscribe("B", events=["session.*"], target=target, consumer_api=True)
    assert first.dead_letter_queue is second.dead_letter_queue
    document = template(stack)
    config = only(document, "Lambda::EventInvokeConfig", "Function")
    [queue] = resources(document, "SQS::Queue")
    assert flat(config["DestinationConfig"]["OnFailure"]["Destination"]) == f"<{queue}>"
    assert config["MaximumRetryAttempts"] == 1
    policy = only(document, "IAM::Policy", "FunctionVotinovaDeadLetters")
    assert allowed(policy) == {"sqs:SendMessage": {f"<{queue}>"}}

    consumer = only(document, "Lambda::Function", "Function")
    variables = consumer["Environment"]["Variables"]
    assert (variables["VOTINOVA_SUBSCRIPTION"], variables["VOTINOVA_RETENTION_DAYS"]) == ("A", "30")
    assert "Idempotency" in flat(variables["VOTINOVA_IDEMPOTENCY_TABLE"])
    assert len(consumer["Layers"]) == 1


def test_a_pattern_that_is_added_to_the_rule_is_merged():
    stack, receiver = own_stack()
    work = receiver.subscribe("Work", events=["session.*"], target=sqs.Queue(stack, "Queue"))
    work.rule.add_event_pattern(detail={"data": {"session_id": ["s1"]}}, detail_type=["extra"])
    assert rule_of(template(stack), "Work")[1]["EventPattern"] == {
        "source": ["votinova", "votinova.replay.Work"],
        "detail-type": [{"prefix": "session."}, "extra"],
        "detail": {"metadata": {"endpoint": ["Shop-Polls"]}, "data": {"session_id": ["s1"]}},
    }


@pytest.mark.parametrize("nested", [False, True])
def test_removing_the_last_user_in_another_stack_drops_no_export(nested):
    def exports(with_users):
        stack = Stack(new_app(), "Shop", env=ENV)
        scope = NestedStack(stack, "Inner") if nested else stack
        receiver = VotinovaReceiver(scope, "Polls", encryption_key=kms.Key(scope, "Key"))
        other = Stack(stack.node.root, "Consumers", env=ENV)
        if with_users:
            receiver.subscribe("Work", events=["*"], target=function(other), consumer_api=True)
            receiver.grant_operate(iam.User(other, "Operator"))
        outputs = template(stack).get("Outputs", {}).values()
        return {each["Export"]["Name"] for each in outputs if "Export" in each}

    assert exports(with_users=True) == exports(with_users=False) != set()


def test_a_stack_on_its_own_has_few_outputs_and_no_exports(default):
    assert len(default["Outputs"]) <= 10
    assert not any("Export" in output for output in default["Outputs"].values())


def test_the_audit_and_readers_may_list_the_rules_of_a_bus_with_a_key_of_its_own():
    stack = Stack(new_app(), "Shop", env=ENV)
    bus = events.EventBus(stack, "Bus", event_bus_name="shop", kms_key=kms.Key(stack, "BusKey"))
    receiver = VotinovaReceiver(stack, "Polls", bus=bus)
    receiver.grant_read(iam.User(stack, "Reader"))
    document = template(stack)
    policies = resources(document, "IAM::Policy") | resources(document, "IAM::ManagedPolicy")
    listing = [
        policy["PolicyDocument"]["Statement"]
        for policy in policies.values()
        if "events:ListRules" in str(policy)
    ]
    assert len(listing) == 2
    for statements in listing:
        assert any("kms:Decrypt" in it["Action"] and "BusKey" in str(it) for it in statements)


def test_a_function_forgets_nothing_when_its_subscriptions_change(rig, monkeypatch):
    rig.equip_consumer()
    acted, events = [], []
    for names in (["A"], ["Above", "A"], ["A"], ["Renamed"]):
        for name, value in consumer_environment(*names).items():
            monkeypatch.setenv(name, value)
        events.append(make_event("x"))
        for event in events:
            once()(acted.append)(event, make_context())
    assert len(acted) == len(events)


def test_a_function_behind_a_fifo_queue_gets_the_consumer_api():
    stack, receiver = own_stack()
    queue = sqs.Queue(stack, "Queue", fifo=True, content_based_deduplication=True)
    receiver.subscribe("Work", events=["*"], target=queue).add_consumer_api(function(stack))
    document = template(stack)
    assert rule_of(document, "Work")[1]["Targets"][0]["SqsParameters"] == {"MessageGroupId": "Work"}
    assert only(document, "Lambda::Function", "Function")["Layers"]


def test_a_mistake_in_a_subscription_fails_at_synth():
    stack, receiver = own_stack()
    queue = sqs.Queue(stack, "Queue")
    receiver.subscribe("Taken", events=["*"], target=queue)
    imported = lambda_.Function.from_function_arn(
        stack, "Imported", f"arn:aws:lambda:{OTHER}:function:f"
    )
    own_destination = function(stack, "Own", on_failure=destinations.SqsDestination(queue))
    far = sqs.Queue.from_queue_arn(stack, "Far", "arn:aws:sqs:us-east-1:111111111111:q")
    mistakes = [
        ({"events": ["session.endet"]}, "Did you mean 'session.ended'"),
        ({"events": ["questions.*"]}, r"Did you mean 'question\.\*'"),
        ({"events": ["poll.created"]}, "new_events"),
        ({"events": "session.ended"}, "must be a list"),
        ({"events": []}, "at least one"),
        ({"new_events": ["a*b"]}, "a type or family"),
        ({"id": "Taken"}, "already has"),
        ({"id": "has space"}, "subscription's id"),
        ({"target": stack}, "target must be"),
        ({"target": far}, "another region"),
        ({"target": sns.Topic(stack, "Topic", fifo=True)}, "FIFO topic"),
        ({"target": sqs.Queue(stack, "Fifo", fifo=True)}, "content_based_deduplication"),
        ({"target": imported}, "catch_function_errors=False"),
        ({"target": own_destination}, "own on_failure"),
        ({"consumer_api": True}, "add_consumer_api"),
    ]
    for number, (changes, message) in enumerate(mistakes):
        with pytest.raises(ConfigurationError, match=message):
            receiver.subscribe(**{"id": f"S{number}", "events": ["*"], "target": queue} | changes)
    assert receiver.subscribe("Foreign", events=["*"], target=imported, catch_function_errors=False)


@pytest.fixture(scope="module")
def busy():
    """Two receivers on one bus, the first with a subscription for each type and some more."""
    stack, receiver = own_stack(endpoint="local")
    queue = sqs.Queue(stack, "Queue")
    for number, event_type in enumerate(CATALOGUE):
        receiver.subscribe(f"T{number}", events=[event_type], target=queue)
    receiver.subscribe("Family", events=["question.*"], target=queue)
    receiver.subscribe("All", events=["*"], target=queue)
    receiver.subscribe("New", events=["report.ready"], new_events=["poll.created"], target=queue)
    VotinovaReceiver(stack, "Second", bus=receiver.bus).subscribe(
        "Other", events=["*"], target=queue
    )
    return template(stack)


def test_each_type_matches_its_own_rule_and_no_other(busy, rig):
    names = [*(f"T{number}" for number in range(10)), "Family", "All", "New", "Other"]
    queues = {name: rig.subscribe(name, rule_of(busy, name)[1]["EventPattern"]) for name in names}
    for event_type in (*CATALOGUE, "poll.created", "votinova.probe"):
        rig.post(event_type, body_of(event_type))
    row = rig.ledger.get("report.ready")
    rig.receiver.publisher.bus.put([envelope.entry_for("New", row, "local", "r1")])

    got = {
        name: [each["detail-type"] for each in rig.take_events(url)] for name, url in queues.items()
    }
    assert got == {f"T{number}": [event_type] for number, event_type in enumerate(CATALOGUE)} | {
        "Family": ["question.activated", "question.closed", "question.results.finalized"],
        "All": [*CATALOGUE, "poll.created"],
        "New": ["report.ready", "poll.created", "report.ready"],
        "Other": [],
    }
    assert len(rig.take_events()) == 13  # the event log's pattern takes probes and replays too


def test_the_publisher_its_grant_and_every_rule_name_one_bus(busy):
    [bus] = (f"<{name}>" for name in resources(busy, "Events::EventBus"))
    rules = [each for each in resources(busy, "Events::Rule").values() if "EventPattern" in each]
    functions = resources(busy, "Lambda::Function").values()
    grants = [
        allowed(each).get("events:PutEvents") for each in resources(busy, "IAM::Policy").values()
    ]
    assert [flat(rule["EventBusName"]) for rule in rules] == [bus] * 16
    assert [flat(each["Environment"]["Variables"]["VOTINOVA_BUS"]) for each in functions] == [
        bus
    ] * 4
    assert list(filter(None, grants)) == [{bus}] * 4


def test_subscriptions_use_none_of_the_accounts_logs_policies(busy):
    assert resources(busy, "Logs::ResourcePolicy") == {}
    assert not any(each["Type"].startswith("Custom") for each in busy["Resources"].values())
