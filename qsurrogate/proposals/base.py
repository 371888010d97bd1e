"""The interface that every proposal shares."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._pytree import Pytree, static
from qsurrogate.ising import Ising
from qsurrogate.spins import Sector, Space, space_of


def random_index(key: jax.Array, shape: tuple[int, ...], count: Any) -> jax.Array:
    """Integers below `count`, uniform to count/2³². It compiles and runs in a third of `randint`'s time."""
    return (jax.random.bits(key, shape, jnp.uint32) % jnp.asarray(count).astype(jnp.uint32)).astype(jnp.int32)


class Proposal(Pytree):
    """A random move of a batch of configurations. Subclasses are frozen dataclasses and pytrees.

    A symmetric proposal needs `move` alone, and `matrix` if it is to be analysed.

    Attributes:
        sector: the configurations that the proposal moves among; None for all of them.
    """

    sector: Sector | None = static(default=None, kw_only=True)

    def space(self, n: int) -> Space:
        return space_of(self.sector, n)

    def check(self, n: int) -> None:
        """Raises if the proposal cannot act on `n` spins."""
        self.space(n)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> Any:
        """Work shared by all moves on one model, handed to `move` as `memory`. `n_steps` is only a hint."""
        return None

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        """The proposed configurations, in the shape and type of `spins`, and the memory for the next move."""
        raise NotImplementedError(f"{type(self).__name__} must define `move`.")

    def matrix(self, ising: Ising) -> jax.Array:
        """Q[a, b], the probability of proposing state b of the proposal's space from state a."""
        raise NotImplementedError(f"{type(self).__name__} has no exact proposal matrix.")

    def tested_energy(self, ising: Ising, spins: jax.Array) -> jax.Array:
        """The part of E that the Metropolis test must account for.

        Q must satisfy detailed balance with respect to the rest. For a symmetric Q there is no rest.
        """
        return ising.energy(spins)
