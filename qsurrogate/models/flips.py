"""How an RBM's amplitude changes when a few spins flip, with no transcendental call for each flip."""

import functools
import operator

import jax
import jax.numpy as jnp

from qsurrogate.models.rbm import Params, hidden_angles


def flip_ratios(params: Params, v: jax.Array, flips: jax.Array, beta: float) -> jax.Array:
    """ψ(v with each row of `flips` flipped) / ψ(v), of shape (rows, batch). Site n marks an empty place.

    Flipping lowers θ by δ = 2β Σ vᵢWᵢ, and cosh(θ − δ)/cosh θ = σ(2θ) exp(−δ) + σ(−2θ) exp(δ). Unlike the
    form with tanh θ, nothing cancels when the weights are large.
    """
    theta = hidden_angles(params, v, beta).T
    positive = theta.real >= 0
    decay = jnp.exp(jnp.where(positive, -2 * theta, 2 * theta))
    large = 1 / (1 + decay)
    ahead, behind = jnp.where(positive, large, decay * large), jnp.where(positive, decay * large, large)
    up = [jnp.pad(v.T > 0, ((0, 1), (0, 0)))[sites] for sites in flips.T]

    def exponentials(weights: jax.Array) -> jax.Array:
        doubled = jnp.pad(2 * beta * weights, ((0, 0), (0, 1)))
        return jnp.exp(jnp.stack([doubled, -doubled], axis=1))[:, :, flips.T, None]

    def product(plus: jax.Array, minus: jax.Array) -> jax.Array:
        return functools.reduce(operator.mul, map(jnp.where, up, plus, minus, strict=True))

    def multiply(ratios: jax.Array, unit: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        ahead, behind, (plus, minus) = unit
        return ratios * (ahead[None] * product(minus, plus) + behind[None] * product(plus, minus)), None

    visible = product(*exponentials(params["a"][None])[0])
    return jax.lax.scan(multiply, visible, (ahead, behind, exponentials(params["W"].T)), unroll=4)[0]


def flips_are_safe(params: Params, flips: jax.Array, beta: float) -> jax.Array:
    """Whether no partial product of `flip_ratios` can overflow."""
    reach = 2 * abs(beta) * (jnp.abs(params["W"].real).sum(1) + jnp.abs(params["a"].real))
    return jnp.pad(reach, (0, 1))[flips].sum(1).max() < jnp.log(jnp.finfo(reach.dtype).max) / 2
