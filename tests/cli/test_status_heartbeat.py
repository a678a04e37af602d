import pytest

from tests.support.deployed import checks, problems
from votinova_cli.status import receiver


@pytest.fixture
def status(cli, deployed, break_call):
    """Of a stack that has a heartbeat."""
    deployed.make_stack("Beating", "local", alarms=["ReceiverNotReady"])
    deployed.add_alarm("ReceiverNotReady")
    return lambda: cli("status", "--stack", "Beating", "--json")


def fire(deployed):
    deployed.cloudwatch.set_alarm_state(
        AlarmName="local/ReceiverNotReady", StateValue="ALARM", StateReason="test"
    )


def test_status_learns_of_a_blank_secret_from_the_heartbeat(status, deployed, break_call):
    deployed.beat()
    deployed.rotate(" ")
    deployed.beat()
    deployed.post("heartbeat", secret="whsec_guess", signature=None)
    deployed.ship_logs(ago=-20)
    fire(deployed)
    break_call("GetSecretValue", AssertionError("it was read"))
    found = problems(status())
    assert found.keys() == {"Heartbeat", "Alarm"}
    assert "holds no key" in found["Heartbeat"]["finding"]
    assert "secret set" in found["Heartbeat"]["fix"]


def test_status_gives_the_cause_of_the_latest_heartbeats_failure(status, deployed):
    with deployed.failing("TransactWriteItems", "AccessDeniedException"):
        deployed.beat()
    deployed.ship_logs(ago=30)
    assert "ledger (AccessDeniedException)" in problems(status())["Heartbeat"]["finding"]
    deployed.beat()
    deployed.ship_logs()
    fire(deployed)
    done = status()
    assert (done.code, checks(done, "Heartbeat")[0][0]) == (0, "ok")


def test_right_after_secret_set_nothing_is_a_problem(cli, status, deployed):
    deployed.rotate(" ")
    deployed.beat()
    deployed.ship_logs(ago=30)
    fire(deployed)
    cli("secret", "set", stdin=b"whsec_0a1b2c3d")
    done = status()
    assert (done.code, checks(done, "Heartbeat")[0][0]) == (0, "note")
    assert checks(done, "Alarm") == [("note", "ReceiverNotReady is about to clear")]


def test_a_missing_heartbeat_is_a_problem_except_just_after_a_deploy(cli, status, monkeypatch):
    assert checks(status(), "Heartbeat")[0][0] == "note"
    assert checks(cli("status", "--json"), "Heartbeat") == [("note", "this stack has no heartbeat")]
    monkeypatch.setattr(receiver, "LATE_SECONDS", -5)
    assert problems(status()).keys() == {"Heartbeat"}
