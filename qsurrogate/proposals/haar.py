"""The paper's proposal C."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._random import categorical
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal
from qsurrogate.spins import Sector, space_of


class Haar(Proposal):
    """Apply one Haar-random unitary U, or U† as often, and measure. Build it with `Haar.of`.

    |U|² alone is not symmetric. A fresh U for every move would be `Uniform` exactly (Lemma 6).
    """

    probabilities: jax.Array  # |U|²

    @classmethod
    def of(cls, key: jax.Array, n: int, *, sector: Sector | None = None) -> Haar:
        """Draws the unitary.

        Args:
            key: a random key.
            n: the number of spins.
            sector: the states that it mixes; by default all. There may be 2¹² at most.

        Returns:
            The proposal, which holds a matrix of shape (size, size).

        Example:
            >>> qs.proposals.Haar.of(jax.random.key(0), 3).probabilities.shape
            (8, 8)
        """
        space = space_of(sector, n)
        space.check_size(2**12, "hold in a unitary", "Use `qs.proposals.Uniform`, which it approaches.")
        return cls(jnp.abs(jax.random.orthogonal(key, space.size, dtype=complex)) ** 2, sector=sector)

    def check(self, n: int) -> None:
        if (size := self.space(n).size) != len(self.probabilities):
            raise InputError(f"This unitary acts on {len(self.probabilities)} states, but {n} spins have {size}.")

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        space = self.space(ising.n)
        starts = space.index(spins)
        rows = self.probabilities[starts] + self.probabilities[:, starts].T
        return space.spins(categorical(key, rows)).astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        return (self.probabilities + self.probabilities.T) / 2
