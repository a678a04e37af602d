"""What the receiver reads from API Gateway's event (payload format 2.0)."""

import base64
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ..protocol.contract import DELIVERY_ID_HEADER, EVENT_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER
from ..protocol.routing import MAX_TYPE_LENGTH
from ..protocol.signature import is_well_formed

MAX_BODY_BYTES = 192 * 1024
DELIVERY_ID = re.compile(r"[!-~]{1,256}")


class Request(NamedTuple):
    body: bytes | None = b""  # None: over the limit
    signature: str = ""
    timestamp: str = ""
    well_formed: bool = False  # whether those two look like Votinova's
    delivery_id: str | None = None  # None: missing or malformed
    event_header: str = ""
    source_ip: str = ""
    request_id: str | None = None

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
        )


def _body(text: str, is_base64: bool) -> bytes | None:
    if len(text) > 2 * MAX_BODY_BYTES:  # too large in either form, so not worth decoding
        return None
    body = base64.b64decode(text) if is_base64 else text.encode(errors="surrogatepass")
    return body if len(body) <= MAX_BODY_BYTES else None
