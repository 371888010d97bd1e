"""When a run has converged. The decision uses the sampled energies alone."""

import enum

import numpy as np

_RELATIVE_TOLERANCE = 1e-5  # of the spread of the local energy at the first step


class Verdict(enum.Enum):
    GO_ON = enum.auto()
    SETTLED = enum.auto()  # the energy is constant to the tolerance
    NOISY = enum.auto()  # what progress there is can no longer be told from noise


def verdict(history: dict[str, np.ndarray], tolerance: float | None) -> Verdict:
    """Compares the last quarter of the steps with the quarter before it."""
    sound = ~history["undone"]
    energies, errors = history["energy"][sound], history["error"][sound]
    window = len(energies) // 4
    if window < 10 or sound[-window:].mean() < 0.8:
        return Verdict.GO_ON
    if tolerance is None:
        tolerance = _RELATIVE_TOLERANCE * np.sqrt(history["variance"][sound][0]) + 1e-12 * abs(energies[-1])
    before, last = energies[-2 * window : -window], energies[-window:]
    drop = np.median(before) - np.median(last)
    if abs(drop) <= 3 * tolerance and max(errors[-5:].max(), np.ptp(last[-5:]) / 3) <= tolerance:
        return Verdict.SETTLED
    noise = 1.25 * np.median(errors[-2 * window :]) * np.sqrt(2 / window)
    # An energy that has risen again is no plateau.
    lowest = min(np.median(part) for part in np.array_split(energies, 8))
    relapsed = np.median(last) - lowest > 10 * noise + 3 * tolerance
    return Verdict.NOISY if window >= 40 and drop <= noise + tolerance and not relapsed else Verdict.GO_ON
