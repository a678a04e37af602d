"""What `status` says of an alarm that CloudWatch can't evaluate."""

import pytest

from tests.support.deployed import checks, problems


@pytest.fixture
def evaluate_as(deployed, answer_call):
    def install(state):
        [alarm] = deployed.cloudwatch.describe_alarms()["MetricAlarms"]
        alarm |= {"EvaluationState": state, "StateReason": "CloudWatch's reason"}
        answer_call["DescribeAlarms"] = lambda **request: {"MetricAlarms": [alarm]}

    return install


def test_an_alarm_with_an_evaluation_error_is_a_problem(cli, evaluate_as):
    evaluate_as("EVALUATION_ERROR")
    done = cli("status", "--json")
    assert done.code == 1
    assert "DeliveriesFailing can't be evaluated" in problems(done)["Alarm"]["finding"]
    assert "CloudWatch's reason" in problems(done)["Alarm"]["fix"]


def test_a_temporary_evaluation_failure_is_a_check_that_could_not_run(cli, evaluate_as):
    evaluate_as("EVALUATION_FAILURE")
    done = cli("status", "--json")
    assert done.code == 2
    assert [level for level, _ in checks(done, "Alarm")] == ["skipped"]
