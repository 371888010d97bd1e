"""The restricted Boltzmann machine as a Flax module."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._random import random_array
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.models.phases import phased
from qsurrogate.symmetries import Group

Params = Mapping[str, jax.Array]

_MAX_UNTIED = 2**24  # weights. Symmetries save parameters, but every hidden unit is still computed


def visible_units(x: jax.Array) -> jax.Array:
    """Zero becomes −1, so that bits are centred. Other whole numbers pass through, and fractions of 1 count as 1."""
    return jnp.where(abs(x := jnp.asarray(x)) > 1, x.astype(jnp.int16), jnp.where(x > 0, 1, -1).astype(jnp.int16))


def affine(v: jax.Array, matrix: jax.Array) -> jax.Array:
    """v · matrix for real v, without the multiplications by zero of a complex product."""
    v = v.astype(matrix.real.dtype)
    if jnp.iscomplexobj(matrix):
        return jax.lax.complex(matmul(v, matrix.real), matmul(v, matrix.imag))
    return matmul(v, matrix)


def log_cosh(theta: jax.Array) -> jax.Array:
    """log cosh θ with no overflow, in real arithmetic, so that an unused phase costs nothing."""
    sign = jnp.where(theta.real < 0, -1, 1).astype(theta.real.dtype)
    size = sign * theta.real
    if not jnp.iscomplexobj(theta):
        return size + jnp.log1p(jnp.exp(-2 * size)) - math.log(2)
    decay = jnp.expm1(-2 * size)
    real, imag = (2 + decay) * jnp.cos(theta.imag), -sign * decay * jnp.sin(theta.imag)
    return jax.lax.complex(size + jnp.log(real**2 + imag**2) / 2 - math.log(2), jnp.arctan2(imag, real))


def hidden_angles(params: Params, v: jax.Array, beta: float) -> jax.Array:
    """θ = β(b + vW)."""
    return beta * (jax.lax.broadcast_to_rank(params["b"], v.ndim) + affine(v, params["W"]))


@jax.jit
def log_psi(params: Params, x: jax.Array, beta: float) -> jax.Array:
    v = visible_units(x)
    return log_cosh(hidden_angles(params, v, beta)).sum(-1) - beta * affine(v, params["a"])


def small_normal(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return random_array(nn.initializers.normal(0.01), key, shape, dtype)


class RBM(nn.Module):
    """ψ(v) = exp(−β a·v) Πⱼ cosh β(bⱼ + Σᵢ vᵢWᵢⱼ), and ρ(v, v') = ψ(v) ψ(v')*.

    Calling the module gives log ψ. Inputs may be spins (±1) or occupations (0 is read as −1).

    Attributes:
        alpha: hidden units for each visible one.
        beta: the inverse temperature β.
        param_dtype: complex by default; a real type gives a positive ψ at less cost.
        kernel_init, hidden_init, visible_init: Flax initialisers of W, b and a; by default normal, of spread 0.01.
        symmetries: permutations of the sites that leave ψ as it is, one to a row, or a NetKet permutation group.
            Generators are enough. Each column of W and entry of b then serves one hidden unit for every member of
            the group, and `alpha` is rounded up to allow that. Sites that are images of each other share their a.

    Example:
        >>> model, v = qs.RBM(alpha=2), jnp.array([1, -1, 1])
        >>> variables = model.init(jax.random.key(0), v)
        >>> variables["params"]["W"].shape
        (3, 6)
        >>> rho = model.apply(variables, v, -v, method="density")
        >>> qs.RBM(alpha=2, symmetries=[[1, 2, 0]]).init(jax.random.key(0), v)["params"]["W"].shape
        (3, 2)
    """

    alpha: float = 1
    beta: float = 1.0
    param_dtype: Any = complex
    kernel_init: Callable[..., Any] = small_normal
    hidden_init: Callable[..., Any] = small_normal
    visible_init: Callable[..., Any] = small_normal
    symmetries: Any = None

    def __post_init__(self) -> None:
        if self.symmetries is not None:
            self.symmetries = Group.of(self.symmetries)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        n = jnp.shape(x)[-1]
        if not (math.isfinite(self.alpha) and round(self.alpha * n) >= 1 and math.isfinite(self.beta)):
            raise InputError(
                f"The RBM needs a finite `beta` and at least one hidden unit, but alpha={self.alpha} and "
                f"beta={self.beta} on {n} sites."
            )
        visible, hidden, dtype = n, round(self.alpha * n), jax.dtypes.canonicalize_dtype(self.param_dtype)
        if group := self.symmetries:
            if group.n != n:
                raise InputError(f"`symmetries` permute {group.n} sites, but the configurations have {n}.")
            visible, hidden = int(group.orbits().max()) + 1, -(-hidden // len(group))
            if (count := n * hidden * len(group)) > _MAX_UNTIED:
                raise TooLargeError(f"Untied, the RBM has {count} weights, and the limit is 2^24. Lower `alpha`.")
        a = self.param("a", self.visible_init, (visible,), dtype)
        b = self.param("b", self.hidden_init, (hidden,), dtype)
        w = self.param("W", self.kernel_init, (n, hidden), dtype)
        return phased(self, log_psi(self.untied({"a": a, "b": b, "W": w}), x, self.beta), visible_units(x))

    @nn.nowrap
    def untied(self, params: Params) -> Params:
        """The parameters of the same state in an RBM without `symmetries`, which Lemmas 4 and 5 take.

        Args:
            params: "a", "b" and "W" of this one.

        Returns:
            Those of shapes (n,), (hidden,) and (n, hidden). The units of each member of the group stand together.

        Example:
            >>> params = {"a": jnp.zeros(1), "b": jnp.zeros(1), "W": jnp.array([[1], [2]])}
            >>> qs.RBM(symmetries=[[1, 0]]).untied(params)["W"].tolist()
            [[1, 2], [2, 1]]
        """
        if not (group := self.symmetries):
            return params
        weights = jnp.asarray(params["W"])[np.argsort(group).T].reshape(group.n, -1)
        return {"a": jnp.asarray(params["a"])[group.orbits()], "b": jnp.tile(params["b"], len(group)), "W": weights}

    def log_density(self, x: jax.Array, other: jax.Array | None = None) -> jax.Array:
        """log ρ(x, other), not normalised. Without `other`, the real diagonal log |ψ(x)|²."""
        return 2 * self(x).real if other is None else self(x) + self(other).conj()

    def density(self, x: jax.Array, other: jax.Array | None = None) -> jax.Array:
        """ρ(x, other), not normalised. It overflows at large weights, where `log_density` does not."""
        return jnp.exp(self.log_density(x, other))
