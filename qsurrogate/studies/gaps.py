"""How the gap of each proposal falls with the number of spins, on the paper's random instances."""

import concurrent.futures
import functools
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl

from qsurrogate import markov, proposals
from qsurrogate._checks import check_count, check_range
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.analysis import Scaling
from qsurrogate.markov.metropolis import check_arguments, tested
from qsurrogate.markov.spectra import explained_gap
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.sweep import CIRCUIT_SWEEPS

MAX_SPINS = 12
PAPER_H = proposals.Trotter(time=11, gamma=0.425, dt=0.2, normalize=False)
_DRAWS = 256
_sweeps = functools.partial(proposals.Sweep.over, sweeps=CIRCUIT_SWEEPS)

Builder = Callable[[jax.Array, int], Proposal]

# By the paper's letters. Each builder takes a key and the number of spins.
PROPOSALS: dict[str, Builder] = {
    "A local": lambda key, n: proposals.Local(),
    "B uniform": lambda key, n: proposals.Uniform(),
    "C Haar": proposals.Haar.of,
    "D random quench": lambda key, n: proposals.RandomQuench(n_gammas=4, n_times=2),
    "E short quench": lambda key, n: proposals.Quench(2.0, 0.575),
    "F long quench": lambda key, n: proposals.Quench(11.0, 0.575),
    "G exact H": lambda key, n: proposals.Quench(11.0, 0.425, normalize=False),
    "H Trotter": lambda key, n: PAPER_H,
    "I pair flip": lambda key, n: proposals.PairFlip(),
    "J pair exchange": lambda key, n: proposals.Swap(),
    "K Wolff": lambda key, n: proposals.Wolff(),
    "L MALA": lambda key, n: proposals.MALA(draws=_DRAWS),
    "M random walk": lambda key, n: proposals.RandomWalk(draws=_DRAWS),
    "N HMC": lambda key, n: proposals.HMC(draws=_DRAWS),
    "Q default quantum": lambda key, n: markov.Palindrome([_sweeps(n), proposals.Trotter()]),
    "S its sweeps alone": lambda key, n: markov.Repeat(_sweeps(n), 2),
}


class GapStudy(NamedTuple):
    """What `gap_study` returns.

    Attributes:
        sizes: the numbers of spins, ascending.
        gaps: for each proposal's name, an array of shape (sizes, instances).
        reasons: why, for the proposals that had a gap of zero.

    Example:
        >>> study = qs.studies.GapStudy([2, 3], {"halving": np.array([[0.4], [0.2]])}, {})
        >>> round(study.scaling("halving").exponent, 6)
        1.0
    """

    sizes: list[int]
    gaps: dict[str, np.ndarray]
    reasons: dict[str, str]

    def scaling(self, name: str) -> Scaling | None:
        """`qs.markov.scaling` of one proposal's gaps. None if there is only one size, or a mean gap of zero."""
        fits = len(self.sizes) > 1 and self.gaps[name].mean(1).all()
        return markov.scaling(self.sizes, self.gaps[name]) if fits else None


@jax.jit
def _transitions(proposal: Proposal, ising: Ising) -> jax.Array:
    # Proposals need single precision only. The test and the diagonal, where a small gap lives, have more.
    matrix = proposal.matrix(ising.astype(jnp.float32)).astype(ising.dtype)
    return tested(matrix, proposal.tested_energy(ising, proposal.space(ising.n).states()))


def gap_study(
    key: jax.Array,
    sizes: Sequence[int],
    instances: int,
    builders: Mapping[str, Builder] = PROPOSALS,
    *,
    beta: float = 1.0,
    callback: Callable[[str, int], Any] | None = None,
) -> GapStudy:
    """The gaps of several proposals on the same instances of `qs.Ising.random`.

    Args:
        key: a random key.
        sizes: numbers of spins, from 2 to 12.
        instances: of each size.
        builders: by name, functions from a key and a number of spins to a proposal. By default `PROPOSALS`, which are
            the paper's A to N as we read them, and our Q and S. `PAPER_H` is its Trotter circuit.
        beta: the inverse temperature.
        callback: called with the name and the size of each part that is done.

    Returns:
        The `GapStudy`.

    Example:
        >>> qs.studies.gap_study(jax.random.key(0), [3], 2, {"pairs": lambda key, n: qs.proposals.PairFlip()}).reasons
        {'pairs': 'not ergodic: it splits into 2 closed classes'}
    """
    sizes = sorted({check_count("sizes", size, minimum=2) for size in sizes})
    check_range("beta", beta, least=0)
    if not sizes or not builders:
        raise InputError("A study needs at least one size and one proposal.")
    if sizes[-1] > MAX_SPINS or check_count("instances", instances) > 10**5:
        raise TooLargeError(f"A study has at most {MAX_SPINS} spins and 100000 instances. See `qs.markov.gap`.")
    gaps = {name: np.zeros((len(sizes), instances)) for name in builders}
    models = [jax.device_get(_instances(jax.random.fold_in(key, n), n, instances, beta)) for n in sizes]
    reasons: dict[tuple[int, str], str] = {}

    def part(name: str, row: int) -> None:
        n = sizes[row]
        check_arguments(proposal := builders[name](jax.random.fold_in(key, 0), n), Ising.zeros(n))
        for column in range(instances):
            if stopped:
                return
            model = jax.tree.map(operator.itemgetter(column), models[row])
            gaps[name][row, column], reason = explained_gap(proposal, model, _transitions)
            if reason:
                reasons[row, name] = reason
        if callback:
            callback(name, n)

    # Matrices this small are diagonalised sooner side by side than one at a time on all cores.
    workers, stopped = concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8)), False
    with threadpoolctl.threadpool_limits(1, "blas"), workers:
        try:
            jobs = [workers.submit(part, name, row) for row in range(len(sizes)) for name in builders]
            for job in concurrent.futures.as_completed(jobs):
                job.result()
        finally:
            stopped = True
            workers.shutdown(cancel_futures=True)
    return GapStudy(sizes, gaps, {name: reason for (_, name), reason in sorted(reasons.items())})


@jax.jit(static_argnums=(1, 2))
def _instances(key: jax.Array, n: int, count: int, beta: float) -> Ising:
    return jax.vmap(lambda key: Ising.random(key, n).scaled(beta))(jax.random.split(key, count))
