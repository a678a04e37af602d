"""The receiver's self-check, which runs each minute.

The check also keeps a Lambda execution environment warm, and refreshes its cached signing keys.
"""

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
    cause: Cause | None = None  # why the receiver isn't ready; None if it is ready
    error: str | None = None


def beat(keyring: Keyring, ledger: Ledger, now: float) -> Beat:
    try:
        keyring.refresh(now)
        ledger.try_a_write(now)
    except LedgerUnavailable as failure:
        return Beat(Cause.LEDGER_UNAVAILABLE, str(failure))
    except Exception:
        return Beat(Cause.INTERNAL, traceback.format_exc())
    # Report a failed read of the secret, even if this execution environment still has cached
    # signing keys. A cold start would have none.
    if keyring.error:
        return Beat(Cause.SECRET_UNREADABLE, keyring.error)
    # The receiver is ready only if the secret has a current signing key. The previous key isn't
    # enough, because it stops working an hour after a rotation.
    return Beat() if keyring.has_current_key() else Beat(Cause.NO_SECRET)
