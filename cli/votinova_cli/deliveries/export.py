"""Rows as data: JSON lines for programs, and CSV for spreadsheets."""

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

CELL_CHARACTERS = 16_000  # Excel takes 32,767, and counts an emoji as two
_COLUMNS = (
    *("id", "delivery_id", "state", "reason", "error", "event_type", "session_id", "received_at"),
    *("published_at", "source_ip", "secret_version", "idempotency_key"),
)
_PROGRESS_COLUMNS = ("outcome", "done_at", "delay_ms", "test", "subscription", "attempts", "late")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
# What a spreadsheet would turn into a number, a date, a truth value or an error.
_NOT_TEXT = re.compile(rf"(?i)(?=.*\d)([\d\s.,:/%$€£¥()+-]|e|[ap]m|{_MONTH})+|true|false|#.*|'.*")
_ADDRESS = re.compile(r"\d+(\.\d+){3}")
# Where a formula could begin. Some locales split cells at semicolons, whatever the quotes.
# The pattern also matches blanks that no sign follows. Otherwise it would try a long run of line
# breaks again from each of them, which takes quadratic time.
_FORMULA = re.compile(r"""(^|[;\t\r\n])[\s"]*+([-=+@\uff0b\uff0d\uff1d\uff20])?""")


class Columns(NamedTuple):
    """The fields that `--to` adds to a row."""

    subscription: str
    outcome: str
    done_at: str | None = None
    delay_ms: int | None = None
    attempts: int | None = None  # None, here as in the others, if it isn't known
    late: bool | None = None


ColumnsOf = Callable[[Row], list[Columns]] | None  # gives one for each subscription


def when(milliseconds: int) -> str:
    return iso(min(max(milliseconds, 0), LAST_DATE))  # a damaged row is listed too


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
    """One line. `data` is spliced in, since parsing and writing it would change its numbers."""
    data = on_one_line(row.body.decode()) if is_json_object(row.body) else "null"
    print(f'{json.dumps(describe(row, endpoint) | more)[:-1]}, "data": {data}}}', flush=True)


def write_csv(rows: Iterable[Row], endpoint: str, path: str, progress_of: ColumnsOf) -> int:
    """Return the number of rows. The file is replaced only once all rows have been read."""
    if path == "-":
        with open(sys.stdout.fileno(), "w", encoding="utf-8-sig", newline="", closefd=False) as out:
            return _write(rows, endpoint, out, progress_of)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as whole:
        written = _write(rows, endpoint, whole, progress_of)
        whole.seek(0)
        try:
            # Without the byte-order mark, Excel would read it in the machine's old code page.
            with Path(path).expanduser().open("w", encoding="utf-8-sig", newline="") as file:
                shutil.copyfileobj(whole, file)
        except OSError as error:
            raise UserError(f"Can't write {path}: {error.strerror}.") from None
    return written


def _write(rows: Iterable[Row], endpoint: str, file: IO[str], progress_of: ColumnsOf) -> int:
    writer = csv.writer(file)
    columns = (*_COLUMNS, *(_PROGRESS_COLUMNS if progress_of else ()), "body")
    writer.writerow(columns)
    written = 0
    for row in rows:
        for more in [it._asdict() for it in progress_of(row)] if progress_of else [{}]:
            fields = describe(row, endpoint) | more
            writer.writerow(cell for name in columns for cell in _cells(fields[name]))
            written += 1
    return written


def _cells(value: str | int | None) -> Iterator[str]:
    """Only a body, which comes last, is long enough to run on into further cells."""
    if not isinstance(value, str):  # a number or truth value of ours, for the spreadsheet to read
        yield "" if value is None else str(value)
        return
    for start in range(0, len(value) or 1, CELL_CHARACTERS):
        cell = _FORMULA.sub(_defuse, part := value[start : start + CELL_CHARACTERS])
        reinterpreted = _NOT_TEXT.fullmatch(part) and not _ADDRESS.fullmatch(part)
        is_defused = cell.startswith("'") and not part.startswith("'")
        yield f"'{cell}" if reinterpreted and not is_defused else cell


def _defuse(run: re.Match[str]) -> str:
    if not run[2]:
        return run[0]
    return ("" if run[1] else "'") + re.sub(r"[;\t\r\n]", r"\g<0>'", run[0])
