"""Which records of a queue's batch come back."""

import asyncio
import logging
import sys
import types
from contextlib import nullcontext
from logging.handlers import BufferingHandler

import pytest
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.batch.exceptions import BatchProcessingError

from votinova_receiver import once
from votinova_receiver.testing import make_context, make_event, make_sqs_batch

QUEUE = "arn:aws:sqs:us-east-1:123456789012:work"


@pytest.fixture
def handler(acted, monkeypatch):
    @once()
    def handler(event):
        assert event.type != "bad"
        if event.type == "cancelled":
            raise asyncio.CancelledError
        acted.append(event.type)

    monkeypatch.setitem(sys.modules, "shop.main", types.SimpleNamespace(handler=handler, outer=id))
    monkeypatch.setenv("_HANDLER", "shop/main.handler")
    monkeypatch.setenv("VOTINOVA_REPORTING_QUEUES", f"another,{QUEUE}")
    return handler


def batch(*kinds, queue=QUEUE, **attributes):
    payload = make_sqs_batch(*map(make_event, kinds))
    for number, record in enumerate(payload["Records"]):
        record |= {"eventSourceARN": queue, "messageId": str(number), "attributes": attributes}
    return payload


def test_a_cancelled_task_fails_only_its_record(handler, acted):
    answer = handler(batch("cancelled", "b"), make_context())
    assert (acted, answer) == (["b"], {"batchItemFailures": [{"itemIdentifier": "0"}]})


def test_only_the_bad_record_comes_back_if_the_mapping_reads_the_list(handler):
    answer = handler(batch("a", "bad", "c"), make_context())
    assert answer == {"batchItemFailures": [{"itemIdentifier": "1"}]}
    assert handler(batch("a"), make_context()) is None
    with pytest.raises(AssertionError):  # alone, it counts among the function's errors
        handler(batch("bad"), make_context())


@pytest.mark.parametrize(
    ("name", "value"),
    [("VOTINOVA_REPORTING_QUEUES", "another"), ("_HANDLER", "shop.main.outer"), ("_HANDLER", "")],
)
def test_no_list_of_failures_is_returned_that_might_go_unread(handler, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(AssertionError):
        handler(batch("a", "bad"), make_context())


@pytest.mark.parametrize(("queue", "ran"), [(QUEUE, ["a", "c"]), (f"{QUEUE}.fifo", ["a"])])
def test_only_a_fifo_queues_group_stops_at_a_failure(handler, acted, monkeypatch, queue, ran):
    monkeypatch.setenv("VOTINOVA_REPORTING_QUEUES", queue)
    answer = handler(batch("a", "bad", "c", queue=queue, MessageGroupId="g"), make_context())
    assert (acted, len(answer["batchItemFailures"])) == (ran, 3 - len(ran))


@pytest.mark.parametrize(("queue", "logged"), [(QUEUE, 2), ("unread", 1)])
def test_each_failure_is_raised_or_goes_through_logging(handler, queue, logged):
    logging.getLogger().addHandler(tracker := BufferingHandler(10))
    try:
        with nullcontext() if queue == QUEUE else pytest.raises(AssertionError):
            handler(batch("bad", "a", "bad", queue=queue), make_context())
    finally:
        logging.getLogger().removeHandler(tracker)
    assert [line.exc_info[0] for line in tracker.buffer] == [AssertionError] * logged


def test_under_powertools_batch_processor_once_says_what_to_do(handler):
    with pytest.raises(BatchProcessingError, match="Remove the batch processor"):
        process_partial_response(batch("a"), handler, BatchProcessor(EventType.SQS))
