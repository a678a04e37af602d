"""Decides in which table, and under which name, a handler keeps its records.

Take care when changing how names are chosen. A deployed handler that gets a new name can't find
its records, and repeats finished work.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import VotinovaError
from . import legacy
from .environment import SUBSCRIPTION_VARIABLE, TABLE_VARIABLE, Variables
from .records import DEFAULT_NAME, GUEST, RECEIPT, SESSION_SUFFIX, STEP, EntryPoint


class Options(NamedTuple):
    """What the user passed to the decorator `@once()` or `@once_per_session()`."""

    subscription: str | None = None
    table: str | None = None
    after: tuple[str, ...] = ()  # the event types that `once_per_session` waits for

    @property
    def suffix(self) -> str:
        return SESSION_SUFFIX if self.after else ""

    def table_name(self, variables: Variables) -> str:
        return self.table or _required(variables.table, TABLE_VARIABLE)

    def declared_name(self, variables: Variables) -> str:
        default = (
            DEFAULT_NAME if variables.subscriptions and not self.table else variables.subscription
        )
        return (self.subscription or _required(default, SUBSCRIPTION_VARIABLE)) + self.suffix

    def uses_own_table(self, variables: Variables) -> bool:
        """Return whether the handler uses the table that `subscribe` made for this Lambda.

        The command line can report only on records in that table.
        """
        if not variables.subscriptions:
            return False
        return self.table_name(variables) == (variables.own_table or variables.table)


class Place(NamedTuple):
    """The values that mark a record as belonging to one handler."""

    name: str  # the prefix of the records' ids
    role: str = STEP
    # The id of the Lambda function that owns the records. It is empty if the user passed
    # `subscription=`, because several Lambda functions may then share the records on purpose.
    owner: str = ""
    former_names: Sequence[str] = ()  # id prefixes that an earlier release may have used


def place(
    variables: Variables,
    noted: EntryPoint,
    options: Options,
    own: Options | None,
    is_own: bool,
    received_at: int,
) -> Place:
    """Return the name and the role under which a handler records a delivery.

    - `noted`: the table's description of the entry point.
    - `options`: the arguments of this handler's decorator.
    - `own`: the arguments of the entry point's decorator, or None if it has no decorator.
    - `is_own`: whether this handler is the entry point, and not a step.
    """
    name = options.declared_name(variables)
    owner = "" if options.subscription else variables.own_table or variables.function
    if not options.uses_own_table(variables):
        return Place(name, GUEST, owner)
    name = noted.names.get(name, name)
    # A new entry point takes over the records of the old entry point. If the old entry point is
    # still called as a step, it needs a different name, or the two would share a record.
    if name == noted.name and own and own.subscription != options.subscription:
        name += "/step"
    former: Sequence[str] = ()
    if legacy.is_older(noted, name, received_at):
        former = legacy.former_names(variables.subscriptions.split(","), variables.function)
    return Place(name, RECEIPT if is_own else STEP, owner, former)


def _required(value: str, variable: str) -> str:
    if not value:
        raise VotinovaError(
            f"{variable} is not set. In your CDK app, pass consumer_api=True to subscribe(). "
            "Or pass table= and subscription= to @once()."
        )
    return value
