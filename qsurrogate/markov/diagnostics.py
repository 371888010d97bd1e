"""How much a set of chains is worth."""

import jax
import jax.numpy as jnp

from qsurrogate._checks import real_array
from qsurrogate.errors import InputError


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
    steps = values.shape[1]
    spectrum = jnp.fft.rfft(values - values.mean(), 2 * steps)
    covariance = jnp.fft.irfft(jnp.mean(jnp.abs(spectrum) ** 2, axis=0))[:steps]
    pairs = jnp.pad(covariance, (0, steps % 2)).reshape(-1, 2).sum(1)
    time = 2 * jnp.sum(pairs * jnp.cumprod(pairs > 0)) / covariance[0] - 1
    return values.size / jnp.where(time > 1, time, 1)
