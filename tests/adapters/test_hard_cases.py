"""A quick part of benchmarks/hard.py: distributions whose weight lies where an Ising surrogate is far too small."""

import hard_cases
import numpy as np
import pytest

CASES = {str(case): case for case in hard_cases.TUNED_ON + hard_cases.THREE_LEVELS}


@pytest.mark.parametrize(
    "name", ["ring and narrow peak, 30", "fourth power, 24 in a sector", "ring and narrow peak, 21 of three levels"]
)
@pytest.mark.lenient
@pytest.mark.optimised
def test_first_batches_are_as_right_as_netkets(name):
    case = CASES[name]
    ours, theirs = (
        np.concatenate([case.errors(sampler, start, range(3), 2) for start in hard_cases.STARTS], axis=1)
        for sampler in (case.sampler(True), case.sampler(False))
    )
    assert np.mean(ours[0] ** 2) < 1.5**2 * np.mean(theirs[0] ** 2)
    assert np.sum(np.abs(ours[0]) > 3 * ours[1]) <= np.sum(np.abs(theirs[0]) > 3 * theirs[1]) + 1
