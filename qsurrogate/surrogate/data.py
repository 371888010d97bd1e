"""The data that a fit and its report take."""

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_shape, concrete, real_array
from qsurrogate.errors import InputError, NonFiniteError
from qsurrogate.ising import Ising
from qsurrogate.qudits import checked_spins


def checked_data(
    spins: jax.Array, log_density: jax.Array, weights: jax.Array | None, model: Ising | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    spins = checked_spins("spins", spins, model.n if model else None, model.qudits if model else None)
    log_density = real_array("log_density", log_density)
    weights = jnp.ones_like(log_density) if weights is None else real_array("weights", weights)
    check_shape("log_density", log_density, spins.shape[:1])
    check_shape("weights", weights, spins.shape[:1])
    values, masses = concrete(log_density), concrete(weights)
    if values is not None and not (values < np.inf).all():
        raise NonFiniteError("`log_density` contains NaN or +inf. Only -inf, a zero of ρ, can be left out.")
    if masses is not None and not ((masses >= 0) & (masses < np.inf)).all():
        raise InputError("`weights` must be finite and not negative.")
    if values is not None and masses is not None and not masses[values > -np.inf].any():
        raise InputError("No configuration has both a finite `log_density` and a positive weight.")
    return spins, log_density, weights


def without_zeros(log_density: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Centred log densities and normalised weights, where zeros of ρ have no weight."""
    alive = ~jnp.isneginf(log_density)
    weights = jnp.where(alive, weights, 0).astype(log_density.dtype)
    weights = weights / jnp.where(weights.any(), weights.sum(), 1)
    log_density = jnp.where(alive, log_density, 0)
    return log_density - jnp.sum(weights * log_density), weights
