"""A stand-in for Votinova: makes, signs and sends deliveries."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from votinova_receiver.protocol import contract
from votinova_receiver.protocol.contract import TEST_ID_PREFIX
from votinova_receiver.protocol.signature import sign

from . import http

SAMPLE_SESSION = "68b2e3d4c5f607182930a5bc"


class Reply(NamedTuple):
    status: int
    word: str  # the receiver's status or error; "" if something else answered
    message: str


class Delivery(NamedTuple):
    id: str
    event_type: str
    body: bytes

    def headers(self, secret: str, now: float) -> dict[str, str]:
        timestamp = str(int(now))
        return {
            contract.EVENT_HEADER: self.event_type.encode("unicode_escape").decode(),
            contract.DELIVERY_ID_HEADER: self.id,
            contract.TIMESTAMP_HEADER: timestamp,
            contract.SIGNATURE_HEADER: sign(secret, timestamp, self.body),
        }

    def send(self, url: str, secret: str, now: float) -> Reply:
        status, body = http.post(url, self.body, self.headers(secret, now))
        try:
            fields = json.loads(body)
            word = fields.get("status") or fields.get("error") or ""
            return Reply(status, str(word), str(fields.get("message", "")))
        except (ValueError, AttributeError):
            return Reply(status, "", body[:200].decode(errors="replace"))


def make_delivery(
    event_type: str, data: Mapping[str, Any] | None = None, delivery_id: str | None = None
) -> Delivery:
    fields = {"event": event_type, **({"session_id": SAMPLE_SESSION} if data is None else data)}
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    return Delivery(delivery_id or TEST_ID_PREFIX + os.urandom(6).hex(), event_type, body)
