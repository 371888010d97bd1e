"""A circuit on part of the spins, for registers too large to simulate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count
from qsurrogate._pytree import static
from qsurrogate._random import drawn, shuffled
from qsurrogate.circuits import Simulator
from qsurrogate.circuits.simulator import check_simulable
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising, matmul
from qsurrogate.proposals.base import Pooled, Proposal
from qsurrogate.proposals.trotter import Layered
from qsurrogate.spins import FullSpace, Sector, space_of

WHOLE_CIRCUIT_STATES = 2**9  # beyond this, simulating the whole circuit costs more than the rest of a training step


class Block(Proposal):
    """Run `trotter` on `size` random spins of each chain, in the field of the others.

    In a sector a block takes fixed numbers of up and down spins from each group. Every state offers the same
    number of such blocks, so the proposal stays symmetric. The circuit leaves out terms of higher order; the
    Metropolis test does not.
    """

    trotter: Layered
    size: int = static(default=8)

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

    def _choose(self, key: jax.Array, spins: jax.Array) -> jax.Array:
        """The sites of each chain's block, in random order within each group."""
        score_key, order_key = jax.random.split(key)
        scores = 1 + drawn(jax.random.uniform, score_key, spins.shape, jnp.float32)
        inner = self._inner_sector()
        if self.sector is None or inner is None:
            return jax.lax.top_k(scores, min(self.size, spins.shape[1]))[1]
        parts = []
        for number, ((where, _), (_, part)) in enumerate(zip(self.sector.groups(), inner.groups(), strict=True)):
            signed = scores[:, where] * spins[:, where].astype(scores.dtype)
            chosen = [
                jax.lax.top_k(-signed, part.down[0])[1],
                jax.lax.top_k(signed, part.n - part.down[0])[1],
            ]
            sites = where.start + jnp.concatenate(chosen, axis=1)
            parts.append(shuffled(jax.random.fold_in(order_key, number), sites))
        return jnp.concatenate(parts, axis=1)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        choice_key, circuit_key = jax.random.split(key)
        sites, chains = self._choose(choice_key, spins), jnp.arange(len(spins))[:, None]
        outside = spins.at[chains, sites].set(0).astype(ising.dtype)
        fields = (ising.fields[None] + matmul(outside, ising.couplings))[chains, sites]
        couplings = ising.couplings[sites[:, :, None], sites[:, None, :]]
        trotter = self.trotter.replace(sector=self._inner_sector())
        phases = jax.vmap(lambda *model: trotter.circuit(Ising(*model).astype(jnp.float32)).phases)(fields, couplings)
        circuit = trotter.circuit(Ising.zeros(sites.shape[1])).replace(phases=phases)
        outcomes = Simulator.of(circuit).measure(circuit_key, circuit.space.index(spins[chains, sites]))
        return spins.at[chains, sites].set(circuit.space.spins(outcomes).astype(spins.dtype)), memory


def sized(proposal: Proposal, n: int, sector: Sector | None, block_size: int | None, alone: bool) -> Proposal:
    """Gives a circuit the sector and, if it is simulated, a `Block` if that is asked for or the space is large."""
    if getattr(proposal, "takes_sector", False):
        proposal = proposal.replace(sector=proposal.sector or sector)
    if isinstance(proposal, Pooled):
        return proposal.for_sampler(block_size, alone)
    if not isinstance(proposal, Layered):
        if block_size is not None:
            raise InputError("`block_size` applies to a circuit only. Leave it out.")
        return proposal
    if block_size is None and space_of(sector, n).size > WHOLE_CIRCUIT_STATES:
        block_size = max(8, 2 * len(sector.sites) if sector else 0)
    if block_size is None or check_count("block_size", block_size) >= n:
        return proposal
    return Block(proposal, block_size)
