"""Decides in which table and under which name a handler keeps its records. It has no effects.

A handler finds its earlier records by that name, so a change here would make deployed functions
act again.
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
    after: tuple[str, ...] = ()  # the types that it awaits, if it acts on sessions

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
        """Only the table that `subscribe` gave the function has receipts."""
        return bool(variables.subscriptions) and self.table_name(variables) == (
            variables.own_table or variables.table
        )


class Place(NamedTuple):
    name: str  # with which the ids of its records start
    role: str = STEP
    owner: str = ""  # the Lambda, or empty if the user chose a name that Lambdas may share
    former_names: Sequence[str] = ()  # under which an earlier release may have recorded this event


def place(
    variables: Variables,
    noted: OwnHandler,
    options: Options,
    own: Options | None,
    is_own: bool,
    received_at: int,
) -> Place:
    """The place of a handler with these options, for a delivery that came at this time.

    `own` has the options of the own handler, or is None if Lambda calls a plain function. `is_own`
    says that this very call is Lambda's.
    """
    name = options.declared_name(variables)
    owner = "" if options.subscription else variables.own_table or variables.function
    if not options.uses_own_table(variables):
        return Place(name, GUEST, owner)
    name = noted.names.get(name, name)
    # If this step used to be the own handler, today's own handler has taken over its records, so
    # the step needs a new name. That repeats no work, because the own handler skips every delivery
    # that is done in those records, and so never calls the step for it.
    if name == noted.name and own and own.subscription != options.subscription:
        name += "/step"
    is_older = legacy.is_older(noted, name, received_at)
    former = (
        legacy.former_names(variables.subscriptions.split(","), variables.function)
        if is_older
        else ()
    )
    return Place(name, RECEIPT if is_own else STEP, owner, former)


def _required(value: str, variable: str) -> str:
    if not value:
        raise VotinovaError(
            f"{variable} is not set. Subscribe with consumer_api=True, or pass table= and "
            "subscription= to once()."
        )
    return value
