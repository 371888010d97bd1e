"""How much a set of chains is worth."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import real_array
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
    """
    values = real_array("values", values)
    if values.ndim != 2 or not values.size:
        raise InputError(f"`values` must have shape (chains, steps), but has shape {values.shape}.")
    return _effective_sample_size(values)


@jax.jit
def _effective_sample_size(values: jax.Array) -> jax.Array:
    steps = values.shape[1]
    spectrum = jnp.fft.rfft(values - values.mean(), 2 * steps)
    covariance = jnp.fft.irfft(jnp.mean(jnp.abs(spectrum) ** 2, axis=0))[:steps]
    pairs = jnp.pad(covariance, (0, steps % 2)).reshape(-1, 2).sum(1)
    time = 2 * jnp.sum(pairs * jnp.cumprod(pairs > 0).astype(pairs.dtype)) / covariance[0] - 1
    return values.size / jnp.where(time > 1, time, 1)


def autocorrelation_time(values: jax.Array) -> jax.Array:
    """The steps that `values`, of shape (chains, steps), take to give one independent sample. At least 1."""
    return np.size(values) / effective_sample_size(values)


def distance_to_target(
    spins: jax.Array, ising: Ising, counts: Any, *, sector: Sector | None = None, order: int = 2
) -> np.ndarray:
    """The norm of (histogram of each chain's first `count` samples − φ), of shape (chains, counts).

    Args:
        spins: of shape (chains, steps, n).
        order: 2 gives the paper's measure, and 1 twice the total variation distance.
    """
    space, counts = space_of(sector, ising.n), np.asarray(counts)
    if np.ndim(spins) != 3 or spins.shape[2] != ising.n:
        raise InputError(f"`spins` must have shape (chains, steps, {ising.n}), but has shape {np.shape(spins)}.")
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or counts.min() < 1 or counts.max() > spins.shape[1]:
        raise InputError(f"`counts` must be a list of integers from 1 to {spins.shape[1]}.")
    target = np.asarray(ising.probabilities(space))

    def distance(visits: np.ndarray) -> float:
        return float(np.linalg.norm(np.bincount(visits, minlength=space.size) / len(visits) - target, order))

    return np.array([[distance(chain[:count]) for count in counts] for chain in np.asarray(_index(space, spins))])
