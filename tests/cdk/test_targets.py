"""HTTPS endpoints, CDK's own rule targets, and patterns on the body."""

import json

import pytest
from aws_cdk import CfnParameter, SecretValue, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_kinesis as kinesis
from aws_cdk import aws_kinesisfirehose as firehose
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from tests.support.rig import body_of, ids
from tests.support.synth import (
    ENV,
    REGION,
    allowed,
    default_stack,
    flat,
    function,
    only,
    own_stack,
    resources,
    rule_of,
    template,
)
from tests.support.targets import AUTHORIZATION, FURTHER_KINDS, URL
from votinova_cdk import ConfigurationError, HttpsEndpoint, VotinovaReceiver

KEY_HEADER = {"Idempotency-Key": "$.detail.metadata.idempotency_key"}


@pytest.mark.parametrize("kind", FURTHER_KINDS)
@pytest.mark.slow
def test_every_kind_of_target_keeps_its_retries_dead_letters_and_alarm(kind):
    stack, receiver = own_stack()
    other = Stack(stack.node.root, "Consumers", env=ENV)
    made = receiver.subscribe("Work", events=["*"], target=FURTHER_KINDS[kind](other), scope=other)
    document = template(other)
    rule_id, rule = rule_of(document, "Work")
    [target] = rule["Targets"]
    assert target["RetryPolicy"]["MaximumEventAgeInSeconds"] == 86_400
    queue = document["Resources"][target["DeadLetterConfig"]["Arn"]["Fn::GetAtt"][0]]["Properties"]
    assert (
        only(document, "CloudWatch::Alarm", "ShopPollsWorkDead")["Dimensions"][0]["Value"]
        == queue["QueueName"]
    )
    assert rule_id in json.dumps(resources(document, "SQS::QueuePolicy"))
    assert made.dead_letter_queue
    assert not stack.dependencies

    headers = target.get("HttpParameters", {}).get("HeaderParameters", {})
    assert (headers.items() >= KEY_HEADER.items()) == ("HTTPS" in kind or "API" in kind)
    assert ("InputTransformer" in target) == ("transformer" in kind)
    assert ("EcsParameters" in target) == (kind == "ECS")
    assert ("X-Mine" in headers) == (kind == "API destination as a rule target")


def test_an_https_endpoint_posts_the_whole_event_under_a_role():
    stack, receiver = own_stack()
    endpoint = HttpsEndpoint(URL, authorization=AUTHORIZATION, rate_limit=5)
    receiver.subscribe("Work", events=["*"], target=endpoint)
    document = template(stack)
    [(name, destination)] = resources(document, "Events::ApiDestination").items()
    assert (destination["InvocationEndpoint"], destination["HttpMethod"]) == (URL, "POST")
    assert destination["InvocationRateLimitPerSecond"] == 5
    [target] = rule_of(document, "Work")[1]["Targets"]
    assert not {"Input", "InputPath", "InputTransformer"} & target.keys()
    policy = allowed(only(document, "IAM::Policy", "PollsWork"))
    assert policy["events:InvokeApiDestination"] == {f"<{name}>"} == {flat(target["Arn"])}


def test_a_function_as_a_rule_target_gets_the_consumer_api_and_its_failures_caught():
    stack, receiver = own_stack()
    target = targets.LambdaFunction(function(stack), retry_attempts=3)
    assert receiver.subscribe(
        "Work", events=["*"], target=target, consumer_api=True
    ).idempotency_table
    document = template(stack)
    assert only(document, "Lambda::EventInvokeConfig", "Function")["DestinationConfig"]["OnFailure"]
    assert rule_of(document, "Work")[1]["Targets"][0]["RetryPolicy"] == {"MaximumRetryAttempts": 3}


def test_a_mistake_in_a_target_or_its_pattern_fails_at_synth():
    stack, receiver = own_stack()
    queue, plain = sqs.Queue(stack, "Queue"), SecretValue.unsafe_plain_text("hunter2")
    elsewhere = sqs.Queue(Stack(stack.node.root, "Other", env=ENV), "Queue")
    foreign = sqs.Queue.from_queue_arn(stack, "Foreign", f"arn:aws:sqs:{REGION}:222222222222:q")
    oauth = events.Authorization.oauth(
        authorization_endpoint=URL,
        client_id="id",
        client_secret=plain,
        http_method=events.HttpMethod.POST,
    )
    host = CfnParameter(stack, "Host").value_as_string

    def https(url=URL, authorization=AUTHORIZATION, **more):
        return {"target": HttpsEndpoint(url, authorization=authorization, **more)}

    mistakes = [
        (https("http://api.example.com"), "must start with https://"),
        (https(f"http://{host}/hook"), "must start with https://"),
        (https("api.example.com"), "must start with https://"),
        (https("https://me:hunter2@api.example.com"), "holds a credential"),
        (https("https://"), "a host and a path"),
        (https(authorization=events.Authorization.api_key("x", plain)), "appear in the template"),
        (https(authorization=events.Authorization.basic("me", plain)), "appear in the template"),
        (https(authorization=oauth), "appear in the template"),
        (https(authorization="hunter2"), "must be an events.Authorization"),
        (https(rate_limit=0), "rate_limit"),
        ({"target": URL}, "HttpsEndpoint.url"),
        ({"target": targets.SqsQueue(queue, dead_letter_queue=queue)}, "own dead_letter_queue"),
        ({"target": targets.SqsQueue(foreign)}, "can't take a dead-letter queue"),
        ({"target": targets.SqsQueue(elsewhere)}, "Pass that stack as scope="),
        ({"where": {"session_id": "s1"}}, r"must be a list .* \['s1'\]"),
        ({"where": {"session_id": []}}, "must be a list"),
        ({"where": {"$or": [{"a": {"b": 1}}, {"c": [1]}]}}, "must be a list of the"),
        ({"where": {}}, "must be a pattern"),
        ({"where": "session_id = s1"}, "must be a pattern"),
    ]
    for number, (changes, message) in enumerate(mistakes):
        with pytest.raises(ConfigurationError, match=message) as caught:
            receiver.subscribe(f"S{number}", **{"events": ["*"], "target": queue} | changes)
        assert "hunter2" not in str(caught.value)
    assert receiver.subscribe("Token", events=["*"], **https(f"https://{host}/hook"))


def test_a_where_pattern_keeps_other_sessions_out(rig):
    stack, receiver = own_stack(endpoint="local")
    where = {"session_id": ["s1", {"prefix": "room-"}], "note": [None, {"exists": False}]}
    receiver.subscribe("Work", events=["*"], where=where, target=sqs.Queue(stack, "Queue"))
    pattern = json.loads(rule_of(template(stack), "Work")[1]["EventPattern"])
    assert pattern["detail"]["data"] == where
    queue = rig.subscribe("Work", pattern)
    for session in ("s1", "s2", "room-7"):
        rig.post(session, body_of("session.ended", session_id=session))
    assert ids(rig.take_events(queue)) == ["s1", "room-7"]


@pytest.mark.parametrize(
    "types", [["report.ready", "session.ended"], "report.ready, session.ended"]
)
def test_context_gives_an_https_subscription_without_the_token_in_the_template(types):
    document = template(default_stack(httpsUrl=URL, httpsEvents=types, httpsSecretName="my/token"))
    assert rule_of(document, "Https")[1]["EventPattern"]["detail-type"] == [
        "report.ready",
        "session.ended",
    ]
    assert only(document, "Events::Connection")["AuthParameters"]["ApiKeyAuthParameters"] == {
        "ApiKeyName": "Authorization",
        "ApiKeyValue": "Bearer {{resolve:secretsmanager:my/token:SecretString:::}}",
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"httpsUrl": URL}, "needs both"),
        ({"httpsEvents": "*"}, "needs both"),
        ({"httpsUrl": URL, "httpsSecretName": "Bearer abc"}, "not its value"),
        ({"httpsUrl": URL, "httpsSecretName": "s", "httpsEvents": "report.redy"}, "Did you mean"),
        ({"httpsUrl": URL, "httpsSecretName": "s", "httpsEvents": []}, "at least one"),
    ],
)
def test_bad_context_for_an_https_subscription_fails_at_synth(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        default_stack(**settings)


def test_a_consumer_in_a_third_stack_is_announced_there():
    stack, receiver = own_stack()
    queues, workers = (Stack(stack.node.root, name, env=ENV) for name in ("Queues", "Workers"))
    queue, worker = sqs.Queue(queues, "Queue"), function(workers)
    queue.grant_consume_messages(worker)
    receiver.subscribe("Work", events=["*"], target=queue).add_consumer_api(worker)
    parameter = only(template(workers), "SSM::Parameter")
    assert parameter["Name"].startswith("/votinova/Shop-Polls/consumers/Work/")
    assert "VotinovaIdempotency" in json.loads(flat(parameter["Value"]))["table"]
    assert workers not in queues.dependencies


def test_a_rule_target_that_puts_its_role_under_the_rule_makes_no_cycle():
    stack, receiver = own_stack()
    receiver.subscribe("Work", events=["*"], target=targets.EventBus(events.EventBus(stack, "Bus")))
    [target] = rule_of(template(stack), "Work")[1]["Targets"]
    assert ("DeadLetterConfig" in target, "RetryPolicy" in target) == (True, False)


def encrypted_firehose(stack, key):
    stream = firehose.DeliveryStream(
        stack,
        "Stream",
        encryption=firehose.StreamEncryption.customer_managed_key(key),
        destination=firehose.S3Bucket(s3.Bucket(stack, "Bucket")),
    )
    return targets.FirehoseDeliveryStream(stream)


ENCRYPTED = {
    "Firehose": encrypted_firehose,
    "Kinesis": lambda stack, key: targets.KinesisStream(
        kinesis.Stream(stack, "Stream", encryption_key=key)
    ),
    "queue": lambda stack, key: sqs.Queue(stack, "Queue", encryption_master_key=key),
    "topic": lambda stack, key: sns.Topic(stack, "Topic", master_key=key),
    "bus": lambda stack, key: events.EventBus(stack, "Bus", kms_key=key),
}


@pytest.mark.parametrize("kind", ENCRYPTED)
def test_the_role_may_use_the_targets_key_and_that_of_the_dead_letters(kind):
    stack, _ = own_stack()
    ours, theirs = kms.Key(stack, "OurKey"), kms.Key(stack, "TheirKey")
    receiver = VotinovaReceiver(stack, "Encrypted", encryption_key=ours)
    receiver.subscribe("Work", events=["*"], target=ENCRYPTED[kind](stack, theirs))
    document = template(stack)
    role = flat(rule_of(document, "Work")[1]["Targets"][0]["RoleArn"])
    policies = resources(document, "IAM::Policy").values()
    [policy] = (allowed(each) for each in policies if flat(each["Roles"][0]) == role)
    usable = policy.get("kms:GenerateDataKey", set()) | policy.get("kms:GenerateDataKey*", set())
    assert usable == {flat(stack.resolve(key.key_arn)) for key in (ours, theirs)}
    assert kind == "Kinesis" or policy["kms:Decrypt"] == usable
