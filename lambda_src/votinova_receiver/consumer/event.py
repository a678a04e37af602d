"""An event and a session, as a consumer sees them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from ..bus.envelope import idempotency_key
from ..errors import NotAVotinovaEvent
from ..protocol.contract import TEST_ID_PREFIX
from .records import session_subject

# The fields in which AWS services wrap an event:
# - SQS: "body" or "Body"
# - SNS: "Sns" and "Message"
# - Lambda's record of a failed invocation: "requestPayload"
_WRAPPERS = ("body", "Body", "Sns", "Message", "requestPayload")


@dataclass(frozen=True)
class Event:
    """One of Votinova's deliveries, as the receiver published it."""

    type: str
    """The event's type, such as `session.ended`. Votinova can add types."""
    delivery_id: str
    """Votinova's id for the delivery. Duplicates of an event have the same id."""
    endpoint: str
    """The name of the receiver that published the event."""
    timestamp: int
    """When Votinova signed the request, in epoch seconds. Don't use it to order events."""
    received_at: datetime
    """When the receiver got the request, in UTC."""
    data: Mapping[str, Any]
    """The webhook's JSON body. Votinova documents only its fields `event` and `session_id`."""
    replay_id: str | None = None
    """Set when `replay --redo` asks this consumer to do the work again."""

    @property
    def session_id(self) -> str | None:
        """The body's `session_id`, or None if it has none."""
        value = self.data.get("session_id")
        return value if isinstance(value, str) else None

    @property
    def is_test(self) -> bool:
        """Whether this is a test event from the `send` or `simulate` command."""
        return self.delivery_id.startswith(TEST_ID_PREFIX)

    @property
    def idempotency_key(self) -> str:
        """A key of 64 hex digits that all duplicates share. `replay --redo` gives a new key."""
        # The receiver also publishes this key in `detail.metadata`, but not every event has it.
        return idempotency_key(self.endpoint, self.delivery_id, self.replay_id)

    @property
    def age(self) -> timedelta:
        """The time since the event was signed or received, whichever was earlier.

        This is not the time since the action happened. For example, a session ends some time
        before Votinova signs `session.ended`.
        """
        signed_at = datetime.fromtimestamp(self.timestamp, UTC)
        return datetime.now(UTC) - min(signed_at, self.received_at)

    @classmethod
    def parse(cls, record: Mapping[str, Any]) -> Self:
        """Read an EventBridge event, or an SQS or SNS record that carries one.

        Args:
            record: The event, or one element of a batch's `Records`.

        Raises:
            NotAVotinovaEvent: The record doesn't contain an event that the receiver published.
        """
        try:
            event = unwrap(_as_object(record), _parsed)
            detail = _field(event, "detail", Mapping)
            metadata = _field(detail, "metadata", Mapping)
            return cls(
                type=_field(event, "detail-type", str),
                delivery_id=_field(metadata, "delivery_id", str),
                endpoint=_field(metadata, "endpoint", str),
                timestamp=_epoch_seconds(metadata["timestamp"]),
                received_at=_moment(_field(metadata, "received_at", str)),
                data=_field(detail, "data", Mapping),
                replay_id=_optional_text(metadata, "replay_id"),
            )
        except (KeyError, TypeError, ValueError, OverflowError, OSError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise NotAVotinovaEvent(
                f"Not an event from votinova-receiver: {cause}. Pass the whole EventBridge event, "
                "or one SQS or SNS record."
            ) from error


def unwrap(
    fields: Mapping[str, Any], read: Callable[[Any], Mapping[str, Any]]
) -> Mapping[str, Any]:
    """Return the event inside any SQS, SNS or Lambda wrappers.

    `read` turns the value of a wrapper's field into a mapping.
    """
    for wrapper in _WRAPPERS:
        if wrapper in fields:
            return unwrap(read(fields[wrapper]), read)
    return fields


def _parsed(value: object) -> Mapping[str, Any]:
    return _as_object(json.loads(value) if isinstance(value, str) else value)


def _as_object(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it is a {type(value).__name__}, not an object")
    return value


def _field(parent: Mapping[str, Any], name: str, kind: type) -> Any:
    value = parent[name]
    if not isinstance(value, kind):
        raise TypeError(f"its {name} is a {type(value).__name__}")
    return value


def _optional_text(parent: Mapping[str, Any], name: str) -> str | None:
    return None if parent.get(name) is None else str(_field(parent, name, str))


def _epoch_seconds(value: Any) -> int:
    # Converting to a datetime and back raises an error if the value isn't a valid time.
    return int(datetime.fromtimestamp(int(value), UTC).timestamp())


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(f"{text} has no time zone")
    return moment


@dataclass(frozen=True)
class Session:
    """A Votinova session, with the events that `@once_per_session()` waited for."""

    id: str
    """Votinova's `session_id`."""
    endpoint: str
    """The `endpoint` name of the receiver that published this session's events. Not a URL."""
    events: Mapping[str, Event]
    """Maps each event type to the first such event that arrived. A retry gets the same events."""
    replay_id: str | None = None
    """Set when `replay --redo` asks for the work to be done again."""

    @property
    def idempotency_key(self) -> str:
        """A key of 64 hex digits shared by all attempts at this session.

        `replay --redo` gives a new key.
        """
        return idempotency_key(self.endpoint, session_subject(self.id), self.replay_id)
