"""Finding the stack, and one line of advice when that or a later call fails."""

import pytest
from botocore import exceptions

from tests.memory_aws import error


def advice(run):
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    return run.err


def test_no_credentials_no_region_and_no_such_profile(cli, monkeypatch):
    assert "list-profiles" in advice(cli("status", "--profile", "nobody"))
    assert "such as eu-central-1" in advice(cli("status", "--region", "eu central"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "No AWS credentials" in advice(cli("status"))
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "Pass --region" in advice(cli("status"))


def test_a_wrong_region_or_stack(cli, deployed):
    assert "VotinovaReceiver in eu-west-1" in advice(cli("status", "--region", "eu-west-1"))
    assert "No stack named Other" in advice(cli("status", "--stack", "Other"))
    deployed.make_stack("Empty")
    assert "holds no receiver" in advice(cli("status", "--stack", "Empty"))


def test_someone_elses_stack_with_two_receivers(cli, deployed):
    deployed.make_stack("Shop", "local", "staging")
    assert "local, staging" in advice(cli("status", "--stack", "Shop"))
    assert cli("status", "--stack", "Shop", "--endpoint", "staging", "--json").column(
        "endpoint"
    ) == ["staging"]


@pytest.mark.parametrize(
    ("operation", "failure", "fix"),
    [
        ("DescribeStacks", error("ExpiredToken"), "expired. Sign in again"),
        ("DescribeStacks", error("InvalidClientTokenId"), "Check --region"),
        ("DescribeStacks", exceptions.UnauthorizedSSOTokenError(), "aws sso login"),
        ("DescribeStacks", exceptions.EndpointConnectionError(endpoint_url="x"), "Check --region"),
        ("Query", error("AccessDeniedException"), "grant_read"),
    ],
)
def test_aws_errors(cli, deployed, break_call, operation, failure, fix):
    break_call(operation, failure)
    assert fix in advice(cli("deliveries", "list"))
