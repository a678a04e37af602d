import base64
import hmac
import re

import pytest

from tests.support.memory_aws import error
from tests.support.rig import ACCEPTED, BODY, SECRET, TIMESTAMP, Rig
from votinova_cli.local.cloud import emulated_aws
from votinova_receiver.signing_keys import parse_secret

REFUSED = (401, "bad_signature")


@pytest.mark.parametrize(
    "stored",
    [
        "whsec_a1",
        "\ufeff whsec_a1\r\n",
        '"whsec_a1"\n',
        "'whsec_a1'",
        '{"secret": "whsec_a1"}',
        '{"any name": " whsec_a1\\n"}\n',
        '{"whsec_a1": ""}',
    ],
)
def test_every_stored_form_of_a_secret_gives_the_same_key(stored):
    assert parse_secret(stored) == "whsec_a1"


@pytest.mark.parametrize(
    "stored", ["", '{"secret":""}', '{"a":"b","c":"d"}', '{"a":null}', "{oops"]
)
def test_a_stored_value_that_holds_no_key_parses_as_empty(stored):
    assert parse_secret(stored) == ""


def test_a_binary_secret_verifies_deliveries(rig):
    rig.secrets.put_secret_value(SecretId="local", SecretBinary=b"whsec_bytes\n")
    assert rig.post(secret="whsec_bytes") == ACCEPTED


def test_keys_are_cached_for_a_minute(rig):
    for number, wait in enumerate((0, 59, 1)):
        rig.now += wait
        rig.post(f"d{number}")
    assert rig.calls.count("GetSecretValue") == 2


def test_a_thousand_forgeries_cost_one_refetch_a_second(rig):
    for number in range(1000):
        rig.now += 1 / 128
        assert rig.post(f"d{number}", secret="whsec_guess") == REFUSED
    assert rig.calls == ["GetSecretValue"] * 8


def test_a_revoked_key_stops_within_the_cache_time(rig):
    old = rig.secrets.get_secret_value(SecretId="local")["VersionId"]
    rig.rotate("whsec_new")
    assert rig.post("a") == ACCEPTED
    rig.secrets.update_secret_version_stage(
        SecretId="local", VersionStage="AWSPREVIOUS", RemoveFromVersionId=old
    )
    rig.now += 60
    assert rig.post("b") == REFUSED


def test_a_blank_previous_value_is_no_key(rig):
    rig.rotate(" ")
    rig.rotate("whsec_new")
    assert rig.post(secret="") == rig.post(secret=" ") == REFUSED


def test_cached_keys_serve_while_secrets_manager_fails(rig):
    rig.post()
    rig.now += 7200
    with rig.failing("GetSecretValue"):
        assert rig.post("d2") == ACCEPTED
        assert rig.log[-1]["error"] == "secret not refreshed: InternalFailure"
        rig.receiver = rig.wiring.receiver()
        assert rig.post("d3") == (503, "no_secret")


def test_the_new_key_works_even_if_the_previous_key_cant_be_read(rig):
    rig.post()
    rig.rotate("whsec_new")
    rig.calls.clear()

    def fail_the_second_read(*call):
        if call == ("before", "GetSecretValue") and len(rig.calls) == 2:
            raise error("InternalFailure")

    with rig.hooked(fail_the_second_read):
        assert rig.post("new", secret="whsec_new") == ACCEPTED
    assert rig.post("old", secret=SECRET) == ACCEPTED
    rig.now += 3600
    with rig.failing("GetSecretValue"):
        assert rig.post("too-old", secret=SECRET) == REFUSED


@pytest.mark.parametrize(
    "bare", ["whsec_", '{"whsec_": ""}', '"whsec_"\n', "whsec_...", "whsec_****"]
)
def test_a_prefix_without_a_key_is_no_key_current_or_previous(rig, bare):
    guess = re.search(r"whsec_[.*]*", bare)[0]
    rig.rotate(bare)
    rig.now += 3600
    assert rig.post(secret=guess) == (503, "no_secret")
    rig.rotate("whsec_new")
    rig.now += 1
    assert rig.post(secret=guess) == REFUSED
    assert rig.items() == []


def test_a_secret_with_a_trailing_newline_verifies_deliveries():
    with emulated_aws():
        assert Rig(SECRET + "\n").post() == ACCEPTED


@pytest.mark.parametrize(
    "key", [SECRET[6:].encode(), bytes.fromhex(SECRET[6:]), base64.b64decode(SECRET[6:])]
)
def test_a_stripped_or_decoded_key_is_refused(rig, key):
    signature = hmac.new(key, b"%d." % TIMESTAMP + BODY, "sha256").hexdigest()
    assert rig.post(signature=signature) == (401, "bad_signature")


@pytest.mark.parametrize("blank", [" ", "\n", '""', "{}", '{"":""}'])
def test_a_blank_secret_is_no_key(blank):
    with emulated_aws():
        rig = Rig(blank)
        assert rig.post(secret="") == rig.post(secret=blank) == (503, "no_secret")
        assert rig.items() == []


def test_a_warm_function_follows_a_rotation(rig):
    rig.post()
    rig.rotate("whsec_new")
    assert rig.post("new", secret="whsec_new") == ACCEPTED
    rig.now += 3599
    assert rig.post("old") == ACCEPTED
    rig.now += 1
    assert rig.post("too-old") == (401, "bad_signature")
