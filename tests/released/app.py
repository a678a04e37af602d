"""An app as users of 0.1.0 wrote it. Never change it: the frozen ids are this app's."""

from aws_cdk import App, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from examples.sessions.app import SessionsStack
from tests.support.synth import ENV, EVERY_SETTING, default_stack, function, template
from votinova_cdk import VotinovaReceiver

# Each type that holds state or an address, with the properties whose change would replace it.
STATEFUL = {
    "AWS::ApiGatewayV2::Api": ["ProtocolType"],
    "AWS::ApiGatewayV2::DomainName": ["DomainName"],
    "AWS::ApiGatewayV2::Stage": ["ApiId", "StageName"],
    "AWS::CloudWatch::Alarm": ["AlarmName"],
    "AWS::CloudWatch::Dashboard": ["DashboardName"],
    "AWS::DynamoDB::Table": ["TableName", "KeySchema"],
    "AWS::Events::EventBus": ["Name"],
    "AWS::Events::Rule": ["Name", "EventBusName"],
    "AWS::Logs::LogGroup": ["LogGroupName"],
    "AWS::Logs::ResourcePolicy": ["PolicyName"],
    "AWS::SNS::Subscription": ["Endpoint", "Protocol", "TopicArn"],
    "AWS::SNS::Topic": ["TopicName"],
    "AWS::SQS::Queue": ["QueueName"],
    "AWS::SecretsManager::Secret": ["Name", "GenerateSecretString", "SecretString"],
}


def stacks():
    default = default_stack()
    app, receiver = default.node.root, default.receiver
    receiver.subscribe(
        "Reports", events=["report.ready"], target=function(default), consumer_api=True
    )
    yield "default", default
    yield "example", SessionsStack(app, "VotinovaSessions", receiver)
    yield "people", (people := Stack(app, "People"))
    receiver.grant_operate(iam.Role(people, "Operator", assumed_by=iam.AccountRootPrincipal()))

    yield "every setting", default_stack(**EVERY_SETTING)

    app = App()
    yield "own", (own := Stack(app, "Shop", env=ENV))
    yield "consumers", (other := Stack(app, "Consumers", env=ENV))
    receiver = VotinovaReceiver(own, "Polls", encryption_key=kms.Key(own, "Key"))
    for stack in (own, other):
        name, worker = stack.stack_name, function(stack, "Worker")
        batches = receiver.subscribe(f"{name}Queue", events=["*"], target=sqs.Queue(stack, "Queue"))
        batches.add_consumer_api(worker)
        receiver.subscribe(f"{name}Topic", events=["*"], target=sns.Topic(stack, "Topic"))
        receiver.subscribe(f"{name}Bus", events=["*"], target=events.EventBus(stack, "Bus"))
        receiver.subscribe(f"{name}Alias", events=["*"], target=worker.add_alias("live"))
        receiver.subscribe(
            f"{name}Uncaught", events=["*"], target=function(stack), catch_function_errors=False
        )


def identities(stacks, stateful):
    """For each stack, what an update must leave as it is."""
    return {name: identities_in(template(stack), stateful) for name, stack in list(stacks)}


def identities_in(document, stateful):
    return {
        logical_id: {"Type": each["Type"]}
        | {key: each.get("Properties", {}).get(key) for key in stateful[each["Type"]]}
        for logical_id, each in document["Resources"].items()
        if each["Type"] in stateful
    } | {
        str(output["Export"]["Name"]): output["Value"]
        for output in document.get("Outputs", {}).values()
        if "Export" in output
    }
