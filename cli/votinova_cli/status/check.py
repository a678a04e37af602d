"""What a check of `status` is given, and what it gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.bus.rules import Rule
from votinova_receiver.errors import LedgerUnavailable, VotinovaError

from ..deployed.deployment import Deployment
from ..errors import explain, is_the_callers

if TYPE_CHECKING:
    from types_boto3_cloudwatch.type_defs import MetricAlarmTypeDef

RESTORE = "See 'Deleted by hand' in docs/runbook.md."


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # leaves the exit code alone
    SKIPPED = "skipped"  # it couldn't run, so it hasn't passed
    PROBLEM = "problem"


class Line(NamedTuple):
    """One line of the report."""

    level: Level
    finding: str
    fix: str = ""  # a command in it is printed unbroken, so that it can be copied
    caveat: str = ""  # for a note: a sentence that ends the report, in place of "All is well"
    name: str = ""  # of its check; by default, the one that `guarded` is given


ok, note = partial(Line, Level.OK), partial(Line, Level.NOTE)
skipped, problem = partial(Line, Level.SKIPPED), partial(Line, Level.PROBLEM)


class RefusedId(NamedTuple):
    id: str
    at: int
    reason: str


@dataclass
class Survey:
    """One run of `status`: its options, and what earlier checks have found for later ones."""

    deployment: Deployment
    since: int
    wait: int
    subscriptions: list[Rule] = field(default_factory=list)
    tracked: list[str] = field(default_factory=list)  # the subscriptions that have a consumer
    secret_changed_at: float = 0
    is_recovering: bool = False  # the heartbeat is about to clear its alarm
    never_arrived: list[RefusedId] = field(default_factory=list)

    @cached_property
    def alarms(self) -> "dict[str, MetricAlarmTypeDef]":
        """The receiver's alarms, by their names without its prefix."""
        prefix, cloudwatch = self.deployment.manifest.alarm_prefix, self.deployment.aws.cloudwatch
        pages = cloudwatch.get_paginator("describe_alarms").paginate(AlarmNamePrefix=prefix)
        found = (alarm for page in pages for alarm in page["MetricAlarms"])
        return {alarm["AlarmName"].removeprefix(prefix): alarm for alarm in found}


def guarded(name: str, run: Callable[[], Line | Iterable[Line]], about: str = "") -> list[Line]:
    """Run some checks. If AWS fails on one, say that, so that the others still show."""
    found: list[Line] = []
    try:
        result = run()
        found.extend([result] if isinstance(result, Line) else result)
    except (*AWS_ERRORS, VotinovaError) as error:
        cause = (error.__cause__ if isinstance(error, LedgerUnavailable) else None) or error
        prefix, advice = f"{about}: " if about else "", explain(error) or str(error)
        if is_the_callers(cause):
            found.append(skipped(f"{prefix}couldn't run", advice))
        elif error_code(cause) == "ResourceNotFoundException":
            found.append(problem(f"{prefix}something that it needs is gone", f"{RESTORE} {advice}"))
        else:
            found.append(problem(f"{prefix}failed with {error_code(cause)}", advice))
    return [each._replace(name=each.name or name) for each in found]
