"""From what the scouts measure to the length of a run and the moves that go into a sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from qsurrogate.jastrow import Jastrow
from qsurrogate.sampling import constants
from qsurrogate.sampling.chains import Rates, Walker
from qsurrogate.sampling.moves import Guide


class Findings(NamedTuple):
    acceptance: jax.Array  # of the second test
    spread: jax.Array  # the standard deviation of log κ, where the fit had not looked
    error: jax.Array  # like the spread, but not swayed by outliers
    plain: jax.Array  # the sweeps of plain moves in a sample that the holes call for
    bridges: jax.Array  # and the bridges


def rates(findings: Findings, guide: Guide, per_sweep: int) -> Rates:
    """For one sample, if a sweep has `per_sweep` blocks."""
    sweeps, n = guide.length / per_sweep, guide.ising.n
    wanted = constants.PROGRESS / (findings.acceptance * jnp.minimum(sweeps, 1))
    useless = wanted > n  # A whole sweep of plain moves would take fewer passes.
    share = jnp.where(useless, 1, jnp.minimum(findings.plain, 1))
    # If the longest runs remember their start, φ has modes of its own. Bridges then get as many sweeps as runs.
    apart = jnp.where(sweeps >= constants.MOST_SWEEPS, sweeps, 0) / (2 * guide.stages)
    bridges = jnp.minimum(jnp.maximum(apart, jnp.where(guide.peaks.listed() > 0, findings.bridges, 0)), 1)
    return Rates(share * n, bridges, jnp.where(useless, 1, jnp.maximum(wanted, 1)))


def after_bridge(guide: Guide, estimates: jax.Array) -> Guide:
    """With the mean of a bridge's estimates of Σφ, and stages that bring the variance of their logs toward 1."""
    scatter, partition = jnp.var(estimates), jax.nn.logsumexp(estimates) - jnp.log(len(estimates))
    stages = jnp.clip(guide.stages * scatter, 2, guide.ising.n)
    partition, stages = optax.tree.where(scatter >= 0, (partition, stages), (guide.log_partition, guide.stages))
    return guide._replace(log_partition=partition, stages=stages)


def next_length(guide: Guide, acceptance: jax.Array, walker: Walker, per_sweep: int) -> jax.Array:
    """Long enough to forget the start, unless the second test would then reject most runs."""
    ends = jnp.stack([guide.ising.features(chains.spins) for chains in (walker.before, walker.offered)])
    correlation = _correlation(*ends)
    if isinstance(guide.ising, Jastrow):  # Pairs of a particle and a hole move about sooner than they come or go.
        correlation = jnp.fmax(correlation, jnp.corrcoef((ends**2).sum(2))[0, 1])
    correlation = correlation.clip(0, 1)
    # The root goes half way, since the measure is noisy.
    wanted = jnp.sqrt(abs(jnp.log(constants.END_CORRELATION) / jnp.log(correlation)))
    factor = jnp.fmin(wanted, acceptance / constants.LOW_ACCEPTANCE)
    return jnp.clip(guide.length * factor, 2, constants.MOST_SWEEPS * per_sweep).astype(jnp.float32)


def _correlation(before: jax.Array, after: jax.Array) -> jax.Array:
    """The correlation between the ends of runs, in the slower of two measures that ignore a global flip.

    One is the squared overlap. The other is the square of whatever order the state has, which is the direction in
    which the chains spread most.
    """
    unrelated = jnp.mean((after[len(after) // 8 :] @ before[: len(after) // 8].T) ** 2)
    same = jnp.mean(jnp.sum(before**2, axis=1) ** 2)
    overlap = (jnp.mean(jnp.sum(before * after, axis=1) ** 2) - unrelated) / (same - unrelated)

    def sharpen(_: jax.Array, direction: jax.Array) -> jax.Array:
        direction = centred @ direction @ centred
        return direction / jnp.linalg.norm(direction)

    centred = jnp.concatenate([before, after]) - before.mean(0, keepdims=True)
    direction = jax.lax.fori_loop(0, 8, sharpen, centred[0])
    order = jnp.corrcoef((centred @ direction).reshape(2, -1) ** 2)[0, 1]
    return jnp.maximum(jnp.nan_to_num(overlap), jnp.nan_to_num(order))
