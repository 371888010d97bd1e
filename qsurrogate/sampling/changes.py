"""Noticing that the parameters were replaced, and placing everything where the new target is not zero."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._promotion import product
from qsurrogate._sharding import shard
from qsurrogate.ising import Ising
from qsurrogate.sampling import constants
from qsurrogate.sampling.chains import LogDensity, Positions
from qsurrogate.sampling.peaks import Peaks
from qsurrogate.sampling.survey import Survey, Surveyor

SEARCHES = 500  # batches of random configurations in which to look for a non-zero amplitude
_BINS = 16  # enough that no step of the parameters cancels in all of them


class Trail(NamedTuple):
    """Where the parameters were, and how far they usually move."""

    sketch: jax.Array  # their sums over interleaved bins; NaN before the first batch
    stride: jax.Array

    @classmethod
    def blank(cls) -> Trail:
        return cls(jnp.full(_BINS, jnp.nan, jnp.float32), jnp.float32(0))

    def followed(self, params: Any) -> tuple[Trail, jax.Array]:
        """The trail at `params`, and whether the step there was out of the ordinary."""
        leaves = [jnp.ravel(leaf) for leaf in jax.tree.leaves(params)]
        numbers = [(x.real + x.imag).astype(jnp.float32) for x in leaves if jnp.issubdtype(x.dtype, jnp.number)]
        flat = jnp.nan_to_num(jnp.concatenate([jnp.zeros(1, jnp.float32), *numbers]), posinf=0, neginf=0)
        sketch = jnp.pad(flat, (0, -len(flat) % _BINS)).reshape(-1, _BINS).sum(0)
        step = jnp.linalg.norm(sketch - self.sketch)
        surprise = ~(step <= jnp.minimum(constants.SURPRISE * self.stride, constants.RENEWAL * jnp.linalg.norm(sketch)))
        return Trail(sketch, jnp.fmax(step, constants.STRIDE_FADING * self.stride)), surprise


def catch_up(
    key: jax.Array, log_density: LogDensity, surveyor: Surveyor, survey: Survey, spins: jax.Array, surprise: jax.Array
) -> tuple[Survey, Positions, jax.Array]:
    """The survey and the chains at `spins` with their present values, and whether the target changed abruptly.

    If it did, half of the scouts and all explorers start from random configurations, the other scouts from the chains.
    """
    explorers = survey.explorers
    groups = [survey.scouts, explorers.chains, explorers.neighbours, survey.guide.peaks, (spins, jnp.zeros(len(spins)))]
    old = Positions(*map(jnp.concatenate, zip(*groups, strict=True)))
    cuts, rows = np.cumsum([len(group[0]) for group in groups[:-1]]), np.arange(len(old.spins))
    count = cuts[0]
    random, following = (rows < cuts[1]) & ((rows >= count) | (rows % 2 == 0)), (rows < count) & (rows % 2 == 1)
    search_key, copy_key = jax.random.split(key)

    def scattered(key: jax.Array) -> jax.Array:
        kept = jnp.where(following[:, None], spins[rows // 2 % len(spins)], old.spins)
        return jnp.where(random[:, None], surveyor.moves.space.random(key, len(rows)), kept)

    def look(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        tries = carry[0]
        candidates = jax.lax.cond(tries > 0, scattered, lambda _: old.spins, jax.random.fold_in(search_key, tries))
        values = log_density(shard(candidates))
        scouts, here, beside = jnp.split(values - old.log_density, cuts)[:3]
        # Scouts that a sharp φ holds in one place all change alike. The slope to a neighbour still tells.
        slopes = jnp.where(explorers.chains.log_density > -jnp.inf, jnp.nan_to_num(beside - here), 0)
        abrupt = surprise | ~(jnp.maximum(abs(scouts - scouts.mean()).mean(), abs(slopes).mean()) < constants.LEAP)
        return tries + 1, jnp.where(tries > 0, jnp.isneginf(values).all(), abrupt), Positions(candidates, values)

    tries, _, found = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[0] < SEARCHES), look, (jnp.int32(0), True, old)
    )
    abrupt, alive = tries > 1, found.log_density > -jnp.inf
    # Only a new start may copy from a chain.
    donors = jax.random.choice(copy_key, len(rows), rows.shape, p=(alive & (abrupt | (rows < count))).astype(float))
    revived = Positions(*(part[donors] for part in found)).where(jnp.isneginf(found.log_density) & alive.any(), found)
    scouts, roaming, _, _, chains = (
        Positions(*map(shard, parts)) for parts in zip(*(jnp.split(part, cuts) for part in revived), strict=True)
    )
    peaks = Peaks(survey.guide.peaks.spins, found.log_density[cuts[2] : cuts[3]])
    guide = survey.guide._replace(peaks=peaks.only(~abrupt & (survey.guide.peaks.log_density > -jnp.inf)))
    if not surveyor.fixed:
        guide = guide._replace(ising=guide.ising.scaled(jnp.where(abrupt, _still_true(guide.ising, scouts), 1)))
    explorers = explorers._replace(chains=roaming).restarted(abrupt)
    broken = ~jnp.all(found.log_density < jnp.inf)
    return survey._replace(scouts=scouts, explorers=explorers, guide=guide, broken=broken), chains, abrupt


def _still_true(ising: Ising, scouts: Positions) -> jax.Array:
    """How far an old φ predicts the target at the scouts that start at random, from 0 to 1."""
    guess, truth = -ising.energy(scouts.spins[::2]), scouts.log_density[::2]
    covariance = jnp.mean(product(guess - guess.mean(), truth - truth.mean()))
    return jnp.nan_to_num(covariance / jnp.var(guess).astype(float)).clip(0, 1)
