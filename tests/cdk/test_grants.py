import json
import re
from fnmatch import fnmatchcase

import pytest
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sqs as sqs

from tests.support.synth import (
    flat,
    function,
    granted,
    own_stack,
    resources,
    template,
)
from votinova_cdk import ConfigurationError
from votinova_receiver.consumer.records import body_id


def test_grants_cover_subscriptions_made_before_and_after():
    stack, receiver = own_stack()
    receiver.subscribe("Before", events=["*"], target=sqs.Queue(stack, "Queue"))
    receiver.grant_read(iam.Role(stack, "Reader", assumed_by=iam.AccountRootPrincipal()))
    receiver.grant_operate(iam.Role.from_role_name(stack, "Operator", "operators"))
    receiver.subscribe("After", events=["*"], target=function(stack))
    document = template(stack)
    read, operate = (granted(document, name) for name in ("Reader", "Operator"))
    assert len(read["sqs:GetQueueAttributes"]) == len(operate["sqs:DeleteMessage"]) == 2
    assert "secretsmanager:GetSecretValue" in operate.keys() - read.keys()
    verbs = {action.partition(":")[2] for action in read}
    assert all(
        verb.startswith(("Describe", "Get", "BatchGet", "List", "Query", "Filter"))
        for verb in verbs
    )


@pytest.mark.parametrize("count", [1, 70])
@pytest.mark.parametrize("kind", [iam.User, iam.Group])
@pytest.mark.slow
def test_a_grant_fits_iams_limits(kind, count):
    stack, receiver = own_stack()
    receiver.grant_operate(kind(stack, "Person"))
    queue = sqs.Queue(stack, "Queue")
    for number in range(count):
        receiver.subscribe(f"{number:064}", events=["*"], target=queue)
    document = template(stack)

    def size(policy):  # no resolved reference is longer than this one
        text = json.dumps(json.loads(json.dumps(policy["PolicyDocument"]), object_hook=flat))
        text = re.sub(r"<(?!AWS)\w+>", "x" * 200, text)
        return len(text.replace(" ", ""))

    inline = [each for name, each in resources(document, "IAM::Policy").items() if "Person" in name]
    assert sum(map(size, inline)) <= 2048
    managed = resources(document, "IAM::ManagedPolicy").values()
    assert 0 < len(managed) <= 3
    assert all(size(each) <= 6144 and (each.get("Users") or each["Groups"]) for each in managed)
    assert len(granted(document, "Person")["sqs:DeleteMessage"]) == count


def test_a_grant_leaves_alone_a_role_that_cdk_may_not_change():
    stack, receiver = own_stack()
    receiver.grant_read(iam.Role.from_role_name(stack, "Frozen", "frozen", mutable=False))
    receiver.grant_read(iam.Role.from_role_arn(stack, "Far", "arn:aws:iam::222222222222:role/far"))
    receiver.grant_read(iam.Role.from_role_name(stack, "Ours", "ours"))
    policies = resources(template(stack), "IAM::ManagedPolicy").values()
    assert [each.get("Roles") for each in policies] == [None, None, ["ours"]]
    for grantee in (iam.ServicePrincipal("ec2.amazonaws.com"), "operators"):
        with pytest.raises(ConfigurationError, match="role, user or group"):
            receiver.grant_read(grantee)


def test_an_operator_can_set_the_state_of_the_test_alarm_alone():
    stack, receiver = own_stack()
    receiver.grant_operate(iam.User(stack, "Operator"))
    [alarm] = granted(template(stack), "Operator")["cloudwatch:SetAlarmState"]
    assert alarm.endswith(":alarm:Shop-Polls/Test")


def test_no_grant_reads_the_bodies_that_consumers_keep():
    stack, receiver = own_stack()
    receiver.grant_operate(iam.User(stack, "Operator"))
    [policy] = resources(template(stack), "IAM::ManagedPolicy").values()
    [statement] = (it for it in policy["PolicyDocument"]["Statement"] if "Idempotency" in str(it))
    [excluded] = statement["Condition"]["ForAllValues:StringNotLike"]["dynamodb:LeadingKeys"]
    assert statement["Action"] == ["dynamodb:BatchGetItem", "dynamodb:DescribeTable"]
    assert fnmatchcase(body_id("name", "endpoint", "s1", "report.ready"), excluded)
