"""Reads a request from API Gateway's event, verifies it, and builds the HTTP response."""

import base64
import json
import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Self

from ..ledger.deliveries import Decision
from ..ledger.rows import Row
from ..ledger.schema import delivery_key
from ..protocol import signature
from ..protocol.contract import DELIVERY_ID_HEADER, EVENT_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER
from ..protocol.routing import MAX_TYPE_LENGTH, route
from ..protocol.signature import is_well_formed
from ..signing_keys import Keyring
from ..times import millis

MAX_BODY_BYTES = 192 * 1024
DELIVERY_ID = re.compile(r"[!-~]{1,256}")
MAX_SECONDS_AHEAD = 300


class Refusal(StrEnum):
    """The reasons for answering a request with a status other than 200."""

    TOO_LARGE = "too_large"
    MALFORMED_SIGNATURE = "malformed_signature"
    NO_SECRET = "no_secret"
    BAD_SIGNATURE = "bad_signature"
    BAD_TIMESTAMP = "bad_timestamp"
    BAD_DELIVERY_ID = "bad_delivery_id"
    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"


REFUSALS = {
    Refusal.TOO_LARGE: (413, "The body is over 192 KiB."),
    Refusal.MALFORMED_SIGNATURE: (
        401,
        "X-Votinova-Signature must be 64 hex digits. X-Votinova-Timestamp must be epoch seconds.",
    ),
    Refusal.NO_SECRET: (503, "The endpoint's secret is not set yet, or can't be read."),
    Refusal.BAD_SIGNATURE: (401, "The signature doesn't match the timestamp, body and secret."),
    Refusal.BAD_TIMESTAMP: (
        401,
        "The timestamp is over 5 minutes ahead, or older than the retention period.",
    ),
    Refusal.BAD_DELIVERY_ID: (400, "The delivery id must be 1 to 256 visible ASCII characters."),
    Refusal.UNAVAILABLE: (503, "The ledger is unavailable. Send the delivery again."),
    Refusal.INTERNAL: (500, "The receiver failed unexpectedly. Send the delivery again."),
}


class Answer(NamedTuple):
    status: int
    body: dict[str, str]

    def for_gateway(self) -> dict[str, Any]:
        headers = {"content-type": "application/json"}
        return {"statusCode": self.status, "headers": headers, "body": json.dumps(self.body)}


def answer_for(decision: Decision | Refusal) -> Answer:
    if isinstance(decision, Decision):
        return Answer(200, {"status": decision.status})
    status, message = REFUSALS[decision]
    return Answer(status, {"error": decision, "message": message})


class HttpRequest(NamedTuple):
    body: bytes | None = b""  # None if the body is over the size limit
    signature: str = ""
    timestamp: str = ""
    well_formed: bool = False  # whether the signature and timestamp have Votinova's format
    delivery_id: str | None = None  # None if the header is missing or malformed
    event_header: str = ""
    source_ip: str = ""
    request_id: str | None = None
    started_at: int = 0  # when the request reached API Gateway, in epoch milliseconds

    @classmethod
    def from_event(cls, event: Mapping[str, Any]) -> Self:
        headers = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
        delivery_id = headers.get(DELIVERY_ID_HEADER.lower(), "")
        context = event.get("requestContext", {})
        signature = headers.get(SIGNATURE_HEADER.lower(), "")
        timestamp = headers.get(TIMESTAMP_HEADER.lower(), "")
        return cls(
            body=_body(event.get("body") or "", event.get("isBase64Encoded", False)),
            signature=signature,
            timestamp=timestamp,
            well_formed=is_well_formed(timestamp, signature),
            delivery_id=delivery_id if DELIVERY_ID.fullmatch(delivery_id) else None,
            event_header=headers.get(EVENT_HEADER.lower(), "")[:MAX_TYPE_LENGTH],
            source_ip=context.get("http", {}).get("sourceIp", ""),
            request_id=context.get("requestId"),
            started_at=context.get("timeEpoch", 0),
        )


def _body(text: str, is_base64: bool) -> bytes | None:
    if len(text) > 2 * MAX_BODY_BYTES:  # too large even after base64 decoding, so don't decode
        return None
    body = base64.b64decode(text) if is_base64 else text.encode(errors="surrogatepass")
    return body if len(body) <= MAX_BODY_BYTES else None


class Unverified(NamedTuple):
    refusal: Refusal
    secret_version: str | None = None  # set only if the signature was valid


def verify(request: HttpRequest, keyring: Keyring, retention: int, now: float) -> Row | Unverified:
    body = request.body
    timestamp = request.timestamp
    if body is None:
        return Unverified(Refusal.TOO_LARGE)
    if not request.well_formed:
        return Unverified(Refusal.MALFORMED_SIGNATURE)

    key = keyring.find(
        lambda secret: signature.verify(secret, timestamp, body, request.signature), now
    )
    if key is None:
        return Unverified(Refusal.BAD_SIGNATURE if keyring.valid(now) else Refusal.NO_SECRET)
    # Use float(), because int() raises ValueError on a string of more than 4,300 digits.
    signed_at = float(timestamp)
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
