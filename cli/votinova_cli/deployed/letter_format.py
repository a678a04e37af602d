"""Reads one dead letter, in whichever form EventBridge or Lambda wrote it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from votinova_receiver import Event, NotAVotinovaEvent
from votinova_receiver.consumer.event import unwrap

if TYPE_CHECKING:
    from types_boto3_sqs.type_defs import MessageTypeDef

_DECODER = json.JSONDecoder()
_START_OF_VALUE = re.compile(r"[^\s,:]")


@dataclass(frozen=True)
class Content:
    """The Votinova event in a dead letter."""

    event: Event
    source: str
    detail: str  # the event's JSON, left unparsed because parsing could round numbers


@dataclass(frozen=True)
class DeadLetter:
    queue_url: str
    message_id: str
    failed_at: int  # when the dead letter entered the queue, in epoch milliseconds
    error: str  # empty if the dead letter doesn't say
    rule: str  # the EventBridge rule that couldn't deliver the event, if known
    function: str  # the function that failed on the event, if the dead letter names it
    content: Content | None
    why_no_content: str

    @property
    def name(self) -> str:
        """The id that commands show and accept: the delivery id, or else the SQS message id."""
        return self.content.event.delivery_id if self.content else self.message_id


def parse(queue_url: str, message: "MessageTypeDef") -> DeadLetter:
    attributes = {
        name: attribute.get("StringValue", "")
        for name, attribute in message.get("MessageAttributes", {}).items()
    }
    invocation = _invocation_record(message["Body"])
    function_arn = str(_object_at(invocation, "requestContext").get("functionArn", ""))
    content = None
    why_no_content = ""
    try:
        content = _content(message["Body"])
    except (ValueError, RecursionError, NotAVotinovaEvent) as error:
        why_no_content = str(error.__cause__ or error)
    return DeadLetter(
        queue_url=queue_url,
        message_id=message["MessageId"],
        failed_at=int(message["Attributes"]["SentTimestamp"]),
        error=_error(attributes, invocation),
        rule=attributes.get("RULE_ARN", "").rpartition("/")[2],
        function=function_name(function_arn),
        content=content,
        why_no_content=why_no_content,
    )


def function_name(arn: str) -> str:
    """Return the function name in a Lambda ARN, or "" if the ARN isn't a function's."""
    return arn.partition(":function:")[2].partition(":")[0]


def _error(attributes: Mapping[str, str], invocation: Mapping[str, Any]) -> str:
    """Return the error that a dead letter reports, or "" if it reports none."""
    response = _object_at(invocation, "responsePayload")
    error_formats = (
        # From Lambda's on-failure destination, when the function raised an error
        (response.get("errorType"), response.get("errorMessage")),
        # From Lambda's on-failure destination, when the function never ran (throttling, say)
        (_object_at(invocation, "requestContext").get("condition"),),
        # From an EventBridge rule's dead-letter queue
        (attributes.get("ERROR_CODE"), attributes.get("ERROR_MESSAGE")),
        # From a function's dead-letter queue. Its ErrorCode is just an HTTP status, so omit it.
        (attributes.get("ErrorMessage"),),
    )
    for parts in error_formats:
        if any(parts):
            return ": ".join(str(part) for part in parts if part)
    return ""


def _invocation_record(body: str) -> Mapping[str, Any]:
    """Parse the record that Lambda sends to an on-failure destination. Any other body gives {}."""
    try:
        record = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) and "requestPayload" in record else {}


def _object_at(record: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = record.get(name)
    return value if isinstance(value, dict) else {}


def _content(body: str) -> Content:
    fields_as_text = unwrap(_fields_as_text(body), _fields_as_text)
    fields = {name: json.loads(value) for name, value in fields_as_text.items()}
    event = Event.parse(fields)
    # The text may hold a lone surrogate such as \ud800, which UTF-8 can't encode. Write such a
    # character as a JSON escape.
    detail = fields_as_text["detail"].encode(errors="backslashreplace").decode()
    return Content(event, str(fields.get("source", "")), detail)


def _fields_as_text(text: str) -> dict[str, str]:
    """Return the fields of a JSON object, with each value still as JSON text.

    If the object is a batch with a single entry in `Records`, return that record's fields.
    """
    content = json.loads(text)
    if isinstance(content, str):
        return _fields_as_text(content)
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    parts = _parts(text)
    names = [json.loads(name) for name in parts[::2]]
    fields = dict(zip(names, parts[1::2], strict=True))
    if not isinstance(content.get("Records"), list):
        return fields
    records = _parts(fields["Records"])
    if len(records) != 1:
        raise ValueError(f"it is a batch of {len(records)} records")
    return _fields_as_text(records[0])


def _parts(text: str) -> list[str]:
    """Split a valid JSON array or object into the JSON text of its parts.

    For example, `{"a": 1}` gives `['"a"', '1']`.
    """
    inside = text.strip()[1:-1]
    end = 0
    parts = []
    while value := _START_OF_VALUE.search(inside, end):
        _, end = _DECODER.raw_decode(inside, value.start())
        parts.append(inside[value.start() : end])
    return parts
