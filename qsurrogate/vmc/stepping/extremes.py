"""Extremes: ordered configurations that φ disfavours most, such as two domains in an antiferromagnet.

No chain comes near them, and a network's hidden units all respond to them together. So a step that is short on the
samples can change log ψ there by ten, until one of them holds the whole state. They are therefore trained on too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._random import random_array
from qsurrogate.ising import Ising
from qsurrogate.spins import Space

COUNT = 32
_WEIGHT = 1e-4  # of one that is as likely as a whole batch. Its derivatives are so large that this holds it
_SITES = 8  # up to which chains cover the space, and a weight fades as fast as ρ. From some 30 on it hardly fades


class Extremes(NamedTuple):
    spins: jax.Array  # (COUNT, n)
    sizes: jax.Array  # log |ψ|
    local_energies: jax.Array  # real parts
    diagonal: jax.Array  # ⟨v|H|v⟩

    def excess(self, energy: jax.Array) -> jax.Array:
        """E_loc − E where the amplitude is too large, and else zero. In an eigenstate it is zero everywhere."""
        excess = jnp.minimum(self.local_energies, self.diagonal) - energy
        return jnp.where(jnp.isfinite(self.sizes) & (excess > 0), excess, 0)

    def weights(self, log_norm: jax.Array, energy: jax.Array) -> jax.Array:
        """They fall as the square of the gap in log ρ to the whole batch.

        In a small system they also fade exponentially. A deep extreme is there a node, which must stay free to move.
        """
        gaps, reach = jax.nn.relu(log_norm - 2 * self.sizes), max(1, self.spins.shape[1] / _SITES) ** 3
        return jnp.where(self.excess(energy) > 0, _WEIGHT * jnp.exp(-gaps / reach) / (1 + gaps) ** 2, 0)

    def outweigh(self, log_norm: jax.Array, energy: jax.Array) -> jax.Array:
        """Whether one that is too large has twice the ρ of a whole batch, which therefore cannot hold it."""
        return jnp.any((self.excess(energy) > 0) & (2 * self.sizes > log_norm + np.log(2)))


def patterns(key: jax.Array, ising: Ising, space: Space) -> jax.Array:
    """Random mixtures of the highest modes of φ's couplings, from two modes to half of them, rounded to spins."""
    modes = jnp.linalg.eigh(ising.couplings)[1][:, ::-1]
    mixed = np.arange(space.n) < np.geomspace(2, max(2, space.n / 2), COUNT)[:, None]
    waves = matmul(jnp.where(mixed, random_array(jax.random.logistic, key, mixed.shape, modes.dtype), 0), modes.T)
    if qudits := space.qudits:  # The sites with the lowest waves are filled first.
        levels = jnp.where(waves < 0, qudits.tops[None], 0)
        for where, total in qudits.group_totals():
            if total is not None:
                tops = qudits.tops[None, where]
                ahead = jnp.where(waves[:, where, None] > waves[:, None, where], tops[None], 0).sum(2, jnp.int32)
                levels = levels.at[:, where].set(jnp.clip(total - ahead, 0, tops))
        return qudits.at_levels(levels)
    if space.sector:
        ranks = [(waves[:, where, None] > waves[:, None, where]).sum(2) for where, _ in space.sector.groups()]
        waves = jnp.hstack([rank - down for rank, down in zip(ranks, space.sector.down, strict=True)])
    return jnp.where(waves < 0, -1, 1).astype(jnp.int8)
