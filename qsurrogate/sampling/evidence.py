"""What log κ says about φ, at the configurations that a round has evaluated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate.ising import Ising
from qsurrogate.sampling import constants
from qsurrogate.sampling.chains import Positions
from qsurrogate.sampling.peaks import Peaks
from qsurrogate.surrogate import log_kappa


class Evidence(NamedTuple):
    """Each of the first five holds log κ less `centre`."""

    before: jax.Array  # the scouts before their run
    offered: jax.Array  # the ends of those runs, which sample φ even if the scouts are stuck
    scouts: jax.Array
    explorers: jax.Array
    peaks: jax.Array
    centre: jax.Array  # the median at `offered`
    error: jax.Array  # the mean distance from it

    @classmethod
    def of(cls, ising: Ising, *groups: Positions | Peaks) -> Evidence:
        values = log_kappa(ising, *map(jnp.concatenate, zip(*groups, strict=True)))
        cuts = np.cumsum([len(group.spins) for group in groups[:-1]])
        offered = jnp.split(values, cuts)[1]
        centre = jnp.nan_to_num(jnp.nanmedian(jnp.where(offered > -jnp.inf, offered, jnp.nan)))
        before, offered, scouts, explorers, peaks = jnp.split((values - centre).astype(jnp.float32), cuts)
        error = jnp.mean(jnp.minimum(jnp.abs(offered), constants.DWELL))
        return cls(before, offered, scouts, explorers, peaks, centre, error)

    @property
    def high(self) -> jax.Array:
        """The value above which a configuration lies in a hole."""
        return constants.HIGH + self.error

    def acceptance(self) -> jax.Array:
        """Of the second test, outside holes."""
        chances = jnp.exp(jnp.minimum(jnp.nan_to_num(self.offered - self.before, nan=-jnp.inf), 0))
        return jnp.nan_to_num(jnp.mean(chances, where=self.before < self.high))

    def harms(self, log_density: jax.Array, values: jax.Array, log_partition: jax.Array) -> jax.Array:
        """The share of single configurations in the target, times the runs that a chain needs to leave them."""
        runs = jax.nn.relu(jnp.exp(jnp.minimum(values, constants.DWELL)) - jnp.exp(self.high))
        return jnp.exp(log_density - self.centre - log_partition.astype(float)) * runs.astype(float)
