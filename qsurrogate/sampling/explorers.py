"""Explorers: chains that never touch φ, and so can find where it is wrong.

Each starts afresh and climbs toward a summit of the target. If the guide is far too small there, it stays as a
witness, until plain moves on the target lead it out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._sharding import shard
from qsurrogate.sampling import constants
from qsurrogate.sampling.chains import LogDensity, Positions, Rates, Walker, walk
from qsurrogate.sampling.moves import Guide, Moves


class Explorers(NamedTuple):
    chains: Positions
    ages: jax.Array  # the sweeps of n moves since the end of the climb; negative before it
    neighbours: Positions  # what each was last offered

    def _kinds(self) -> np.ndarray:
        """0 starts beside a scout or witness with a large κ, and the others at random. 3 climbs with no tilt."""
        return np.arange(len(self.ages)) % 4

    def climbing(self) -> jax.Array:
        return self.ages < 0

    def restarted(self, chosen: jax.Array) -> Explorers:
        """With a whole climb ahead of the `chosen`."""
        climbs = jnp.linspace(*constants.CLIMB, len(self.ages), dtype=jnp.float32)
        return self._replace(ages=shard(jnp.where(chosen, -climbs, self.ages)))

    def advanced(
        self, key: jax.Array, log_density: LogDensity, moves: Moves, guide: Guide, steps: jax.Array
    ) -> tuple[Explorers, jax.Array]:
        """After `steps` plain moves, and whether the model broke."""
        tilt = jnp.where(self.climbing() & (self._kinds() < 3), constants.TILT, 0)
        power = 1 + tilt

        def aim(spins: jax.Array, values: jax.Array | int) -> jax.Array:
            return power * values + (tilt * guide.ising.energy(spins)).astype(float)

        start = Walker.at(Positions(self.chains.spins, aim(*self.chains)))
        walker = walk(key, lambda spins: aim(spins, log_density(spins)), moves, guide, start, Rates(steps))
        chains, offered = (Positions(v, (aims - aim(v, 0)) / power) for v, aims in (walker.chains, walker.offered))
        ages = jnp.minimum(self.ages + steps / moves.space.n, jnp.where(self.climbing(), 0, jnp.inf))
        return Explorers(chains, ages.astype(jnp.float32), offered), walker.tally.broken.any()

    def renewed(self, witnesses: jax.Array, leads: jax.Array, merits: jax.Array, random: jax.Array) -> Explorers:
        """Those that have climbed start again from the best of `leads` or from `random`, unless they are witnesses."""
        following, rows = self._kinds() == 0, np.arange(len(self.ages))
        leads = leads[jax.lax.top_k(merits, following.sum())[1]][rows // 4]
        done = ~self.climbing() & (following | ~witnesses)
        # With −inf for a value, the first move is taken whatever it is.
        starts = Positions(
            jnp.where(following[:, None], leads, random), jnp.full_like(self.chains.log_density, -jnp.inf)
        )
        return self._replace(chains=starts.where(done, self.chains)).restarted(done)
