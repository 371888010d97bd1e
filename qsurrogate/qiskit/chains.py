"""Chains that each run on until they reach a state with no shot left."""

from typing import Any

import jax
import numpy as np

from qsurrogate import markov
from qsurrogate.ising import Ising
from qsurrogate.proposals import Proposal
from qsurrogate.qiskit.pool import Fire, Pool


class _Given(Proposal):
    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        return memory, None


@jax.jit
def _test(key: jax.Array, turn: int, ising: Ising, spins: Any, proposed: Any) -> tuple[jax.Array, jax.Array]:
    state, accepted = markov.step(jax.random.fold_in(key, turn), _Given(), ising, markov.ChainState(spins, proposed))
    return state.spins, accepted


def seed_of(key: jax.Array) -> jax.Array:
    return jax.random.bits(key, (2,), np.uint32)


def run_ahead(key: jax.Array, fire: Fire, pool: Pool, ising: Ising, start: Any, n_steps: int) -> tuple[Any, Any]:
    """The spins (chains, steps, n) and acceptances of chains from `start`. A job is sent only when all wait."""
    test_key, job_key = jax.random.split(key)
    spins, seeds = np.array(start, np.int8), np.random.default_rng(np.asarray(seed_of(job_key)))
    record, accepted = np.zeros((len(spins), n_steps, ising.n), np.int8), np.zeros((len(spins), n_steps), bool)
    done, turn = np.zeros(len(spins), int), 0
    while (unfinished := done < n_steps).any():
        proposed, served = pool.take(spins, unfinished)
        if not served.any():
            pool.refill(fire, int(seeds.integers(2**31)), spins[unfinished], int((n_steps - done).sum()))
            continue
        spins, verdicts = jax.device_get(_test(test_key, turn, ising, spins, proposed))
        record[served, done[served]], accepted[served, done[served]] = spins[served], verdicts[served]
        done, turn = done + served, turn + 1
    return record, accepted


def run_abreast(seed: np.ndarray, fire: Fire, pool: Pool, spins: np.ndarray, steps_left: int) -> np.ndarray:
    """One outcome for every chain, with one job for all that have no shot left."""
    seeds, (outcomes, served) = np.random.default_rng(seed), pool.take(spins, np.ones(len(spins), bool))
    while not served.all():
        pool.refill(fire, int(seeds.integers(2**31)), spins[~served], len(spins) * steps_left)
        more, newly = pool.take(spins, ~served)
        outcomes[newly], served = more[newly], served | newly
    return outcomes
