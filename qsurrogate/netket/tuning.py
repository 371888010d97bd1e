"""How long a run on the surrogate is, and how many network passes go into a sample."""

from typing import Any

import jax
import jax.numpy as jnp
from netket.utils import struct

from qsurrogate.proposals.sweep import CIRCUIT_SWEEPS

MAX_SWEEPS = 16

_TARGET_MEMORY = 0.2  # the correlation that a run may leave between its two ends
_LOW_ACCEPTANCE = 0.25  # below this, runs shorten so that κ changes less along them


class Tuning(struct.Pytree):
    """What the scouts have measured, and the run length that follows from it."""

    length: jax.Array  # of a run, in blocks of the sweep's schedule
    acceptance: jax.Array  # of the second test
    spread: jax.Array  # the standard deviation of log κ, on configurations that the fit had not seen
    error: jax.Array  # like the spread, but not swayed by a few outliers

    def __init__(self, length: Any, acceptance: Any, spread: Any, error: Any) -> None:
        values = (jnp.asarray(value, jnp.float32) for value in (length, acceptance, spread, error))
        self.length, self.acceptance, self.spread, self.error = values


def next_length(length: jax.Array, acceptance: jax.Array, memory: jax.Array, per_sweep: int) -> jax.Array:
    """Long enough to forget the start, unless the second test would then reject most runs."""
    wanted = jnp.sqrt(jnp.log(_TARGET_MEMORY) / jnp.log(jnp.clip(memory, 0.08, 0.6)))
    affordable = jnp.clip(acceptance / _LOW_ACCEPTANCE, 0.7, 2)
    return jnp.clip(length * jnp.minimum(wanted, affordable), 1, MAX_SWEEPS * per_sweep)


def length_around_circuit(tuning: Tuning, per_sweep: int) -> jax.Array:
    """Sweeps cost little beside a circuit, so it gets its default number unless the second test rejects most runs."""
    return jnp.maximum(tuning.length, (tuning.acceptance > _LOW_ACCEPTANCE) * 2 * CIRCUIT_SWEEPS * per_sweep)


def passes_per_sample(tuning: Tuning, per_sweep: int, n: int) -> tuple[jax.Array, jax.Array]:
    """The runs on φ and the plain moves on ρ in a sample.

    A rough fit has holes, where φ is far too small and every run is rejected. Plain moves lead out of them. If
    runs achieve too little, a sweep of n plain moves replaces them.
    """
    progress = tuning.acceptance * jnp.minimum(jnp.ceil(tuning.length) / per_sweep, 1)
    runs = jnp.ceil(0.35 / jnp.maximum(progress, 1e-6))
    plain = runs * jnp.floor(tuning.error)
    useless = runs > max(2, n / 12)
    return jnp.where(useless, 0, runs).astype(jnp.int32), jnp.where(useless, n, plain).astype(jnp.int32)


def expected_acceptance(changes: jax.Array) -> jax.Array:
    """Of the second test, from the changes of log κ along the scouts' runs.

    The fit has seen where the scouts stand, so they never sit on a peak of κ as other chains come to. In
    equilibrium, normal changes of spread s are accepted with probability erfc(s/√8), which caps the estimate.
    """
    changes = jnp.nan_to_num(changes, nan=-jnp.inf)
    spread = 1.48 * jnp.median(jnp.abs(changes))
    return jnp.minimum(jnp.exp(jnp.minimum(changes, 0)).mean(), jax.scipy.special.erfc(spread / 8**0.5))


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
