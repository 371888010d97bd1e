"""The interface that every proposal shares."""

import numbers
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.spins import Sector, Space, space_of


class Proposal(Pytree):
    """A random move of a batch of configurations. Subclasses are frozen dataclasses and pytrees.

    A symmetric proposal needs `move` alone. Without a `matrix` of its own, analysis estimates one.

    Args:
        sector: the configurations that the proposal moves among; None for all of them. Every proposal has this keyword,
            but those that cannot keep to a sector refuse one.

    Example:
        >>> class FlipAll(qs.proposals.Proposal):
        ...     def move(self, key, ising, spins, memory):
        ...         return -spins, memory
        >>> qs.propose(jax.random.key(0), FlipAll(), qs.Ising.zeros(2), jnp.array([[1, -1]])).tolist()
        [[-1, 1]]
    """

    sector: Sector | None = static(default=None, kw_only=True)
    takes_sector: ClassVar[bool] = False  # whether a run in a sector gives that sector to the proposal
    flips_few: ClassVar[bool] = False  # whether it mostly flips two spins at most

    def _make_real(self, *names: str) -> None:
        """Turns whole numbers in these fields into floats, since `tune` takes an integer for a count."""
        fields = {name: getattr(self, name) for name in names}
        self._set(**jax.tree.map(lambda leaf: float(leaf) if isinstance(leaf, numbers.Integral) else leaf, fields))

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
        return self.counted_matrix(ising, 4096)

    def counted_matrix(self, ising: Ising, draws: int) -> jax.Array:
        """Q from `draws` moves out of each state, with a fixed key. An entry's standard error is √(Q/draws)."""
        space = self.space(ising.n)
        states, rows = space.states(), jnp.arange(space.size)

        def count(carry: tuple[jax.Array, Any], key: jax.Array) -> tuple[tuple[jax.Array, Any], None]:
            ends, memory = self.move(key, ising, states, carry[1])
            return (carry[0].at[rows, space.index(ends)].add(1), memory), None

        start = jnp.zeros((space.size,) * 2, jnp.int32), self.prepare(ising, space.size, draws)
        counts = jax.lax.scan(count, start, jax.random.split(jax.random.key(0), draws))[0][0]
        return counts.astype(ising.dtype) / draws

    def chains(self, key: jax.Array, ising: Ising, start: jax.Array, n_steps: int) -> Any:
        """A proposal that runs whole chains better than step by step returns their spins and acceptances."""
        return None

    def observe(self, memory: Any, before: jax.Array, after: jax.Array) -> None:
        """Is shown the chains before a move and after its test, both of shape (chains, n)."""

    def tested_energy(self, ising: Ising, spins: jax.Array) -> jax.Array:
        """The part of E that the Metropolis test must account for.

        Q must satisfy detailed balance with respect to the rest. For a symmetric Q there is no rest.
        """
        return ising.energy(spins)


class Progress(NamedTuple):
    """Where a sampler's run stands. None of it depends on the chains."""

    name: jax.Array  # two random words
    step: jax.Array  # how many batches have refitted φ, less one
    resting: jax.Array  # whether the batch only measures, and so is no step


class Pooled(Proposal):
    """A proposal that keeps what it has paid for through a sampler's whole run."""

    def for_sampler(self, block_size: int | None, alone: bool) -> Pooled:
        """As a sampler uses it. If it is `alone`, no other move is made."""
        raise NotImplementedError

    def in_run(self, memory: Any, progress: Progress, means: jax.Array) -> Any:
        """The memory from `prepare`, for a batch of a run in which the spins have these `means`."""
        raise NotImplementedError


class Unconstrained(Proposal):
    """A proposal that conserves nothing."""

    def __post_init__(self) -> None:
        if self.sector is not None:
            raise InputError(f"`{type(self).__name__}` leaves every sector. Use `qs.proposals.Exchange(sector=...)`.")


class Reversible(Proposal):
    """A proposal that satisfies detailed balance with respect to φ by itself, so that nothing is left to test."""

    def tested_energy(self, ising: Ising, spins: jax.Array) -> jax.Array:
        return jnp.zeros(len(spins), ising.dtype)

    def counted_matrix(self, ising: Ising, draws: int) -> jax.Array:
        """Counts in both directions estimate one flow, so a rare move uphill is known from its common reverse."""
        counted, energies = super().counted_matrix(ising, draws), ising.energies(self.space(ising.n))
        moves = (counted + counted.T) * jax.nn.sigmoid(energies[:, None] - energies[None])
        moves = jnp.fill_diagonal(moves, 0, inplace=False)
        moves /= jnp.maximum(moves.sum(1).max(), 1)
        return moves + jnp.diag(1 - moves.sum(1))
