import json

import pytest

from tests.support.rig import ACCEPTED, Rig, request
from votinova_cli.local.cloud import emulated_aws
from votinova_cli.local.gateway import to_event
from votinova_receiver.settings import HEARTBEAT_EVENT


def test_a_heartbeat_runs_its_checks_and_stores_no_delivery(rig):
    line = rig.beat()
    assert (line["message"], line["Ready"], "cause" in line) == ("heartbeat", 1, False)
    assert not {"Failing", "Failed", "Delivered", "Requests", "Latency"} & line.keys()
    assert rig.calls == ["GetSecretValue", "TransactWriteItems"]
    rig.beat()
    assert (rig.rows(), rig.take_events(), len(rig.items())) == ([], [], 2)


def test_until_the_next_heartbeat_a_delivery_costs_its_three_calls(rig):
    rig.beat()
    rig.now += 65
    rig.calls.clear()
    assert rig.post() == ACCEPTED
    assert rig.calls == ["TransactWriteItems", "PutEvents", "UpdateItem"]


def test_a_heartbeat_doesnt_delay_a_new_key():
    with emulated_aws():
        rig = Rig(secret=None)
        assert (rig.beat()["Ready"], rig.log[-1]["cause"]) == (0, "no_secret")
        rig.rotate("whsec_first")
        assert rig.post(secret="whsec_first") == ACCEPTED
        assert rig.beat()["Ready"] == 1


def test_a_blank_secret_shows_at_once_although_the_previous_key_still_works(rig):
    rig.rotate("whsec_")
    assert (rig.beat()["Ready"], rig.log[-1]["cause"]) == (0, "no_secret")


@pytest.mark.parametrize(
    ("operation", "cause"),
    [("GetSecretValue", "secret_unreadable"), ("TransactWriteItems", "ledger_unavailable")],
)
def test_a_changed_role_shows_although_the_keys_are_cached(rig, operation, cause):
    rig.beat()
    with rig.failing(operation, "AccessDeniedException"):
        line = rig.beat()
    assert (line["Ready"], line["cause"], line["error"]) == (0, cause, "AccessDeniedException")
    assert (line["level"], "Failing" in line) == ("ERROR", False)


def test_a_bug_is_a_failed_heartbeat(rig):
    with rig.hooked(lambda *call: 1 / 0):
        assert (rig.beat()["Ready"], rig.log[-1]["cause"]) == (0, "internal")


def test_no_request_passes_for_a_heartbeat(rig):
    [(name, value)] = HEARTBEAT_EVENT.items()
    imitation = to_event([(name, value)], json.dumps(HEARTBEAT_EVENT).encode(), "192.0.2.1")
    for event in (imitation, request(signature=None) | HEARTBEAT_EVENT):
        assert rig.answer(event) == (401, "malformed_signature")
    assert rig.calls == []
