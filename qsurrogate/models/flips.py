"""How an RBM's amplitude changes when one or two spins flip, with no transcendental call for each flip."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._promotion import product
from qsurrogate.models.rbm import Params, affine, hidden_angles

_BLOCK = 16  # hidden units in one pass over the ratios. With 8 or 32, XLA's code takes twice as long


class Flips(NamedTuple):
    """Flipping spins lowers θ by δ = 2β Σ vᵢWᵢ, and cosh(θ − δ) / cosh θ = exp(−δ) [σ(2θ) + σ(−2θ) exp(2δ)].

    Unlike the form with tanh θ, nothing cancels when weights are large, as trained ones are. δ is worked out for
    each case, which is a set of values that the flipped spins may have.
    """

    params: Params
    beta: float
    sites: jax.Array  # (flips, 1 or 2), where n marks an empty place
    cases: np.ndarray  # (cases, 1 or 2)
    deltas: jax.Array  # (blocks, units in a block, cases, flips)
    linear: jax.Array  # (cases, flips): the log of all factors outside the brackets

    @classmethod
    def of(cls, params: Params, beta: float, phases: jax.Array | None, sites: jax.Array, opposite: bool) -> Flips:
        """With `opposite`, the ratios for two equal spins are not needed."""
        cases = np.array(
            [[1], [-1]] if sites.shape[1] == 1 else [[1, -1], [-1, 1], [1, 1], [-1, -1]][: 4 - 2 * opposite]
        )

        def doubled(weights: jax.Array) -> jax.Array:
            """2 Σ vᵢ weightsᵢ, from (n, units) to (units, cases, flips)."""
            return 2 * affine(jnp.asarray(cases), jnp.pad(weights.T, ((0, 0), (0, 1)))[:, sites.T])

        deltas = doubled(beta * params["W"])
        linear = doubled(beta * _wide(params["a"])[:, None])[0] - _wide(deltas).sum(0)
        if phases is not None:
            linear = jax.lax.complex(linear.real, linear.imag - doubled(_wide(phases)[:, None])[0])
        return cls(params, beta, sites, cases, _blocks(deltas), linear)

    def are_safe(self) -> jax.Array:
        """Whether no product can overflow, within a block or in the wider type that joins the blocks."""
        reach = 2 * abs(self.deltas.real).sum(1)
        fits = [
            (x < 0.9 * jnp.log(jnp.finfo(x.dtype).max)).all()
            for x in (reach, _wide(reach).sum(0) + abs(self.linear.real))
        ]
        return fits[0] & fits[1]

    def ratios(self, v: jax.Array) -> jax.Array:
        """ψ(v with each row of `sites` flipped) / ψ(v), of shape (flips, batch)."""
        theta = hidden_angles(self.params, v, self.beta).T
        positive = theta.real >= 0
        decay = jnp.exp(jnp.where(positive, -2 * theta, 2 * theta))
        large = 1 / (1 + decay)
        ahead, behind = jnp.where(positive, large, decay * large), jnp.where(positive, decay * large, large)
        up = jnp.pad(v.T > 0, ((0, 1), (0, 0)))[self.sites.T]
        holds = [(up == (case > 0)[:, None, None]).all(0) for case in self.cases[1:]]

        def chosen(values: Any) -> jax.Array:
            result = values[0]
            for mask, value in zip(holds, values[1:], strict=True):
                result = jnp.where(mask, value, result)
            return result

        def multiply(ratios: jax.Array, block: Any) -> tuple[jax.Array, None]:
            def within(case: int) -> jax.Array:
                factors = (a[None] + b[None] * e[case, :, None] for a, b, e in zip(*block, strict=True))
                return functools.reduce(operator.mul, factors)

            return ratios * _wide(chosen([within(case) for case in range(len(self.cases))])), None

        blocks = _blocks(ahead, 1), _blocks(behind), jnp.exp(2 * self.deltas)
        hidden = jax.lax.scan(multiply, _wide(jnp.ones(up.shape[1:], theta.dtype)), blocks)[0]
        return product(hidden, chosen(jnp.exp(self.linear)[..., None]))


def _blocks(units: jax.Array, filler: float = 0) -> jax.Array:
    """Neighbouring units go to different blocks, since a symmetry may make their weights large together."""
    size = min(_BLOCK, len(units))
    padded = jnp.pad(units, [(0, -len(units) % size)] + [(0, 0)] * (units.ndim - 1), constant_values=filler)
    return padded.reshape(size, len(padded) // size, *units.shape[1:]).swapaxes(0, 1)


def _wide(values: jax.Array) -> jax.Array:
    return values.astype(complex if jnp.iscomplexobj(values) else float)
