"""Peaks: configurations where φ is far too small, and a distribution around them whose probabilities are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._random import drawn
from qsurrogate.circuits.measurement import draw
from qsurrogate.ising import matmul
from qsurrogate.sampling import constants


class Peaks(NamedTuple):
    spins: jax.Array  # (places, n)
    log_density: jax.Array  # (places,); −inf marks an empty place

    def listed(self) -> jax.Array:
        return jnp.sum(self.log_density > -jnp.inf)

    def only(self, kept: jax.Array) -> Peaks:
        return Peaks(self.spins, jnp.where(kept, self.log_density, -jnp.inf))

    def _shares(self) -> jax.Array:
        """Half by height and half equal, since a low peak may be wide."""
        used = self.log_density > -jnp.inf
        return jnp.where(used, jax.nn.softmax(self.log_density) + 1 / self.listed(), 0).astype(jnp.float32) / 2

    def _flip_chances(self) -> np.ndarray:
        return np.minimum(np.array(constants.RADII, np.float32) / self.spins.shape[1], 0.5)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Copies of peaks, each with spins flipped at random. They may lie outside a sector."""
        choice_key, flip_key = jax.random.split(key)
        lots = drawn(jax.random.uniform, flip_key, (count, self.spins.shape[1] + 1), jnp.float32)
        chances = jnp.asarray(self._flip_chances())[(lots[:, :1] * len(constants.RADII)).astype(jnp.int32)]
        chosen = self.spins[draw(choice_key, jnp.tile(self._shares(), (count, 1)))]
        return jnp.where(lots[:, 1:] < chances, -chosen, chosen)

    def distances(self, spins: jax.Array) -> jax.Array:
        return (spins.shape[1] - matmul(spins.astype(jnp.float32), self.spins.T.astype(jnp.float32))) / 2

    def log_chance(self, spins: jax.Array) -> jax.Array:
        """That `draw` gives each of `spins`."""
        n, chances = spins.shape[1], self._flip_chances()
        flips = np.arange(n + 1)[:, None]
        by_distance = np.logaddexp.reduce(flips * np.log(chances) + (n - flips) * np.log1p(-chances), 1)
        logs = jnp.asarray(by_distance - np.log(len(chances)), jnp.float32)[self.distances(spins).astype(jnp.int32)]
        return jax.nn.logsumexp(logs + jnp.log(self._shares())[None], 1)

    def joined(self, others: Peaks) -> Peaks:
        """The highest of both, with no configuration twice."""
        both = Peaks(*map(jnp.concatenate, zip(self, others, strict=True)))
        repeated = (jnp.tril(both.distances(both.spins) == 0, -1) & (both.log_density[None] > -jnp.inf)).any(1)
        heights, best = jax.lax.top_k(jnp.where(repeated, -jnp.inf, both.log_density), len(self.spins))
        return Peaks(both.spins[best], heights)
