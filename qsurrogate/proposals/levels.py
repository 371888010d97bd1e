"""Classical moves on sites with many levels.

All are made of *shifts*. A shift moves one site some levels up or down, round the levels that are open to it. Where a
total is fixed, a second site makes up for it. The opposite shift is as likely and undoes it, so shifts are symmetric.
"""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._pytree import static
from qsurrogate._random import hashed, random_array, random_index
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal
from qsurrogate.proposals.sweep import Sweep, along, decided
from qsurrogate.proposals.sweep_order import shift_schedule
from qsurrogate.qudits import Qudits

_FEW_LEVELS = 16  # up to here, a choice among a site's wells is quicker than a lookup, which a CPU cannot vectorise


def open_levels(level: Any, top: Any, other: Any, other_top: Any, alone: Any) -> tuple[jax.Array, jax.Array]:
    """The lowest and the highest that a site can take, if it is `alone` or the `other` must keep their sum."""
    both = level + other
    return jnp.where(alone, 0, jnp.maximum(both - other_top, 0)), jnp.where(alone, top, jnp.minimum(top, both))


def shift(level: jax.Array, low: jax.Array, high: jax.Array, size: jax.Array, up: jax.Array) -> jax.Array:
    """The change of `level`."""
    step = jnp.where(up, 1, -1) * jnp.minimum(size, high - low)
    return step + jnp.where(level + step > high, low - high - 1, jnp.where(level + step < low, high - low + 1, 0))


def sizes(qudits: Qudits, bits: jax.Array) -> jax.Array:
    """From random words. Most are 1, and some reach half-way round, so that a broad distribution is crossed quickly."""
    lots = (bits >> 8).astype(jnp.float32) / 2**24
    return jnp.floor((max(qudits.counts) // 2 + 1.0) ** lots**3).astype(jnp.int32)


def shifted(qudits: Qudits, key: jax.Array, spins: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """Each row with a shift of its `first` site, for which its `second` makes up unless that is n."""
    levels, rows, tops = qudits.levels(spins), jnp.arange(len(spins)), jnp.asarray(qudits.tops)
    level, other = levels[rows, first], second.clip(max=qudits.n - 1)
    reach = open_levels(level, tops[first], levels[rows, other], tops[other], second == qudits.n)
    bits = random_array(jax.random.bits, key, rows.shape, jnp.uint32)
    change, sites = (
        shift(level, *reach, sizes(qudits, bits), bits & 1 > 0)[:, None],
        np.arange(qudits.n, dtype=np.int32),
    )
    levels += jnp.where(sites[None] == first[:, None], change, jnp.where(sites[None] == second[:, None], -change, 0))
    return qudits.at_levels(levels).astype(spins.dtype)


class OnLevels(Proposal):
    qudits: Qudits = static(kw_only=True)

    def space(self, n: int) -> Qudits:
        return self.qudits


class Shift(OnLevels):
    """A shift of a random site, with a random other site of its group if that has a total."""

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        qudits, (first_key, second_key, shift_key) = self.qudits, jax.random.split(key, 3)
        first = random_index(first_key, spins.shape[:1], qudits.n)
        groups = np.array([(where.start, where.stop - where.start) for where, _ in qudits.group_totals()], np.int32)
        start, length = jnp.asarray(groups.repeat(qudits.sites, 0))[first].T
        second = (
            start + (first - start + 1 + random_index(second_key, first.shape, jnp.maximum(length - 1, 1))) % length
        )
        ends = shifted(qudits, shift_key, spins, first, jnp.where(jnp.asarray(qudits.free)[first], qudits.n, second))
        return jnp.where((jnp.asarray(qudits.free)[first] | (length > 1))[:, None], ends, spins), memory


class ShiftSweep(OnLevels, Sweep):
    """A `Sweep` of shifts on a `Jastrow` model."""

    @classmethod
    def on(cls, qudits: Qudits, edges: Iterable[Any] | None = None) -> ShiftSweep:
        sweep = cls(jnp.asarray(shift_schedule(qudits, edges), jnp.int32), 0, qudits.n, qudits=qudits)
        return sweep.replace(length=sweep.blocks_per_sweep)

    def prepare(self, ising: Any, n_chains: int, n_steps: int) -> Any:
        """The model as a function of the levels themselves."""
        means, spreads = (jnp.asarray(x, ising.dtype) for x in self.qudits.moments)
        couplings = ising.couplings / jnp.outer(spreads, spreads)
        fields = -ising.fields / spreads - matmul(couplings, means)
        wells = None if ising.wells is None else jnp.pad(ising.wells, ((0, 1), (0, 0)))
        return jnp.pad(fields, (0, 1)), jnp.pad(couplings, (0, 1)), wells

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        (fields, couplings, wells), qudits = memory, self.qudits
        (start, backward, seeds), tops = self._route(key), jnp.asarray(np.append(qudits.tops, 0), ising.dtype)

        def run_block(step: jax.Array, levels: jax.Array) -> jax.Array:
            block = self._block(start, backward, step)
            first, second = block[:, :1], block[:, -1:]
            level, other = (levels.at[sites[:, 0]].get(mode="promise_in_bounds") for sites in (first, second))
            alone = (second == self.n) | (block.shape[1] == 1)
            low, high = open_levels(level, tops[first], other, tops[second], alone)
            count = len(block) * (len(spins) + 1)
            bits = hashed(seeds, jnp.arange(count, dtype=jnp.uint32) + step.astype(jnp.uint32) * count)
            bits, size = bits[len(block) :].reshape(level.shape), sizes(qudits, bits[: len(block), None])
            change = shift(level, low, high, size.astype(level.dtype), bits & 1 > 0)
            rows = along(couplings, block)
            between = along(rows.T, block)
            rises = change * (
                along(fields, block)[:, None] + matmul(rows, levels) + change * jnp.diag(between)[:, None] / 2
            )
            for sites, old, sign in [(first, level, 1), (second, other, -1)][: block.shape[1] * (wells is not None)]:
                rises += _depths(wells, sites, old + sign * change) - _depths(wells, sites, old)
            # Two levels get a heat bath, since at infinite temperature the Metropolis test would always swap them.
            rest = jnp.where(high - low == 1, (~bits).astype(jnp.float32) + 0.5, 2.0**32)
            noise = jnp.log((bits.astype(jnp.float32) + 0.5) / rest).astype(level.dtype)
            return self._applied(levels, block, decided(between, noise + rises, -change))

        levels = jnp.pad(qudits.levels(spins).T.astype(ising.dtype), ((0, 1), (0, 0)))
        levels = jax.lax.fori_loop(0, self.length, run_block, levels)
        return qudits.at_levels(levels[:-1].T).astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        return Proposal.matrix(self, ising)


def _depths(wells: jax.Array, sites: jax.Array, levels: jax.Array) -> jax.Array:
    """wells[sites, levels], for sites of shape (moves, 1) and levels of shape (moves, chains)."""
    if wells.shape[1] > _FEW_LEVELS:
        return wells.at[sites, levels.astype(jnp.int32)].get(mode="clip")
    found = (own := along(wells, sites))[:, :1]
    for level in range(1, wells.shape[1]):
        found = jnp.where(levels == level, own[:, level, None], found)
    return found
