"""Turns the options that filter rows into what to look for."""

from typing import NamedTuple, Self

from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import State
from votinova_receiver.ledger.search import Selection
from votinova_receiver.protocol.contract import SELECTORS, TEST_ID_PREFIX
from votinova_receiver.times import LAST_DATE

from ..deployed.operator import named
from ..errors import UserError
from ..inputs import parse_time, warn_if_unknown


def parse_filters(
    since: str | None = None,
    until: str | None = None,
    events: list[str] | None = None,
    state: State | None = None,
    session_id: str | None = None,
    secret_version: str | None = None,
) -> Selection:
    # An unset shell variable must not widen a selection to everything.
    if "" in (session_id, secret_version, *(events or ())):
        raise UserError("--event, --session and --secret-version can't be empty.")
    start = 0 if since is None else parse_time("--since", since)
    end = LAST_DATE if until is None else parse_time("--until", until)
    if start > end:
        raise UserError("--since is later than --until, so nothing can match.")
    for event in events or ():
        warn_if_unknown(event, SELECTORS)
    return Selection(start, end, tuple(events or ()), state, session_id, secret_version)


class RowChoice(NamedTuple):
    """The rows of a bulk command: some ids, or else a selection."""

    ids: tuple[str, ...]
    selection: Selection

    @classmethod
    def parse(cls, ids: list[str] | None, selection: Selection, everything: bool) -> Self:
        filtered = selection != Selection()
        if ids and (filtered or everything):
            raise UserError("Give ids or filters, not both.")
        if not (ids or filtered or everything):
            raise UserError("Say which rows: give ids, a filter such as --since 2h, or --all.")
        return cls(tuple(dict.fromkeys(ids or ())), selection)


def near_miss(ledger: Ledger, name: str) -> str:
    """A hint for an id that isn't there, since `send --id first` stores test-first."""
    bare = name.removeprefix(TEST_ID_PREFIX)
    other = bare if bare != name else TEST_ID_PREFIX + name
    return f"Did you mean {other}?" if other and named(ledger, other) else ""
