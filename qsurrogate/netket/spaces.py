"""A NetKet Hilbert space as a space of spins. Local index 0 is spin +1, whatever value NetKet gives it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
from netket.hilbert.constraint import ExtraConstraint, SumConstraint, SumOnPartitionConstraint

from qsurrogate._random import standard_key
from qsurrogate.errors import UnsupportedHilbertError
from qsurrogate.spins import Constrained, FullSpace, Sector, Space


def levels(hilbert: Any) -> tuple[int, int]:
    up, down = map(int, hilbert.local_states)
    return up, down


def to_spins(hilbert: Any, states: jax.Array) -> jax.Array:
    return jnp.where(states == levels(hilbert)[0], 1, -1).astype(jnp.int8)


def to_states(hilbert: Any, spins: jax.Array, dtype: Any = jnp.int8) -> jax.Array:
    return jnp.where(spins > 0, *levels(hilbert)).astype(jax.dtypes.canonicalize_dtype(dtype))


@dataclasses.dataclass(frozen=True)
class _Subset(Constrained):
    hilbert: Any

    def contains(self, spins: jax.Array) -> jax.Array:
        return self.hilbert.constraint(to_states(self.hilbert, spins.reshape(-1, self.n), int)).reshape(
            spins.shape[:-1]
        )

    def random(self, key: jax.Array, count: int) -> jax.Array:
        return to_spins(self.hilbert, self.hilbert.random_state(standard_key(key), size=count))


def space(hilbert: Any) -> Space:
    if not isinstance(hilbert, nk.hilbert.HomogeneousHilbert) or hilbert.local_size != 2:
        raise UnsupportedHilbertError(
            f"An Ising surrogate needs one homogeneous space whose sites have two levels each, which {hilbert} is not. "
            "Use `Spin(1/2)`, `Qubit` or `SpinOrbitalFermions`, or else one of NetKet's own samplers."
        )
    constraint: Any = hilbert.constraint if hilbert.constrained else None
    sums = constraint.base_constraint if type(constraint) is ExtraConstraint else constraint
    base: Space = FullSpace(hilbert.size)
    if type(sums) in (SumConstraint, SumOnPartitionConstraint):
        parts = (
            [(hilbert.size, sums.sum_value)]
            if type(sums) is SumConstraint
            else zip(sums.sizes, sums.sum_values, strict=True)
        )
        up, down = levels(hilbert)
        base = Sector(*zip(*((size, round((total - size * up) / (down - up))) for size, total in parts), strict=True))
    if constraint is None or (base.sector and sums is constraint):
        return base
    return _Subset(base, getattr(hilbert, "n_spin_subsectors", 1), hilbert)
