"""The receiver's check of itself each minute, which also keeps it warm and its keys fresh."""

import traceback
from enum import StrEnum
from typing import NamedTuple

from ..errors import LedgerUnavailable
from ..ledger.deliveries import Ledger
from ..signing_keys import Keyring


class Cause(StrEnum):
    NO_SECRET = "no_secret"
    SECRET_UNREADABLE = "secret_unreadable"
    LEDGER_UNAVAILABLE = "ledger_unavailable"
    INTERNAL = "internal"


class Beat(NamedTuple):
    cause: Cause | None = None  # None: ready
    error: str | None = None


def beat(keyring: Keyring, ledger: Ledger, now: float) -> Beat:
    try:
        keyring.refresh(now)
        ledger.try_a_write(now)
    except LedgerUnavailable as failure:
        return Beat(Cause.LEDGER_UNAVAILABLE, str(failure))
    except Exception:
        return Beat(Cause.INTERNAL, traceback.format_exc())
    # Cached keys may still serve this instance, but the next one to start would have none.
    if keyring.error:
        return Beat(Cause.SECRET_UNREADABLE, keyring.error)
    # The previous key's overlap would hide a blank secret for an hour.
    return Beat() if keyring.has_current_key() else Beat(Cause.NO_SECRET)
