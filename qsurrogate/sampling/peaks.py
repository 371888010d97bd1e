"""Peaks: configurations where φ is far too small, and a distribution around them whose probabilities are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._random import categorical, random_array, random_index
from qsurrogate.qudits import Qudits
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

    def sample(self, key: jax.Array, count: int, qudits: Qudits | None = None) -> jax.Array:
        """Copies of peaks, each with random sites at another level. They may lie outside a sector."""
        choice_key, flip_key = jax.random.split(key)
        lots = random_array(jax.random.uniform, flip_key, (count, self.spins.shape[1] + 1), jnp.float32)
        chances = jnp.asarray(self._flip_chances())[(lots[:, :1] * len(constants.RADII)).astype(jnp.int32)]
        chosen = self.spins[categorical(choice_key, jnp.tile(self._shares(), (count, 1)))]
        others = -chosen
        if qudits:
            ahead = 1 + random_index(jax.random.fold_in(key, 2), chosen.shape, qudits.tops.clip(1)[None])
            others = qudits.at_levels((qudits.levels(chosen) + ahead) % (qudits.tops[None] + 1))
        return jnp.where(lots[:, 1:] < chances, others, chosen)

    def log_chance(self, spins: jax.Array, qudits: Qudits | None = None) -> jax.Array:
        """That `sample` gives each of `spins`."""
        n, chances = spins.shape[1] if qudits is None else np.count_nonzero(qudits.tops), self._flip_chances()
        flips = np.arange(n + 1)[:, None]
        by_distance = np.logaddexp.reduce(flips * np.log(chances) + (n - flips) * np.log1p(-chances), 1)
        logs = jnp.log(self._shares())[None]
        if qudits:
            differ = spins[:, None] != self.spins[None]
            distances = differ.sum(2)
            logs -= jnp.where(differ, np.log(qudits.tops.clip(1), dtype=np.float32)[None, None], 0).sum(2)
        else:
            distances = (n - matmul(spins.astype(jnp.float32), self.spins.T.astype(jnp.float32))).astype(jnp.int32) // 2
        return jax.nn.logsumexp(logs + jnp.asarray(by_distance - np.log(len(chances)), jnp.float32)[distances], 1)

    def joined(self, others: Peaks) -> Peaks:
        """The highest of both, with no configuration twice."""
        both = Peaks(*map(jnp.concatenate, zip(self, others, strict=True)))
        overlaps = matmul(rows := both.spins.astype(jnp.float32), rows.T)
        equal = 2 * overlaps == jnp.diag(overlaps)[:, None] + jnp.diag(overlaps)[None]
        repeated = (jnp.tril(equal, -1) & (both.log_density[None] > -jnp.inf)).any(1)
        heights, best = jax.lax.top_k(jnp.where(repeated, -jnp.inf, both.log_density), len(self.spins))
        return Peaks(both.spins[best], heights)
