"""What `subscribe(consumer_api=True)` tells a function, and the names of its records."""

from collections.abc import Sequence

TABLE_VARIABLE = "VOTINOVA_IDEMPOTENCY_TABLE"
SUBSCRIPTION_VARIABLE = "VOTINOVA_SUBSCRIPTION"
RETENTION_VARIABLE = "VOTINOVA_RETENTION_DAYS"
# All the function's subscriptions, with commas. It is set only if the table is the function's own.
SUBSCRIPTIONS_VARIABLE = "VOTINOVA_SUBSCRIPTIONS"
# Tells one Lambda from another. Unlike its name, it lasts exactly as long as its own table.
OWNER_VARIABLE = "VOTINOVA_CONSUMER"
# The queues, by ARN and with commas, whose mappings read a returned list of failures.
REPORTING_VARIABLE = "VOTINOVA_REPORTING_QUEUES"

# In its own table a function's records go under this name, which no subscription can have. An
# event doesn't say which rule sent it, and subscriptions come and go.
OWN_NAME = "@function"


def former_names(subscriptions: Sequence[str], function_name: str | None) -> list[str]:
    """The names under which release 0.1.0 may have written to a function's own table.

    That was its first subscription's, or this other one if it bundled an old Powertools.
    """
    default = f"{function_name}.votinova_receiver.consumer._guard.<locals>.act"
    return [*subscriptions, *([default] if function_name else [])]
