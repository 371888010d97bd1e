"""The least-squares fit of −E to log ρ."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from qsurrogate._checks import check_count, check_finite, concrete
from qsurrogate._promotion import common_type, standard_promotion
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.surrogate.data import checked_data, without_zeros
from qsurrogate.surrogate.structure import Structure


def fit(
    spins: jax.Array,
    log_density: jax.Array,
    *,
    weights: jax.Array | None = None,
    start: Ising | None = None,
    structure: Structure | None = None,
    ridge: Any = 1e-8,
    steps: int = 500,
) -> Ising:
    """The Ising model that minimises Var[log ρ + E] + ridge · |model − start|².

    The n² columns of the design matrix are never built: one step of Optax's L-BFGS costs two products of
    shape (samples, n, n). Derivatives are those of the exact minimum, by implicit differentiation.

    Args:
        spins: configurations, of shape (samples, n). A chain's own samples give the best surrogate.
        log_density: log ρ of each, in any normalisation. Entries of −inf are left out.
        weights: of the samples in the variance; equal by default.
        start: the previous fit. What the data do not determine stays as it is there, or else zero. For sites with
            many levels it must be a `Jastrow` model, and so is the result.
        structure: restricts or extends the coefficients; by default all fields and couplings are free.
        ridge: the pull toward `start`.
        steps: the most steps to take. A handful is enough to follow a state in training.

    Returns:
        The model, of the same kind as `start`.

    Example:
        >>> truth, spins = qs.Ising.random(jax.random.key(0), 5), qs.spins.FullSpace(5).states()
        >>> bool(jnp.allclose(qs.surrogate.fit(spins, 3 - truth.energy(spins)).couplings, truth.couplings, atol=1e-4))
        True
    """
    spins, log_density, weights = checked_data(spins, log_density, weights, start)
    n, terms = spins.shape[1], structure.terms if structure else start.terms if start else ()
    start = start or Ising.zeros(n, terms, common_type(log_density, jnp.float32))
    check_finite("start", start)
    if structure and (len(structure.fields) != n or start.terms != terms):
        raise InputError(f"`structure` must be for {n} spins, and `start` must have the same `terms` as it.")
    if (pull := concrete(ridge)) is not None and not 0 <= pull < float("inf"):
        raise InputError(f"`ridge` must be finite and not negative, but is {ridge}.")
    return _fit(spins, log_density, weights, start, structure, ridge, check_count("steps", steps))


@jax.jit(static_argnames="steps")
def _fit(
    spins: jax.Array,
    log_density: jax.Array,
    weights: jax.Array,
    start: Ising,
    structure: Structure | None,
    ridge: Any,
    steps: int,
) -> Ising:
    def project(ising: Ising) -> Ising:
        return structure.project(ising) if structure else ising.symmetrised()

    start = project(start)
    target, weights = (part.astype(start.dtype) for part in without_zeros(log_density, weights))
    origin, unravel = ravel_pytree(start)
    spins = spins.astype(start.dtype)

    def gradient(residuals: jax.Array) -> jax.Array:
        transposed = jax.linear_transpose(lambda ising: ising.energy(spins), start)
        (direction,) = transposed(weights * (residuals - jnp.sum(weights * residuals)))
        return ravel_pytree(project(direction))[0]

    def curvature(change: jax.Array) -> jax.Array:
        return gradient(project(unravel(change)).energy(spins)) + jnp.asarray(ridge, change.dtype) * change

    descent = -gradient(target + start.energy(spins))
    change = jax.lax.custom_linear_solve(
        curvature, descent, lambda product, right: _solve(product, right, steps), symmetric=True
    )
    return project(unravel(origin + change))


def _solve(curvature: Callable[[jax.Array], jax.Array], right: jax.Array, steps: int) -> jax.Array:
    """Minimises x·Ax/2 − x·right. On a quadratic the line search is exact, so a short memory loses nothing."""
    optimiser = optax.scale_by_lbfgs(memory_size=1)
    # Rounding stops progress here; further steps would only amplify it along the undetermined directions.
    floor = (30 * jnp.finfo(right.dtype).eps) ** 2 * jnp.sum(right**2)

    def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, x, slope, state = carry
        with standard_promotion():
            direction, state = optimiser.update(slope, state, x)
        bent = curvature(direction)
        bend = jnp.sum(direction * bent)
        distance = jnp.where(bend > 0, jnp.sum(direction * slope) / bend, 0)
        return count + 1, x - distance * direction, slope - distance * bent, state

    zero = jnp.zeros_like(right)
    result = jax.lax.while_loop(
        lambda carry: (carry[0] < steps) & (jnp.sum(carry[2] ** 2) > floor),
        improve,
        (0, zero, -right, optimiser.init(zero)),
    )[1]
    return jnp.where(jnp.isfinite(floor), result, jnp.nan)
