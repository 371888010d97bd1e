"""How well a surrogate describes a state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._promotion import promoted
from qsurrogate.ising import Ising
from qsurrogate.surrogate.data import checked_data, without_zeros


class FitReport(NamedTuple):
    """Averages over ρ. A poor fit costs efficiency, never correctness.

    Attributes:
        spread: the standard deviation of log κ. Below 1 is good.
        explained: the share of the variance of log ρ that the surrogate accounts for.
        efficiency: the share of κ-weighted samples of φ that count as samples of ρ.
        acceptance: of the second test, for independent draws from φ.

    Example:
        >>> found = qs.surrogate.report(qs.Ising.zeros(1), jnp.array([[1], [-1]]), jnp.array([0.5, -0.5]))
        >>> float(found.spread), float(found.explained)
        (0.5, 0.0)
    """

    spread: jax.Array
    explained: jax.Array
    efficiency: jax.Array
    acceptance: jax.Array


def log_kappa(ising: Ising, spins: jax.Array, log_density: jax.Array) -> jax.Array:
    """log κ = log ρ − log φ, up to a constant.

    Args:
        ising: the surrogate.
        spins: of shape (..., n).
        log_density: log ρ of each, of shape (...).

    Returns:
        log κ, of shape (...).

    Example:
        >>> qs.surrogate.log_kappa(qs.Ising([0.5], [[0.0]]), jnp.array([[1], [-1]]), jnp.zeros(2)).tolist()
        [0.5, -0.5]
    """
    return jnp.add(*promoted(log_density, ising.energy(spins)))


def report(ising: Ising, spins: jax.Array, log_density: jax.Array, *, weights: jax.Array | None = None) -> FitReport:
    """Judges a surrogate. Use samples that the fit has not seen.

    Whatever weight φ puts where ρ has none goes unnoticed.

    Args:
        ising: the surrogate.
        spins: samples of ρ, of shape (samples, n).
        log_density: log ρ of each, in any normalisation.
        weights: of shape (samples,), that turn other configurations into samples of ρ.

    Returns:
        A `FitReport` of scalars.

    Example:
        >>> exact = qs.Ising([-0.5], [[0.0]])
        >>> round(float(qs.surrogate.report(exact, jnp.array([[1], [-1]]), jnp.array([0.5, -0.5])).efficiency), 4)
        1.0
    """
    return _report(ising, *checked_data(spins, log_density, weights, ising))


@jax.jit
def _report(ising: Ising, spins: jax.Array, log_density: jax.Array, weights: jax.Array) -> FitReport:
    log_density, weights = without_zeros(log_density, weights)
    residuals, _ = without_zeros(log_kappa(ising, spins, log_density), weights)
    total, log_weights = jnp.sum(weights * log_density**2), jnp.log(weights)
    total, log_weights, weights, residuals = promoted(total, log_weights, weights, residuals)
    variance, under_phi = jnp.sum(weights * residuals**2), jax.nn.softmax(log_weights - residuals)
    efficiency = jnp.exp(-jax.nn.logsumexp(residuals, b=weights) - jax.nn.logsumexp(-residuals, b=weights))
    # By detailed balance, moves up in κ (all accepted) carry as much flow as moves down.
    order = jnp.argsort(residuals)
    at_least = jnp.cumsum(under_phi[order][::-1])[::-1]
    acceptance = jnp.sum(weights[order] * (2 * at_least - under_phi[order]))
    return FitReport(jnp.sqrt(variance), 1 - variance / jnp.where(total > 0, total, 1), efficiency, acceptance)
