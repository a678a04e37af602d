import pytest

from tests.simulation import receipts


@pytest.mark.parametrize("seed", range(40))
def test_the_commands_tell_the_truth_and_their_advice_repeats_nothing(seed):
    assert receipts.run(seed)["looks"]
