import getpass
import time
from datetime import datetime

import pytest

from tests.support.rig import SECRET
from votinova_cli import secret as command


def stages(deployed):
    found = deployed.secrets.describe_secret(SecretId="local")["VersionIdsToStages"]
    return {
        stage: deployed.secrets.get_secret_value(SecretId="local", VersionId=version)[
            "SecretString"
        ]
        for version, labels in found.items()
        for stage in labels
    }


def seconds_left(run):
    until = datetime.fromisoformat(run.json[0]["previous_valid_until"])
    return until.timestamp() - 0.0005 - time.time()  # the output is rounded to a millisecond


def test_setting_the_same_secret_twice_keeps_the_previous_secret(cli, deployed):
    first = cli("secret", "set", "--json", stdin=b"whsec_new")
    again = cli("secret", "set", stdin=b"\xef\xbb\xbfwhsec_new\r\n")
    assert 3500 < seconds_left(first) <= 3600
    assert "unchanged" in again.out
    assert stages(deployed) == {"AWSCURRENT": "whsec_new", "AWSPREVIOUS": SECRET}
    assert "stack VotinovaReceiver" in first.err
    assert "whsec_new" not in str((first, again))


def test_a_terminal_gets_a_hidden_prompt(cli, deployed, monkeypatch):
    monkeypatch.setattr(
        command, "sys", type("sys", (), {"stdin": type("tty", (), {"isatty": lambda: True})})
    )
    monkeypatch.setattr(getpass, "getpass", lambda prompt: "whsec_typed")
    assert cli("secret", "set").code == 0
    assert stages(deployed)["AWSCURRENT"] == "whsec_typed"


@pytest.mark.parametrize("together", [True, False])
def test_revoking_the_previous_secret_makes_the_receiver_refuse_its_signatures(
    cli, deployed, together
):
    if not together:
        cli("secret", "set", stdin=b"whsec_new")
    done = cli("secret", "set", "--revoke-previous", "--json", stdin=b"whsec_new" * together)
    assert 0 < seconds_left(done) <= 70
    assert stages(deployed) == {"AWSCURRENT": "whsec_new"}
    assert deployed.post() == (401, "bad_signature")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (b"\n", "No secret was given"),
        (b"whsec_", "No secret was given"),
        (b"whsec_...", "No secret was given"),
        (b"whsec_****b6a7", "masked"),
        (b"whsec_3f8a...b6a7", "masked"),
        (b"whsec_xxxxxxxx", "placeholder"),
        (b"whsec_local_development", "anyone can sign"),
        (b'"whsec_0a1b2c3d4e5f6a7b",', "holds punctuation"),
        (b"whsec_<secret>", "holds punctuation"),
        (b"3f8a1c92", "doesn't start with whsec_"),
        (b"whsec_a\nwhsec_b", "second line"),
        ("whsec_a".encode("utf-16"), "not UTF-8"),
        ("whsec_a".encode("utf-16-le"), "as UTF-8"),
    ],
)
def test_a_doubtful_value_stores_nothing(cli, deployed, given, cause):
    done = cli("secret", "set", stdin=given)
    assert done.code == 2
    assert cause in done.err
    assert stages(deployed) == {"AWSCURRENT": SECRET}


def test_force_stores_an_unusual_key_and_never_a_key_that_the_receiver_ignores(cli, deployed):
    assert cli("secret", "set", "--force", stdin=b"whsec_").code == 2
    assert cli("secret", "set", "--force", stdin=b"whsec_a*b,c").code == 0
    assert stages(deployed)["AWSCURRENT"] == "whsec_a*b,c"
