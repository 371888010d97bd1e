"""Preparing Σ √φ(v) |v⟩ with a walk, by phase estimation at a rising inverse temperature."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_count
from qsurrogate._pytree import static
from qsurrogate._random import accept, categorical
from qsurrogate.errors import TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov import gap
from qsurrogate.markov.metropolis import tested
from qsurrogate.proposals.base import Reversible
from qsurrogate.spins import Sector, Space, space_of
from qsurrogate.walks.coin import CoinWalk, single_moves
from qsurrogate.walks.szegedy import phase_gap_of

MAX_BITS = 20
_REPEATS = 2  # further estimations at the last temperature, which remove what leaked through the others


class Preparation(NamedTuple):
    """An attempt starts again whenever a phase does not read zero. These describe the one that succeeds.

    Attributes:
        probabilities: of measuring each configuration, of shape (size,).
        error: their total variation distance from φ.
        success: the chance that an attempt succeeds.
        walk_steps: the mean number for each sample, failed attempts included.
        bits: of each phase estimation.
        space: the configurations.

    Example:
        >>> qs.walks.prepare(qs.Ising.random(jax.random.key(0), 4)).sample(jax.random.key(1), 10).shape
        (10, 4)
    """

    probabilities: jax.Array
    error: jax.Array
    success: jax.Array
    walk_steps: jax.Array
    bits: int
    space: Space

    def sample(self, key: jax.Array, n_samples: int) -> jax.Array:
        """Independent measurements, of shape (n_samples, n)."""
        if check_count("n_samples", n_samples) * self.space.n > 2**30:
            raise TooLargeError(f"{n_samples} samples would hold more than 2^30 spins. Draw them in pieces.")
        return self.space.spins(_outcomes(key, self.probabilities, n_samples))


def _outcomes(key: jax.Array, probabilities: jax.Array, count: int) -> jax.Array:
    return jax.vmap(lambda key: categorical(key, probabilities[None])[0])(jax.random.split(key, count))


def prepare(ising: Ising, *, bits: int | None = None, stages: int = 16, sector: Sector | None = None) -> Preparation:
    """Simulates the preparation of Σ √φ(v) |v⟩, from the uniform state through rising inverse temperatures.

    Args:
        ising: the model.
        bits: of each phase estimation, which takes 2^bits − 1 steps of the `CoinWalk`. By default enough to
            resolve the walk's phase gap four times over.
        stages: how many inverse temperatures there are, up to 1.
        sector: the one to stay in, if any.

    Returns:
        The `Preparation`.

    Example:
        >>> bool(qs.walks.prepare(qs.Ising.random(jax.random.key(0), 4)).error < 0.01)
        True
    """
    walk, space = CoinWalk.of(ising, sector=sector), space_of(sector, ising.n)
    if bits is None:
        # A flat model's chain is periodic, but its eigenvalue −1 is the phase furthest from zero.
        slowest = max(float(gap(single_moves(ising.n, sector), ising)), 0) if walk.rises.any() else 1.0
        bits = int(jnp.clip(jnp.ceil(jnp.log2(16 * jnp.pi / phase_gap_of(slowest))), 3, MAX_BITS + 1))
    if check_count("bits", bits) > MAX_BITS:
        raise TooLargeError(f"Phase estimation may have {MAX_BITS} bits at most. The model is too cold for that.")
    probabilities, success, steps = _anneal(walk, 2**bits, check_count("stages", stages))
    error = jnp.abs(probabilities - ising.probabilities(space)).sum() / 2
    return Preparation(probabilities, error, success, steps, bits, space)


@jax.jit(static_argnums=2)
def _anneal(walk: CoinWalk, count: int, stages: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    def estimate(state: jax.Array, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return walk.scaled(beta).average(state, count), jnp.sum(state**2)

    # The energy spreads most at high temperature, so the stages are closest there.
    betas = jnp.minimum(jnp.arange(1, stages + _REPEATS + 1) / stages, 1) ** 1.5
    size = len(walk.targets)
    state, reached = jax.lax.scan(estimate, walk.lift(jnp.full(size, size**-0.5, walk.rises.dtype)), betas)
    success = jnp.sum(state**2)
    return walk.probabilities(state) / success, success, (count - 1) * reached.sum() / success


class Annealed(Reversible):
    """Proposes a measurement of the prepared state, whatever the present configuration is.

    The simulation knows the prepared distribution, so a Metropolis-Hastings test removes the preparation error.
    `prepare` with the same arguments states that error; at most twice that share of proposals is rejected.

    Args:
        bits: of each phase estimation. Unlike `prepare`, it does not choose them for the model.
        stages: how many inverse temperatures there are, up to 1.

    Example:
        >>> qs.markov.transition_matrix(qs.walks.Annealed(), qs.Ising.zeros(2))[0].round(2).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    bits: int = static(default=5)
    stages: int = static(default=8)

    def __post_init__(self) -> None:
        check_count("stages", self.stages)
        if check_count("bits", self.bits) > MAX_BITS:
            raise TooLargeError(f"`bits` may be {MAX_BITS} at most, but is {self.bits}.")

    takes_sector = True

    def check(self, n: int) -> None:
        single_moves(n, self.sector)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> jax.Array:
        return _anneal(CoinWalk.of(ising, sector=self.sector), 2**self.bits, self.stages)[0]

    def _log_weights(self, ising: Ising, probabilities: jax.Array) -> jax.Array:
        floor = jnp.finfo(probabilities.dtype).tiny
        return -ising.energies(self.space(ising.n)) - jnp.log(probabilities + floor)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        (shot_key, test_key), space = jax.random.split(key), self.space(ising.n)
        ends, logs = _outcomes(shot_key, memory, len(spins)), self._log_weights(ising, memory)
        accepted = accept(test_key, logs[ends] - logs[space.index(spins)])
        return jnp.where(accepted[:, None], space.spins(ends).astype(spins.dtype), spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        probabilities = self.prepare(ising, 1, 1)
        return tested(probabilities[None], -self._log_weights(ising, probabilities))
