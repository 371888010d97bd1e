"""Chains that each run on until they reach a state with no shot left."""

from typing import Any

import jax
import numpy as np

from qsurrogate import markov
from qsurrogate._random import seed_of
from qsurrogate.ising import Ising
from qsurrogate.proposals import Proposal
from qsurrogate.qiskit.blocks import Blocks
from qsurrogate.qiskit.pool import Pool


class _Given(Proposal):
    """Proposes what it is handed as `memory`, so that `markov.step` tests a device's shots."""

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        return memory, None


@jax.jit
def _test(key: jax.Array, turn: int, ising: Ising, spins: Any, proposed: Any) -> tuple[jax.Array, jax.Array]:
    state, accepted = markov.step(jax.random.fold_in(key, turn), _Given(), ising, markov.ChainState(spins, proposed))
    return state.spins, accepted


def job_seed(key: jax.Array) -> np.ndarray:
    return np.asarray(seed_of(jax.random.split(key)[1]))


def run_ahead(key: jax.Array, blocks: Blocks, pool: Pool, ising: Ising, start: Any, n_steps: int) -> tuple[Any, Any]:
    """The spins (chains, steps, n) and acceptances of chains from `start`. A job is sent only when all wait."""
    test_key, seed, spins = jax.random.split(key)[0], job_seed(key), np.array(start, np.int8)
    record, accepted = np.zeros((len(spins), n_steps, ising.n), np.int8), np.zeros((len(spins), n_steps), bool)
    rng, done, turn = np.random.default_rng(seed), np.zeros(len(spins), int), 0
    # A chain that waits keeps its block, or the choice would depend on its state.
    numbers = np.random.default_rng([*seed, 1]).integers(len(blocks.sites), size=(len(spins), n_steps + 1), dtype="i2")
    while (unfinished := done < n_steps).any():
        starts = blocks.starts(spins, numbers[np.arange(len(spins)), done])
        moving = blocks.can_move(starts)
        ends, served = pool.take(starts, unfinished & moving)
        if not (served := served | (unfinished & ~moving)).any():
            pool.buy(pool.needed(rng, starts[unfinished], int((n_steps - done).sum())))
            continue
        spins, verdicts = jax.device_get(_test(test_key, turn, ising, spins, blocks.applied(spins, ends)))
        record[served, done[served]], accepted[served, done[served]] = spins[served], verdicts[served]
        done, turn = done + served, turn + 1
    return record, accepted
