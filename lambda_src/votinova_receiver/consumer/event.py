"""The event as a consumer sees it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from ..errors import NotAVotinovaEvent


@dataclass(frozen=True)
class Event:
    type: str
    delivery_id: str
    endpoint: str
    timestamp: int  # when Votinova signed the attempt that got in; it doesn't order events
    received_at: datetime
    data: Mapping[str, Any]  # Votinova's body
    replay_id: str | None = None

    @property
    def session_id(self) -> str | None:
        value = self.data.get("session_id")
        return value if isinstance(value, str) else None

    @property
    def age(self) -> timedelta:
        """The time since the earliest sign of the event; it may have happened before that."""
        signed_at = datetime.fromtimestamp(self.timestamp, UTC)
        return datetime.now(UTC) - min(signed_at, self.received_at)

    @classmethod
    def parse(cls, record: Mapping[str, Any]) -> Self:
        """Read an EventBridge event, or an SQS or SNS record that carries one."""
        try:
            if "body" in record:
                record = json.loads(record["body"])
            elif "Body" in record:  # as ReceiveMessage spells it
                record = json.loads(record["Body"])
            record = record.get("Sns", record)
            if "Message" in record:
                record = json.loads(record["Message"])
            metadata = record["detail"]["metadata"]
            return cls(
                type=record["detail-type"],
                delivery_id=metadata["delivery_id"],
                endpoint=metadata["endpoint"],
                timestamp=int(metadata["timestamp"]),
                received_at=datetime.fromisoformat(metadata["received_at"]),
                data=record["detail"]["data"],
                replay_id=metadata.get("replay_id"),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise NotAVotinovaEvent(
                f"Not an event from votinova-receiver: {cause}. Pass the whole EventBridge event, "
                "or one SQS or SNS record."
            ) from error
