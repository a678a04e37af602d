import pytest

from tests.support.rig import BODY, SECRET, SIGNATURE, TIMESTAMP
from votinova_receiver.protocol.signature import is_well_formed, sign, verify


def test_the_published_vector():
    assert sign(SECRET, str(TIMESTAMP), BODY) == SIGNATURE
    assert verify(SECRET, str(TIMESTAMP), BODY, SIGNATURE)
    assert verify(SECRET, str(TIMESTAMP), BODY, SIGNATURE.upper())


def test_another_timestamp_body_or_key_fails():
    assert not verify(SECRET, str(TIMESTAMP + 1), BODY, SIGNATURE)
    assert not verify(SECRET, str(TIMESTAMP), BODY + b" ", SIGNATURE)
    assert not verify(SECRET + "0", str(TIMESTAMP), BODY, SIGNATURE)


@pytest.mark.parametrize(
    "signature",
    ["", SIGNATURE[:-1], SIGNATURE + "\n", f"sha256={SIGNATURE}", f"{SIGNATURE},{SIGNATURE}"],
)
def test_malformed_signatures(signature):
    assert not is_well_formed("1", signature)


@pytest.mark.parametrize("timestamp", ["", "-1", "+1", "1.0", "1e9", " 1", "1\n", "1_0", "\u0661"])
def test_malformed_timestamps(timestamp):
    assert not is_well_formed(timestamp, SIGNATURE)
