"""Runs ministack on loopback, in its own environment. Arguments go to hypercorn."""

import sys

from hypercorn.__main__ import main
from ministack.core import iam_actions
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

# It checks log groups against the ARN without ":*", where AWS documents the one with it.
resource_arn = iam_actions.extract_resource_arn


def resource_arn_as_aws(service, *rest, **more):
    arn = resource_arn(service, *rest, **more)
    return f"{arn}:*" if service == "logs" and arn != "*" else arn


iam_actions.extract_resource_arn = resource_arn_as_aws
main(["ministack.app:app", "--workers", "0", *sys.argv[1:]])
