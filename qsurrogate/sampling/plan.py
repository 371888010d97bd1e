"""From what the scouts measure to the length of a run and the moves that go into a sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate.sampling.chains import Rates

MAX_SWEEPS = 16
_TARGET_MEMORY = 0.2
_LOW_ACCEPTANCE = 0.25
_PROGRESS = 0.7
_LEAST_PLAIN = 1 / 8
_FULL_HARM = 2


class Findings(NamedTuple):
    acceptance: jax.Array  # of the second test
    spread: jax.Array  # the standard deviation of log κ, where the fit had not looked
    error: jax.Array  # like the spread, but not swayed by outliers
    harm: jax.Array  # the samples by which holes would lengthen the autocorrelation time, with runs alone


def rates(findings: Findings, sweeps: jax.Array, n: int, peaks: jax.Array) -> Rates:
    """For one sample, if a run has that many `sweeps`."""
    wanted = _PROGRESS / jnp.maximum(findings.acceptance * jnp.minimum(sweeps, 1), 1e-6)
    useless = wanted > max(2, n / 6)
    share = jnp.where(useless, 1, jnp.minimum(findings.harm / _FULL_HARM, 1))
    bridges = (peaks > 0) * jnp.minimum(findings.harm, 1)
    return Rates(jnp.maximum(share * n, _LEAST_PLAIN), bridges, jnp.where(useless, 1, jnp.maximum(wanted, 1)))


def next_length(length: jax.Array, acceptance: jax.Array, memory: jax.Array, per_sweep: int) -> jax.Array:
    """Long enough to forget the start, unless the second test would then reject most runs."""
    wanted = jnp.sqrt(jnp.log(_TARGET_MEMORY) / jnp.log(jnp.clip(memory, 0.08, 0.6)))
    affordable = jnp.clip(acceptance / _LOW_ACCEPTANCE, 0.7, 2)
    return jnp.clip(length * jnp.minimum(wanted, affordable), 2, MAX_SWEEPS * per_sweep)


def run_memory(before: jax.Array, after: jax.Array) -> jax.Array:
    """The correlation between the ends of runs, in the slower of two measures that ignore a global flip.

    One is the squared overlap. The other is the square of whatever order the state has, which is the direction in
    which the chains spread most.
    """
    before, after = before.astype(jnp.float32), after.astype(jnp.float32)
    unrelated = jnp.mean((after[len(after) // 8 :] @ before[: len(after) // 8].T) ** 2)
    overlap = (jnp.mean(jnp.sum(before * after, axis=1) ** 2) - unrelated) / (before.shape[1] ** 2 - unrelated)

    def sharpen(_: jax.Array, direction: jax.Array) -> jax.Array:
        direction = centred @ direction @ centred
        return direction / jnp.linalg.norm(direction)

    centred = jnp.concatenate([before, after]) - before.mean(0)
    direction = jax.lax.fori_loop(0, 8, sharpen, centred[0])
    order = jnp.corrcoef((centred @ direction).reshape(2, -1) ** 2)[0, 1]
    return jnp.maximum(jnp.nan_to_num(overlap), jnp.nan_to_num(order))
