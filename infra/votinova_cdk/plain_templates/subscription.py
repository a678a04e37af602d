"""Builds subscription.json, a plain CloudFormation template that subscribes one function.

The template also creates a table, in which the function records its finished deliveries.
"""

import re
from typing import cast

from aws_cdk import App, CfnOutput, CliCredentialsStackSynthesizer, Fn, RemovalPolicy, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from votinova_receiver.bus.envelope import subscription_pattern
from votinova_receiver.declaration import BY_HAND, BY_ONCE, ConsumerParameter
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_shared.commands import Address

from ..monitoring.alarms import Alarms, watch_overdue
from ..monitoring.dashboard import save_story
from ..parts import BusParts
from ..policy import allow
from ..subscriptions.consumer_api import TABLE_ACTIONS, TABLE_ID, make_table
from ..subscriptions.route import Route
from .plain import BOUNDARY, Json, given_or, id_of, optional, swap, synthesise, unless_given

# These placeholders are used during the synth, and then replaced with template parameters.
_RECEIVER = "StandInReceiver"
_NAME = "StandInName"
_BUS = "StandInBus"
_ENDPOINT = "StandInEndpoint"
_WRITER = "StandInWriter"
_STACK = "StandInStack"
_DEADLINE = 987_654_321
# By default, a receiver is named "<stack name>-Webhooks". This expression removes "-Webhooks" from
# the parameter `Receiver`, to get the name of the receiver's stack.
_DEFAULT_STACK = {"Fn::Select": [0, {"Fn::Split": ["-Webhooks/", {"Fn::Sub": "${Receiver}/"}]}]}
_PARAMETERS: dict[str, Json] = {
    "Receiver": {
        "description": "The ReceiverName output of the receiver's stack",
        "allowed_pattern": r"[\w-]+",
    },
    "AlarmTopicArn": {
        "description": "The AlarmTopicArn output of the receiver's stack",
        "allowed_pattern": r"arn:\S+",
    },
    "Name": {
        "description": "The subscription's name, also used in its table's name",
        "allowed_pattern": r"[\w-]{1,64}",
    },
    "Events": {
        "description": "The event types to send to the function, separated by commas",
        "type": "CommaDelimitedList",
        "allowed_pattern": "|".join(map(re.escape, CATALOGUE)),
        "constraint_description": f"must list some of {', '.join(CATALOGUE)}",
    },
    "Function": {
        "description": "The name of the Lambda function that gets the events",
        "allowed_pattern": r"[\w-]{1,64}",
    },
    "FunctionRole": {
        "description": "The name of the function's execution role",
        "allowed_pattern": r"[\w+=,.@-]{1,64}",
    },
    "DeadlineSeconds": {
        "description": (
            "Raise an alarm if the function hasn't finished a delivery after this many seconds. "
            "0 means the default, 15 minutes."
        ),
        "default": "0",
        "allowed_pattern": r"0|[6-9]\d|[1-9]\d{2,3}|[1-7]\d{4}|8[0-5]\d{3}|86[0-3]\d\d|86400",
        "constraint_description": "must be 0, or a whole number from 60 to 86400",
    },
    "WrittenBy": {
        "description": (
            "How the function records finished deliveries: 'hand' (by hand, in your code) or "
            "'once' (our decorator)"
        ),
        "default": BY_HAND,
        "allowed_values": [BY_HAND, BY_ONCE],
    },
    "TableName": optional(
        "a retained table to reuse",
        rf".*{TABLE_ID}.*",
        f"a table name that contains {TABLE_ID}",
    ),
    "ReceiverStack": optional(
        "the receiver's stack. Default: the value of Receiver without its final -Webhooks.",
        r"[\w:/-]+",
        "a stack's name or id",
    ),
    "EventBusName": optional(
        "the name of the receiver's bus, if the receiver uses an existing bus",
        r"[\w./-]+",
        "a name",
    ),
    "Endpoint": optional("the receiver's endpoint= name in CDK code", r"[\w.-]+", "a name"),
    "PermissionsBoundary": BOUNDARY,
}


def make_template() -> Json:
    stack = Stack(
        App(analytics_reporting=False),
        _NAME,
        description="Sends Votinova's events to one function, and records finished deliveries",
        synthesizer=CliCredentialsStackSynthesizer(),
    )
    role = iam.Role.from_role_name(stack, "Role", Fn.ref("FunctionRole"))
    arn = stack.format_arn(service="lambda", resource=f"function:{Fn.ref('Function')}")
    function = lambda_.Function.from_function_attributes(
        stack, "Target", function_arn=arn, role=role, same_environment=True
    )
    topic = sns.Topic.from_topic_arn(stack, "Topic", Fn.ref("AlarmTopicArn"))
    bus = events.EventBus.from_event_bus_name(stack, "Bus", _BUS)
    # The alarms suggest commands whose --stack may be only a guess. Add --endpoint too, so that a
    # command with a wrong stack fails instead of acting on another receiver.
    address = Address.of(
        stack=_STACK, region=stack.region, account=stack.account, endpoint=_ENDPOINT
    )
    alarms = Alarms(f"{_RECEIVER}/", topic, address)
    route = Route(
        stack,
        "Subscription",
        name=_NAME,
        parts=BusParts(endpoint=_ENDPOINT, bus=bus, key=None, alarms=alarms),
        pattern=subscription_pattern(_ENDPOINT, _NAME, ["*"]),
        target=function,
        catch_function_errors=True,
    )
    watch_overdue(route, alarms, _NAME, _ENDPOINT)
    groups = [f"/aws/events/{_RECEIVER}", f"/aws/lambda/{Fn.ref('Function')}"]
    save_story(stack, "Story", _RECEIVER, f"{_NAME} in {Fn.ref('Function')}", groups)
    # Users deploy their own Lambda function before this stack, so they must give that function the
    # table's name before the table exists. That is why the name follows a fixed pattern.
    table = make_table(stack, None, RemovalPolicy.RETAIN, f"{_RECEIVER}-{_NAME}-{TABLE_ID}")
    table_arn = stack.format_arn(service="dynamodb", resource=f"table/{table.table_name}")
    grant = iam.Policy(stack, "Grant", policy_name=f"{_RECEIVER}-{_NAME}", roles=[role])
    allow(grant, TABLE_ACTIONS, table_arn)
    declared = ConsumerParameter(_NAME, table.table_name, Fn.ref("Function"), _DEADLINE)
    declared = declared._replace(written_by=_WRITER, log_group=groups[-1])
    name = declared.name(_RECEIVER, "template")
    parameter = ssm.StringParameter(
        stack, "Consumer", parameter_name=name, string_value=declared.value()
    )
    # Two subscriptions can share a role, so give this inline policy a unique name.
    letters = cast(Construct, route.dead_letter_queue.node.scope)
    sending = cast(iam.CfnPolicy, letters.node.find_child("Policy").node.default_child)
    sending.policy_name = f"{_RECEIVER}-{_NAME}-Letters"
    rule = cast(events.CfnRule, route.rule.node.default_child)
    rule.add_property_override("EventPattern.detail-type", Fn.ref("Events"))
    rule.node.add_dependency(grant, function.node.find_child("EventInvokeConfig"))
    parameter.node.add_dependency(rule)
    CfnOutput(stack, "ReceiptsTable", value=table.table_name)
    CfnOutput(stack, "DeadLetterQueueArn", value=route.dead_letter_queue.queue_arn)
    template = synthesise(
        stack, _PARAMETERS, "TableName", "ReceiverStack", "EventBusName", "Endpoint"
    )

    # Let CloudFormation name the queue, because a name made of the parameters could be too long.
    queue = id_of(route.dead_letter_queue)
    resources = template["Resources"]
    del resources[queue]["Properties"]["QueueName"]
    resources[id_of(route.alarm)]["Properties"]["Dimensions"][0]["Value"] = {
        "Fn::GetAtt": [queue, "QueueName"]
    }
    template = unless_given(template, id_of(table), "TableName", ({"Ref": id_of(table)}, None))
    stand_ins = {
        _RECEIVER: "Receiver",
        _NAME: "Name",
        _BUS: given_or("EventBusName", {"Ref": "Receiver"}),
        _ENDPOINT: given_or("Endpoint", {"Ref": "Receiver"}),
        _STACK: given_or("ReceiverStack", _DEFAULT_STACK),
        _WRITER: "WrittenBy",
        str(_DEADLINE): "DeadlineSeconds",
    }
    return cast(Json, swap(template, stand_ins))
