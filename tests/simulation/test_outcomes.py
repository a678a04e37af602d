import pytest

from tests.simulation import receipts


# The seeds after the first forty have each found a fault.
@pytest.mark.parametrize(
    "seed",
    [*range(40), 46001824, 46001880, 46002134, 47000459, 48001206, 48001847, 48002283, 48002437],
)
def test_the_commands_tell_the_truth_and_their_advice_repeats_nothing(seed):
    assert receipts.run(seed)["looks"]
