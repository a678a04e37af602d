"""Decides in which table, and under which name, a handler keeps its records.

Nothing here reads or writes the table. A handler finds its earlier records by that name, so
changing these rules would make deployed functions repeat their work.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import VotinovaError
from . import legacy
from .environment import SUBSCRIPTION_VARIABLE, TABLE_VARIABLE, Variables
from .records import DEFAULT_NAME, GUEST, RECEIPT, SESSION_SUFFIX, STEP, OwnHandler


class Options(NamedTuple):
    """What the user passed to `once` or `once_per_session`."""

    subscription: str | None = None
    table: str | None = None
    after: tuple[str, ...] = ()  # the awaited event types; empty for `once`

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
        """Return whether the handler uses the table that `subscribe` gave its function.

        Only that table holds receipts.
        """
        if not variables.subscriptions:
            return False
        return self.table_name(variables) == (variables.own_table or variables.table)


class Place(NamedTuple):
    """The name, role and owner with which a handler stores its records."""

    name: str  # the prefix of the records' ids
    role: str = STEP
    # identifies the Lambda; empty if the user chose a name, which Lambdas may share
    owner: str = ""
    former_names: Sequence[str] = ()  # names that an earlier release may have used for this event


def place(
    variables: Variables,
    noted: OwnHandler,
    options: Options,
    own: Options | None,
    is_own: bool,
    received_at: int,
) -> Place:
    """Return where a handler with these options records a delivery received at this time.

    `own` holds the options of the entry point, or is None if Lambda calls a plain function.
    `is_own` is true if Lambda made this call itself, and false if the handler was called as a step.
    """
    name = options.declared_name(variables)
    owner = "" if options.subscription else variables.own_table or variables.function
    if not options.uses_own_table(variables):
        return Place(name, GUEST, owner)
    name = noted.names.get(name, name)
    # If this step was once the entry point, the current entry point has taken over its records, so
    # the step needs a new name. No work is repeated: the entry point skips every delivery that
    # those records show as done, and so never calls the step for that delivery.
    if name == noted.name and own and own.subscription != options.subscription:
        name += "/step"
    former: Sequence[str] = ()
    if legacy.is_older(noted, name, received_at):
        former = legacy.former_names(variables.subscriptions.split(","), variables.function)
    return Place(name, RECEIPT if is_own else STEP, owner, former)


def _required(value: str, variable: str) -> str:
    if not value:
        raise VotinovaError(
            f"{variable} is not set. Subscribe with consumer_api=True, or pass table= and "
            "subscription= to once()."
        )
    return value
