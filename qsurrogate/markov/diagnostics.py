"""How much a set of chains is worth."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_finite, check_shape, real_array
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.spins import Sector, space_of

_index = jax.jit(lambda space, spins: space.index(spins), static_argnums=0)


def effective_sample_size(values: jax.Array) -> jax.Array:
    """The number of independent samples that would give the mean of `values` the same variance.

    Autocorrelations are taken about the mean of all chains, so chains that are stuck apart count as one
    sample each. They are summed in pairs of lags until a pair is negative (Geyer's initial positive sequence).

    Args:
        values: an observable along the chains, of shape (chains, steps).

    Returns:
        A scalar, at most the number of values.

    Example:
        >>> stuck = jnp.array([[1.0] * 50, [-1.0] * 50])
        >>> round(float(qs.markov.effective_sample_size(stuck)))
        2
    """
    values = real_array("values", values)
    check_shape("values", values, ("chains", "steps"))
    check_finite("values", values)
    return _effective_sample_size(values)


@jax.jit
def _effective_sample_size(values: jax.Array) -> jax.Array:
    steps = values.shape[1]
    spectrum = jnp.fft.rfft(values - values.mean(), 2 * steps)
    covariance = jnp.fft.irfft(jnp.mean(jnp.abs(spectrum) ** 2, axis=0))[:steps]
    pairs = jnp.pad(covariance, (0, steps % 2)).reshape(-1, 2).sum(1)
    time = 2 * jnp.sum(pairs * jnp.cumprod(pairs > 0).astype(pairs.dtype)) / covariance[0] - 1
    return jnp.where(jnp.isfinite(values).all(), values.size / jnp.where(time > 1, time, 1), jnp.nan)


def autocorrelation_time(values: jax.Array) -> jax.Array:
    """The steps that a chain takes to give one independent sample.

    Args:
        values: an observable along the chains, of shape (chains, steps).

    Returns:
        Their number over `effective_sample_size`. It is at least 1.

    Example:
        >>> round(float(qs.markov.autocorrelation_time(jnp.array([[1.0] * 50, [-1.0] * 50]))))
        50
    """
    return np.size(values) / effective_sample_size(values)


def distance_to_target(
    spins: jax.Array, ising: Ising, counts: Any, *, sector: Sector | None = None, order: int = 2
) -> np.ndarray:
    """How far the histogram of each chain's first samples is from φ.

    Args:
        spins: of shape (chains, steps, n).
        ising: the model.
        counts: the numbers of first samples to judge.
        sector: the one that the chains keep to, if any.
        order: of the norm. 2 gives the paper's measure, and 1 twice the total variation distance.

    Returns:
        The norms, of shape (chains, counts).

    Example:
        >>> qs.markov.distance_to_target(jnp.array([[[1], [-1]]]), qs.Ising.zeros(1), [1, 2], order=1).tolist()
        [[1.0, 0.0]]
    """
    space, counts = space_of(sector, ising.n), np.asarray(counts)
    check_shape("spins", spins, ("chains", "steps", ising.n))
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or counts.min() < 1 or counts.max() > spins.shape[1]:
        raise InputError(f"`counts` must be a list of integers from 1 to {spins.shape[1]}.")
    target = np.asarray(ising.probabilities(space))

    def distance(visits: np.ndarray) -> float:
        return float(np.linalg.norm(np.bincount(visits, minlength=space.size) / len(visits) - target, order))

    return np.array([[distance(chain[:count]) for count in counts] for chain in np.asarray(_index(space, spins))])
