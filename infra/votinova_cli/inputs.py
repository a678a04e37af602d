"""Reads what users type and save: times, event types, JSON, files."""

import json
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from votinova_receiver.protocol.contract import nearest
from votinova_receiver.times import millis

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
