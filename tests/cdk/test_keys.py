"""Whoever writes to a given topic, queue or bus may use its key, or the synth says otherwise."""

import pytest
from aws_cdk import Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from tests.support.synth import (
    ACCOUNT,
    ENV,
    REGION,
    allowed,
    flat,
    granted,
    new_app,
    only,
    template,
    warnings,
)
from votinova_cdk import ConfigurationError, VotinovaReceiver

KEY_ARN = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/1234abcd"


@pytest.fixture
def stack():
    return Stack(new_app(), "Shop", env=ENV)


def key_without_iam(stack):
    administrator = iam.ArnPrincipal(f"arn:aws:iam::{ACCOUNT}:role/Administrator")
    statement = iam.PolicyStatement(principals=[administrator], actions=["kms:*"], resources=["*"])
    return kms.Key(stack, "Key", policy=iam.PolicyDocument(statements=[statement]))


KEYS = {
    "own": lambda stack: kms.Key(stack, "Key"),
    "own alias": lambda stack: kms.Key(stack, "Key").add_alias("alias/shop"),
    "imported": lambda stack: kms.Key.from_key_arn(stack, "Key", KEY_ARN),
    "imported alias": lambda stack: kms.Alias.from_alias_name(stack, "Key", "alias/shop"),
    "another account's": lambda stack: kms.Key.from_key_arn(
        stack, "Key", KEY_ARN.replace(ACCOUNT, "2" * 12)
    ),
    "without IAM": key_without_iam,
    "AWS's": lambda stack: kms.Alias.from_alias_name(stack, "Key", "alias/aws/sns"),
}
RESOURCES = {
    "queue": lambda stack, key: sqs.Queue(stack, "Given", encryption_master_key=key),
    "topic": lambda stack, key: sns.Topic(stack, "Given", master_key=key),
    "bus": lambda stack, key: events.EventBus(stack, "Given", kms_key=key),
}


def key_warnings(stack):
    return [text for text in warnings(stack) if "votinova:keyAccess" in text]


def admits(stack, service):
    statements = only(template(stack), "KMS::Key")["KeyPolicy"]["Statement"]
    return any(
        service in str(each["Principal"]) and "kms:GenerateDataKey*" in each["Action"]
        for each in statements
    )


def own_key_arn(stack):
    return flat(stack.resolve(stack.node.find_child("Key").key_arn))


def subscribe(stack, target):
    return VotinovaReceiver(stack, "Polls").subscribe("Work", events=["*"], target=target)


@pytest.mark.parametrize("key", ["own", "own alias"])
def test_cloudwatch_may_use_the_key_of_a_given_alarm_topic_in_another_stack(stack, key):
    shared = Stack(stack.node.root, "Shared", env=ENV)
    VotinovaReceiver(stack, "Polls", alarm_topic=RESOURCES["topic"](shared, KEYS[key](shared)))
    assert admits(shared, "cloudwatch.amazonaws.com")
    assert key_warnings(stack) == []


def test_an_alarm_topic_with_aws_own_key_is_refused(stack):
    topic = RESOURCES["topic"](stack, KEYS["AWS's"](stack))
    with pytest.raises(ConfigurationError, match=r"CloudWatch can't .* customer key"):
        VotinovaReceiver(stack, "Polls", alarm_topic=topic)


def topic_with_a_key_on_its_l1(stack):
    topic = sns.Topic(stack, "Given")
    topic.node.default_child.kms_master_key_id = "1234abcd"
    return topic


@pytest.mark.parametrize(
    "make",
    [
        lambda stack: RESOURCES["topic"](stack, KEYS["imported"](stack)),
        lambda stack: RESOURCES["topic"](stack, KEYS["imported alias"](stack)),
        lambda stack: sns.Topic.from_topic_attributes(
            stack, "Given", topic_arn=f"arn:aws:sns:{REGION}:{ACCOUNT}:pager", key_arn=KEY_ARN
        ),
        topic_with_a_key_on_its_l1,
    ],
)
def test_an_alarm_topics_key_that_cdk_cant_edit_gets_a_warning(stack, make):
    VotinovaReceiver(stack, "Polls", alarm_topic=make(stack))
    [text] = key_warnings(stack)
    assert "cloudwatch.amazonaws.com" in text


@pytest.mark.parametrize("kind", RESOURCES)
def test_a_subscriptions_role_is_granted_the_key_behind_an_alias(stack, kind):
    subscribe(stack, RESOURCES[kind](stack, KEYS["own alias"](stack)))
    policy = allowed(only(template(stack), "IAM::Policy", "PollsWork"))
    assert policy["kms:GenerateDataKey"] == {own_key_arn(stack)}
    assert key_warnings(stack) == []


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("imported alias", "only by an alias"),
        ("another account's", "another account"),
        ("without IAM", "neither the role nor its account"),
        ("imported", None),
        ("AWS's", None),  # its policy admits the account's roles
    ],
)
def test_the_synth_warns_where_a_grant_to_the_role_isnt_enough(stack, key, cause):
    subscribe(stack, RESOURCES["topic"](stack, KEYS[key](stack)))
    assert [cause in text for text in key_warnings(stack)] == ([True] if cause else [])


def test_naming_the_role_in_the_keys_policy_ends_the_warning(stack):
    key = key_without_iam(stack)
    role = subscribe(stack, RESOURCES["queue"](stack, key)).role
    actions = ["kms:Decrypt", "kms:GenerateDataKey*"]
    key.add_to_resource_policy(
        iam.PolicyStatement(principals=[role], actions=actions, resources=["*"])
    )
    assert key_warnings(stack) == []


def test_cdks_target_with_a_role_may_use_the_topics_key(stack):
    topic = RESOURCES["topic"](stack, KEYS["own"](stack))
    role = iam.Role(stack, "Sender", assumed_by=iam.ServicePrincipal("events.amazonaws.com"))
    subscribe(stack, targets.SnsTopic(topic, authorize_using_role=True, role=role))
    policy = allowed(only(template(stack), "IAM::Policy", "Sender"))
    assert policy["kms:GenerateDataKey"] == {own_key_arn(stack)}


def test_cdks_target_without_a_role_admits_eventbridge_to_a_key_set_on_the_l1(stack):
    queue = sqs.Queue(stack, "Given")
    queue.node.default_child.kms_master_key_id = KEYS["own"](stack).key_arn
    subscribe(stack, targets.SqsQueue(queue))
    assert admits(stack, "events.amazonaws.com")


def test_cdks_target_without_a_role_gets_a_warning_for_an_imported_key(stack):
    arn = f"arn:aws:sqs:{REGION}:{ACCOUNT}:work"
    queue = sqs.Queue.from_queue_attributes(stack, "Given", queue_arn=arn, key_arn=KEY_ARN)
    subscribe(stack, targets.SqsQueue(queue))
    [text] = key_warnings(stack)
    assert "events.amazonaws.com" in text


@pytest.mark.parametrize(
    "make",
    [
        lambda stack: targets.SnsTopic(RESOURCES["topic"](stack, KEYS["AWS's"](stack))),
        lambda stack: targets.SqsQueue(
            sqs.Queue(stack, "Given", encryption=sqs.QueueEncryption.KMS_MANAGED)
        ),
    ],
)
def test_cdks_target_without_a_role_is_refused_with_aws_own_key(stack, make):
    with pytest.raises(ConfigurationError, match="EventBridge can't"):
        subscribe(stack, make(stack))


@pytest.mark.parametrize("key", ["own", "own alias"])
def test_all_who_publish_may_use_the_key_of_a_given_bus(stack, key):
    receiver = VotinovaReceiver(stack, "Polls", bus=RESOURCES["bus"](stack, KEYS[key](stack)))
    receiver.grant_operate(iam.Role(stack, "Operator", assumed_by=iam.AccountRootPrincipal()))
    document = template(stack)
    for policy in (
        allowed(only(document, "IAM::Policy", "PollsReceiver")),
        allowed(only(document, "IAM::Policy", "PollsSweeper")),
        granted(document, "Operator"),
    ):
        assert policy["kms:GenerateDataKey"] == policy["kms:Decrypt"] == {own_key_arn(stack)}
    assert key_warnings(stack) == []


@pytest.mark.parametrize("key", ["imported", "imported alias", "without IAM"])
def test_a_given_bus_whose_key_may_refuse_the_functions_gets_a_warning(stack, key):
    VotinovaReceiver(stack, "Polls", bus=RESOURCES["bus"](stack, KEYS[key](stack)))
    [text] = key_warnings(stack)
    assert "Shop/Given" in text


def test_an_alias_as_the_encryption_key_grants_the_key_behind_it(stack):
    VotinovaReceiver(stack, "Polls", encryption_key=KEYS["own alias"](stack))
    policy = allowed(only(template(stack), "IAM::Policy", "PollsReceiver"))
    assert policy["kms:GenerateDataKey"] == {own_key_arn(stack)}


def test_a_bus_from_aws_events_targets_has_its_key_granted(stack):
    bus = events.EventBus(stack, "Given", kms_key=kms.Key.from_key_arn(stack, "Key", KEY_ARN))
    VotinovaReceiver(stack, "Polls").subscribe("Far", events=["*"], target=targets.EventBus(bus))
    policies = (each for each in template(stack)["Resources"].values() if "IAM" in each["Type"])
    assert KEY_ARN in str(list(policies))


def test_a_key_that_is_set_after_the_receiver_is_built_gets_a_warning(stack):
    topic = sns.Topic(stack, "Given")
    VotinovaReceiver(stack, "Polls", alarm_topic=topic)
    topic.node.default_child.kms_master_key_id = "alias/aws/sns"
    [text] = key_warnings(stack)
    assert "Set the key first" in text
