"""A NetKet Hilbert space as a set of spins."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
from netket.hilbert.constraint import ExtraConstraint, SumConstraint, SumOnPartitionConstraint

from qsurrogate.errors import UnsupportedHilbertError
from qsurrogate.spins import Sector, space_of


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Local index 0 is spin +1, whatever value NetKet gives it.

    Attributes:
        sector: the conserved numbers that the space's constraint fixes.
        exact: whether the sector is the whole constraint. If not, each move must be checked.
    """

    hilbert: Any
    sector: Sector | None
    exact: bool

    @classmethod
    def of(cls, hilbert: Any) -> "Encoding":
        if not isinstance(hilbert, nk.hilbert.HomogeneousHilbert) or hilbert.local_size != 2:
            raise UnsupportedHilbertError(
                f"An Ising surrogate needs identical sites with two levels each, which {hilbert} does not have. "
                "Use `Spin(1/2)`, `Qubit` or `SpinOrbitalFermions`, or else one of NetKet's own samplers."
            )
        constraint: Any = hilbert.constraint if hilbert.constrained else None
        base = constraint.base_constraint if type(constraint) is ExtraConstraint else constraint
        if type(base) is SumConstraint:
            sizes, sums = (hilbert.size,), (base.sum_value,)
        elif type(base) is SumOnPartitionConstraint:
            sizes, sums = base.sizes, base.sum_values
        else:
            return cls(hilbert, None, constraint is None)
        up, down = (float(value) for value in hilbert.local_states)
        counts = [round((total - size * up) / (down - up)) for size, total in zip(sizes, sums, strict=True)]
        return cls(hilbert, Sector(tuple(sizes), tuple(counts)), base is constraint)

    @property
    def copies(self) -> int:
        """How many sites share one place in the lattice: the spin directions of fermions, or else 1."""
        return getattr(self.hilbert, "n_spin_subsectors", 1)

    def to_spins(self, states: jax.Array) -> jax.Array:
        return 1 - 2 * self.hilbert.states_to_local_indices(states).astype(jnp.int8)

    def to_states(self, spins: jax.Array, dtype: Any) -> jax.Array:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        return self.hilbert.local_indices_to_states((spins < 0).astype(jnp.int8), dtype=dtype).astype(dtype)

    def __call__(self, spins: jax.Array) -> jax.Array:
        """Whether each configuration meets the constraint. Equal encodings are equal functions to `jit`."""
        return self.hilbert.constraint(self.to_states(spins, int))

    def random(self, key: jax.Array, count: int) -> jax.Array:
        # NetKet's own draws miss a constraint on parts of a `Spin` space.
        if self.exact:
            return space_of(self.sector, self.hilbert.size).random(key, count)
        return self.to_spins(self.hilbert.random_state(key, size=count))
