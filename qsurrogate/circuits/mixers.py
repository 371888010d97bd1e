"""Mixers as Kronecker products of real factors.

Conjugating by phase gates (S on every qubit for the X mixer, Sʲ on site j for the exchange mixer) makes every
gate a real rotation. Those gates commute with the Ising layer and change no probability, so the mixer acts on
the real and imaginary parts of the state separately.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._pytree import Pytree
from qsurrogate.circuits.circuit import HOP, Circuit, exchange_gates
from qsurrogate.ising import matmul
from qsurrogate.spins import Sector

# Up to this many states, one dense product beats applying a group's gates one by one.
_DENSE_STATES = 1024


class Dense(Pytree):
    """A factor held as its matrix."""

    matrix: jax.Array

    @property
    def size(self) -> int:
        return self.matrix.shape[-1]

    def at(self, layer: jax.Array) -> Dense:
        """The factor of one layer of a schedule."""
        return Dense(self.matrix[layer])

    def apply(self, state: jax.Array) -> jax.Array:
        """Acts on the middle axis of (before, size, after)."""
        if state.shape[2] == 1:
            return matmul(state[:, :, 0], self.matrix.T)[:, :, None]
        return matmul(jnp.broadcast_to(self.matrix, (len(state), self.size, self.size)), state)


class Exchanges(Pytree):
    """A factor held as rotations between pairs of states, for a group too large for a matrix."""

    partners: jax.Array  # (bonds, size): each state with the bond's two spins exchanged
    bonds: jax.Array  # (gates,)
    angles: jax.Array  # (gates,)

    @property
    def size(self) -> int:
        return self.partners.shape[1]

    def at(self, layer: jax.Array) -> Exchanges:
        """The factor of one layer of a schedule."""
        return self.replace(angles=self.angles[layer])

    def apply(self, state: jax.Array) -> jax.Array:
        """Acts on the middle axis of (before, size, after)."""

        def rotate(state: jax.Array, gate: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            bond, cos, sin = gate
            partner = self.partners[bond]
            sign = jnp.sign(partner - jnp.arange(self.size, dtype=jnp.int32)).astype(state.dtype)[None, :, None]
            other = state.at[:, partner].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return jnp.where(sign == 0, 1, cos) * state + sign * sin * other, None

        gates = (self.bonds, jnp.cos(self.angles), jnp.sin(self.angles))
        return jax.lax.scan(rotate, state, gates, unroll=2)[0]


Factor = Dense | Exchanges


def mixer_factors(circuit: Circuit, dtype: Any, narrow: bool) -> tuple[Factor, ...]:
    """The circuit's mixer, most significant factor first.

    Three qubits to a factor balance arithmetic against passes over memory. When the batch is `narrow` the
    last factor is the contiguous axis, and takes four or five qubits to fill the vector registers; the factors next
    to it act on short rows, so they are the wider ones.
    """
    angle = jnp.asarray(circuit.mixer_angle, dtype)
    if circuit.sector is not None:
        return tuple(_exchange_factor(group, angle) for _, group in circuit.sector.groups())
    last = min(4 if circuit.phases.n < 17 else 5, circuit.phases.n) if narrow else 0
    rest = circuit.phases.n - last
    count = max(1, rest // 3 if narrow and rest >= 12 else -(-rest // 3))
    widths = [len(part) for part in np.array_split(range(rest), count)][:: -1 if narrow else 1]
    return tuple(Dense(_rotations(angle, width)) for width in [*widths, last] if width)


@functools.partial(jnp.vectorize, excluded={1}, signature="()->(a,a)")
def _rotations(angle: jax.Array, width: int) -> jax.Array:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return functools.reduce(jnp.kron, [jnp.array([[cos, -sin], [sin, cos]])] * width)


def _exchange_factor(group: Sector, angle: jax.Array) -> Factor:
    if group.size == 1:
        return Dense(jnp.ones((*angle.shape, 1, 1), angle.dtype))
    sites, shares = zip(*exchange_gates(group.n), strict=True)
    factor = Exchanges(
        _partners(group), jnp.asarray(sites), jnp.multiply.outer(HOP * angle, jnp.asarray(shares, angle.dtype))
    )
    if group.size > _DENSE_STATES:
        return factor

    def matrix(angles: jax.Array) -> jax.Array:
        return factor.replace(angles=angles).apply(jnp.eye(group.size, dtype=angle.dtype)[None])[0]

    return Dense(jnp.vectorize(matrix, signature="(g)->(a,a)")(factor.angles))


def _partners(group: Sector) -> jax.Array:
    """Moving a down spin from site i + 1 to i passes every way to place the later ones beyond i + 1."""

    def bond(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        left, right, binomials = step
        return later + jnp.int32(right < 0), index + jnp.int32((left - right) // 2) * binomials[later]

    index = jnp.arange(group.size, dtype=jnp.int32)
    spins = group.states().T
    steps = (spins[:-1], spins[1:], group.binomials()[1:])
    return jax.lax.scan(bond, jnp.zeros_like(index), steps, reverse=True)[1]
