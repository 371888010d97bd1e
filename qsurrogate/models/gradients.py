"""Lemmas 4 and 5 of the paper, written from their formulas. Autodiff is tested against them."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._promotion import product, promoted
from qsurrogate.models.rbm import Params, hidden_angles, log_psi, visible_units


@jax.jit
def log_density_derivatives(params: Params, x: jax.Array, other: jax.Array, beta: float = 1.0) -> tuple[Params, Params]:
    """Lemma 4: D(v, v') = ∂ log ρ(v, v') for the real and the imaginary part of each parameter.

    With t = tanh β(b + vW), they are:

    - for a, −β(v + v') and −iβ(v − v');
    - for b, β(t + t'*) and iβ(t − t'*);
    - for W, β(v t + v' t'*) and iβ(v t − v' t'*).

    Args:
        params: the RBM's "a", "b" and "W".
        x, other: v and v', of shapes (..., n) that broadcast.
        beta: the RBM's β.

    Returns:
        The two parts, each a dictionary of arrays whose shape is (...) and then the parameter's.

    Example:
        >>> params = {"a": jnp.zeros(2), "b": jnp.zeros(1), "W": jnp.zeros((2, 1))}
        >>> real, imaginary = jax.jit(qs.models.log_density_derivatives)(params, jnp.array([1, 1]), jnp.array([1, -1]))
        >>> real["a"].tolist(), imaginary["W"].shape
        ([-2.0, 0.0], (2, 1))
    """

    def one_side(state: jax.Array) -> Params:
        v = jax.lax.broadcast_to_rank(visible_units(state), max(x.ndim, other.ndim))
        t = jnp.tanh(hidden_angles(params, v, beta))
        column = beta * v.astype(t.real.dtype)[..., None]
        return {"a": -beta * v.astype(t.dtype), "b": beta * t, "W": column * t[..., None, :]}

    ket, bra = one_side(x), one_side(other)
    return (
        {name: ket[name] + bra[name].conj() for name in ket},
        {name: 1j * (ket[name] - bra[name].conj()) for name in ket},
    )


@jax.jit
def expectation_gradient(
    params: Params,
    x: jax.Array,
    connected: jax.Array,
    elements: jax.Array,
    weights: jax.Array | None = None,
    beta: float = 1.0,
) -> Params:
    """Lemma 5: ∂⟨O⟩ = ⟨Σ_v' D(v', v) O(v, v') ρ(v', v) / ρ(v, v)⟩ − ⟨D(v, v)⟩ ⟨O_loc⟩, for Hermitian O.

    It equals the usual covariance estimator in expectation only, and has the larger variance.

    Args:
        params: the RBM's "a", "b" and "W".
        x: configurations v, of shape (samples, n).
        connected, elements: each v's partners v' and O(v, v'), of shapes (samples, k, n) and (samples, k),
            as NetKet's `get_conn_padded` gives them.
        weights: of the samples, in any normalisation. Give none for samples of ρ, κ for samples of φ, and ρ for a
            full summation.
        beta: the RBM's β.

    Returns:
        ∂/∂Re + i ∂/∂Im of each parameter, as in NetKet. `jax.grad` gives the complex conjugate.

    Example:
        >>> params, spins = {"a": jnp.zeros(1), "b": jnp.zeros(1), "W": jnp.zeros((1, 1))}, jnp.array([[1], [-1]])
        >>> z = qs.vmc.PauliSum.of({"Z0": 1}, 1)  # ⟨Z⟩ = −tanh 2a
        >>> jax.jit(qs.models.expectation_gradient)(params, spins, *z.connections(spins))["a"].tolist()
        [-2.0]
    """
    weights = jnp.ones(len(x)) if weights is None else weights
    weights = weights / weights.sum()
    ratios = jnp.exp(log_psi(params, connected, beta) - log_psi(params, x, beta)[:, None])
    summands = product(weights[:, None], elements, ratios)

    def add(total: Any, sample: tuple[jax.Array, ...]) -> tuple[Any, None]:
        v, partners, weight, terms = sample

        def column(total: jax.Array, between: jax.Array, diagonal: jax.Array) -> jax.Array:
            factors, between = promoted(terms, between)
            return total + (jnp.tensordot(factors, between, 1) - product(weight, diagonal, mean)).real

        tables = (log_density_derivatives(params, other, v, beta) for other in (partners, v))
        return jax.tree.map(column, total, *tables), None

    mean = summands.sum()
    zeros = {name: jnp.zeros(leaf.shape, mean.real.dtype) for name, leaf in params.items()}
    real, imag = jax.lax.scan(add, (zeros, zeros), (x, connected, weights, summands))[0]
    return {name: real[name] + 1j * imag[name] if jnp.iscomplexobj(params[name]) else real[name] for name in real}
