"""A circuit on part of the spins, for registers too large to simulate."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count
from qsurrogate._pytree import static
from qsurrogate._random import random_array, random_index
from qsurrogate.circuits import Simulator
from qsurrogate.circuits.simulator import check_simulable
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal
from qsurrogate.proposals.levels import OnLevels
from qsurrogate.proposals.trotter import Layered
from qsurrogate.spins import FullSpace, Sector, Space

DEFAULT_SIZE = 8


class Block(Proposal):
    """A circuit on a few random spins of each chain, in the field of the others.

    In a sector a block takes fixed numbers of up and down spins from each group. Every state offers the same
    number of such blocks, so the proposal stays symmetric. The circuit leaves out terms of higher order; the
    Metropolis test does not.

    Args:
        trotter: a `Trotter` or a `Schedule`.
        size: how many spins it acts on.

    Example:
        >>> block = qs.proposals.Block(qs.proposals.Trotter(), size=2)
        >>> ends = qs.propose(jax.random.key(0), block, qs.Ising.zeros(100), jnp.ones((1, 100)))
        >>> ends[0].tolist().count(-1) <= 2
        True
    """

    trotter: Layered
    size: int = static(default=DEFAULT_SIZE)

    takes_sector = True

    def __post_init__(self) -> None:
        if not isinstance(self.trotter, Layered):
            raise InputError(f"`trotter` must be a `qs.proposals.Trotter` or `Schedule`, but is {self.trotter!r}.")
        self._set(sector=self.sector or self.trotter.sector)
        check_count("size", self.size, minimum=2 * len(self.sector.sites) if self.sector else 1)

    def check(self, n: int) -> None:
        super().check(n)
        check_simulable(self._inner_sector() or FullSpace(min(self.size, n)))

    def _inner_sector(self) -> Sector | None:
        if self.sector is None:
            return None
        share = self.size // len(self.sector.sites)
        sites = np.minimum(self.sector.sites, share)
        ups = np.subtract(self.sector.sites, self.sector.down)
        return Sector(tuple(sites), tuple(np.clip(sites // 2, sites - ups, self.sector.down)))

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        (choice_key, circuit_key), inner = jax.random.split(key), self._inner_sector()
        groups = [where for where, _ in self.sector.groups()] if self.sector else []
        sites = _chosen(choice_key, spins, groups, inner or FullSpace(min(self.size, ising.n)))
        chains = jnp.arange(len(spins))[:, None]
        outside = spins.at[chains, sites].set(0).astype(ising.dtype)
        fields = (ising.fields[None] + matmul(outside, ising.couplings))[chains, sites]
        couplings = ising.couplings[sites[:, :, None], sites[:, None, :]]
        ends = _measured(circuit_key, self.trotter.replace(sector=inner), fields, couplings, spins[chains, sites])
        return spins.at[chains, sites].set(ends), memory


class LevelBlock(OnLevels):
    """A `Block` on sites with many levels, each restricted to two of them.

    A site pairs its level with the one above or the one below, by the toss of a coin. So a pair is chosen as often from
    either of its levels. A site that has no such level stays out, and if too few are left the chain stays put. Sites
    with a total and sites without need different mixers, so a move takes one of the two kinds.
    """

    trotter: Layered
    size: int = static()

    def _kinds(self) -> list[tuple[list[slice], Space]]:
        """The groups of each kind, and the states of its block. Half of the sites may be all that can take part."""
        qudits, parts = self.qudits, []
        groups = [(where, total, int(qudits.tops[where].sum())) for where, total in qudits.group_totals() if total]
        groups = [group for group in groups if group[1] < group[2] and group[0].stop - group[0].start > 1]
        for where, total, most in groups:
            sites = max(2, min(self.size // len(groups), (where.stop - where.start) // 2))
            parts.append((sites := min(sites, most), int(np.clip(sites // 2, sites - most + total, total))))
        bound = [([group[0] for group in groups], Sector(*zip(*parts, strict=True)))] if groups else []
        count = min(self.size, -(-int(qudits.free.sum()) // 2))
        return [*bound, *[([], FullSpace(count))] * bool(count)]

    def check(self, n: int) -> None:
        check_count("block_size", self.size)
        for _, inner in self._kinds():
            check_simulable(inner)

    def move(self, key: jax.Array, ising: Any, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        (side_key, kind_key, choice_key, circuit_key), qudits = jax.random.split(key, 4), self.qudits
        whole, tops, chains = spins.astype(jnp.int32), qudits.tops[None], jnp.arange(len(spins))[:, None]
        sides = jnp.where(tops == 1, whole, random_array(jax.random.rademacher, side_key, spins.shape, jnp.int32))
        sides = jnp.where(abs(whole - 2 * sides) <= tops, sides, 0)

        def run(groups: list[slice], inner: Space) -> jax.Array:
            offered = jnp.where(qudits.free[None] == (not groups), sides, 0)
            sites = _chosen(choice_key, offered, groups, inner)
            starts = offered[chains, sites]
            middles = whole.at[chains, sites].add(-starts)
            scales = 2 * jnp.asarray(qudits.moments[1], ising.dtype)[sites]
            fields = (ising.fields[None] + matmul(ising.features(middles), ising.couplings))[chains, sites] / scales
            if ising.wells is not None:
                low = qudits.levels(middles)[chains, sites]
                fields += (ising.wells[sites, low] - ising.wells.at[sites, low + 1].get(mode="clip")) / 2
            couplings = ising.couplings[sites[:, :, None], sites[:, None]] / (scales[:, :, None] * scales[:, None])
            couplings = jnp.where(jnp.eye(inner.n, dtype=bool)[None], 0, couplings)
            ends = _measured(circuit_key, self.trotter.replace(sector=inner.sector), fields, couplings, starts)
            # With too few spins of one sign, a site may have been chosen twice.
            possible = (starts != 0).all(1) & inner.contains(starts)
            possible &= (sites[:, :, None] == sites[:, None]).sum((1, 2)) == inner.n
            return jnp.where(possible[:, None], middles.at[chains, sites].add(ends), whole).astype(spins.dtype)

        if not (kinds := [functools.partial(run, *kind) for kind in self._kinds()]):
            return spins, memory
        return jax.lax.switch(random_index(kind_key, (), len(kinds)), kinds), memory


def _chosen(key: jax.Array, spins: jax.Array, groups: list[slice], inner: Space) -> jax.Array:
    """The sites of each chain's block, in random order within each group. Sites with a spin of zero come last."""
    score_key, order_key = jax.random.split(key)
    scores = (1 + random_array(jax.random.uniform, score_key, spins.shape, jnp.float32)) * spins.astype(jnp.float32)
    if not inner.sector:
        return jax.lax.top_k(abs(scores), inner.n)[1]
    parts = []
    for number, (where, (_, part)) in enumerate(zip(groups, inner.sector.groups(), strict=True)):
        chosen = (
            jax.lax.top_k(-scores[:, where], part.down[0])[1],
            jax.lax.top_k(scores[:, where], part.n - part.down[0])[1],
        )
        sites = where.start + jnp.concatenate(chosen, axis=1)
        parts.append(jax.random.permutation(jax.random.fold_in(order_key, number), sites, 1, independent=True))
    return jnp.concatenate(parts, axis=1)


def _measured(
    key: jax.Array, trotter: Layered, fields: jax.Array, couplings: jax.Array, starts: jax.Array
) -> jax.Array:
    """An outcome of each chain's own circuit."""
    phases = jax.vmap(lambda *model: trotter.circuit(Ising(*model).astype(jnp.float32)).phases)(fields, couplings)
    circuit = trotter.circuit(Ising.zeros(starts.shape[1])).replace(phases=phases)
    return circuit.space.spins(Simulator.of(circuit).measure(key, circuit.space.index(starts))).astype(starts.dtype)
