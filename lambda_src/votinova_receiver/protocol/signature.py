"""Votinova's signature scheme. These functions do no I/O and never read the clock."""

import hashlib
import hmac
import re

_SIGNATURE = re.compile(r"[0-9a-fA-F]{64}")
_TIMESTAMP = re.compile(r"[0-9]+")


def is_well_formed(timestamp: str, signature: str) -> bool:
    return bool(_SIGNATURE.fullmatch(signature) and _TIMESTAMP.fullmatch(timestamp))


def sign(secret: str, timestamp: str, body: bytes) -> str:
    return hmac.new(secret.encode(), _signed_bytes(timestamp, body), "sha256").hexdigest()


def verify(secret: str, timestamp: str, body: bytes, signature: str) -> bool:
    """Check a well-formed signature in constant time."""
    return hmac.compare_digest(sign(secret, timestamp, body), signature.lower())


def fingerprint(timestamp: str, body: bytes) -> str:
    """Return a hash that identifies a request. Unlike a signature, it is safe to store."""
    return hashlib.sha256(_signed_bytes(timestamp, body)).hexdigest()


def _signed_bytes(timestamp: str, body: bytes) -> bytes:
    return timestamp.encode() + b"." + body
