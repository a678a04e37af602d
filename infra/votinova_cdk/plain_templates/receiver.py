"""Builds template.json, which is `ReceiverStack` as a plain CloudFormation template."""

import json
from typing import cast

from aws_cdk import App, CliCredentialsStackSynthesizer, Fn, Token
from aws_cdk import aws_lambda as lambda_

from votinova_receiver.settings import DEFAULT_RETENTION_DAYS
from votinova_shared.commands import Address
from votinova_shared.manifest import DEFAULT_STACK

from ..monitoring.alarms import Alarms, Metrics, watch_silence
from ..stack import ReceiverStack
from ..validation import EMAIL
from .plain import (
    BOUNDARY,
    Json,
    given_or,
    id_of,
    optional,
    replace,
    swap,
    synthesise,
    unless_given,
)

_STAND_IN = "NameOfThisStack"
_STACK = "StandInStack"
_PARAMETERS: dict[str, Json] = {
    "CodeBucket": {
        "description": "The S3 bucket that holds code.zip, in this stack's region",
        "allowed_pattern": r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
    },
    "CodeKey": {
        "description": "The S3 key of code.zip. Use a new key per release.",
        "min_length": 1,
    },
    "Name": optional(
        "resource name prefix (default: stack name). Don't edit once deployed.",
        r"[A-Za-z][A-Za-z0-9-]{0,45}",  # keeps rule names within 64 characters
        "a letter, then up to 45 letters, digits or hyphens",
    ),
    "AlarmEmail": optional("an address that gets the alarms", EMAIL, "one address"),
    "RetentionDays": {
        "description": "Days to keep deliveries. Older webhooks are refused.",
        "default": str(DEFAULT_RETENTION_DAYS),
        # The parameter is a String with a pattern, because a Number would also accept 7.5.
        "allowed_pattern": r"[7-9]|[1-9]\d\d?|[12]\d\d\d|3[0-5]\d\d|36[0-4]\d|3650",
        "constraint_description": "must be a whole number from 7 to 3650",
    },
    "SilenceHours": optional(
        "raise an alarm after this many hours without a delivery",
        r"[1-9]\d?|1[0-5]\d|16[0-8]",
        "a whole number from 1 to 168",
    ),
    "TableName": optional("a retained ledger table to reuse", r"[\w.-]{3,255}", "a name"),
    "SecretArn": optional("a retained secret to reuse", r"arn:\S+:secret:\S+-\w{6}", "a whole ARN"),
    "PermissionsBoundary": BOUNDARY,
}


def make_template() -> Json:
    stack = ReceiverStack(
        App(analytics_reporting=False),
        DEFAULT_STACK,
        read_context=False,
        stack_name=_STAND_IN,
        # This synthesizer doesn't make the template depend on a CDK bootstrap.
        synthesizer=CliCredentialsStackSynthesizer(),
        alarm_email=Fn.ref("AlarmEmail"),
        retention_days=Token.as_number(Fn.ref("RetentionDays")),
    )
    receiver = stack.receiver
    # Create the Silence alarm here, to keep it off the receiver's dashboard.
    # The alarm is deployed only if SilenceHours is set, so the dashboard can't rely on it.
    address = Address.of(stack=_STAND_IN, region=stack.region, account=stack.account)
    alarms = Alarms(f"{receiver.name}/", receiver.alarm_topic, address)
    hours = Token.as_number(Fn.ref("SilenceHours"))
    watch_silence(receiver, alarms, Metrics(receiver.endpoint, "", "", ""), hours)
    for construct in stack.node.find_all():
        if isinstance(construct, lambda_.CfnFunction):
            construct.code = construct.CodeProperty(
                s3_bucket=Fn.ref("CodeBucket"), s3_key=Fn.ref("CodeKey")
            )
    # Two of the stack's outputs have the same ids as parameters, which CDK doesn't allow. Remove
    # those outputs here, and add them back after the synth.
    for name in ("TableName", "SecretArn"):
        stack.node.try_remove_child(name)
    conditions = ("AlarmEmail", "Name", "SilenceHours", "TableName", "SecretArn")
    template = synthesise(stack, _PARAMETERS, *conditions)

    ledger_id = id_of(receiver.node.find_child("Ledger"))
    secret_id = id_of(receiver.node.find_child("Secret"))
    email_id = id_of(receiver.node.find_child("AlarmEmail"))
    silence_id = id_of(receiver.node.find_child("SilenceAlarm"))
    table = {"Ref": ledger_id}
    secret = {"Fn::GetAtt": [secret_id, "Id"]}
    template["Outputs"] |= {"TableName": {"Value": table}, "SecretArn": {"Value": secret}}
    template["Resources"][email_id]["Condition"] = "HasAlarmEmail"
    template["Resources"][silence_id]["Condition"] = "HasSilenceHours"
    existing_arn = (
        "arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${TableName}"
    )
    table_arns = ({"Fn::GetAtt": [ledger_id, "Arn"]}, {"Fn::Sub": existing_arn})
    template = unless_given(template, ledger_id, "TableName", (table, None), table_arns)
    template = unless_given(template, secret_id, "SecretArn", (secret, None))
    # Shorten the template: write the endpoint's name as a Ref to the bus, which has the same name.
    dimension = {"Name": "endpoint", "Value": receiver.endpoint}
    template = replace(template, dimension, dimension | {"Value": {"Ref": id_of(receiver.bus)}})
    # Resource names use the parameter `Name` if it is set. But the `--stack` option of a suggested
    # command must always be the real stack name, so give that option its own placeholder.
    template = json.loads(json.dumps(template).replace(f"--stack {_STAND_IN}", f"--stack {_STACK}"))
    chosen = given_or("Name", {"Ref": "AWS::StackName"})
    return cast(Json, swap(template, {_STAND_IN: chosen, _STACK: "AWS::StackName"}))
