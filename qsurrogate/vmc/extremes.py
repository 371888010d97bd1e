"""Extremes: ordered configurations that φ disfavours most, such as two domains in an antiferromagnet.

No chain comes near them, and a network's hidden units all respond to them together. So a step that is short on the
samples can change log ψ there by ten, until one of them holds the whole state. They are therefore trained on too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._random import drawn
from qsurrogate.ising import Ising, matmul
from qsurrogate.spins import Space

COUNT = 32
_WEIGHT = 1e-4  # of one that is as likely as the whole batch. The energy's own pull on it is some 100 times weaker


class Extremes(NamedTuple):
    spins: jax.Array  # (COUNT, n)
    sizes: jax.Array  # log |ψ|
    local_energies: jax.Array  # real parts
    diagonal: jax.Array  # ⟨v|H|v⟩

    def barrier(self, log_norm: jax.Array, energy: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Weights on the scale of a batch's, and values for E_loc − E.

        Only an amplitude that is too large is pushed, and in an eigenstate none is.
        """
        gaps = jax.nn.relu(log_norm - 2 * self.sizes)
        excess = jnp.minimum(self.local_energies, self.diagonal) - energy
        pushed = jnp.isfinite(self.sizes) & (excess > 0)
        return jnp.where(pushed, _WEIGHT / (1 + gaps) ** 2, 0), jnp.where(pushed, excess, 0)

    def outweigh(self, log_norm: jax.Array, energy: jax.Array) -> jax.Array:
        """Whether one that is too large has twice the ρ of a whole batch, which therefore cannot hold it."""
        return jnp.any((self.barrier(log_norm, energy)[0] > 0) & (2 * self.sizes > log_norm + np.log(2)))


def patterns(key: jax.Array, ising: Ising, space: Space) -> jax.Array:
    """Random mixtures of the highest modes of φ's couplings, from two modes to half of them, rounded to spins."""
    modes = jnp.linalg.eigh(ising.couplings)[1][:, ::-1]
    mixed = np.arange(space.n) < np.geomspace(2, max(2, space.n / 2), COUNT)[:, None]
    waves = matmul(jnp.where(mixed, drawn(jax.random.logistic, key, mixed.shape, modes.dtype), 0), modes.T)
    if space.sector:
        ranks = [(waves[:, where, None] > waves[:, None, where]).sum(2) for where, _ in space.sector.groups()]
        waves = jnp.hstack([rank - down for rank, down in zip(ranks, space.sector.down, strict=True)])
    return jnp.where(waves < 0, -1, 1).astype(jnp.int8)
