"""The environment variables that a consumer's Lambda function reads.

The CDK construct sets most of them. The others come from Lambda or from a monitoring layer.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

TABLE_VARIABLE = "VOTINOVA_IDEMPOTENCY_TABLE"
SUBSCRIPTION_VARIABLE = "VOTINOVA_SUBSCRIPTION"
RETENTION_VARIABLE = "VOTINOVA_RETENTION_DAYS"  # sets how long a session's events are stored
# The function's subscription names, separated by commas. CDK sets this variable only when it
# creates a DynamoDB table for the function.
SUBSCRIPTIONS_VARIABLE = "VOTINOVA_SUBSCRIPTIONS"
# The name of the table that the construct made for this Lambda function. Users may override
# TABLE_VARIABLE but not this variable, so its value also serves as a stable id for the function.
OWN_TABLE_VARIABLE = "VOTINOVA_CONSUMER"
# Comma-separated ARNs of the queues for which ReportBatchItemFailures is on.
REPORTING_VARIABLE = "VOTINOVA_REPORTING_QUEUES"
HANDLER_VARIABLE = "VOTINOVA_HANDLER"  # the handler that Lambda calls; set by CDK or by the user
# Variables that may name the user's handler. Lambda sets `_HANDLER`. Monitoring layers such as
# Datadog's replace the handler, and keep the original name in a variable of their own.
_LAMBDAS_HANDLER_VARIABLES = (
    "DD_LAMBDA_HANDLER",
    "ORIG_HANDLER",
    "SENTRY_INITIAL_HANDLER",
    "NEW_RELIC_LAMBDA_HANDLER",
    "_HANDLER",
)


class Variables(NamedTuple):
    """The environment variables that tell `@once()` where in DynamoDB to record finished work."""

    table: str = ""
    own_table: str = ""
    subscription: str = ""
    subscriptions: str = ""
    function: str = ""  # the Lambda's name
    handlers: tuple[str, ...] = ()  # possible names of the Lambda's handler, most reliable first

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        handlers = map(environ.get, (HANDLER_VARIABLE, *_LAMBDAS_HANDLER_VARIABLES))
        return cls(
            table=environ.get(TABLE_VARIABLE, ""),
            own_table=environ.get(OWN_TABLE_VARIABLE, ""),
            subscription=environ.get(SUBSCRIPTION_VARIABLE, ""),
            subscriptions=environ.get(SUBSCRIPTIONS_VARIABLE, ""),
            function=environ.get("AWS_LAMBDA_FUNCTION_NAME", ""),
            handlers=tuple(filter(None, handlers)),
        )
