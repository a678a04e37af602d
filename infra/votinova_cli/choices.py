"""What the user chose with the options that several commands share."""

from typing import NamedTuple

COMMAND = "votinova-receiver"


class StackChoice(NamedTuple):
    stack: str | None = None
    endpoint: str | None = None
    profile: str | None = None
    region: str | None = None


class RunOptions(NamedTuple):
    yes: bool
    dry_run: bool
    as_json: bool


class OutletChoice(NamedTuple):
    forward_to: str | None
    headers: list[str]
    handler: str | None


class SendChoice(NamedTuple):
    url: str | None
    secret: str | None
    yes: bool
    stack: StackChoice
