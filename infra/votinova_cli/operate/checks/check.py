"""One line of `status`."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # leaves the exit code alone
    PROBLEM = "problem"


class Check(NamedTuple):
    name: str
    level: Level
    finding: str
    fix: str = ""
