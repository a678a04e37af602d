"""The one place where an outcome becomes an HTTP answer."""

import json
from typing import Any

from ..errors import VotinovaError

REFUSALS = {
    "too_large": (413, "The body is over 192 KiB."),
    "malformed_signature": (
        401,
        "X-Votinova-Signature must be 64 hex digits, and X-Votinova-Timestamp epoch seconds.",
    ),
    "no_secret": (503, "The endpoint's secret is not set yet, or can't be read."),
    "bad_signature": (401, "The signature doesn't match the timestamp, body and secret."),
    "bad_timestamp": (401, "The timestamp is over 5 minutes ahead, or older than the retention."),
    "bad_delivery_id": (400, "X-Votinova-Delivery-Id must be 1 to 256 visible ASCII characters."),
    "unavailable": (503, "The ledger is unavailable. Send the delivery again."),
    "internal": (500, "The receiver failed unexpectedly. Send the delivery again."),
}


class Refusal(VotinovaError):
    """A request that gets no 200. Its text is a key of REFUSALS."""


def success(status: str) -> dict[str, Any]:
    return _answer(200, {"status": status})


def refusal(reason: str) -> dict[str, Any]:
    code, message = REFUSALS[reason]
    return _answer(code, {"error": reason, "message": message})


def _answer(code: int, body: dict[str, str]) -> dict[str, Any]:
    headers = {"content-type": "application/json"}
    return {"statusCode": code, "headers": headers, "body": json.dumps(body)}
