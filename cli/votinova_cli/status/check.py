"""Types for the `status` checks. Each check takes a `Survey`, and returns `Line`s to print."""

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
    NOTE = "note"  # worth knowing, but doesn't change the exit code
    SKIPPED = "skipped"  # the check couldn't run, which doesn't count as passing
    PROBLEM = "problem"


class Line(NamedTuple):
    """One finding in the report that `status` prints."""

    level: Level
    finding: str
    # What the user should do. Commands in this text are never wrapped, so that they can be copied.
    fix: str = ""
    # If the report has no problem, it ends with this warning instead of "All is well". Only a line
    # with Level.NOTE has a caveat.
    caveat: str = ""
    name: str = ""  # the name of the check that found this, such as "Secret"


ok = partial(Line, Level.OK)
note = partial(Line, Level.NOTE)
skipped = partial(Line, Level.SKIPPED)
problem = partial(Line, Level.PROBLEM)


class RefusedId(NamedTuple):
    id: str
    at: int
    reason: str


@dataclass
class Survey:
    """The state that all checks share: the options of `status`, and the facts found so far."""

    deployment: Deployment
    since: int
    wait: int
    subscriptions: list[Rule] = field(default_factory=list)
    tracked: list[str] = field(default_factory=list)  # subscriptions whose consumers record results
    secret_changed_at: float = 0
    # True if the receiver seems healthy now, so its health alarm should soon stop firing.
    is_recovering: bool = False
    never_arrived: list[RefusedId] = field(default_factory=list)

    @cached_property
    def alarms(self) -> "dict[str, MetricAlarmTypeDef]":
        """The receiver's alarms. Each key is an alarm's name without the prefix that all share."""
        prefix = self.deployment.manifest.alarm_prefix
        cloudwatch = self.deployment.aws.cloudwatch
        pages = cloudwatch.get_paginator("describe_alarms").paginate(AlarmNamePrefix=prefix)
        alarms = (alarm for page in pages for alarm in page["MetricAlarms"])
        return {alarm["AlarmName"].removeprefix(prefix): alarm for alarm in alarms}


def guarded(name: str, run: Callable[[], Line | Iterable[Line]], about: str = "") -> list[Line]:
    """Run a check and return its lines, labelled with `name`.

    A known error becomes a line too, so that the other checks still run. The error's line starts
    with `about`, such as a subscription's name.
    """
    lines: list[Line] = []
    try:
        result = run()
        lines.extend([result] if isinstance(result, Line) else result)
    except (*AWS_ERRORS, VotinovaError) as error:
        lines.append(_line_for_error(error, about))
    return [line._replace(name=line.name or name) for line in lines]


def _line_for_error(error: Exception, about: str) -> Line:
    cause: BaseException = error
    if isinstance(error, LedgerUnavailable) and error.__cause__:
        cause = error.__cause__
    prefix = f"{about}: " if about else ""
    advice = explain(error) or str(error)
    if is_the_callers(cause):
        return skipped(f"{prefix}couldn't run", advice)
    if error_code(cause) == "ResourceNotFoundException":
        return problem(f"{prefix}an AWS resource that it needs is gone", f"{RESTORE} {advice}")
    return problem(f"{prefix}failed with {error_code(cause)}", advice)
