"""The options that several commands share, and how their values are read."""

import json
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import State
from votinova_receiver.ledger.search import Selection
from votinova_receiver.protocol.contract import SELECTORS, TEST_ID_PREFIX, nearest
from votinova_receiver.times import LAST_DATE, millis

from .deployed.operator import named
from .errors import UserError
from .terminal import print_note

_AGO = re.compile(r"([0-9]{1,6}) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_time(option: str, value: str) -> int:
    """Epoch milliseconds. A date or time without an offset is UTC, as all output is."""
    if ago := _AGO.fullmatch(value.strip()):
        return millis(time.time() - int(ago[1]) * _SECONDS[ago[2]])
    try:
        moment = datetime.fromisoformat(value.strip())
    except ValueError:
        raise UserError(
            f"{option} {value!r} is not a time. Use an age (90s, 15m, 2h, 3d, 1w) or an ISO date "
            "(2026-07-29, 2026-07-29T10:40, 2026-07-29T12:40+02:00)."
        ) from None
    return millis(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def warn_if_unknown(event: str, known: Sequence[str]) -> None:
    """Only a warning, since Votinova can add types."""
    if event not in known:
        closest = nearest(event, known)
        print_note(f"{event} is not in Votinova's catalogue; the nearest is {closest}.", "yellow")


def decode(raw: bytes, what: str) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{what} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None


def read_data(option: str) -> dict[str, Any]:
    """The JSON object of `--data`, given inline or as @FILE."""
    what, source = "--data", option
    if option.startswith("@"):
        what = option[1:]
        try:
            source = decode(Path(what).expanduser().read_bytes(), what)
        except OSError as error:
            raise UserError(f"Can't read {what}: {error.strerror}.") from None
    try:
        data = json.loads(source)
        json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise UserError(f"{what} is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        raise UserError(f'{what} must be a JSON object, such as {{"session_id": "abc"}}.')
    return data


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
