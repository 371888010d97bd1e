"""Wolff's cluster move, for couplings of either sign."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._random import random_array, random_index
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Unconstrained


class Wolff(Unconstrained):
    """Grow a cluster from a random spin and flip it. A bond that lowers E joins with probability 1 − exp(−2|J|).

    That accounts for the couplings. Fields and higher terms are left to the Metropolis test.

    Example:
        >>> magnet = qs.Ising([0.0, 0.0], [[0.0, -20.0], [-20.0, 0.0]])
        >>> qs.propose(jax.random.key(0), qs.proposals.Wolff(), magnet, jnp.array([[1, 1]])).tolist()
        [[-1, -1]]
    """

    def tested_energy(self, ising: Ising, spins: jax.Array) -> jax.Array:
        return matmul(spins.astype(ising.dtype), ising.fields) + ising.higher_energy(spins)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        seed_key, bond_key = jax.random.split(key)
        v, sizes = spins.astype(ising.dtype), jnp.abs(ising.couplings)
        # A spin joins once its pull from the cluster passes an exponential threshold, as if by independent bonds.
        thresholds = random_array(jax.random.exponential, bond_key, v.shape, v.dtype)

        def grow(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            inside = carry[0].astype(v.dtype)
            grown = carry[0] | (matmul(inside, sizes) - v * matmul(inside * v, ising.couplings) > thresholds)
            return grown, (grown != carry[0]).any()

        seeds = jnp.arange(ising.n, dtype=jnp.int32)[None] == random_index(seed_key, (len(v), 1), ising.n)
        cluster = jax.lax.while_loop(lambda carry: carry[1], grow, (seeds, jnp.bool(True)))[0]
        return jnp.where(cluster, -spins, spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        """Exact: a set is the cluster if it is connected and no bond leaves it. The work grows like 6ⁿ."""
        space = self.space(ising.n)
        space.check_size(2**12, "sum over all clusters", "Estimate the matrix with `counted_matrix`.")
        everything, ising = np.arange(space.size), ising.astype(float)  # At low temperature, large terms cancel.
        members = (space.states() < 0).astype(ising.dtype)
        v = space.states()[: space.size // 2].astype(ising.dtype)
        pairs = (members[:, :, None] * members[:, None] * ising.couplings[None]).reshape(space.size, -1)
        # Entry (S, v) is the log probability of no bond within S. A global flip of v changes no bond.
        within = matmul(pairs, (v[:, :, None] * v[:, None]).reshape(len(v), -1).T) / 2
        within -= jnp.abs(pairs).sum(1, keepdims=True) / 2

        def connect(connected: jax.Array, split: Any) -> tuple[jax.Array, None]:
            whole, parts = split
            apart = connected[parts] * jnp.exp(within[whole][None] - within[parts] - within[whole ^ parts])
            return connected.at[whole].set(jnp.maximum(1 - apart.sum(0), 0)), None

        connected = jnp.ones_like(within)
        for splits in _splits(ising.n):
            connected = jax.lax.scan(connect, connected, splits)[0]
        chances = members.mean(1)[:, None] * connected * jnp.exp(within[-1:] - within - within[::-1])
        starts = jnp.asarray(everything)[:, None]
        return chances[starts ^ starts.T, jnp.minimum(starts, space.size - 1 - starts)]


@functools.cache
def _splits(n: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each size from 2: the sets of that size, and each one's proper subsets that hold its lowest bit."""
    sets, levels = np.arange(2**n, dtype=np.int32), []
    for size in range(2, n + 1):
        wholes = sets[np.bitwise_count(sets) == size, None]
        proper = (sets & wholes == sets) & (sets & wholes & -wholes > 0) & (sets != wholes)
        levels.append((wholes[:, 0], np.nonzero(proper)[1].reshape(len(wholes), -1).astype(np.int32)))
    return levels
