"""Writes ledger rows as JSON lines for programs, and as CSV for spreadsheets."""

import csv
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from votinova_receiver.bus.envelope import idempotency_key
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.protocol.routing import is_json_object
from votinova_receiver.times import LAST_DATE, iso

from ..errors import UserError
from ..terminal import on_one_line

# Text longer than this is split across several cells. Excel allows 32,767 characters in a cell but
# counts an emoji as two, so this is just under half of Excel's limit.
CELL_CHARACTERS = 16_000
_COLUMNS = (
    *("id", "delivery_id", "state", "reason", "error", "event_type", "session_id", "received_at"),
    *("published_at", "source_ip", "secret_version", "idempotency_key"),
)
_PROGRESS_COLUMNS = ("outcome", "done_at", "delay_ms", "test", "subscription", "attempts", "late")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
# Matches text that a spreadsheet would change, such as by reading it as a number or a date.
_NOT_TEXT = re.compile(rf"(?i)(?=.*\d)([\d\s.,:/%$€£¥()+-]|e|[ap]m|{_MONTH})+|true|false|#.*|'.*")
_ADDRESS = re.compile(r"\d+(\.\d+){3}")
# Matches each place where a spreadsheet could start a cell, and captures any formula sign there.
# For example, a spreadsheet that splits cells at ";" would find the formula "=1" in "a;=1".
#
# The sign is optional only for speed: if it were required, a long run of blank lines would be
# scanned again from each line break.
_FORMULA = re.compile(r"""(^|[;\t\r\n])[\s"]*+([-=+@\uff0b\uff0d\uff1d\uff20])?""")


class Columns(NamedTuple):
    """What one subscription did with one delivery. An unknown value is None."""

    subscription: str
    outcome: str
    done_at: str | None = None
    delay_ms: int | None = None
    attempts: int | None = None
    late: bool | None = None


ColumnsOf = Callable[[Row], list[Columns]] | None  # returns a row's columns for each subscription


def when(milliseconds: int) -> str:
    """Format a time as ISO 8601. A time out of range is clamped, so a damaged row still prints."""
    return iso(min(max(milliseconds, 0), LAST_DATE))


def describe(row: Row, endpoint: str) -> dict[str, Any]:
    key = idempotency_key(endpoint, row.delivery_id, None)
    return {
        "id": row.ref,
        "delivery_id": row.delivery_id,
        "state": row.state,
        "reason": row.reason or None,
        "error": row.error or None,
        "event_type": row.event_type or None,
        "session_id": row.session_id or None,
        "test": row.is_test(),
        "timestamp": row.timestamp,
        "received_at": when(row.received_at),
        "published_at": when(row.published_at) if row.published_at else None,
        "expires_at": when(row.expires_at * 1000) if row.expires_at else None,
        "sweeper_attempts": row.attempts,
        "source_ip": row.source_ip,
        "secret_version": row.secret_version,
        "idempotency_key": key if row.state in (State.PENDING, State.PUBLISHED) else None,
        "history": [json.loads(entry) for entry in row.history],
        "body": row.body.decode(errors="backslashreplace"),
    }


def print_row(row: Row, endpoint: str, **more: Any) -> None:
    """Print a row as one line of JSON, with the fields in `more` added.

    The field `data` holds the request body. The body is copied as text, because parsing could round
    its numbers.
    """
    data = on_one_line(row.body.decode()) if is_json_object(row.body) else "null"
    unclosed = json.dumps(describe(row, endpoint) | more).removesuffix("}")
    print(f'{unclosed}, "data": {data}}}', flush=True)


def write_csv(rows: Iterable[Row], endpoint: str, path: str, progress_of: ColumnsOf) -> int:
    """Write the rows as CSV to `path`, or to standard output if it is "-".

    Return the number of CSV rows. An existing file is replaced only after all rows have been read.
    """
    if path == "-":
        with open(sys.stdout.fileno(), "w", encoding="utf-8-sig", newline="", closefd=False) as out:
            return _write(rows, endpoint, out, progress_of)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as whole:
        written = _write(rows, endpoint, whole, progress_of)
        whole.seek(0)
        try:
            # Without the byte-order mark, Excel would read the file in a legacy encoding.
            with Path(path).expanduser().open("w", encoding="utf-8-sig", newline="") as file:
                shutil.copyfileobj(whole, file)
        except OSError as error:
            raise UserError(f"Can't write {path}: {error.strerror}.") from None
    return written


def _write(rows: Iterable[Row], endpoint: str, file: IO[str], progress_of: ColumnsOf) -> int:
    writer = csv.writer(file)
    columns = list(_COLUMNS)
    if progress_of:
        columns += _PROGRESS_COLUMNS
    columns.append("body")
    writer.writerow(columns)
    written = 0
    for row in rows:
        for more in _extra_fields(row, progress_of):
            fields = describe(row, endpoint) | more
            writer.writerow(cell for name in columns for cell in _cells(fields[name]))
            written += 1
    return written


def _extra_fields(row: Row, progress_of: ColumnsOf) -> list[dict[str, Any]]:
    if not progress_of:
        return [{}]
    return [progress._asdict() for progress in progress_of(row)]


def _cells(value: str | int | None) -> Iterator[str]:
    """Yield one value as CSV cells, escaped for spreadsheets. Long text takes several cells."""
    if not isinstance(value, str):  # our own numbers and booleans need no escaping
        yield "" if value is None else str(value)
        return
    for start in range(0, len(value) or 1, CELL_CHARACTERS):
        part = value[start : start + CELL_CHARACTERS]
        cell = _FORMULA.sub(_defuse, part)
        reinterpreted = _NOT_TEXT.fullmatch(part) and not _ADDRESS.fullmatch(part)
        is_defused = cell.startswith("'") and not part.startswith("'")
        yield f"'{cell}" if reinterpreted and not is_defused else cell


def _defuse(run: re.Match[str]) -> str:
    """Add apostrophes to a match of `_FORMULA`, so that a spreadsheet reads it as plain text."""
    separator, sign = run.groups()
    if not sign:
        return run[0]
    escaped = re.sub(r"[;\t\r\n]", r"\g<0>'", run[0])
    return escaped if separator else f"'{escaped}"
