"""Finding the stack, and one line of advice when that or a later call fails."""

import hashlib
import json
import tomllib

import pytest
from botocore import exceptions

from tests.support.memory_aws import error
from tests.support.rig import ROOT


def advice(run):
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    return run.err


def test_missing_credentials_a_missing_region_and_an_unknown_profile_each_get_advice(
    cli, monkeypatch
):
    assert "(nobody) could not be found" in advice(cli("status", "--profile", "nobody"))
    assert "eu central" in advice(cli("status", "--region", "eu central"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "credentials are missing" in advice(cli("status"))
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "Pass --region" in advice(cli("status"))


def test_a_wrong_region_or_stack_is_named_in_the_advice(cli, deployed):
    assert "VotinovaReceiver in eu-west-1" in advice(cli("status", "--region", "eu-west-1"))
    assert "No stack named Other" in advice(cli("status", "--stack", "Other"))
    deployed.make_stack("Empty")
    assert "holds no receiver" in advice(cli("status", "--stack", "Empty"))


def test_a_stack_with_two_receivers_needs_the_endpoint_option(cli, deployed):
    deployed.make_stack("Shop", "local", "staging")
    assert "local, staging" in advice(cli("status", "--stack", "Shop"))
    assert cli("status", "--stack", "Shop", "--endpoint", "staging", "--json").column(
        "endpoint"
    ) == ["staging"]


@pytest.mark.parametrize(
    ("operation", "failure", "fix"),
    [
        ("DescribeStacks", error("ExpiredToken"), "(ExpiredToken). Check --region. Sign in again"),
        ("DescribeStacks", error("InvalidClientTokenId"), "Check --region"),
        ("DescribeStacks", exceptions.UnauthorizedSSOTokenError(), "aws sso login"),
        ("DescribeStacks", exceptions.EndpointConnectionError(endpoint_url="x"), "Check --region"),
        ("Query", error("AccessDeniedException"), "grant_read"),
    ],
)
def test_an_aws_error_becomes_advice_with_its_fix(
    cli, deployed, break_call, operation, failure, fix
):
    break_call(operation, failure)
    assert fix in advice(cli("deliveries", "list"))


def test_a_profile_made_by_aws_login_works(cli, deployed, tmp_path, monkeypatch):
    session = "arn:aws:iam::123456789012:user/someone"
    (tmp_path / "config").write_text(f"[profile mine]\nlogin_session = {session}\n")
    keys = {
        "accessKeyId": "a",
        "secretAccessKey": "s",
        "sessionToken": "t",
        "accountId": "123456789012",
    }
    token = dict.fromkeys(("refreshToken", "dpopKey", "clientId"), "unused")
    token["accessToken"] = keys | {"expiresAt": "2999-01-01T00:00:00Z"}
    (tmp_path / f"{hashlib.sha256(session.encode()).hexdigest()}.json").write_text(
        json.dumps(token)
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    done = cli("deliveries", "list", "--profile", "mine")
    assert (done.code, done.err) == (0, "No deliveries match.\n")


@pytest.mark.parametrize("expiry", ["2020-01-01T00:00:00Z", "not a date"])
def test_expired_exported_keys_get_the_advice_to_sign_in_again(cli, monkeypatch, expiry):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", expiry)
    assert "Sign in again" in advice(cli("status"))


@pytest.mark.parametrize("process", ["/nowhere/program", "echo not-json", "echo []"])
def test_a_failing_credential_process_gets_the_advice_to_sign_in_again(
    cli, tmp_path, monkeypatch, process
):
    (tmp_path / "config").write_text(f"[profile mine]\ncredential_process = {process}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert "Sign in again" in advice(cli("status", "--profile", "mine"))


def test_a_manifest_that_lacks_a_field_says_to_deploy_first(cli, deployed):
    deployed.make_stack("Older", "local", without="table")
    assert "cdk deploy" in advice(cli("status", "--stack", "Older"))


def test_a_stack_of_the_first_release_works(cli, deployed):
    deployed.make_stack("Released", "local", without="alarms")
    assert "SweeperNotRunning is missing" in cli("status", "--stack", "Released").out


def test_the_printed_version_is_the_projects_and_is_in_the_changelog(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"votinova-receiver {project['version']}\n"
    assert f"## {project['version']}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    "words",
    [
        "replay --to A --yes --all --replay-id --dry-run",
        "deliveries dismiss --all --to -y",
        "status --stack --json",
        "send session.ended --id --",
    ],
)
def test_no_option_takes_another_for_its_value(cli, words):
    done = cli(*words.split())
    assert (done.code, "needs a value" in done.err) == (2, True)
