"""What `subscribe(consumer_api=True)` and Lambda tell a function."""

from collections.abc import Mapping
from typing import NamedTuple, Self

TABLE_VARIABLE = "VOTINOVA_IDEMPOTENCY_TABLE"
SUBSCRIPTION_VARIABLE = "VOTINOVA_SUBSCRIPTION"
RETENTION_VARIABLE = "VOTINOVA_RETENTION_DAYS"  # it bounds how long a session's events are kept
# All the function's subscriptions, with commas. It is set only if the table is the function's own.
SUBSCRIPTIONS_VARIABLE = "VOTINOVA_SUBSCRIPTIONS"
# The name of the function's own table. It identifies the Lambda, even after that has moved.
OWN_TABLE_VARIABLE = "VOTINOVA_CONSUMER"
# The queues, by ARN and with commas, whose mappings read a returned list of failures.
REPORTING_VARIABLE = "VOTINOVA_REPORTING_QUEUES"
HANDLER_VARIABLE = "VOTINOVA_HANDLER"  # the own handler's name, from the synth or the user
# `_HANDLER` is Lambda's own setting. A monitoring layer puts itself there, and keeps the name of
# the user's handler in one of the others.
_LAMBDAS_HANDLER_VARIABLES = (
    "DD_LAMBDA_HANDLER",
    "ORIG_HANDLER",
    "SENTRY_INITIAL_HANDLER",
    "NEW_RELIC_LAMBDA_HANDLER",
    "_HANDLER",
)


class Variables(NamedTuple):
    """The variables that decide where a function's records go."""

    table: str = ""
    own_table: str = ""
    subscription: str = ""
    subscriptions: str = ""
    function: str = ""  # the Lambda's name
    handlers: tuple[str, ...] = ()  # each name given for the own handler, the most trusted first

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
