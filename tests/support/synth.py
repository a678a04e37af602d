"""Synthesises apps, and reads their templates."""

import copy
import functools
import json
import re
import tempfile
from pathlib import Path

from aws_cdk import App, Stack, Stage
from aws_cdk import aws_lambda as lambda_
from aws_cdk.assertions import Annotations, Match, Template

from tests.support.rig import ROOT
from votinova_cdk import ReceiverStack, VotinovaReceiver

FLAGS = json.loads((ROOT / "cdk.json").read_text())["context"]
_SCRATCH = tempfile.TemporaryDirectory(prefix="votinova-tests-")
ACCOUNT, REGION = "111111111111", "eu-central-1"
ENV = {"account": ACCOUNT, "region": REGION}
EVERY_SETTING = {
    "stackName": "Polls",
    "endpoint": "production",
    "alarmEmail": "ops@example.com",
    "silenceHours": "24",
    "retentionDays": 90,
    "throttleRate": "50",
    "throttleBurst": "60",
    "logRetention": "ONE_WEEK",
    "memorySize": "1024",
    "provisionedConcurrency": "2",
    "removalPolicy": "destroy",
    "tracing": "true",
    "kmsKeyArn": f"arn:aws:kms:{REGION}:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab",
    "domainName": "hooks.example.com",
    "certificateArn": f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/1234abcd",
    "hostedZoneId": "Z0123456789",
    "hostedZoneName": "example.com",
}
EXISTING = {
    "busName": "shared",
    "tableName": "old-ledger",
    "secretArn": f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:old-AbCdEf",
    "alarmTopicArn": f"arn:aws:sns:{REGION}:{ACCOUNT}:pager",
}


def synthesised_once(synthesise):
    """Cache the result for each set of arguments. Every caller gets a copy that it may change."""
    cached = functools.cache(synthesise)

    @functools.wraps(synthesise)
    def copy_of_result(*arguments, **keywords):
        return copy.deepcopy(cached(*arguments, **keywords))

    return copy_of_result


@synthesised_once
def default_template(**settings):
    return template(default_stack(**settings))


@synthesised_once
def plain_template(module):
    """The template that a module of `votinova_cdk.plain_templates` makes."""
    return module.make_template()


def new_app(context=None):
    """An app that needn't copy the receiver's code, which is a quarter of a small app's synth.

    The CDK stages an asset only if the app's folder doesn't have that asset yet.
    """
    folder = tempfile.mkdtemp(dir=_SCRATCH.name)
    for staged in _staged_assets():
        Path(folder, staged.name).symlink_to(staged)
    return App(context=context, outdir=folder)


@functools.cache
def _staged_assets():
    app = App(outdir=tempfile.mkdtemp(dir=_SCRATCH.name))
    stack = Stack(app, "Assets")
    receiver = VotinovaReceiver(stack, "Polls")
    receiver.subscribe("All", events=["*"], target=function(stack), consumer_api=True)
    return list(Path(app.outdir).glob("asset.*"))


def default_stack(**settings):
    context = FLAGS | {f"votinova:{name}": value for name, value in settings.items()}
    return ReceiverStack(new_app(context), "VotinovaReceiver")


def own_stack(**properties):
    """A receiver in someone else's app, which has none of our feature flags."""
    stack = Stack(new_app(), "Shop", env=ENV)
    return stack, VotinovaReceiver(stack, "Polls", **properties)


def function(scope, name="Function", **more):
    code = lambda_.Code.from_inline("def handler(event, context): pass")
    more.setdefault("runtime", lambda_.Runtime.PYTHON_3_13)
    return lambda_.Function(scope, name, code=code, handler="index.handler", **more)


@synthesised_once
def consumer_environment(*subscriptions):
    """What `subscribe` tells a function, but for the name of its table."""
    stack, receiver = own_stack()
    target = function(stack)
    for name in subscriptions:
        receiver.subscribe(name, events=["*"], target=target, consumer_api=True)
    variables = only(template(stack), "Lambda::Function", "Function")["Environment"]["Variables"]
    return {name: value for name, value in variables.items() if isinstance(value, str)}


def template(stack):
    document = Template.from_stack(stack).to_json()
    templates_in(Stage.of(stack).outdir)
    return document


def templates_in(folder):
    """CloudFormation refuses a null, and neither cfn-lint nor an emulator minds one."""
    paths = list(Path(folder).glob("*.template.json"))
    for path in paths:
        assert not has_null(json.loads(path.read_text())), f"{path.name} holds a null"
    return paths


def has_null(value):
    if isinstance(value, dict | list):
        return any(map(has_null, value.values() if isinstance(value, dict) else value))
    return value is None


def warnings(stack):
    found = Annotations.from_stack(stack).find_warning("*", Match.any_value())
    return [str(each.entry.data) for each in found]


def resources(document, kind):
    """Properties by logical id."""
    found = document["Resources"].items()
    return {
        name: each.get("Properties", {}) for name, each in found if each["Type"] == f"AWS::{kind}"
    }


def only(document, kind, starting=""):
    [found] = [
        each for name, each in resources(document, kind).items() if name.startswith(starting)
    ]
    return found


def consumer_parameters(document):
    """The SSM parameters that declare consumers, without the receiver's reservations."""
    parameters = resources(document, "SSM::Parameter").items()
    return {name: each for name, each in parameters if "OneReceiverPer" not in name}


def only_consumer_parameter(document):
    [found] = consumer_parameters(document).values()
    return found


def flat(value):
    """A template's value as text, with each reference as <logical id>."""
    match value:
        case {"Fn::Join": [glue, parts]}:
            return glue.join(map(flat, parts))
        case {"Ref": name} | {"Fn::GetAtt": [name, _]} | {"Fn::ImportValue": name}:
            return f"<{name}>"
    return value


def allowed(policy):
    """Each action with the resources that it is allowed on."""
    grants = {}
    for statement in policy["PolicyDocument"]["Statement"]:
        actions, arns = (
            value if isinstance(value, list) else [value]
            for value in (statement["Action"], statement["Resource"])
        )
        for action in actions if statement["Effect"] == "Allow" else ():
            grants.setdefault(action, set()).update(map(flat, arns))
    return grants


def granted(document, grantee):
    """What all the policies of a grant allow."""
    policies = resources(document, "IAM::ManagedPolicy").items()
    statements = [
        statement
        for name, policy in policies
        if name.startswith(grantee)
        for statement in policy["PolicyDocument"]["Statement"]
    ]
    return allowed({"PolicyDocument": {"Statement": statements}})


def rule_of(document, name):
    rules = resources(document, "Events::Rule").items()
    [found] = (each for each in rules if re.search(rf"votinova\.replay\.{name}\b", str(each)))
    return found
