import pytest

from tests.support.rig import BODY, SECRET, SIGNATURE, TIMESTAMP
from votinova_receiver.protocol.signature import is_well_formed, sign, verify


def test_sign_and_verify_agree_with_votinovas_published_vector():
    assert sign(SECRET, str(TIMESTAMP), BODY) == SIGNATURE
    assert verify(SECRET, str(TIMESTAMP), BODY, SIGNATURE)
    assert verify(SECRET, str(TIMESTAMP), BODY, SIGNATURE.upper())


def test_another_timestamp_body_or_key_fails_verification():
    assert not verify(SECRET, str(TIMESTAMP + 1), BODY, SIGNATURE)
    assert not verify(SECRET, str(TIMESTAMP), BODY + b" ", SIGNATURE)
    assert not verify(SECRET + "0", str(TIMESTAMP), BODY, SIGNATURE)


@pytest.mark.parametrize(
    "signature",
    ["", SIGNATURE[:-1], SIGNATURE + "\n", f"sha256={SIGNATURE}", f"{SIGNATURE},{SIGNATURE}"],
)
def test_a_malformed_signature_is_rejected(signature):
    assert not is_well_formed("1", signature)


@pytest.mark.parametrize("timestamp", ["", "-1", "+1", "1.0", "1e9", " 1", "1\n", "1_0", "\u0661"])
def test_a_malformed_timestamp_is_rejected(timestamp):
    assert not is_well_formed(timestamp, SIGNATURE)
