"""Copies that meet at the table, and answers that get lost."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.memory_aws import error
from tests.support.rig import ACCEPTED, ids, request


@pytest.mark.slow
def test_simultaneous_duplicates_give_one_row_and_one_event(rig):
    copies = 8
    receivers = [rig.wiring.receiver() for _ in range(copies)]
    together, one_call = threading.Barrier(copies), threading.Lock()

    def meet_then_take_turns(when, operation):
        # All copies reach the put together. moto's transactions then need to run one at a time.
        if (when, operation) == ("before", "TransactWriteItems"):
            together.wait(30)
        (one_call.acquire if when == "before" else one_call.release)()

    with rig.hooked(meet_then_take_turns), ThreadPoolExecutor(copies) as pool:
        answers = list(pool.map(lambda receiver: receiver(request()), receivers))
    assert [answer["statusCode"] for answer in answers] == [200] * copies
    assert len(rig.rows()) == len(rig.take_events()) == 1


@pytest.mark.parametrize(
    ("operation", "failure"),
    [
        (
            "TransactWriteItems",
            error(
                "TransactionCanceledException",
                CancellationReasons=[{"Code": "TransactionConflict"}, {"Code": "None"}],
            ),
        ),
        ("UpdateItem", error("TransactionConflictException")),
    ],
)
def test_a_write_that_meets_a_duplicates_transaction_is_tried_again(rig, operation, failure):
    def conflict_twice(*call):
        if call == ("before", operation) and rig.calls.count(operation) < 3:
            raise failure

    with rig.hooked(conflict_twice):
        assert rig.post() == ACCEPTED
    assert [row.state for row in rig.rows()] == ["published"]


def test_a_delivery_is_published_once_when_the_sdk_retries_a_put_whose_answer_was_lost(rig):
    sent = rig.resend_once("TransactWriteItems")
    assert rig.post() == ACCEPTED
    assert sent == [1, 2]
    rig.sweep_later()
    assert ids(rig.take_events()) == ["d1"]
