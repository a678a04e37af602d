"""The signing keys: read from Secrets Manager, cached, and rotated with an overlap."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .aws import AWS_ERRORS, error_code, reconnecting
from .protocol.contract import SECRET_PREFIX

if TYPE_CHECKING:
    from types_boto3_secretsmanager import SecretsManagerClient

CACHE_SECONDS = 60
# Long enough that keys from one heartbeat last until the next, even if that is a little late.
HEARTBEAT_CACHE_SECONDS = 70
REFETCH_SECONDS = 1
OVERLAP_SECONDS = 3600  # covers Votinova's retries of a delivery signed before the rotation

_PADDING = " \t\r\n\"'\ufeff\u00a0"


class SigningKey(NamedTuple):
    secret: str
    version: str
    created: float
    valid_until: float = math.inf


def parse_secret(stored: str) -> str:
    """Return the key in a stored value, or "" if it holds none."""
    key = _unwrap(stored)
    # Anyone could sign with a bare prefix, or with a placeholder such as "whsec_...".
    return key if any(map(str.isalnum, key.removeprefix(SECRET_PREFIX))) else ""


def _unwrap(stored: str) -> str:
    text = stored.strip(_PADDING)
    if not text.startswith("{"):
        return text
    # The console's key/value form. Its empty state, {"":""}, must not become a guessable key.
    with suppress(ValueError, AttributeError):
        [(name, value)] = json.loads(text).items()
        name, value = name.strip(_PADDING), value.strip(_PADDING)
        return str(name if name.startswith(SECRET_PREFIX) and not value else value)
    return ""


def read_key(client: "SecretsManagerClient", secret_arn: str, stage: str) -> SigningKey | None:
    """Read the version with a staging label. Its `secret` is "" if the value is blank."""
    try:
        found = reconnecting(
            lambda: client.get_secret_value(SecretId=secret_arn, VersionStage=stage)
        )
    except AWS_ERRORS as error:
        if error_code(error) == "ResourceNotFoundException":
            return None
        raise
    stored = found.get("SecretString") or found.get("SecretBinary", b"").decode(errors="replace")
    return SigningKey(parse_secret(stored), found["VersionId"], found["CreatedDate"].timestamp())


class Keyring:
    def __init__(self, client: "SecretsManagerClient", secret_arn: str) -> None:
        self._client = client
        self._secret_arn = secret_arn
        self._keys: list[SigningKey] = []
        self._fetch_at = -math.inf
        self._refetch_at = -math.inf
        self.error: str | None = None  # why the last fetch failed

    def valid(self, now: float) -> list[SigningKey]:
        return [key for key in self._keys if key.secret and now < key.valid_until]

    def has_current_key(self) -> bool:
        return bool(self._keys and self._keys[0].secret)

    def find(self, signed_with: Callable[[str], bool], now: float) -> SigningKey | None:
        """Return the key that signed a request, fetching at most once."""

        def match() -> SigningKey | None:
            return next((key for key in self.valid(now) if signed_with(key.secret)), None)

        fresh = now < self._fetch_at
        if fresh and ((key := match()) or now < self._refetch_at):
            return key
        self._fetch(now)
        self._fetch_at = now + CACHE_SECONDS
        key = match()
        # A routine fetch that found its key leaves the next mismatch free to refetch at once.
        if fresh or key is None:
            self._refetch_at = now + REFETCH_SECONDS
        return key

    def refresh(self, now: float) -> None:
        """Fetch ahead of need, so that the next request doesn't have to."""
        self._fetch(now)
        if not self.error:
            self._fetch_at = now + HEARTBEAT_CACHE_SECONDS

    def _fetch(self, now: float) -> None:
        self.error = None
        try:
            current = read_key(self._client, self._secret_arn, "AWSCURRENT")
            if current is None:
                self._keys = []
                return
            until = current.created + OVERLAP_SECONDS
            # Until AWSPREVIOUS has been read, the cached keys stand in for it.
            self._keys = [current] + [
                key._replace(valid_until=min(key.valid_until, until))
                for key in self.valid(now)
                if key.version != current.version
            ]
            if now < until:
                previous = read_key(self._client, self._secret_arn, "AWSPREVIOUS")
                self._keys[1:] = [previous._replace(valid_until=until)] if previous else []
        except AWS_ERRORS as error:
            self.error = error_code(error)
