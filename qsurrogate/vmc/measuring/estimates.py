"""Weighted means, and error bars that account for autocorrelation, weights and chains that do not mix."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate.sampling.constants import BURN_IN

_PIECES = 8  # into which a lone chain is cut
_HEAVIEST_TAIL = 0.85  # a tail index of 1 would put all weight out of sight
_SIGNIFICANT = 2.5  # standard errors. Eight chains can show 2.8 at most


class Estimate(NamedTuple):
    """A sampled expectation value ⟨O⟩. `mean` and `variance` can be differentiated; the other two count as constant.

    Attributes:
        mean: of the samples, with their weights.
        error: one standard error of the mean.
        variance: ⟨O†O⟩ − |⟨O⟩|² in the state.
        effective_samples: how many independent samples of ρ would give the same error.

    Example:
        >>> setup, key = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), jax.random.key(0)
        >>> energy = qs.vmc.expect(key, setup, state := qs.vmc.init(key, setup))
        >>> bool(abs(energy.mean - qs.vmc.full_sum(setup, state.variables)) < 4 * energy.error)
        True
    """

    mean: Any
    error: Any
    variance: Any
    effective_samples: Any


def times(real: jax.Array, values: jax.Array) -> jax.Array:
    """The product, in the type of `values`, which may be complex."""
    return real.astype(values.dtype) * values


def squared(values: jax.Array) -> jax.Array:
    """|values|², with a derivative at zero."""
    return (values * values.conj()).real


def centred(weights: jax.Array, values: jax.Array) -> jax.Array:
    """`values` less their mean under normalised `weights`. One that has no weight counts as zero, even if NaN."""
    values = jnp.where(weights > 0, values, 0)
    return values - jnp.sum(times(weights, values))


def estimate(values: jax.Array, log_weights: jax.Array, floor: Any = 0.0, *, real: bool = True) -> Estimate:
    """Σ w·values / Σ w over samples of shape (chains, steps), or its real part.

    `floor` is an error that the scatter cannot show, such as that of rounding.
    """
    shares = jax.nn.log_softmax(log_weights.astype(values.real.dtype), axis=None)
    weights = jnp.exp(shares)
    values = jnp.where(weights > 0, values, 0)
    # The weights add up to 1 only to rounding, so they multiply differences.
    centre = jax.lax.stop_gradient(values.ravel()[weights.argmax()])
    mean = centre + jnp.sum(times(weights, values - centre))
    mean = mean.real if real else mean
    deviations = values - mean.astype(values.dtype)
    variance = jnp.sum(squared(times(jnp.exp(shares / 2), deviations)))

    weights, deviations = jax.lax.stop_gradient((weights, deviations.real if real else deviations))
    residuals, floor = times(weights, deviations), jax.lax.stop_gradient(jnp.asarray(floor, weights.dtype))
    spread = jnp.sum(abs(residuals) * abs(deviations))
    parts = _jackknife(residuals, weights), _unmixed(residuals), _unseen(weights, deviations, spread), floor
    error = functools.reduce(jnp.hypot, parts)
    effective = jnp.where((error > 0) & (spread > 0), spread / error**2, 1 / jnp.sum(weights**2))
    return Estimate(mean, error, variance, effective)


def _jackknife(residuals: jax.Array, weights: jax.Array) -> jax.Array:
    """Chains are independent, so the scatter of their sums gives the error, whatever the correlation within each.

    Where a few chains carry that scatter it is itself uncertain, and Student's factor keeps two errors at 95%.
    """
    if len(weights) == 1:
        residuals, weights = (jnp.pad(x[0], (0, -x.size % _PIECES)).reshape(_PIECES, -1) for x in (residuals, weights))
    count = len(weights)
    shifts = times(1 / jnp.maximum(1 - weights.sum(1), jnp.finfo(weights.dtype).eps), residuals.sum(1))
    squares = squared(shifts - shifts.mean())
    freedom = jnp.clip(jnp.nan_to_num(2 / (count * jnp.var(squares / squares.sum())), nan=1), 1, count - 1)
    return jnp.sqrt(squares.sum() * (count - 1) / count) * (1 + 1.25 / freedom + 2 / freedom**2)


def _unmixed(residuals: jax.Array) -> jax.Array:
    """What is left of the start in chains that keep their differences. Adding chains does not average that out."""
    count, steps = residuals.shape
    if steps < 4:
        return jnp.zeros((), residuals.real.dtype)
    quarters = steps * count * residuals[:, steps % 4 :].reshape(count, 4, -1).mean(2)
    products = (quarters * jnp.roll(quarters, 1, 1).conj()).real
    far, near = products[:, 0], products[:, 1:].mean(1)
    shown = jnp.stack([x.sum() > _SIGNIFICANT * jnp.linalg.norm(x) for x in (far, near)]).all()
    # The far pair is half a chain further apart than the near ones, and a burn-in came before the chain.
    kept = jnp.minimum(far.mean() / near.mean(), 1) ** (1 + 2 * BURN_IN / steps)
    return jnp.where(shown, jnp.sqrt(far.mean()) * kept, 0)


def _unseen(weights: jax.Array, deviations: jax.Array, spread: jax.Array) -> jax.Array:
    """The bias from weights too large to have been drawn, if the largest √N follow a Pareto law of index k."""
    count = max(1, math.isqrt(weights.size) - 1)
    top, places = jax.lax.top_k(weights.ravel(), min(count + 1, weights.size))
    # Hill's estimate. Weights that level off have shown their largest, which the last few tell with more noise.
    whole, last = (jnp.nan_to_num(jnp.mean(jnp.log(part[:-1] / part[-1]))) for part in (top, top[:9]))
    index = jnp.minimum(jnp.minimum(whole, 2 * last), _HEAVIEST_TAIL)
    unseen = top[-1] * count**index * index / (1 - index)
    # Their values would lie some two deviations out, unless the heaviest that were drawn all sit close to the mean.
    heaviest = jnp.sqrt(jnp.mean(squared(deviations.ravel()[places]), where=top > 0))
    return unseen / (1 + unseen) * 2 * jnp.minimum(jnp.sqrt(spread), 3 * heaviest)
