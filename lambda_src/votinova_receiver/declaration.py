"""Defines how a deployed stack describes its consumers.

Each subscription has an EventBridge rule with a fixed description, and may have SSM parameters. The
sweeper and the command line read these to find the consumers.

Keep both formats backward compatible, because deployed stacks already use them.
"""

import json
from typing import Any, NamedTuple, Self, get_type_hints

from .errors import VotinovaError

# A rule that targets an HTTPS URL names its EventBridge connection in its description. Example:
# "Subscription crm of prod, through the connection backend".
CONNECTION = ", through the connection "
# The values of `ConsumerParameter.written_by`: who marks a consumer's deliveries as finished.
BY_ONCE = "once"  # this package's `@once()` decorator
BY_HAND = "hand"  # the user's own code
BY_NOBODY = "nobody"


def rule_description(subscription: str, endpoint: str) -> str:
    """Return the description of a subscription's EventBridge rule."""
    return f"Subscription {subscription} of {endpoint}"


def consumers_path(receiver: str) -> str:
    return f"/votinova/{receiver}/consumers"


class ConsumerParameter(NamedTuple):
    """An SSM parameter that names a consumer's function and DynamoDB table."""

    subscription: str
    table: str
    function: str
    deadline: int = 0  # seconds allowed to finish a delivery; 0 if the subscription sets none
    written_by: str = BY_ONCE
    log_group: str = ""  # the function's log group; empty if unknown

    def name(self, receiver: str, suffix: str) -> str:
        return f"{consumers_path(receiver)}/{self.subscription}/{suffix}"

    def value(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self._fields[1:]})

    @classmethod
    def parse(cls, name: str, value: str) -> Self:
        try:
            given: dict[str, Any] = json.loads(value)
            stored_fields = {field: given[field] for field in cls._fields[1:] if field in given}
            parameter = cls(subscription_of(name), **stored_fields)
            field_types = get_type_hints(cls).values()
            if all(map(isinstance, parameter, field_types)):
                return parameter
        except (TypeError, ValueError):
            pass
        raise VotinovaError(f"The SSM parameter {name} is malformed. Restore its previous version.")


def subscription_of(parameter_name: str) -> str:
    return parameter_name.split("/")[-2]
