"""One line of `status`."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from votinova_receiver.aws import AWS_ERRORS

from ..errors import explain


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # leaves the exit code alone
    SKIPPED = "skipped"  # it couldn't run, so it hasn't passed
    PROBLEM = "problem"


class Check(NamedTuple):
    name: str
    level: Level
    finding: str
    fix: str = ""


def unless_refused(name: str, check: Callable[[], Check], about: str = "") -> Check:
    """Run a check. If AWS won't answer it, say that and go on with the others."""
    try:
        return check()
    except AWS_ERRORS as error:
        finding = f"{about}: couldn't run" if about else "couldn't run"
        return Check(name, Level.SKIPPED, finding, explain(error) or str(error))
