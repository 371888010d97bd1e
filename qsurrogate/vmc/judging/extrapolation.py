"""Zero-variance extrapolation: near an eigenstate, the energy is linear in its variance."""

from typing import Any, NamedTuple

import numpy as np

from qsurrogate._checks import check_finite, check_shape

_BINS = 8


class Extrapolation(NamedTuple):
    """The energy at zero variance. It is no upper bound on the ground energy, and never replaces the variational one.

    Attributes:
        energy: None when the data cannot support a value.
        error: the scatter about the line, and how far the line moves with the range of the fit.
        reason: why there is no value.

    Example:
        >>> qs.vmc.extrapolate([-1.0, -2.0], [0.2, 0.1]).reason
        'it needs 16 steps'
    """

    energy: float | None
    error: float | None
    reason: str | None


def extrapolate(energies: Any, variances: Any) -> Extrapolation:
    """The energy at zero variance, from the steps of a run within 30 times its final variance.

    Args:
        energies, variances: of the steps, in order, each of shape (steps,).

    Returns:
        The `Extrapolation`.

    Example:
        >>> variances = 0.9 ** np.arange(60)
        >>> round(qs.vmc.extrapolate(-2 + 0.3 * variances, variances).energy, 6)
        -2.0
    """
    energies, variances = np.asarray(energies, float).ravel(), np.asarray(variances, float)
    check_shape("variances", variances, energies.shape)
    check_finite("run", {"energies": energies, "variances": variances})
    if len(energies) < 2 * _BINS:
        return _withheld(f"it needs {2 * _BINS} steps")
    early = np.flatnonzero(variances <= 30 * np.median(variances[-5:]))
    if len(early) < 2 or len(energies) - early[0] < 2 * _BINS:
        return _withheld("too few steps are close to the final state")
    # Steps are averaged in order of time. Sorting them by variance would fit the noise that the two share.
    count = len(energies) - early[0]
    edges = np.maximum(np.geomspace(1, count, _BINS + 1).astype(int), 2 * np.arange(_BINS + 1))[1:-1]
    x, y = (np.array([part.mean() for part in np.split(row[early[0] :], edges)]) for row in (variances, energies))
    if not x[0] > 3 * x[-1] or np.ptp(x[_BINS // 2 :]) == 0:
        return _withheld("the variance fell less than threefold")
    (_, intercept), covariance = np.polyfit(x, y, 1, cov=True)
    late = np.polyfit(x[_BINS // 2 :], y[_BINS // 2 :], 1)[1]
    error = float(np.hypot(np.sqrt(covariance[1, 1]), intercept - late))
    if not np.ptp(y) or not np.corrcoef(x, y)[0, 1] > 0.95 or intercept > y[-1] + error:
        return _withheld("the energy is not linear in the variance")
    if error > abs(y[-1] - intercept):
        return _withheld("its uncertainty is larger than the correction")
    return Extrapolation(float(intercept), error, None)


def _withheld(reason: str) -> Extrapolation:
    return Extrapolation(None, None, reason)
