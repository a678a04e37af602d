"""Decides whether a request is Votinova's, before anything reads its body or calls DynamoDB."""

from typing import NamedTuple

from ..ledger.rows import Row
from ..ledger.schema import delivery_key
from ..protocol import signature
from ..protocol.routing import route
from ..signing_keys import Keyring
from ..times import millis
from .answers import Refusal
from .request import Request

MAX_SECONDS_AHEAD = 300


class Unverified(NamedTuple):
    refusal: Refusal
    secret_version: str | None = None  # known if the signature was right


def verify(request: Request, keyring: Keyring, retention: int, now: float) -> Row | Unverified:
    body, timestamp = request.body, request.timestamp
    if body is None:
        return Unverified(Refusal.TOO_LARGE)
    if not request.well_formed:
        return Unverified(Refusal.MALFORMED_SIGNATURE)

    key = keyring.find(
        lambda secret: signature.verify(secret, timestamp, body, request.signature), now
    )
    if key is None:
        return Unverified(Refusal.BAD_SIGNATURE if keyring.valid(now) else Refusal.NO_SECRET)
    signed_at = float(timestamp)  # unlike int(), float() takes any number of digits
    if not now - retention <= signed_at <= now + MAX_SECONDS_AHEAD:
        return Unverified(Refusal.BAD_TIMESTAMP, key.version)
    if request.delivery_id is None:
        return Unverified(Refusal.BAD_DELIVERY_ID, key.version)

    event_type, session_id = route(body)
    return Row(
        delivery_key(request.delivery_id),
        event_type=event_type or "",
        session_id=session_id or "",
        timestamp=int(signed_at),
        body=body,
        fingerprint=signature.fingerprint(timestamp, body),
        received_at=millis(now),
        source_ip=request.source_ip,
        secret_version=key.version,
    )
