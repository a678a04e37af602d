"""Runs ministack on loopback, in its own environment. Arguments go to hypercorn."""

import inspect
import json
import sys

from hypercorn.__main__ import main
from ministack.core import iam_actions, lambda_runtime
from ministack.services import eventbridge, lambda_svc
from ministack.services.cloudformation import provisioners

# ministack fails a deploy on this type. tests/cdk checks the saved queries instead.
provisioners._RESOURCE_HANDLERS["AWS::Logs::QueryDefinition"] = {
    "create": lambda logical_id, properties, stack: (logical_id, {}),
    "delete": lambda physical_id, properties: None,
}

# It also refuses alarms on metric math. They get a plain metric here; tests/cdk checks the math.
alarms = provisioners._RESOURCE_HANDLERS["AWS::CloudWatch::Alarm"]
create, update = alarms["create"], alarms["update"]


def without_math(properties):
    plain = {"Namespace": "Math", "MetricName": "Math", "Statistic": "Sum", "Period": 60}
    return plain | {name: value for name, value in properties.items() if name != "Metrics"}


alarms["create"] = lambda name, new, *rest: create(name, without_math(new), *rest)
alarms["update"] = lambda name, old, new, *rest: update(name, old, without_math(new), *rest)

# It checks log groups against the ARN without ":*", where AWS documents the one with it. It checks
# GetParametersByPath against "*", where AWS names the path, and a rule's targets against the bus,
# where AWS names the rule.
resource_arn = iam_actions.extract_resource_arn


def resource_arn_as_aws(*arguments, **keywords):
    given = inspect.signature(resource_arn).bind(*arguments, **keywords).arguments
    if given["service"] == "ssm" and b'"Path"' in given["body"]:
        path = json.loads(given["body"])["Path"]
        return f"arn:aws:ssm:{given['region']}:{given['account_id']}:parameter{path}"
    if given["service"] == "events" and b'"Rule"' in given["body"]:
        asked = json.loads(given["body"])
        rule = f"{asked.get('EventBusName', 'default')}/{asked['Rule']}"
        return f"arn:aws:events:{given['region']}:{given['account_id']}:rule/{rule}"
    arn = resource_arn(*arguments, **keywords)
    return f"{arn}:*" if given["service"] == "logs" and arn != "*" else arn


iam_actions.extract_resource_arn = resource_arn_as_aws

# It doesn't know which action this request is.
lambda_action = iam_actions._lambda_action
iam_actions._lambda_action = lambda method, path: (
    "GetFunctionEventInvokeConfig"
    if method == "GET" and path.endswith("/event-invoke-config")
    else lambda_action(method, path)
)


# It has connections and API destinations, but not their CloudFormation types.
def provide(kind, create, arn_field):
    def make(logical_id, properties, stack):
        name = f"{stack}-{logical_id}"[-64:]
        arn = json.loads(create(properties | {"Name": name})[2])[arn_field]
        return name, {"Arn": arn, "ArnForPolicy": arn}

    provisioners._RESOURCE_HANDLERS[f"AWS::Events::{kind}"] = {
        "create": make,
        "delete": lambda physical_id, properties: None,
    }


provide("Connection", eventbridge._create_connection, "ConnectionArn")
provide("ApiDestination", eventbridge._create_api_destination, "ApiDestinationArn")

# It lists a de-authorised connection with a time that botocore can't read.
list_connections = eventbridge._list_connections


def list_readable_connections(request):
    for connection in eventbridge._connections.values():
        connection.setdefault("LastAuthorizedTime", connection["CreationTime"])
    return list_connections(request)


eventbridge._list_connections = list_readable_connections

# Its Python workers lack the variable in which Lambda names the handler.
start_worker = lambda_runtime.Worker.__init__


def start_as_lambda(self, name, config, *rest, **more):
    variables = config.get("Environment", {}).get("Variables", {}) | {"_HANDLER": config["Handler"]}
    start_worker(self, name, config | {"Environment": {"Variables": variables}}, *rest, **more)


lambda_runtime.Worker.__init__ = start_as_lambda

# On AWS, a function without a qualifier is $LATEST, which is the name that CloudFormation uses.
invoke_config = lambda_svc._event_invoke_config
lambda_svc._event_invoke_config = lambda function, qualifier: invoke_config(
    function, qualifier or "$LATEST"
)

# A schedule's minute takes five seconds here, so that no test waits for a real one.
rate = eventbridge._parse_rate_seconds
eventbridge._parse_rate_seconds = lambda expression: rate(expression) and rate(expression) / 12
eventbridge._SCHEDULER_TICK_INTERVAL = 0.5
main(["ministack.app:app", "--workers", "0", *sys.argv[1:]])
