"""The error of our sampler against NetKet's on the distributions of hard_cases.py, with as many chains and samples.

python benchmarks/hard.py [tuned | fresh | levels ...]

Each row is 20 seeds of 10 batches, from each of three starts. A ratio is our RMS error over NetKet's, for the
worst start. Coverage is the share of batches whose three standard errors include the exact value.
"""

import sys

import hard_cases
import numpy as np
from timing import print_header, print_machine, print_row

SEEDS, BATCHES = range(20), 10
WINDOWS = {"batch 1": slice(1), "2 to 5": slice(1, 5), "6 to 10": slice(5, 10)}


def rms(errors, window):
    return np.sqrt(np.mean(errors[:, window] ** 2))


def coverage(errors, bars):
    return np.mean(np.abs(errors) <= 3 * bars)


def compare(case):
    ours, theirs = (
        [case.errors(sampler, start, SEEDS, BATCHES) for start in hard_cases.STARTS]
        for sampler in (case.sampler(True), case.sampler(False))
    )
    pairs = list(zip(ours, theirs, strict=True))
    ratios = [max(rms(mine[0], window) / rms(other[0], window) for mine, other in pairs) for window in WINDOWS.values()]
    print_row(case, *ratios, *(coverage(*np.concatenate(found, axis=1)) for found in (ours, theirs)))


if __name__ == "__main__":
    print_machine("netket")
    print_header("distribution, spins", *WINDOWS, "our coverage", "NetKet's")
    for name in sys.argv[1:] or ["tuned", "fresh", "levels"]:
        for case in {"tuned": hard_cases.TUNED_ON, "fresh": hard_cases.FRESH, "levels": hard_cases.THREE_LEVELS}[name]:
            compare(case)
