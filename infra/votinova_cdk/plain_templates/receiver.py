"""template.json: `ReceiverStack` as a plain template."""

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

_STAND_IN, _STACK = "NameOfThisStack", "StandInStack"
_PARAMETERS: dict[str, Json] = {
    "CodeBucket": {
        "description": "The S3 bucket that holds code.zip, in this stack's region",
        "allowed_pattern": r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
    },
    "CodeKey": {
        "description": "The key of code.zip. It must change with each release.",
        "min_length": 1,
    },
    "Name": optional(
        "names the resources and the endpoint, in place of the stack's name. Never change it.",
        r"[A-Za-z][A-Za-z0-9-]{0,45}",  # a rule's name has 64 at most
        "a letter, then up to 45 letters, digits or hyphens",
    ),
    "AlarmEmail": optional("an address that gets the alarms", EMAIL, "one address"),
    "RetentionDays": {
        "description": "How many days rows are kept, and how old a timestamp may be",
        "default": str(DEFAULT_RETENTION_DAYS),
        # Not a Number, which would take 7.5.
        "allowed_pattern": r"[7-9]|[1-9]\d\d?|[12]\d\d\d|3[0-5]\d\d|36[0-4]\d|3650",
        "constraint_description": "must be a whole number from 7 to 3650",
    },
    "SilenceHours": optional(
        "raise an alarm after so many hours without a delivery",
        r"[1-9]\d?|1[0-5]\d|16[0-8]",
        "a whole number from 1 to 168",
    ),
    "TableName": optional("the ledger that a deleted stack left", r"[\w.-]{3,255}", "a name"),
    "SecretArn": optional(
        "the secret that a deleted stack left", r"arn:\S+:secret:\S+-\w{6}", "a whole ARN"
    ),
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
    # The alarm Silence depends on a parameter, so it stays out of the manifest and the dashboard.
    address = Address.of(stack=_STAND_IN, region=stack.region, account=stack.account)
    alarms = Alarms(f"{receiver.name}/", receiver.alarm_topic, address)
    hours = Token.as_number(Fn.ref("SilenceHours"))
    watch_silence(receiver, alarms, Metrics(receiver.endpoint, "", "", ""), hours)
    for construct in stack.node.find_all():
        if isinstance(construct, lambda_.CfnFunction):
            construct.code = construct.CodeProperty(
                s3_bucket=Fn.ref("CodeBucket"), s3_key=Fn.ref("CodeKey")
            )
    # The stack has outputs by two of the parameters' names, and CDK wants each id once.
    for name in ("TableName", "SecretArn"):
        stack.node.try_remove_child(name)
    conditions = ("AlarmEmail", "Name", "SilenceHours", "TableName", "SecretArn")
    template = synthesise(stack, _PARAMETERS, *conditions)

    children = ("Ledger", "Secret", "AlarmEmail", "SilenceAlarm")
    ledger_id, secret_id, email_id, silence_id = map(id_of, map(receiver.node.find_child, children))
    table, secret = {"Ref": ledger_id}, {"Fn::GetAtt": [secret_id, "Id"]}
    template["Outputs"] |= {"TableName": {"Value": table}, "SecretArn": {"Value": secret}}
    template["Resources"][email_id]["Condition"] = "HasAlarmEmail"
    template["Resources"][silence_id]["Condition"] = "HasSilenceHours"
    kept = "arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${TableName}"
    arn = {"Fn::GetAtt": [ledger_id, "Arn"]}, {"Fn::Sub": kept}
    template = unless_given(template, ledger_id, "TableName", (table, None), arn)
    template = unless_given(template, secret_id, "SecretArn", (secret, None))
    # The bus is named like the endpoint. A Ref to it is far shorter than the choice between Name
    # and the stack's name, which every alarm would repeat, and a direct upload has a size limit.
    dimension = {"Name": "endpoint", "Value": receiver.endpoint}
    template = replace(template, dimension, dimension | {"Value": {"Ref": id_of(receiver.bus)}})
    # Resources take the parameter Name if it is given, but a command needs the stack's true name.
    template = json.loads(json.dumps(template).replace(f"--stack {_STAND_IN}", f"--stack {_STACK}"))
    chosen = given_or("Name", {"Ref": "AWS::StackName"})
    return cast(Json, swap(template, {_STAND_IN: chosen, _STACK: "AWS::StackName"}))
