"""Reads the signing keys from Secrets Manager, and caches them.

After a rotation, the previous key stays valid for an hour.
"""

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
# A scheduled invocation (the heartbeat) fetches the signing keys every 60 seconds. Cache them a
# little longer than that, in case the next heartbeat is late.
HEARTBEAT_CACHE_SECONDS = 70
REFETCH_SECONDS = 1
# How long the previous key stays valid after a rotation. This covers Votinova's retries of a
# delivery that was signed before the rotation.
OVERLAP_SECONDS = 3600

_PADDING = " \t\r\n\"'\ufeff\u00a0"


class SigningKey(NamedTuple):
    secret: str
    version: str
    created: float
    valid_until: float = math.inf


def parse_secret(stored: str) -> str:
    """Return the signing key in a secret's stored value, or "" if the value holds no key."""
    key = _unwrap(stored)
    # Reject a placeholder such as "whsec_" or "whsec_...", since anyone could guess it.
    return key if any(map(str.isalnum, key.removeprefix(SECRET_PREFIX))) else ""


def _unwrap(stored: str) -> str:
    text = stored.strip(_PADDING)
    if not text.startswith("{"):
        return text
    # The Secrets Manager console saves a key/value pair as JSON. Look for the signing key in the
    # pair. Never use the whole JSON text as the key: anyone could guess a text like {"key": ""}.
    with suppress(ValueError, AttributeError):
        [(name, value)] = json.loads(text).items()
        name = name.strip(_PADDING)
        value = value.strip(_PADDING)
        is_key_in_name = name.startswith(SECRET_PREFIX) and not value
        return str(name if is_key_in_name else value)
    return ""


def read_key(client: "SecretsManagerClient", secret_arn: str, stage: str) -> SigningKey | None:
    """Return the signing key with the staging label `stage`, or None if the label is unused.

    If the version holds no usable key, the result's `secret` is "".
    """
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
    """The signing keys that one execution environment has cached."""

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
        """Return the key that signed a request, or None. Fetches the keys at most once."""

        def match() -> SigningKey | None:
            return next((key for key in self.valid(now) if signed_with(key.secret)), None)

        is_cache_fresh = now < self._fetch_at
        if is_cache_fresh:
            key = match()
            if key or now < self._refetch_at:
                return key
        self._fetch(now)
        self._fetch_at = now + CACHE_SECONDS
        key = match()
        # Limit the fetches that a bad signature causes. Otherwise every forged request would cost a
        # call to Secrets Manager. A routine refresh that finds the key doesn't count towards the
        # limit.
        if is_cache_fresh or key is None:
            self._refetch_at = now + REFETCH_SECONDS
        return key

    def refresh(self, now: float) -> None:
        """Fetch the keys now, so that the next request doesn't have to wait for them."""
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
            # Keep the older cached keys too, in case the read of AWSPREVIOUS below fails.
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
