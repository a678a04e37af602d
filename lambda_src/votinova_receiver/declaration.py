"""How a subscription declares itself to the audit and the commands. Deployed stacks hold this."""

import json
from typing import Any, NamedTuple, Self, get_type_hints

from .errors import VotinovaError

CONNECTION = ", through the connection "  # in a rule's description, before the name
BY_ONCE, BY_HAND, BY_NOBODY = "once", "hand", "nobody"  # who writes a consumer's receipts


def rule_description(subscription: str, endpoint: str) -> str:
    """This description sets a rule that `subscribe` made apart from one made by hand."""
    return f"Subscription {subscription} of {endpoint}"


def consumers_path(receiver: str) -> str:
    return f"/votinova/{receiver}/consumers"


class ConsumerParameter(NamedTuple):
    """The SSM parameter that says where a subscription's consumer keeps its records."""

    subscription: str
    table: str
    function: str
    deadline: int = 0  # in seconds, if the subscription gave one
    written_by: str = BY_ONCE
    log_group: str = ""  # if it is known

    def name(self, receiver: str, suffix: str) -> str:
        return f"{consumers_path(receiver)}/{self.subscription}/{suffix}"

    def value(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self._fields[1:]})

    @classmethod
    def parse(cls, name: str, value: str) -> Self:
        try:
            given: dict[str, Any] = json.loads(value)
            parameter = cls(
                subscription_of(name), **{it: given[it] for it in cls._fields[1:] if it in given}
            )
            if all(map(isinstance, parameter, get_type_hints(cls).values())):
                return parameter
        except (TypeError, ValueError):
            pass
        raise VotinovaError(f"The SSM parameter {name} is malformed. Restore its previous version.")


def subscription_of(parameter_name: str) -> str:
    return parameter_name.split("/")[-2]
