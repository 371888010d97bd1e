"""When one attempt's descent is over. The decision uses its sampled energies alone."""

import enum

import numpy as np

History = dict[str, np.ndarray]

CHECK_EVERY = 10  # steps
_FALLING = 0.15  # of the variance in a quarter; one that falls as 1/√steps loses that much
_PACE = 2  # a descent has at most this many times its last drop ahead of it


class Verdict(enum.Enum):
    GO_ON = enum.auto()
    SETTLED = enum.auto()  # the energy is constant to the tolerance
    NOISY = enum.auto()  # what progress there is can no longer be told from noise
    RELAPSED = enum.auto()  # it has stopped far above where it once was


def _windows(history: History) -> tuple[np.ndarray, np.ndarray, int, float, float]:
    """Of the sound steps: energies, errors, the length of a quarter, the drop into the last one, and its noise."""
    sound = ~history["undone"]
    energies, errors = history["energy"][sound], history["error"][sound]
    if (window := len(energies) // 4) < 10:
        return energies, errors, 0, np.inf, np.inf
    drop = np.median(energies[-2 * window : -window]) - np.median(energies[-window:])
    return energies, errors, window, drop, 1.25 * np.median(errors[-2 * window :]) * np.sqrt(2 / window)


def by_batch(history: History) -> History:
    """As if each batch had been a step of its own, so that a quarter of the steps is a quarter of the work."""
    columns = history | {"error": history["error"] * np.sqrt(history["batches"])}
    return {name: np.repeat(column, history["batches"]) for name, column in columns.items()}


def verdict(history: History, tolerance: float, excitation: float, slight: float, accuracy: float) -> Verdict:
    """Compares the last quarter of the steps with the one before. A variance of 1 is worth 1/`excitation` in energy.

    A `slight` drop is not worth the steps, although it is above the tolerance. With an `accuracy`, the descent goes on
    while it gained more than that since its second quarter. A slow one has about as much ahead of it.
    """
    energies, errors, window, drop, noise = _windows(history)
    if not window:
        return Verdict.GO_ON
    if abs(drop) <= 3 * tolerance and max(errors[-5:].max(), np.ptp(energies[-5:]) / 3) <= tolerance:
        return Verdict.SETTLED
    if window < 40:
        return Verdict.GO_ON
    if accuracy:
        falling = np.median(energies[-3 * window : -2 * window]) - np.median(energies[-window:]) > accuracy
    else:
        # The variance shows progress that the energy's noise hides.
        before, last = np.median(history["variance"][~history["undone"]][-2 * window :].reshape(2, -1), 1)
        falling = drop > noise + tolerance + slight or before - last > max(
            _FALLING * before, 3 * tolerance * excitation
        )
    if falling:
        return Verdict.GO_ON
    lowest = min(np.median(part) for part in np.array_split(energies, 8))
    return Verdict.RELAPSED if np.median(energies[-window:]) - lowest > 10 * noise + 3 * tolerance else Verdict.NOISY


def level(history: History) -> float:
    """An energy that the latest state is surely not above. Infinite after too few steps."""
    sound = ~history["undone"]
    energies, errors = history["energy"][sound][-5:], history["error"][sound][-5:]
    return float(max(np.median(energies + errors), energies[-1] - 2 * errors[-1])) if len(energies) == 5 else np.inf


def latest_variance(history: History) -> float:
    variances = history["variance"][~history["undone"]][-CHECK_EVERY:]
    return float(np.median(variances)) if len(variances) else np.inf


def prospect(history: History) -> float:
    """An energy that the descent is unlikely to pass at its present pace."""
    energies, _, window, drop, noise = _windows(history)
    return float(np.median(energies[-window:]) - _PACE * (abs(drop) + noise)) if window else -np.inf
