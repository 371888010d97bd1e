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

from qsurrogate._arrays import gather, matmul
from qsurrogate._pytree import Pytree
from qsurrogate.circuits import tiling
from qsurrogate.circuits.circuit import HOP, Circuit, exchange_gates
from qsurrogate.spins import Sector

# Up to this many states, one dense product beats applying a group's gates one by one.
_DENSE_STATES = 1024
# Tiles beat both if the group has this many states, and so have the others together, which makes rows long.
_TILED_STATES = 200
_TILED_SITES = 32  # beyond this, their stages take too long to compile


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
            other = gather(state, np.s_[:, partner])
            return jnp.where(sign == 0, 1, cos) * state + sign * sin * other, None

        gates = (self.bonds, jnp.cos(self.angles), jnp.sin(self.angles))
        return jax.lax.scan(rotate, state, gates, unroll=2)[0]


class Tiles(Pytree):
    """A factor held as the stages of `tiling`."""

    sources: tuple[jax.Array, ...]  # for each stage (tiles, TILE): where the last one left these states
    matrices: tuple[jax.Array, ...]  # for each stage (tiles, TILE, TILE)
    slots: jax.Array  # (size,): where the last stage leaves each state

    @property
    def size(self) -> int:
        return len(self.slots)

    def at(self, layer: jax.Array) -> Tiles:
        """The factor of one layer of a schedule."""
        return self.replace(matrices=tuple(matrices[layer] for matrices in self.matrices))

    def apply(self, state: jax.Array) -> jax.Array:
        """Acts on the middle axis of (before, size, after)."""
        rows = state.swapaxes(0, 1).reshape(self.size, -1)
        for sources, matrices in zip(self.sources, self.matrices, strict=True):
            rows = matmul(matrices, gather(rows, sources)).reshape(sources.size, -1)
        return gather(rows, self.slots).reshape(self.size, len(state), -1).swapaxes(0, 1)


Factor = Dense | Exchanges | Tiles


def mixer_factors(circuit: Circuit, dtype: Any, narrow: bool) -> tuple[Factor, ...]:
    """The circuit's mixer, most significant factor first.

    Three qubits to a factor balance arithmetic against passes over memory. When the batch is `narrow` the
    last factor is the contiguous axis, and takes four or five qubits to fill the vector registers; the factors next
    to it act on short rows, so they are the wider ones.
    """
    angle = jnp.asarray(circuit.mixer_angle, dtype)
    if circuit.sector is not None:
        return tuple(
            _exchange_factor(group, angle, circuit.space.size // group.size) for _, group in circuit.sector.groups()
        )
    last = min(4 if circuit.phases.n < 17 else 5, circuit.phases.n) if narrow else 0
    rest = circuit.phases.n - last
    count = max(1, rest // 3 if narrow and rest >= 12 else -(-rest // 3))
    widths = [len(part) for part in np.array_split(range(rest), count)][:: -1 if narrow else 1]
    return tuple(Dense(_rotations(angle, width)) for width in [*widths, last] if width)


@functools.partial(jnp.vectorize, excluded={1}, signature="()->(a,a)")
def _rotations(angle: jax.Array, width: int) -> jax.Array:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return functools.reduce(jnp.kron, [jnp.array([[cos, -sin], [sin, cos]])] * width)


def _exchange_factor(group: Sector, angle: jax.Array, others: int) -> Factor:
    if group.size == 1:
        return Dense(jnp.ones((*angle.shape, 1, 1), angle.dtype))
    sites, shares = zip(*exchange_gates(group.n), strict=True)
    factor = Exchanges(
        _partners(group), jnp.asarray(sites), jnp.multiply.outer(HOP * angle, jnp.asarray(shares, angle.dtype))
    )
    if min(group.size, others) >= _TILED_STATES and group.n <= _TILED_SITES:
        return _tiled(factor, tiling.stages(group))
    return factor if group.size > _DENSE_STATES else Dense(_applied(factor, jnp.eye(group.size, dtype=angle.dtype)))


def _applied(factor: Exchanges, columns: jax.Array) -> jax.Array:
    """The factor times a matrix, for each layer if it is a schedule's."""

    def product(angles: jax.Array) -> jax.Array:
        return factor.replace(angles=angles).apply(columns[None])[0]

    return jnp.vectorize(product, signature="(g)->(a,b)")(factor.angles)


def _tiled(factor: Exchanges, stages: list[tiling.Stage]) -> Tiles:
    slots, sources, matrices = np.arange(factor.size, dtype=np.int32), [], []
    for stage in stages:
        # No gate of the stage leaves a tile, so all tiles can share the columns of one identity.
        own = factor.replace(bonds=factor.bonds[stage.gates], angles=factor.angles[..., stage.gates])
        columns = jax.nn.one_hot(stage.slots % tiling.TILE, tiling.TILE, dtype=factor.angles.dtype)
        matrices.append(_applied(own, columns)[..., stage.states, :])
        sources.append(jnp.asarray(slots[stage.states]))
        slots = stage.slots
    return Tiles(tuple(sources), tuple(matrices), jnp.asarray(slots))


def _partners(group: Sector) -> jax.Array:
    """Moving a down spin from site i + 1 to i passes every way to place the later ones beyond i + 1."""

    def bond(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        left, right, binomials = step
        return later + jnp.int32(right < 0), index + jnp.int32((left - right) // 2) * binomials[later]

    index = jnp.arange(group.size, dtype=jnp.int32)
    spins = group.states().T
    steps = (spins[:-1], spins[1:], group.binomials()[1:])
    return jax.lax.scan(bond, jnp.zeros_like(index), steps, reverse=True)[1]
