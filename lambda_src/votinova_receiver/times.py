"""Times as the ledger stores them: epoch milliseconds."""

from datetime import UTC, datetime

LAST_DATE = 253_402_300_799_000  # the end of the year 9999, the last that datetime supports


def millis(seconds: float) -> int:
    return round(seconds * 1000)


def iso(milliseconds: int) -> str:
    whole = datetime.fromtimestamp(milliseconds // 1000, UTC)
    return f"{whole:%Y-%m-%dT%H:%M:%S}.{milliseconds % 1000:03}Z"


def to_the_second(milliseconds: int) -> str:
    return f"{iso(milliseconds)[:19]}Z"


def from_iso(text: str) -> int:
    return millis(datetime.fromisoformat(text).timestamp())
