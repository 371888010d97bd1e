"""Weighted means with error bars that account for autocorrelation and for the weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Estimate(NamedTuple):
    mean: jax.Array
    error: jax.Array  # one standard error of the mean
    variance: jax.Array  # ⟨O²⟩ − ⟨O⟩² in the state
    effective_samples: jax.Array  # the independent samples of ρ that would give the same error


def estimate(values: jax.Array, log_weights: jax.Array) -> Estimate:
    """Σκ·values / Σκ over samples of shape (chains, steps).

    Chains are independent, so the scatter of their own sums gives the error, whatever the correlation within
    each. It is a jackknife over chains, which stays honest when a few of them hold most of the weight.
    """
    weights = jax.nn.softmax(log_weights, axis=None)
    values = jnp.where(weights > 0, values, 0)
    mean = jnp.sum(weights * values.real)
    shifts = jnp.sum(weights * (values.real - mean), 1) / jnp.maximum(1 - weights.sum(1), 1e-12)
    error = jnp.sqrt((len(shifts) - 1) * jnp.var(shifts))
    spread = jnp.sum(weights * (values.real - mean) ** 2)
    effective = jnp.where(error > 0, spread / error**2, 1 / jnp.sum(weights**2))
    return Estimate(mean, error, jnp.sum(weights * jnp.abs(values - mean) ** 2), effective)
