"""The one place where a verdict becomes an HTTP answer."""

import json
from enum import StrEnum
from typing import Any, NamedTuple

from ..ledger.deliveries import Verdict


class Refusal(StrEnum):
    """Why a request gets no 200."""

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
        "X-Votinova-Signature must be 64 hex digits, and X-Votinova-Timestamp epoch seconds.",
    ),
    Refusal.NO_SECRET: (503, "The endpoint's secret is not set yet, or can't be read."),
    Refusal.BAD_SIGNATURE: (401, "The signature doesn't match the timestamp, body and secret."),
    Refusal.BAD_TIMESTAMP: (
        401,
        "The timestamp is over 5 minutes ahead, or older than the retention.",
    ),
    Refusal.BAD_DELIVERY_ID: (
        400,
        "X-Votinova-Delivery-Id must be 1 to 256 visible ASCII characters.",
    ),
    Refusal.UNAVAILABLE: (503, "The ledger is unavailable. Send the delivery again."),
    Refusal.INTERNAL: (500, "The receiver failed unexpectedly. Send the delivery again."),
}


class Answer(NamedTuple):
    status: int
    body: dict[str, str]

    def for_gateway(self) -> dict[str, Any]:
        headers = {"content-type": "application/json"}
        return {"statusCode": self.status, "headers": headers, "body": json.dumps(self.body)}


def answer_for(verdict: Verdict | Refusal) -> Answer:
    if isinstance(verdict, Verdict):
        return Answer(200, {"status": verdict.outcome})
    status, message = REFUSALS[verdict]
    return Answer(status, {"error": verdict, "message": message})
